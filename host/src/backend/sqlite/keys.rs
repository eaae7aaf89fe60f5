//! The statements for objects' keys and values. They are on the hot path, so they read columns by index.

use anyhow::Result;
use bytes::Bytes;
use rusqlite::{CachedStatement, Connection, OptionalExtension};

use crate::backend::interface::MAX_SCAN_BYTES;
use crate::backend::{Key, KeyRange, ScanPage, compute_stored_size};
use crate::common::ids::StorageId;

/// A longer value is stored in `large_values`, since SQLite moves part of an index row of about 1,000 bytes
/// to an overflow page.
const MAX_INLINE_BYTES: usize = 512;

const ASCENDING_SCAN: &str = "
    SELECT key, coalesce(keys.value, large_values.value)
    FROM keys LEFT JOIN large_values ON id = large
    WHERE storage = ? AND key >= ? AND key < ? ORDER BY key ASC";

const DESCENDING_SCAN: &str = "
    SELECT key, coalesce(keys.value, large_values.value)
    FROM keys LEFT JOIN large_values ON id = large
    WHERE storage = ? AND key >= ? AND key < ? ORDER BY key DESC";

pub fn get_values(
    db: &Connection,
    storage: StorageId,
    keys: &[Key],
    max_bytes: u64,
) -> Result<Vec<Option<Bytes>>> {
    let mut statement = db.prepare_cached(
        "SELECT coalesce(keys.value, large_values.value)
         FROM keys LEFT JOIN large_values ON id = large WHERE storage = ? AND key = ?",
    )?;
    let mut values = Vec::with_capacity(keys.len());
    let mut total_bytes = 0;
    for key in keys {
        let value: Option<Vec<u8>> = statement
            .query_row((storage.0, key), |row| row.get(0))
            .optional()?;
        total_bytes += value.as_ref().map_or(0, Vec::len) as u64;
        if total_bytes > max_bytes {
            break;
        }
        values.push(value.map(Bytes::from));
    }
    Ok(values)
}

pub fn get_sizes(db: &Connection, storage: StorageId, keys: &[Key]) -> Result<Vec<u64>> {
    let mut statement = db.prepare_cached(
        "SELECT coalesce(length(keys.value), length(large_values.value))
         FROM keys LEFT JOIN large_values ON id = large WHERE storage = ? AND key = ?",
    )?;
    let mut sizes = Vec::with_capacity(keys.len());
    for key in keys {
        let value_length: Option<u32> = statement
            .query_row((storage.0, key), |row| row.get(0))
            .optional()?;
        sizes.push(value_length.map_or(0, |length| compute_stored_size(key, length as usize)));
    }
    Ok(sizes)
}

pub fn scan_keys(
    db: &Connection,
    storage: StorageId,
    range: &KeyRange,
    max_count: usize,
) -> Result<ScanPage> {
    let query = if range.is_reversed {
        DESCENDING_SCAN
    } else {
        ASCENDING_SCAN
    };
    let mut statement = db.prepare_cached(query)?;
    let mut rows = statement.query((storage.0, &range.start, &range.end))?;
    let mut page = ScanPage::default();
    let mut total_bytes = 0;
    while !page.has_more
        && let Some(row) = rows.next()?
    {
        let key: Key = row.get(0)?;
        let value: Vec<u8> = row.get(1)?;
        total_bytes += compute_stored_size(&key, value.len());
        page.entries.push((key, value.into()));
        page.has_more = page.entries.len() >= max_count || total_bytes >= MAX_SCAN_BYTES;
    }
    Ok(page)
}

pub struct KeyWriter<'db> {
    db: &'db Connection,
    /// Changes no row if the key holds a large value, which has to be deleted first.
    upsert: CachedStatement<'db>,
}

impl<'db> KeyWriter<'db> {
    pub fn new(db: &'db Connection) -> Result<Self> {
        let upsert = db.prepare_cached(
            "INSERT INTO keys VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT DO UPDATE SET large = ?3, value = ?4 WHERE large IS NULL",
        )?;
        Ok(Self { db, upsert })
    }

    pub fn put_key(&mut self, storage: StorageId, key: &[u8], value: &[u8]) -> Result<()> {
        let row = if value.len() > MAX_INLINE_BYTES {
            let large_value_id = self
                .db
                .prepare_cached("INSERT INTO large_values VALUES (NULL, ?)")?
                .insert([value])?;
            (storage.0, key, Some(large_value_id), None)
        } else {
            (storage.0, key, None, Some(value))
        };
        if self.upsert.execute(row)? == 0 {
            self.delete_key(storage, key)?;
            self.upsert.execute(row)?;
        }
        Ok(())
    }

    pub fn delete_key(&self, storage: StorageId, key: &[u8]) -> Result<()> {
        let existing_row: Option<Option<i64>> = self
            .db
            .prepare_cached("SELECT large FROM keys WHERE storage = ? AND key = ?")?
            .query_row((storage.0, key), |row| row.get(0))
            .optional()?;
        let Some(large_value_id) = existing_row else {
            return Ok(());
        };
        if let Some(id) = large_value_id {
            delete_large_value(self.db, id)?;
        }
        self.db
            .prepare_cached("DELETE FROM keys WHERE storage = ? AND key = ?")?
            .execute((storage.0, key))?;
        Ok(())
    }
}

pub fn delete_large_value(db: &Connection, id: i64) -> Result<()> {
    db.prepare_cached("DELETE FROM large_values WHERE id = ?")?
        .execute([id])?;
    Ok(())
}
