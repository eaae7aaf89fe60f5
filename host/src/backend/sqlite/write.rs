//! The statements of one group commit.

use anyhow::Result;
use rusqlite::Connection;

use super::keys::KeyWriter;
use super::pages::PageWriter;
use super::{messages, reclaim};
use crate::backend::{Alarm, Change, Changes, MessageChange, ObjectRow, Slice};
use crate::common::ids::{ObjectId, StorageId};

/// `next_id` advances by this many ids at a time, so that few commits write its row.
const ID_RESERVATION_SIZE: i64 = 1024;

pub fn write_batch(db: &Connection, batch: &[Changes]) -> Result<()> {
    let mut key_writer = KeyWriter::new(db)?;
    let mut page_writer = PageWriter::new(db)?;
    let mut highest_id = 0;
    for changes in batch {
        write_object_row(db, &changes.object, &changes.row)?;
        for (schedule, alarm) in &changes.alarms {
            write_alarm(db, &changes.object, schedule, alarm.as_ref())?;
        }
        for change in &changes.messages {
            messages::apply_change(db, &changes.object, change)?;
            if let MessageChange::InsertSend(send) = change {
                highest_id = highest_id.max(send.id.0);
            }
        }
        for (key, value) in &changes.keys {
            match value {
                Some(value) => key_writer.put_key(changes.storage, key, value)?,
                None => key_writer.delete_key(changes.storage, key)?,
            }
        }
        highest_id = highest_id.max(changes.storage.0);
        if let Some(database) = &changes.database {
            page_writer.put_pages(database.storage, &database.written_pages)?;
            if database.is_truncated() {
                reclaim::discard_storage(db, database.storage, database.page_count)?;
            } else if changes.row != Change::Unchanged {
                reclaim::update_retained_pages(db, database.storage, database.page_count)?;
            }
            highest_id = highest_id.max(database.storage.0);
        }
        for storage in changes
            .adopted_storage_ids
            .iter()
            .chain(&changes.discarded_storage_ids)
        {
            db.prepare_cached("DELETE FROM staged WHERE storage = ?")?
                .execute([storage.0])?;
            highest_id = highest_id.max(storage.0);
        }
        for storage in &changes.discarded_storage_ids {
            reclaim::discard_storage(db, *storage, 0)?;
        }
    }
    reserve_ids(db, highest_id)
}

pub fn stage_slice(db: &Connection, storage: StorageId, slice: &Slice) -> Result<()> {
    db.prepare_cached("INSERT OR IGNORE INTO staged VALUES (?)")?
        .execute([storage.0])?;
    match slice {
        Slice::Keys(entries) => {
            let mut key_writer = KeyWriter::new(db)?;
            for (key, value) in entries {
                key_writer.put_key(storage, key, value)?;
            }
        }
        Slice::Pages(pages) => PageWriter::new(db)?.put_pages(storage, pages)?,
    }
    reserve_ids(db, storage.0)
}

/// Ensures that the stored `next_id` is greater than `highest_id`.
fn reserve_ids(db: &Connection, highest_id: i64) -> Result<()> {
    db.prepare_cached("UPDATE next_id SET id = ?1 + ?2 WHERE id <= ?1")?
        .execute([highest_id, ID_RESERVATION_SIZE])?;
    Ok(())
}

fn write_object_row(db: &Connection, object: &ObjectId, change: &Change<ObjectRow>) -> Result<()> {
    let class = object.class.0;
    let name = object.name.as_bytes();
    match change {
        Change::Unchanged => {}
        Change::Put(row) => {
            db.prepare_cached("REPLACE INTO objects VALUES (?, ?, ?, ?, ?, ?, ?)")?
                .execute((
                    class,
                    name,
                    row.storage.0,
                    row.size as i64,
                    row.database.map(|database| database.storage.0),
                    row.database.map(|database| database.page_count),
                    row.database.map(|database| database.schema_version),
                ))?;
        }
        Change::Delete => {
            db.prepare_cached("DELETE FROM objects WHERE class = ? AND name = ?")?
                .execute((class, name))?;
        }
    }
    Ok(())
}

/// Deletes the row of `schedule` if `alarm` is `None`.
fn write_alarm(
    db: &Connection,
    object: &ObjectId,
    schedule: &str,
    alarm: Option<&Alarm>,
) -> Result<()> {
    let class = object.class.0;
    let name = object.name.as_bytes();
    let schedule = schedule.as_bytes();
    if let Some(alarm) = alarm {
        db.prepare_cached("REPLACE INTO alarms VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute((
                class,
                name,
                schedule,
                &alarm.rule,
                alarm.scheduled.0 as i64,
                alarm.due.0 as i64,
                alarm.failure_count,
                &alarm.last_error,
            ))?;
    } else {
        db.prepare_cached("DELETE FROM alarms WHERE class = ? AND name = ? AND schedule = ?")?
            .execute((class, name, schedule))?;
    }
    Ok(())
}
