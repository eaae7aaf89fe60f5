//! The statements for sends and idempotency records.

use anyhow::Result;
use rusqlite::Connection;

use crate::backend::columns::decode_idempotency_record;
use crate::backend::decode::decode_row;
use crate::backend::interface::EXPIRY_BATCH_SIZE;
use crate::backend::key_range::compute_successor;
use crate::backend::messages::INTERRUPTED_SEND_ERROR;
use crate::backend::send_reader::{ReadStep, SendReader};
use crate::backend::{Garbage, IdempotencyRecord, MessageChange, SendQuery, SendRow, WaitingSends};
use crate::common::clock::Timestamp;
use crate::common::ids::{Address, ObjectId};

/// Applies a `change` from a turn of `object`.
pub fn apply_change(db: &Connection, object: &ObjectId, change: &MessageChange) -> Result<()> {
    match change {
        MessageChange::InsertSend(send) => insert_send(db, send)?,
        MessageChange::UpdateSend(id, status) => {
            db.prepare_cached("UPDATE sends SET state = ?, failures = ?, error = ? WHERE id = ?")?
                .execute((
                    status.state.as_str(),
                    status.failure_count,
                    &status.error,
                    id.0,
                ))?;
        }
        MessageChange::DeleteSend(id) => {
            db.prepare_cached("DELETE FROM sends WHERE id = ?")?
                .execute([id.0])?;
        }
        MessageChange::PutRecord(key, record) => {
            db.prepare_cached("REPLACE INTO replies VALUES (?, ?, ?, ?, ?, ?, ?)")?
                .execute((
                    object.class.0,
                    object.name.as_bytes(),
                    key,
                    record.fingerprint.as_bytes(),
                    record.expires.0 as i64,
                    record.is_error,
                    record.body.as_deref(),
                ))?;
        }
    }
    Ok(())
}

/// Stores a `send` to a former name of a class under the class's current name.
fn insert_send(db: &Connection, send: &SendRow) -> Result<()> {
    let mut statement = db.prepare_cached(
        "INSERT INTO sends VALUES (?1, coalesce((
             SELECT classes.name FROM former_names JOIN classes ON id = class
             WHERE former_names.name = ?2), ?2), ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    statement.execute((
        send.id.0,
        &send.to.class,
        send.to.name.as_bytes(),
        send.from.class.0,
        send.from.name.as_bytes(),
        send.status.state.as_str(),
        send.status.failure_count,
        &send.status.error,
        &send.method,
        &send.arguments[..],
    ))?;
    Ok(())
}

/// Marks as failed the sends whose methods the previous process was still running.
pub fn fail_interrupted_sends(db: &Connection) -> Result<()> {
    // The redundant first condition selects the partial index.
    let send_count = db.execute(
        "UPDATE sends SET state = 'failed', error = ?
         WHERE state <> 'waiting' AND state = 'started'",
        [INTERRUPTED_SEND_ERROR],
    )?;
    if send_count > 0 {
        tracing::error!(
            "{send_count} sends were interrupted when the host last stopped, and have failed"
        );
    }
    Ok(())
}

pub fn has_sends(db: &Connection, receiver: &ObjectId) -> Result<bool> {
    let mut statement = db.prepare_cached(
        "SELECT 1 FROM sends WHERE state IN ('waiting', 'parked')
         AND to_class = (SELECT name FROM classes WHERE id = ?) AND to_name = ?",
    )?;
    Ok(statement.exists((receiver.class.0, receiver.name.as_bytes()))?)
}

pub fn list_sends(db: &Connection, receiver: &Address, query: &SendQuery) -> Result<WaitingSends> {
    let mut statement = db.prepare_cached(
        "SELECT id, from_class, from_name, state = 'parked' AS is_parked, failures, method, arguments
         FROM sends WHERE state IN ('waiting', 'parked') AND to_class = ? AND to_name = ?
         AND (from_class, from_name) >= (?, ?) ORDER BY from_class, from_name, id",
    )?;
    let mut reader = SendReader::new(receiver, query);
    'query: loop {
        let bound = reader.get_lower_bound();
        let parameters = (
            &receiver.class,
            receiver.name.as_bytes(),
            bound.class,
            bound.name,
        );
        let mut rows = statement.query(parameters)?;
        while let Some(row) = rows.next()? {
            match reader.add_row(row)? {
                ReadStep::NextRow => {}
                ReadStep::RestartQuery => continue 'query,
                ReadStep::Finish => break,
            }
        }
        return Ok(reader.into_sends());
    }
}

pub fn list_receivers(db: &Connection, after: &Address, max_count: usize) -> Result<Vec<Address>> {
    // Each query seeks past one receiver, which may have any number of sends.
    let mut statement = db.prepare_cached(
        "SELECT to_class AS class, to_name AS name FROM sends WHERE state IN ('waiting', 'parked')
         AND (to_class, to_name) >= (?, ?) ORDER BY to_class, to_name LIMIT 1",
    )?;
    let mut receivers = Vec::new();
    while receivers.len() < max_count {
        let previous = receivers.last().unwrap_or(after);
        let mut rows = statement.query((&previous.class, compute_successor(&previous.name)))?;
        let Some(row) = rows.next()? else { break };
        receivers.push(decode_row(row)?);
    }
    Ok(receivers)
}

pub fn get_idempotency_record(
    db: &Connection,
    object: &ObjectId,
    key: &[u8],
) -> Result<Option<IdempotencyRecord>> {
    let mut statement = db.prepare_cached(
        "SELECT fingerprint, expires, is_error, body FROM replies
         WHERE class = ? AND name = ? AND key = ?",
    )?;
    let mut rows = statement.query((object.class.0, object.name.as_bytes(), key))?;
    rows.next()?
        .map(|row| decode_idempotency_record(row))
        .transpose()
}

pub fn delete_expired_records(db: &Connection, now: Timestamp) -> Result<Garbage> {
    let deleted_count = db.execute(
        "DELETE FROM replies WHERE rowid IN (SELECT rowid FROM replies WHERE expires <= ? LIMIT ?)",
        [now.0 as i64, EXPIRY_BATCH_SIZE as i64],
    )?;
    Ok(Garbage::from_remaining(deleted_count >= EXPIRY_BATCH_SIZE))
}
