//! Failed and parked sends, which remain stored until an operator requeues or deletes them.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::SqlConnection;
use crate::backend::decode::decode_row;
use crate::common::ids::{Address, SendId};

/// A listing truncates each send's arguments to this size.
const MAX_ARGUMENT_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct DeadLetter {
    pub id: i64,
    pub state: String,
    pub from: Address,
    pub to: Address,
    pub method: String,
    /// JSON text, truncated to [`MAX_ARGUMENT_BYTES`].
    pub arguments: String,
    pub error: Option<String>,
}

#[derive(Deserialize)]
struct DeadLetterColumns<'a> {
    id: i64,
    state: String,
    /// Empty if the sender's class has been deleted.
    from_class_name: &'a str,
    from_name: &'a str,
    to_class: &'a str,
    to_name: &'a str,
    method: String,
    /// SQLite's `substr` returns null for an empty blob.
    arguments: Option<&'a [u8]>,
    error: Option<String>,
}

pub fn list_dead_letters(
    db: &dyn SqlConnection,
    first_id: SendId,
    max_count: u32,
) -> Result<Vec<DeadLetter>> {
    let query = format!(
        "SELECT id, state,
             coalesce((SELECT name FROM classes WHERE id = from_class), '') AS from_class_name,
             from_name, to_class, to_name, method,
             substr(arguments, 1, {MAX_ARGUMENT_BYTES}) AS arguments, error
         FROM sends WHERE state <> 'waiting' AND state <> 'started' AND id >= ?1
         ORDER BY id LIMIT ?2"
    );
    db.query_map(&query, &[&first_id, &max_count], |row| {
        let columns: DeadLetterColumns = decode_row(row)?;
        Ok(DeadLetter {
            id: columns.id,
            state: columns.state,
            from: Address {
                class: columns.from_class_name.into(),
                name: columns.from_name.into(),
            },
            to: Address {
                class: columns.to_class.into(),
                name: columns.to_name.into(),
            },
            method: columns.method,
            arguments: String::from_utf8_lossy(columns.arguments.unwrap_or_default()).into(),
            error: columns.error,
        })
    })
}

/// Returns whether the send `id` was a dead letter.
pub fn requeue_dead_letter(db: &dyn SqlConnection, id: SendId) -> Result<bool> {
    let statement = "
        UPDATE sends SET state = 'waiting', failures = 0, error = NULL
        WHERE id = ?1 AND state IN ('parked', 'failed') RETURNING id";
    db.has_rows(statement, &[&id])
}

/// Returns whether the send `id` was a dead letter.
pub fn delete_dead_letter(db: &dyn SqlConnection, id: SendId) -> Result<bool> {
    let statement =
        "DELETE FROM sends WHERE id = ?1 AND state IN ('parked', 'failed') RETURNING id";
    db.has_rows(statement, &[&id])
}
