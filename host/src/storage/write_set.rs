//! The open turn's writes to keys, with an undo log for each open transaction.

use std::collections::BTreeMap;
use std::mem;

use bytes::Bytes;

use crate::backend::{Key, compute_stored_size};
use crate::common::ids::StorageId;

#[derive(Default)]
pub struct WriteSet {
    writes: Writes,
    /// One for each open transaction, outermost first.
    undo_logs: Vec<UndoLog>,
}

#[derive(Default)]
pub struct Writes {
    pub by_key: BTreeMap<Key, KeyWrite>,
    /// Whether delete-all preceded the writes in `by_key`.
    pub is_cleared: bool,
    /// Imported keys that replace the cleared ones.
    pub staged_keys: Option<StagedKeys>,
    /// The stored size of the new values.
    pub added_bytes: u64,
    /// The sum of every known `overwritten_size`.
    pub overwritten_bytes: u64,
    /// A superset of the keys whose `overwritten_size` is `None`.
    keys_of_unknown_size: Vec<Key>,
}

pub struct KeyWrite {
    /// `None` deletes the key.
    pub value: Option<Bytes>,
    /// The key's stored size before the turn. `None` until it is loaded, since a put does not wait for it.
    pub overwritten_size: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct StagedKeys {
    pub storage_id: StorageId,
    pub size_bytes: u64,
}

/// A rollback restores `cleared_writes`, and then `previous_writes` on top of it.
#[derive(Default)]
struct UndoLog {
    /// For each key that the transaction has written, its write before the transaction.
    previous_writes: BTreeMap<Key, Option<KeyWrite>>,
    /// The writes at the transaction's first delete-all.
    cleared_writes: Option<Writes>,
}

/// Returns 0 for a key that has no value.
pub fn get_entry_size(key: &[u8], value: Option<&Bytes>) -> u64 {
    value.map_or(0, |value| compute_stored_size(key, value.len()))
}

impl Writes {
    /// Sets or removes the write to `key`, updates the totals, and returns the previous write.
    fn replace_write(&mut self, key: &Key, write: Option<KeyWrite>) -> Option<KeyWrite> {
        let has_unknown_size = |write: &KeyWrite| write.overwritten_size.is_none();
        let is_size_unknown = write.as_ref().is_some_and(has_unknown_size);
        let previous = match write {
            Some(write) => {
                self.added_bytes += get_entry_size(key, write.value.as_ref());
                self.overwritten_bytes += write.overwritten_size.unwrap_or(0);
                self.by_key.insert(key.clone(), write)
            }
            None => self.by_key.remove(key),
        };
        if let Some(previous) = &previous {
            self.added_bytes -= get_entry_size(key, previous.value.as_ref());
            self.overwritten_bytes -= previous.overwritten_size.unwrap_or(0);
        }
        if is_size_unknown && !previous.as_ref().is_some_and(has_unknown_size) {
            self.keys_of_unknown_size.push(key.clone());
        }
        previous
    }
}

impl WriteSet {
    pub fn writes(&self) -> &Writes {
        &self.writes
    }

    pub fn take_writes(&mut self) -> Writes {
        mem::take(&mut self.writes)
    }

    pub fn insert_write(&mut self, key: Key, write: KeyWrite) {
        let previous = self.writes.replace_write(&key, Some(write));
        if let Some(undo_log) = self.get_active_undo_log() {
            undo_log.previous_writes.entry(key).or_insert(previous);
        }
    }

    /// Records a delete-all.
    pub fn clear_keys(&mut self) {
        let previous = mem::take(&mut self.writes);
        self.writes.is_cleared = true;
        if let Some(undo_log) = self.get_active_undo_log() {
            undo_log.cleared_writes = Some(previous);
        }
    }

    pub fn set_staged_keys(&mut self, staged_keys: StagedKeys) {
        self.writes.staged_keys = Some(staged_keys);
    }

    /// The caller must pass the size of each returned key to [`Self::set_overwritten_size`].
    pub fn take_keys_of_unknown_size(&mut self) -> Vec<Key> {
        let mut keys = mem::take(&mut self.writes.keys_of_unknown_size);
        keys.retain(|key| {
            let write = self.writes.by_key.get(key);
            write.is_some_and(|write| write.overwritten_size.is_none())
        });
        keys
    }

    pub fn set_overwritten_size(&mut self, key: &[u8], size: u64) {
        if let Some(write) = self.writes.by_key.get_mut(key)
            && write.overwritten_size.replace(size).is_none()
        {
            self.writes.overwritten_bytes += size;
        }
    }

    pub fn begin_transaction(&mut self) {
        self.undo_logs.push(UndoLog::default());
    }

    /// Merges the innermost undo log into that of the enclosing transaction.
    pub fn commit_transaction(&mut self) {
        if let Some(inner) = self.undo_logs.pop()
            && let Some(outer) = self.get_active_undo_log()
        {
            for (key, previous) in inner.previous_writes {
                outer.previous_writes.entry(key).or_insert(previous);
            }
            outer.cleared_writes = inner.cleared_writes;
        }
    }

    pub fn roll_back_transaction(&mut self) {
        let Some(undo_log) = self.undo_logs.pop() else {
            return;
        };
        if let Some(writes) = undo_log.cleared_writes {
            self.writes = writes;
        }
        for (key, previous) in undo_log.previous_writes {
            self.writes.replace_write(&key, previous);
        }
    }

    /// Returns the innermost undo log, unless it has `cleared_writes`, which undoes every later write.
    fn get_active_undo_log(&mut self) -> Option<&mut UndoLog> {
        self.undo_logs
            .last_mut()
            .filter(|undo_log| undo_log.cleared_writes.is_none())
    }
}
