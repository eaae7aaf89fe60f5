//! Deletes discarded keys and pages incrementally. Each commit does a bounded amount of that work, so a
//! large deletion delays no turn for long.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};

use super::keys::delete_large_value;
use crate::backend::{Garbage, PAGE_BYTES, PageNumber};
use crate::common::ids::StorageId;

/// The cost of the rows that one commit may delete.
const BUDGET_BYTES: i64 = 1 << 20;

/// The cost of deleting a row, in addition to its large value. It limits a commit to 512 rows.
const ROW_COST_BYTES: i64 = 2048;

/// The number of objects of a deleted class that one commit deletes.
const OBJECT_BATCH_SIZE: usize = 256;

/// The number of free pages that remain in the file for new writes.
const RETAINED_FREE_PAGES: i64 = 1024;

/// The number of pages that one commit vacuums. It is more than a commit usually frees, since vacuuming
/// slows down as the free list grows.
const VACUUM_BATCH_SIZE: i64 = 512;

/// Marks the rows of `storage` as garbage, except for its first `retained_page_count` pages.
pub fn discard_storage(
    db: &Connection,
    storage: StorageId,
    retained_page_count: PageNumber,
) -> Result<()> {
    db.prepare_cached("REPLACE INTO discarded VALUES (?, ?)")?
        .execute((storage.0, retained_page_count))?;
    Ok(())
}

/// Protects the first `retained_page_count` pages of a truncated database that has grown again.
pub fn update_retained_pages(
    db: &Connection,
    storage: StorageId,
    retained_page_count: PageNumber,
) -> Result<()> {
    db.prepare_cached("UPDATE discarded SET kept_pages = ?2 WHERE storage = ?1")?
        .execute((storage.0, retained_page_count))?;
    Ok(())
}

/// Discards the storage ids that the previous process staged and did not adopt.
pub fn discard_staged_storage(db: &Connection) -> Result<()> {
    Ok(db.execute_batch(
        "REPLACE INTO discarded SELECT storage, 0 FROM staged;
         DELETE FROM staged WHERE true;",
    )?)
}

/// Deletes discarded rows up to [`BUDGET_BYTES`]. If none remain, continues with a deleted class.
pub fn reclaim_garbage(db: &Connection) -> Result<Garbage> {
    let mut budget = BUDGET_BYTES;
    while let Some(storage) = find_discarded_storage(db)? {
        if delete_keys(db, storage, &mut budget)? == Garbage::Remains
            || delete_pages(db, storage, &mut budget)? == Garbage::Remains
        {
            vacuum_free_pages(db)?;
            return Ok(Garbage::Remains);
        }
        // The last row of `discarded` remains until the file has shrunk, so that a restart resumes vacuuming.
        let is_last: bool = db
            .prepare_cached("SELECT max(storage) = ? FROM discarded")?
            .query_row([storage.0], |row| row.get(0))?;
        if is_last && vacuum_free_pages(db)? == Garbage::Remains {
            return Ok(Garbage::Remains);
        }
        db.prepare_cached("DELETE FROM discarded WHERE storage = ?")?
            .execute([storage.0])?;
        budget -= ROW_COST_BYTES;
    }
    reclaim_deleted_class(db)
}

/// Deletes one batch of the objects and alarms of a deleted class, and discards their keys and pages.
fn reclaim_deleted_class(db: &Connection) -> Result<Garbage> {
    let class: Option<i64> = db
        .prepare_cached("SELECT id FROM deleted_classes LIMIT 1")?
        .query_row([], |row| row.get(0))
        .optional()?;
    let Some(class) = class else {
        return Ok(Garbage::None);
    };
    let format_batch_clause = |table| {
        format!(
            "FROM {table} WHERE class = ?1 AND name IN (
                 SELECT name FROM {table} WHERE class = ?1 ORDER BY name LIMIT {OBJECT_BATCH_SIZE})"
        )
    };
    for column in ["storage", "database"] {
        let clause = format_batch_clause("objects");
        let statement =
            format!("REPLACE INTO discarded SELECT {column}, 0 {clause} AND {column} NOT NULL");
        db.execute(&statement, [class])?;
    }
    let mut deleted_count = 0;
    for table in ["objects", "alarms"] {
        deleted_count += db.execute(&format!("DELETE {}", format_batch_clause(table)), [class])?;
    }
    // The class's idempotency records are deleted when they expire.
    if deleted_count == 0 {
        db.execute("DELETE FROM deleted_classes WHERE id = ?", [class])?;
    }
    Ok(Garbage::Remains)
}

fn find_discarded_storage(db: &Connection) -> Result<Option<StorageId>> {
    let mut statement =
        db.prepare_cached("SELECT storage FROM discarded ORDER BY storage LIMIT 1")?;
    Ok(statement
        .query_row([], |row| row.get(0).map(StorageId))
        .optional()?)
}

/// Deletes the keys of `storage` in ascending order, until none remain or `budget` is exhausted.
fn delete_keys(db: &Connection, storage: StorageId, budget: &mut i64) -> Result<Garbage> {
    let mut statement = db.prepare_cached(
        "SELECT key, large, coalesce(length(large_values.value), 0)
         FROM keys LEFT JOIN large_values ON id = large WHERE storage = ? ORDER BY key",
    )?;
    let mut rows = statement.query([storage.0])?;
    let mut last_key: Option<Vec<u8>> = None;
    let mut large_value_ids = Vec::new();
    while *budget > 0
        && let Some(row) = rows.next()?
    {
        last_key = Some(row.get(0)?);
        if let Some(large_value_id) = row.get(1)? {
            large_value_ids.push(large_value_id);
        }
        let large_value_length: i64 = row.get(2)?;
        *budget -= ROW_COST_BYTES + large_value_length;
    }
    drop(rows);
    for id in large_value_ids {
        delete_large_value(db, id)?;
    }
    db.prepare_cached("DELETE FROM keys WHERE storage = ? AND key <= ?")?
        .execute((storage.0, last_key))?;
    Ok(Garbage::from_remaining(*budget <= 0))
}

/// Deletes the pages of `storage` in descending order, until only its retained pages remain or `budget` is
/// exhausted.
fn delete_pages(db: &Connection, storage: StorageId, budget: &mut i64) -> Result<Garbage> {
    let mut statement = db.prepare_cached(
        "DELETE FROM pages WHERE rowid IN (
             SELECT rowid FROM pages
             WHERE storage = ?1 AND number > (SELECT kept_pages FROM discarded WHERE storage = ?1)
             ORDER BY number DESC LIMIT +?2)",
    )?;
    let page_cost = PAGE_BYTES as i64;
    let max_page_count = *budget / page_cost + 1;
    let deleted_count = statement.execute((storage.0, max_page_count))?;
    *budget -= page_cost * deleted_count as i64;
    Ok(Garbage::from_remaining(*budget <= 0))
}

/// Returns up to [`VACUUM_BATCH_SIZE`] free pages to the file system.
fn vacuum_free_pages(db: &Connection) -> Result<Garbage> {
    let free_page_count: i64 = db
        .prepare_cached("PRAGMA freelist_count")?
        .query_row([], |row| row.get(0))?;
    let excess_page_count = free_page_count - RETAINED_FREE_PAGES;
    if excess_page_count > 0 {
        let page_count = excess_page_count.min(VACUUM_BATCH_SIZE);
        // The pragma frees one page for each row that it yields.
        db.pragma(None, "incremental_vacuum", page_count, |_| Ok(()))?;
    }
    Ok(Garbage::from_remaining(
        excess_page_count > VACUUM_BATCH_SIZE,
    ))
}
