//! The object's private key-value store.
//!
//! ```no_run
//! # use dormouse_sdk::storage;
//! storage::put("user/ada", &1815)?;
//! let born: Option<u32> = storage::get("user/ada")?;
//!
//! for entry in storage::list().prefix("user/").limit(10) {
//!     let (key, born): (String, u32) = entry?;
//! }
//! # dormouse_sdk::Result::<()>::Ok(())
//! ```
//!
//! All functions are synchronous, so no other event runs during a read. A value can have any type
//! that implements `Serialize`, and is stored as CBOR.

mod list;
pub(crate) mod value;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::list::invalidate_list_batches;
pub use self::list::{Entries, List, list};
use crate::runtime::host::storage;
use crate::{Error, Result};

/// Returns the value of `key`, or `None` if `key` does not exist. Fails if the value cannot be
/// deserialized as `T`.
pub fn get<T: DeserializeOwned>(key: &str) -> Result<Option<T>> {
    decode_optional(key, storage::get(key)?)
}

/// Returns the values of `keys` in the same order, with one storage round trip.
pub fn get_many<T: DeserializeOwned>(
    keys: impl IntoIterator<Item: AsRef<str>>,
) -> Result<Vec<Option<T>>> {
    let keys = collect_keys(keys);
    let values = storage::get_many(&keys)?;
    keys.iter()
        .zip(values)
        .map(|(key, bytes)| decode_optional(key, bytes))
        .collect()
}

/// Stores `value` under `key`.
pub fn put<T: Serialize + ?Sized>(key: &str, value: &T) -> Result<()> {
    let entry = encode_entry(key, value)?;
    invalidate_list_batches();
    Ok(storage::put(&[entry])?)
}

/// Stores `entries` atomically: on an error, no entry is stored.
pub fn put_many(
    entries: impl IntoIterator<Item = (impl AsRef<str>, impl Serialize)>,
) -> Result<()> {
    let entries = entries
        .into_iter()
        .map(|(key, value)| encode_entry(key.as_ref(), &value))
        .collect::<Result<Vec<_>>>()?;
    invalidate_list_batches();
    Ok(storage::put(&entries)?)
}

/// Deletes `key`, and returns whether it existed.
pub fn delete(key: &str) -> Result<bool> {
    Ok(delete_many([key])? == 1)
}

/// Deletes `keys`, and returns the number that existed.
pub fn delete_many(keys: impl IntoIterator<Item: AsRef<str>>) -> Result<u64> {
    let keys = collect_keys(keys);
    invalidate_list_batches();
    Ok(storage::delete(&keys)?)
}

/// Atomically deletes every key, the SQL database, the alarm and the schedules, in a time
/// independent of their size. The object's fields and pending sends are unaffected.
pub fn delete_all() -> Result<()> {
    invalidate_list_batches();
    storage::delete_all();
    Ok(())
}

/// Runs `body`, and rolls back its writes to keys, SQL, alarms and sends if it returns an error.
///
/// Transactions can nest. A rollback does not restore the object's fields.
///
/// ```no_run
/// # use dormouse_sdk::{Result, storage};
/// fn reserve(seat: &str) -> Result<()> {
///     storage::transaction(|| {
///         storage::put(seat, &"reserved")?;
///         match storage::get("open")? {
///             Some(true) => Ok(()),
///             _ => Err("booking has closed".into()),
///         }
///     })
/// }
/// ```
pub fn transaction<T, E: From<Error>>(body: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    storage::begin().map_err(Error::from)?;
    let result = body();
    invalidate_list_batches();
    match result {
        Ok(_) => storage::commit(),
        Err(_) => storage::rollback(),
    }
    result
}

fn decode_optional<T: DeserializeOwned>(key: &str, bytes: Option<Vec<u8>>) -> Result<Option<T>> {
    bytes
        .map(|bytes| value::decode(&describe_key(key), &bytes))
        .transpose()
}

fn encode_entry<T: Serialize + ?Sized>(key: &str, value: &T) -> Result<(String, Vec<u8>)> {
    Ok((key.to_owned(), value::encode(&describe_key(key), value)?))
}

/// Returns a lazily formatted label that identifies `key` in serialization errors.
fn describe_key(key: &str) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| write!(f, "key {key:?}"))
}

fn collect_keys(keys: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    keys.into_iter()
        .map(|key| key.as_ref().to_owned())
        .collect()
}
