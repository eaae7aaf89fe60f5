//! The queries for objects' rows and alarms.

use anyhow::Result;
use rusqlite::Connection;

use super::{keys, messages};
use crate::backend::columns::{decode_alarm, decode_object, decode_wakeup};
use crate::backend::interface::SMALL_OBJECT_BYTES;
use crate::backend::{Alarm, KeyRange, LoadedObject, ObjectRow, ScanPage, Wakeup};
use crate::common::ids::ObjectId;

pub fn read_next_id(db: &Connection) -> Result<i64> {
    Ok(db.query_row("SELECT id FROM next_id", [], |row| row.get(0))?)
}

pub fn load_object(db: &Connection, object: &ObjectId) -> Result<LoadedObject> {
    let has_sends = messages::has_sends(db, object)?;
    let Some(row) = find_object_row(db, object)? else {
        return Ok(LoadedObject {
            has_sends,
            ..LoadedObject::default()
        });
    };
    let keys = match row.size {
        0 => ScanPage::default(),
        1..=SMALL_OBJECT_BYTES => {
            keys::scan_keys(db, row.storage, &KeyRange::with_prefix(b""), usize::MAX)?
        }
        _ => ScanPage {
            entries: Vec::new(),
            has_more: true,
        },
    };
    Ok(LoadedObject {
        row: Some(row),
        alarms: list_alarms(db, object)?,
        has_sends,
        keys,
    })
}

fn find_object_row(db: &Connection, object: &ObjectId) -> Result<Option<ObjectRow>> {
    let mut statement = db.prepare_cached(
        "SELECT storage, size, database, pages, schema_version FROM objects
         WHERE class = ? AND name = ?",
    )?;
    let mut rows = statement.query((object.class.0, object.name.as_bytes()))?;
    rows.next()?.map(|row| decode_object(row)).transpose()
}

fn list_alarms(db: &Connection, object: &ObjectId) -> Result<Vec<Alarm>> {
    let mut statement = db.prepare_cached(
        "SELECT schedule, rule, scheduled, due, failures, last_error FROM alarms
         WHERE class = ? AND name = ?",
    )?;
    let parameters = (object.class.0, object.name.as_bytes());
    statement
        .query_and_then(parameters, |row| decode_alarm(row))?
        .collect()
}

pub fn list_wakeups(db: &Connection, after: &Wakeup, max_count: usize) -> Result<Vec<Wakeup>> {
    let mut statement = db.prepare_cached(
        "SELECT due, class, name FROM alarms
         WHERE (due, class, name) > (?, ?, ?) ORDER BY due, class, name",
    )?;
    let parameters = (
        after.due.0 as i64,
        after.object.class.0,
        after.object.name.as_bytes(),
    );
    statement
        .query_and_then(parameters, |row| decode_wakeup(row))?
        .take(max_count)
        .collect()
}
