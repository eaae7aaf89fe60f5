//! CBOR serialization of stored values.
//!
//! Types such as `Uuid` and `IpAddr` use their human-readable representation. Serde requires it
//! inside a tagged enum or a flattened struct, where the compact representation would fail to
//! deserialize.

use std::fmt::Display;

use ciborium::de::{self, from_reader_with_buffer, from_reader_with_recursion_limit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_test::Configure;

use crate::runtime::format_type_name;
use crate::{Error, ErrorKind, Result};

/// Serializes `value`. `label` identifies it in the error message.
pub fn encode<T: Serialize + ?Sized>(label: &dyn Display, value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(&value.readable(), &mut bytes).map_err(|error| {
        let message = format!("the value for {label} cannot be stored: {error}");
        Error::with_kind(ErrorKind::WrongType, message)
    })?;
    Ok(bytes)
}

/// Deserializes any output of [`encode`]. With its defaults, ciborium serializes but rejects on
/// input both borrowed strings longer than its scratch buffer and nesting deeper than 256 levels.
pub fn decode<T: DeserializeOwned>(label: &dyn Display, bytes: &[u8]) -> Result<T> {
    let mut unread_bytes = bytes;
    let mut result = from_reader_with_buffer(&mut unread_bytes, &mut vec![0; bytes.len()]);
    if let Err(de::Error::RecursionLimitExceeded) = result {
        unread_bytes = bytes;
        result = decode_without_recursion_limit(&mut unread_bytes);
    }
    if let Err(de::Error::Semantic(_, cause)) = &result
        && cause.ends_with("expected float")
        && let Some(value) = decode_with_integer_coercion(bytes)
    {
        return Ok(value);
    }
    let cause = match result {
        Ok(HumanReadable(value)) if unread_bytes.is_empty() => return Ok(value),
        // Ciborium reads the surplus elements of a tuple or variant as the next field, so trailing
        // bytes are the only sign of a length mismatch.
        Ok(_) => "the stored value has more parts than that type".to_owned(),
        Err(de::Error::Semantic(_, cause)) => cause,
        Err(_) => "the stored value is not valid CBOR".to_owned(),
    };
    let message = format!(
        "{label} cannot be read as {}: {cause}",
        format_type_name::<T>()
    );
    Err(Error::with_kind(ErrorKind::WrongType, message))
}

/// Not inlined, because ciborium's 4 KiB scratch buffer would cost every object a page of stack.
#[inline(never)]
fn decode_without_recursion_limit<T: DeserializeOwned>(
    bytes: &mut &[u8],
) -> Result<T, de::Error<std::io::Error>> {
    from_reader_with_recursion_limit(bytes, usize::MAX)
}

/// Accepts an integer where `T` has a float, because JavaScript and JSON do not distinguish 2.0
/// from 2. Ciborium rejects that conversion, but serde's intermediate buffer for untagged enums
/// performs it.
#[cold]
fn decode_with_integer_coercion<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Buffered<T> {
        Value(T),
    }
    let Buffered::Value(value) = ciborium::from_reader(bytes).ok()?;
    Some(value)
}

struct HumanReadable<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for HumanReadable<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer.readable()).map(Self)
    }
}
