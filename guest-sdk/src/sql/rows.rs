use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use super::value::ValueRef;
use super::{Parameters, decode};
use crate::Result;
use crate::runtime::host::sql::Cursor;

/// The iterator returned by [`query`](super::query).
///
/// Rows are fetched from the host in batches whose size starts at 1 and doubles, so dropping the
/// iterator early wastes little work.
pub struct Rows<T> {
    columns: Vec<String>,
    batch: Vec<u8>,
    /// The byte offset of the next row in `batch`.
    read_offset: usize,
    /// The number of rows to request for the next batch.
    batch_size: u32,
    /// `None` once the host has no more rows, or after an error.
    cursor: Option<Cursor>,
    row_type: PhantomData<fn() -> T>,
}

impl<T> Rows<T> {
    pub(super) fn start_query(
        script: &str,
        parameters: &dyn Parameters,
        batch_size: u32,
    ) -> Result<Self> {
        let response = super::run_script(script, parameters, batch_size)?;
        // The first encoded row holds the column names.
        let mut unread_bytes = &response.rows[..];
        let columns = (0..response.columns)
            .map(|_| match ValueRef::decode(&mut unread_bytes) {
                ValueRef::Text(name) => String::from_utf8_lossy(name).into_owned(),
                _ => String::new(),
            })
            .collect();
        Ok(Self {
            columns,
            read_offset: response.rows.len() - unread_bytes.len(),
            batch: response.rows,
            batch_size,
            cursor: response.rest,
            row_type: PhantomData,
        })
    }

    /// Returns the column names.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// Fetches the next batch if `batch` is exhausted. Returns whether a row is available.
    fn refill_batch(&mut self) -> Result<bool> {
        while self.read_offset == self.batch.len()
            && let Some(cursor) = self.cursor.take()
        {
            // Freeing the old batch before the fetch lowers peak memory when rows are large.
            self.batch = Vec::new();
            self.read_offset = 0;
            let (batch, has_more) = cursor.next(self.batch_size)?;
            self.batch = batch;
            self.batch_size = self.batch_size.saturating_mul(2);
            self.cursor = has_more.then_some(cursor);
        }
        Ok(self.read_offset < self.batch.len())
    }
}

impl<T: DeserializeOwned> Iterator for Rows<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        match self.refill_batch() {
            Ok(true) => {}
            Ok(false) => return None,
            Err(error) => return Some(Err(error)),
        }
        let mut unread_bytes = &self.batch[self.read_offset..];
        let row = decode::decode_row(&self.columns, &mut unread_bytes);
        self.read_offset = self.batch.len() - unread_bytes.len();
        Some(row)
    }
}
