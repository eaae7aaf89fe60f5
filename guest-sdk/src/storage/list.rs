use std::cell::Cell;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use super::value;
use crate::runtime::host::storage::{Cursor, Selection};
use crate::{Error, Result};

const MIN_BATCH_SIZE: u32 = 16;
const MAX_BATCH_SIZE: u32 = 1024;
const BATCH_GROWTH_FACTOR: u32 = 4;

/// Lists keys and their values in UTF-8 byte order. Add filters to the builder, then iterate.
///
/// ```no_run
/// # use dormouse_sdk::{Result, storage};
/// let latest: Vec<(String, String)> =
///     storage::list().prefix("message/").reverse().limit(20).into_iter().collect::<Result<_>>()?;
/// # Result::<()>::Ok(())
/// ```
///
/// Entries are read lazily, so the iterator observes writes to keys ahead of its position. It is
/// valid only in the current turn, so reading it after an `.await` is an error.
pub fn list<T: DeserializeOwned>() -> List<T> {
    let selection = Selection {
        prefix: String::new(),
        start: None,
        start_after: None,
        end: None,
        reverse: false,
        limit: None,
    };
    List {
        selection,
        value_type: PhantomData,
    }
}

/// The builder returned by [`list`]. A key must match every filter.
#[must_use = "a list reads nothing until it is iterated"]
pub struct List<T> {
    selection: Selection,
    value_type: PhantomData<fn() -> T>,
}

impl<T> List<T> {
    /// Selects keys that start with `prefix`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.selection.prefix = prefix.into();
        self
    }

    /// Sets `key` as the inclusive lower bound.
    pub fn start(mut self, key: impl Into<String>) -> Self {
        self.selection.start = Some(key.into());
        self
    }

    /// Sets `key` as the exclusive lower bound.
    pub fn start_after(mut self, key: impl Into<String>) -> Self {
        self.selection.start_after = Some(key.into());
        self
    }

    /// Sets `key` as the exclusive upper bound.
    pub fn end(mut self, key: impl Into<String>) -> Self {
        self.selection.end = Some(key.into());
        self
    }

    /// Iterates over the same keys in descending order.
    pub fn reverse(mut self) -> Self {
        self.selection.reverse = true;
        self
    }

    /// Limits the iterator to `count` entries.
    pub fn limit(mut self, count: usize) -> Self {
        self.selection.limit = Some(count as u64);
        self
    }
}

impl<T: DeserializeOwned> IntoIterator for List<T> {
    type Item = Result<(String, T)>;
    type IntoIter = Entries<T>;

    fn into_iter(self) -> Entries<T> {
        let cursor = Cursor::open(&self.selection).map_err(Into::into);
        Entries {
            cursor: Some(cursor),
            batch: Vec::new(),
            read_offset: 0,
            consumed_count: 0,
            batch_version: STORAGE_VERSION.get(),
            value_type: PhantomData,
        }
    }
}

/// The iterator over the keys and values of a [`List`].
pub struct Entries<T> {
    /// `None` after the last entry or an error.
    cursor: Option<Result<Cursor>>,
    batch: Vec<u8>,
    /// The byte offset of the next entry in `batch`.
    read_offset: usize,
    /// The number of entries yielded from `batch`.
    consumed_count: u32,
    /// The value of [`STORAGE_VERSION`] when `batch` was fetched.
    batch_version: u64,
    value_type: PhantomData<fn() -> T>,
}

thread_local! {
    static STORAGE_VERSION: Cell<u64> = const { Cell::new(0) };
}

/// Makes every [`Entries`] refetch its batch. Called on each write and at the end of each turn.
pub(crate) fn invalidate_list_batches() {
    STORAGE_VERSION.set(STORAGE_VERSION.get() + 1);
}

impl<T: DeserializeOwned> Entries<T> {
    /// Fetches the next batch if `batch` is exhausted or stale. Returns whether an entry is
    /// available.
    fn refill_batch(&mut self) -> Result<bool> {
        let storage_version = STORAGE_VERSION.get();
        let is_stale = self.batch_version != storage_version;
        if !is_stale && self.read_offset < self.batch.len() {
            return Ok(true);
        }
        self.batch = Vec::new();
        self.read_offset = 0;
        self.batch_version = storage_version;
        let Some(cursor) = self.cursor.take().transpose()? else {
            return Ok(false);
        };
        let consumed_count = std::mem::take(&mut self.consumed_count);
        // A loop that writes in each iteration would discard all but the first entry of a batch.
        let batch_size = if is_stale {
            1
        } else {
            (BATCH_GROWTH_FACTOR * consumed_count).clamp(MIN_BATCH_SIZE, MAX_BATCH_SIZE)
        };
        self.batch = cursor.next(consumed_count, batch_size)?;
        if self.batch.is_empty() {
            return Ok(false);
        }
        self.cursor = Some(Ok(cursor));
        Ok(true)
    }

    fn decode_entry(&mut self) -> Result<(String, T)> {
        self.consumed_count += 1;
        let key_bytes = read_field(&self.batch, &mut self.read_offset);
        let key = str::from_utf8(key_bytes).map_err(Error::new)?;
        let value_bytes = read_field(&self.batch, &mut self.read_offset);
        let value = value::decode(&super::describe_key(key), value_bytes)?;
        Ok((key.to_owned(), value))
    }
}

/// Returns the length-prefixed key or value at `offset`, and advances `offset` past it.
fn read_field<'a>(batch: &'a [u8], offset: &mut usize) -> &'a [u8] {
    let (length_prefix, remainder) = batch[*offset..]
        .split_first_chunk()
        .expect("the host sent a field with no length prefix");
    let field = &remainder[..u32::from_le_bytes(*length_prefix) as usize];
    *offset += length_prefix.len() + field.len();
    field
}

impl<T: DeserializeOwned> Iterator for Entries<T> {
    type Item = Result<(String, T)>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.refill_batch() {
            Ok(true) => Some(self.decode_entry()),
            Ok(false) => None,
            Err(error) => Some(Err(error)),
        }
    }
}
