//! The result columns that the queries of both backends share, and their conversion to stored types.

use anyhow::{Context, Result};
use bytes::Bytes;
use serde::Deserialize;
use serde_bytes::ByteArray;

use super::decode::decode_row;
use super::value::Row;
use super::{Alarm, DatabaseRow, IdempotencyRecord, ObjectRow, PageNumber, Wakeup};
use crate::common::clock::Timestamp;
use crate::common::ids::{ClassId, ObjectId, StorageId};

/// A blob that holds a BLAKE3 hash.
#[derive(Clone, Copy, Deserialize)]
pub struct HashColumn(ByteArray<{ blake3::OUT_LEN }>);

impl From<HashColumn> for blake3::Hash {
    fn from(column: HashColumn) -> Self {
        Self::from_bytes(column.0.into_array())
    }
}

#[derive(Deserialize)]
struct ObjectIdColumns<'a> {
    class: ClassId,
    name: &'a str,
}

pub fn decode_object_id(row: &dyn Row) -> Result<ObjectId> {
    let columns: ObjectIdColumns = decode_row(row)?;
    Ok(ObjectId {
        class: columns.class,
        name: columns.name.into(),
    })
}

#[derive(Deserialize)]
struct ObjectColumns {
    storage: StorageId,
    size: u64,
    database: Option<StorageId>,
    pages: Option<PageNumber>,
    schema_version: Option<u32>,
}

pub fn decode_object(row: &dyn Row) -> Result<ObjectRow> {
    let columns: ObjectColumns = decode_row(row)?;
    let database = match columns.database {
        Some(storage) => Some(DatabaseRow {
            storage,
            page_count: columns.pages.context("a database's `pages` is null")?,
            schema_version: columns
                .schema_version
                .context("a database's `schema_version` is null")?,
        }),
        None => None,
    };
    Ok(ObjectRow {
        storage: columns.storage,
        size: columns.size,
        database,
    })
}

#[derive(Deserialize)]
struct AlarmColumns<'a> {
    schedule: &'a str,
    rule: Option<&'a str>,
    scheduled: Timestamp,
    due: Timestamp,
    failures: u32,
    last_error: Option<&'a str>,
}

pub fn decode_alarm(row: &dyn Row) -> Result<Alarm> {
    let columns: AlarmColumns = decode_row(row)?;
    Ok(Alarm {
        name: columns.schedule.into(),
        rule: columns.rule.map(Into::into),
        scheduled: columns.scheduled,
        due: columns.due,
        failure_count: columns.failures,
        last_error: columns.last_error.map(Into::into),
    })
}

#[derive(Deserialize)]
struct WakeupColumns<'a> {
    due: Timestamp,
    class: ClassId,
    name: &'a str,
}

pub fn decode_wakeup(row: &dyn Row) -> Result<Wakeup> {
    let columns: WakeupColumns = decode_row(row)?;
    Ok(Wakeup {
        due: columns.due,
        object: ObjectId {
            class: columns.class,
            name: columns.name.into(),
        },
    })
}

#[derive(Deserialize)]
struct ReplyColumns<'a> {
    fingerprint: HashColumn,
    expires: Timestamp,
    is_error: bool,
    body: Option<&'a [u8]>,
}

pub fn decode_idempotency_record(row: &dyn Row) -> Result<IdempotencyRecord> {
    let columns: ReplyColumns = decode_row(row)?;
    Ok(IdempotencyRecord {
        fingerprint: columns.fingerprint.into(),
        expires: columns.expires,
        is_error: columns.is_error,
        body: columns.body.map(Bytes::copy_from_slice),
    })
}
