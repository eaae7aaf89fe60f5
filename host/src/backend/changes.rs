//! The writes that a turn passes to the backend, and the merging of consecutive turns.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    Alarm, Key, MessageChange, ObjectRow, PAGE_BYTES, Page, PageNumber, compute_stored_size,
};
use crate::common::ids::{ObjectId, StorageId};

/// The write to one row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change<T> {
    Unchanged,
    Put(T),
    Delete,
}

impl<T: Clone + PartialEq> Change<T> {
    /// Returns the write that turns `old_row` into `new_row`.
    pub fn from_rows(old_row: Option<&T>, new_row: Option<&T>) -> Self {
        if old_row == new_row {
            return Self::Unchanged;
        }
        match new_row {
            Some(row) => Self::Put(row.clone()),
            None => Self::Delete,
        }
    }

    fn merge(&mut self, later_change: Self) {
        if later_change != Self::Unchanged {
            *self = later_change;
        }
    }
}

/// The writes of one turn of an object, or of several consecutive turns.
#[derive(Debug)]
pub struct Changes {
    pub object: ObjectId,
    pub row: Change<ObjectRow>,
    /// Pairs of a schedule name and its new alarm. `None` deletes the alarm.
    pub alarms: Vec<(Arc<str>, Option<Alarm>)>,
    pub messages: Vec<MessageChange>,
    /// Storage ids that the object no longer refers to.
    pub discarded_storage_ids: Vec<StorageId>,
    /// Staged storage ids that `row` now refers to.
    pub adopted_storage_ids: Vec<StorageId>,
    /// The storage id of `keys`.
    pub storage: StorageId,
    /// Pairs of a key and its new value. `None` deletes the key.
    pub keys: Vec<(Key, Option<Bytes>)>,
    pub database: Option<DatabaseChanges>,
}

impl Changes {
    /// Returns the approximate number of bytes that committing these changes writes.
    pub fn estimate_bytes(&self) -> u64 {
        let key_bytes: u64 = self
            .keys
            .iter()
            .map(|(key, value)| compute_stored_size(key, value.as_ref().map_or(0, Bytes::len)))
            .sum();
        let message_bytes: u64 = self
            .messages
            .iter()
            .map(MessageChange::estimate_bytes)
            .sum();
        let page_count = self
            .database
            .as_ref()
            .map_or(0, |database| database.written_pages.len());
        let object_bytes =
            compute_stored_size(self.object.name.as_bytes(), page_count * PAGE_BYTES);
        key_bytes + message_bytes + object_bytes
    }

    /// Appends the same object's `next_turn`. A key, alarm or page may then occur several times, until
    /// the writes are deduplicated.
    pub fn append(&mut self, mut next_turn: Self) {
        if next_turn.storage != self.storage {
            self.storage = next_turn.storage;
            self.keys.clear();
        }
        self.database
            .take_if(|database| next_turn.discarded_storage_ids.contains(&database.storage));
        if let Some(next_database) = next_turn.database {
            match &mut self.database {
                Some(database) => database.append(next_database),
                None => self.database = Some(next_database),
            }
        }
        self.row.merge(next_turn.row);
        self.alarms.append(&mut next_turn.alarms);
        self.messages.append(&mut next_turn.messages);
        self.discarded_storage_ids
            .append(&mut next_turn.discarded_storage_ids);
        self.adopted_storage_ids
            .append(&mut next_turn.adopted_storage_ids);
        self.keys.append(&mut next_turn.keys);
    }

    /// Retains only the last write of each key, alarm and page, and drops writes to truncated pages.
    pub fn deduplicate_writes(&mut self) {
        retain_last_per_key(&mut self.keys);
        retain_last_per_key(&mut self.alarms);
        if let Some(database) = &mut self.database {
            database
                .written_pages
                .retain(|(number, _)| *number <= database.page_count);
            retain_last_per_key(&mut database.written_pages);
        }
    }
}

#[derive(Debug)]
pub struct DatabaseChanges {
    pub storage: StorageId,
    pub written_pages: Vec<Page>,
    /// The database's length in pages after these changes. Stored pages beyond it are garbage.
    pub page_count: PageNumber,
    /// The greatest length that the database had before any of the merged turns.
    pub previous_page_count: PageNumber,
}

impl DatabaseChanges {
    pub(super) fn is_truncated(&self) -> bool {
        self.page_count < self.previous_page_count
    }

    fn append(&mut self, mut next_turn: Self) {
        self.written_pages.append(&mut next_turn.written_pages);
        self.page_count = next_turn.page_count;
        self.previous_page_count = self.previous_page_count.max(next_turn.previous_page_count);
    }
}

fn retain_last_per_key<K: Ord, V>(writes: &mut Vec<(K, V)>) {
    // The sort is stable and `dedup_by` retains the first duplicate, which is the last write once reversed.
    writes.reverse();
    writes.sort_by(|(left_key, _), (right_key, _)| left_key.cmp(right_key));
    writes.dedup_by(|(left_key, _), (right_key, _)| left_key == right_key);
}

/// A part of a set of keys or pages that is too large for one commit.
pub enum Slice {
    Keys(Vec<(Key, Bytes)>),
    Pages(Vec<Page>),
}

impl Slice {
    /// The target size of a slice. Other objects' commits wait for at most one slice.
    pub const TARGET_BYTES: usize = 1 << 20;
}
