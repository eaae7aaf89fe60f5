//! The row types of the tables, as the stored functions `commit` and `stage` receive them.
//!
//! Each struct has exactly the columns of its table in `schema.sql`, and the driver rejects a mismatch.
//! A row whose columns are null except for its primary key is a deletion.

use postgres_types::ToSql;

use super::values::SanitizedText;
use crate::backend::page_encoding::split_page;
use crate::backend::{Alarm, IdempotencyRecord, ObjectRow, Page, PageNumber, SendRow, SendStatus};
use crate::common::ids::{ObjectId, SendId, StorageId};

/// The epoch at which the committing node owns a partition.
#[derive(Debug, ToSql)]
#[postgres(name = "partitions")]
pub struct PartitionTuple {
    id: i64,
    /// Always null, since `commit` receives the node's id as a separate argument.
    owner: Option<i64>,
    epoch: i64,
}

impl PartitionTuple {
    pub fn new(partition: usize, epoch: i64) -> Self {
        Self {
            id: partition as i64,
            owner: None,
            epoch,
        }
    }
}

#[derive(Debug, ToSql)]
#[postgres(name = "objects")]
pub struct ObjectTuple<'a> {
    class: i64,
    name: &'a [u8],
    storage: Option<i64>,
    size: Option<i64>,
    database: Option<i64>,
    pages: Option<i64>,
    schema_version: Option<i64>,
}

impl<'a> ObjectTuple<'a> {
    /// Deletes `object` if `row` is `None`.
    pub fn new(object: &'a ObjectId, row: Option<&ObjectRow>) -> Self {
        let database = row.and_then(|row| row.database);
        Self {
            class: object.class.0,
            name: object.name.as_bytes(),
            storage: row.map(|row| row.storage.0),
            size: row.map(|row| row.size as i64),
            database: database.map(|database| database.storage.0),
            pages: database.map(|database| database.page_count.into()),
            schema_version: database.map(|database| database.schema_version.into()),
        }
    }
}

#[derive(Debug, ToSql)]
#[postgres(name = "alarms")]
pub struct AlarmTuple<'a> {
    class: i64,
    name: &'a [u8],
    schedule: &'a [u8],
    rule: Option<SanitizedText<'a>>,
    scheduled: Option<i64>,
    due: Option<i64>,
    failures: Option<i64>,
    last_error: Option<SanitizedText<'a>>,
}

impl<'a> AlarmTuple<'a> {
    /// Deletes the row of `schedule` if `alarm` is `None`.
    pub fn new(object: &'a ObjectId, schedule: &'a str, alarm: Option<&'a Alarm>) -> Self {
        Self {
            class: object.class.0,
            name: object.name.as_bytes(),
            schedule: schedule.as_bytes(),
            rule: alarm
                .and_then(|alarm| alarm.rule.as_deref())
                .map(SanitizedText),
            scheduled: alarm.map(|alarm| alarm.scheduled.0 as i64),
            due: alarm.map(|alarm| alarm.due.0 as i64),
            failures: alarm.map(|alarm| alarm.failure_count.into()),
            last_error: alarm
                .and_then(|alarm| alarm.last_error.as_deref())
                .map(SanitizedText),
        }
    }
}

#[derive(Debug, ToSql)]
#[postgres(name = "keys")]
pub struct KeyTuple<'a> {
    storage: i64,
    key: &'a [u8],
    value: Option<&'a [u8]>,
}

impl<'a> KeyTuple<'a> {
    /// Deletes `key` if `value` is `None`.
    pub fn new(storage: StorageId, key: &'a [u8], value: Option<&'a [u8]>) -> Self {
        Self {
            storage: storage.0,
            key,
            value,
        }
    }
}

#[derive(Debug, ToSql)]
#[postgres(name = "pages")]
pub struct PageTuple<'a> {
    storage: i64,
    number: i64,
    head: &'a [u8],
    tail: &'a [u8],
}

impl<'a> PageTuple<'a> {
    pub fn new(storage: StorageId, (number, bytes): &'a Page) -> Self {
        let (head, tail) = split_page(bytes);
        Self {
            storage: storage.0,
            number: (*number).into(),
            head,
            tail,
        }
    }
}

#[derive(Debug, Default, ToSql)]
#[postgres(name = "sends")]
pub struct SendTuple<'a> {
    id: i64,
    to_class: Option<SanitizedText<'a>>,
    to_name: Option<&'a [u8]>,
    from_class: Option<i64>,
    from_name: Option<&'a [u8]>,
    state: Option<&'a str>,
    failures: Option<i64>,
    error: Option<SanitizedText<'a>>,
    method: Option<SanitizedText<'a>>,
    arguments: Option<&'a [u8]>,
    /// Always null, since PostgreSQL generates the insertion order.
    #[postgres(name = "place")]
    insertion_order: Option<i64>,
}

impl<'a> SendTuple<'a> {
    pub fn for_insertion(send: &'a SendRow) -> Self {
        Self {
            to_class: Some(SanitizedText(&send.to.class)),
            to_name: Some(send.to.name.as_bytes()),
            from_class: Some(send.from.class.0),
            from_name: Some(send.from.name.as_bytes()),
            method: Some(SanitizedText(&send.method)),
            arguments: Some(&send.arguments),
            ..Self::for_status_update(send.id, &send.status)
        }
    }

    pub fn for_status_update(id: SendId, status: &'a SendStatus) -> Self {
        Self {
            id: id.0,
            state: Some(status.state.as_str()),
            failures: Some(status.failure_count.into()),
            error: status.error.as_deref().map(SanitizedText),
            ..Self::default()
        }
    }

    pub fn for_deletion(id: SendId) -> Self {
        Self {
            id: id.0,
            ..Self::default()
        }
    }
}

/// An idempotency record.
#[derive(Debug, ToSql)]
#[postgres(name = "replies")]
pub struct ReplyTuple<'a> {
    class: i64,
    name: &'a [u8],
    key: &'a [u8],
    fingerprint: &'a [u8],
    expires: i64,
    is_error: i64,
    body: Option<&'a [u8]>,
}

impl<'a> ReplyTuple<'a> {
    pub fn new(object: &'a ObjectId, key: &'a [u8], record: &'a IdempotencyRecord) -> Self {
        Self {
            class: object.class.0,
            name: object.name.as_bytes(),
            key,
            fingerprint: record.fingerprint.as_bytes(),
            expires: record.expires.0 as i64,
            is_error: record.is_error.into(),
            body: record.body.as_deref(),
        }
    }
}

#[derive(Debug, ToSql)]
#[postgres(name = "discarded")]
pub struct DiscardedTuple {
    storage: i64,
    /// If this is 0, all rows of `storage` are garbage. Otherwise the commit deletes the later pages.
    #[postgres(name = "kept_pages")]
    retained_page_count: i64,
}

impl DiscardedTuple {
    pub fn for_whole_storage(storage: StorageId) -> Self {
        Self {
            storage: storage.0,
            retained_page_count: 0,
        }
    }

    /// Retains at least one page, since a count of 0 would discard `storage` while it is in use.
    pub fn for_truncation(storage: StorageId, page_count: PageNumber) -> Self {
        Self {
            storage: storage.0,
            retained_page_count: page_count.max(1).into(),
        }
    }
}
