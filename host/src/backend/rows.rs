//! The stored state of an object: its keys, database pages and alarms.

use std::sync::Arc;

use bytes::Bytes;

use crate::common::clock::Timestamp;
use crate::common::ids::{ObjectId, StorageId};

/// A UTF-8 key. It is held as bytes because keys compare bytewise.
pub type Key = Arc<[u8]>;

/// The number of bytes that each key adds to an object's size, besides the key and its value.
pub const ROW_OVERHEAD_BYTES: usize = 32;

/// Returns the number of bytes that `key` adds to an object's size. The result is never 0, so an object
/// of size 0 has no keys.
pub fn compute_stored_size(key: &[u8], value_length: usize) -> u64 {
    (key.len() + value_length + ROW_OVERHEAD_BYTES) as u64
}

/// The size of a page of an object's database. It is part of the stored format.
pub const PAGE_BYTES: usize = 4096;

/// The number of bytes that SQLite leaves zeroed at the end of each page. They are not stored, so the
/// page and the other columns of its row fit in one page of the backend.
pub const RESERVED_BYTES: usize = 64;

/// Page numbers start at 1.
pub type PageNumber = u32;

pub type Page = (PageNumber, Bytes);

/// An object has this row for as long as it has a key, a database, an alarm or a schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectRow {
    /// The storage id of the object's keys.
    pub storage: StorageId,
    /// The sum of the stored sizes of the object's keys.
    pub size: u64,
    pub database: Option<DatabaseRow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatabaseRow {
    pub storage: StorageId,
    /// The database's length in pages. A page within this length that has no row is all zeros.
    pub page_count: PageNumber,
    /// The number of the class's migrations that the database has applied.
    pub schema_version: u32,
}

/// An object's alarm, or the next run of one of its schedules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alarm {
    /// The schedule's name. It is empty for the alarm.
    pub name: Arc<str>,
    /// The schedule's recurrence rule, as JSON.
    pub rule: Option<Arc<str>>,
    /// The time that the alarm was set for.
    pub scheduled: Timestamp,
    /// The time of the next attempt, which is later than `scheduled` after a failure.
    pub due: Timestamp,
    pub failure_count: u32,
    pub last_error: Option<Arc<str>>,
}

impl Alarm {
    pub fn new(name: Arc<str>, rule: Option<Arc<str>>, time: Timestamp) -> Self {
        Self {
            name,
            rule,
            scheduled: time,
            due: time,
            failure_count: 0,
            last_error: None,
        }
    }
}

/// The sort key of an alarm in the index of all objects' alarms.
#[derive(Clone, Debug, Default)]
pub struct Wakeup {
    pub due: Timestamp,
    pub object: ObjectId,
}

#[derive(Default)]
pub struct LoadedObject {
    pub row: Option<ObjectRow>,
    pub alarms: Vec<Alarm>,
    /// Whether the object is the receiver of a waiting or parked send.
    pub has_sends: bool,
    /// All entries of a small object, and none of a larger object.
    pub keys: ScanPage,
}

#[derive(Default)]
pub struct ScanPage {
    pub entries: Vec<(Key, Bytes)>,
    /// Whether the scanned range may contain keys after `entries`.
    pub has_more: bool,
}
