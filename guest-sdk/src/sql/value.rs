//! SQL values, and their wire format between the guest and the host.

use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// A dynamically typed SQL parameter or column value.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Value {
    /// `NULL`.
    Null,
    /// A signed 64-bit integer.
    Integer(i64),
    /// A floating-point number.
    Real(f64),
    /// A UTF-8 string.
    Text(String),
    /// A byte string.
    Blob(Vec<u8>),
}

/// A derived implementation would deserialize a blob as `Text` whenever it is valid UTF-8.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ValueVisitor;

        impl<'de> Visitor<'de> for ValueVisitor {
            type Value = Value;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("null, a number, text or bytes")
            }

            fn visit_unit<E>(self) -> Result<Value, E> {
                Ok(Value::Null)
            }

            fn visit_none<E>(self) -> Result<Value, E> {
                Ok(Value::Null)
            }

            fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
                Ok(Value::Integer(number))
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Value, E> {
                i64::try_from(number)
                    .map(Value::Integer)
                    .map_err(|_| E::custom(format_args!("{number} is too large for SQLite")))
            }

            fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
                Ok(Value::Real(number))
            }

            fn visit_str<E>(self, text: &str) -> Result<Value, E> {
                Ok(Value::Text(text.into()))
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Value, E> {
                Ok(Value::Blob(bytes.into()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, bytes: A) -> Result<Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(bytes)).map(Value::Blob)
            }
        }

        deserializer.deserialize_any(ValueVisitor)
    }
}

/// A parameter or column that is stored as JSON text, which SQLite's JSON functions accept.
///
/// ```no_run
/// # use dormouse_sdk::sql::{self, Json};
/// sql::execute("UPDATE posts SET tags = ?", [Json(["new", "short"])])?;
/// let Json(tags): Json<Vec<String>> = sql::one("SELECT tags FROM posts", ())?;
/// # dormouse_sdk::Result::<()>::Ok(())
/// ```
///
/// In a method result or a key-value entry, `Json<T>` serializes transparently as `T`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(transparent)]
pub struct Json<T>(pub T);

/// The serde newtype name by which the SQL encoder and decoder detect [`Json`].
pub(super) const JSON_NEWTYPE_NAME: &str = "$dormouse::Json";

impl<T: Serialize> Serialize for Json<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(JSON_NEWTYPE_NAME, &self.0)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Json<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct JsonVisitor<T>(PhantomData<T>);

        impl<'de, T: DeserializeOwned> Visitor<'de> for JsonVisitor<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("JSON text")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
                serde_json::from_str(text).map_err(E::custom)
            }

            fn visit_newtype_struct<D: Deserializer<'de>>(
                self,
                deserializer: D,
            ) -> Result<T, D::Error> {
                T::deserialize(deserializer)
            }
        }

        deserializer
            .deserialize_newtype_struct(JSON_NEWTYPE_NAME, JsonVisitor(PhantomData))
            .map(Self)
    }
}

const NULL_TAG: u8 = 0;
const INTEGER_TAG: u8 = 1;
const REAL_TAG: u8 = 2;
const TEXT_TAG: u8 = 3;
const BLOB_TAG: u8 = 4;

/// Reserved beyond each payload, so that a short value after a long one does not double the buffer.
const EXTRA_CAPACITY: usize = 64;

/// A borrowed SQL value. `wit/storage.wit` specifies its wire format.
#[derive(Clone, Copy)]
pub(super) enum ValueRef<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Text(&'a [u8]),
    Blob(&'a [u8]),
}

impl<'a> ValueRef<'a> {
    pub fn encode(self, output: &mut Vec<u8>) {
        let encode_length = |bytes: &[u8]| (bytes.len() as u32).to_le_bytes();
        let (tag, fixed_field, payload): (u8, &[u8], &[u8]) = match self {
            Self::Null => (NULL_TAG, &[], &[]),
            Self::Integer(number) => (INTEGER_TAG, &number.to_le_bytes(), &[]),
            Self::Real(number) => (REAL_TAG, &number.to_le_bytes(), &[]),
            Self::Text(text) => (TEXT_TAG, &encode_length(text), text),
            Self::Blob(blob) => (BLOB_TAG, &encode_length(blob), blob),
        };
        output.reserve(payload.len() + EXTRA_CAPACITY);
        output.push(tag);
        output.extend_from_slice(fixed_field);
        output.extend_from_slice(payload);
    }

    /// Decodes the first value of `input`, and advances `input` past it.
    pub fn decode(input: &mut &'a [u8]) -> Self {
        let [tag] = read_array(input);
        match tag {
            NULL_TAG => Self::Null,
            INTEGER_TAG => Self::Integer(i64::from_le_bytes(read_array(input))),
            REAL_TAG => Self::Real(f64::from_le_bytes(read_array(input))),
            _ => {
                let length = u32::from_le_bytes(read_array(input));
                let (payload, remainder) = input.split_at(length as usize);
                *input = remainder;
                if tag == TEXT_TAG {
                    Self::Text(payload)
                } else {
                    Self::Blob(payload)
                }
            }
        }
    }
}

fn read_array<const N: usize>(input: &mut &[u8]) -> [u8; N] {
    let (array, remainder) = input
        .split_first_chunk()
        .expect("the host sent a truncated SQL value");
    *input = remainder;
    *array
}
