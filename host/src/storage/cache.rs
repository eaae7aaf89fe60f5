//! An in-memory subset of an object's keys, as of its last sealed turn.
//!
//! A write is pinned here until it has committed, so the backend is current for every other key.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use bytes::Bytes;

use crate::backend::{Key, ScanPage, compute_stored_size};
use crate::common::ids::TurnNumber;

/// The memory that an entry uses in addition to its stored size.
const ENTRY_OVERHEAD_BYTES: u64 = 128;

#[derive(Default)]
pub struct KeyCache {
    entries: BTreeMap<Key, CacheEntry>,
    capacity_bytes: u64,
    used_bytes: u64,
    /// The size of the uncommitted entries at the last eviction. It raises the threshold for the next
    /// one, which could not evict those entries either.
    pinned_bytes: u64,
    /// If this is true, a key that is not in `entries` does not exist.
    is_complete: bool,
    last_committed_turn: TurnNumber,
    last_written_turn: TurnNumber,
    /// Each is removed from `entries` once its turn has committed, so that scans need not skip it.
    tombstones: VecDeque<(TurnNumber, Key)>,
}

pub struct CacheEntry {
    /// `None` for a key that does not exist.
    pub value: Option<Bytes>,
    /// The default turn number for a value that was read from the backend.
    written_turn: TurnNumber,
    /// Whether the entry has been read since its insertion or the last eviction.
    is_referenced: bool,
}

impl CacheEntry {
    fn get_memory_bytes(&self, key: &[u8]) -> u64 {
        compute_stored_size(key, self.value.as_ref().map_or(0, Bytes::len)) + ENTRY_OVERHEAD_BYTES
    }
}

impl KeyCache {
    pub fn new(preloaded_keys: ScanPage, capacity_bytes: u64) -> Self {
        let mut cache = Self {
            capacity_bytes,
            is_complete: !preloaded_keys.has_more,
            ..Self::default()
        };
        for (key, value) in preloaded_keys.entries {
            cache.insert_committed(key, Some(value));
        }
        cache
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn entries(&self) -> &BTreeMap<Key, CacheEntry> {
        &self.entries
    }

    /// Returns `None` for a cache miss, and `Some(None)` if `key` is known not to exist.
    pub fn get(&mut self, key: &[u8]) -> Option<Option<&Bytes>> {
        match self.entries.get_mut(key) {
            Some(entry) => {
                entry.is_referenced = true;
                Some(entry.value.as_ref())
            }
            None => self.is_complete.then_some(None),
        }
    }

    /// Inserts the result of a read from the backend.
    pub fn insert_committed(&mut self, key: Key, value: Option<Bytes>) {
        self.insert_entry(key, value, TurnNumber::default());
    }

    /// Inserts a write, which is pinned until `turn` has committed.
    pub fn insert_sealed(&mut self, key: Key, value: Option<Bytes>, turn: TurnNumber) {
        if value.is_none() {
            self.tombstones.push_back((turn, key.clone()));
        }
        self.last_written_turn = turn;
        self.insert_entry(key, value, turn);
    }

    /// Records that the object has no keys.
    pub fn reset_to_empty(&mut self) {
        self.invalidate_all();
        self.is_complete = true;
    }

    /// Drops every entry, including the pinned ones, so that every read goes to the backend.
    pub fn invalidate_all(&mut self) {
        *self = Self {
            capacity_bytes: self.capacity_bytes,
            last_committed_turn: self.last_committed_turn,
            ..Self::default()
        };
    }

    /// Unpins the writes up to `turn`, which the backend now has. This must not happen during a turn,
    /// whose cursors may hold rows that were read before that commit.
    pub fn mark_committed(&mut self, turn: TurnNumber) {
        self.last_committed_turn = turn;
        while let Some((deleted_turn, key)) = self
            .tombstones
            .pop_front_if(|(deleted_turn, _)| *deleted_turn <= turn)
        {
            let is_still_deleted = self
                .entries
                .get(&key)
                .is_some_and(|entry| entry.written_turn == deleted_turn);
            if is_still_deleted && let Some(entry) = self.entries.remove(&key) {
                self.used_bytes -= entry.get_memory_bytes(&key);
            }
        }
        if self.last_written_turn <= turn {
            self.pinned_bytes = 0;
        }
        self.evict_if_full();
    }

    fn insert_entry(&mut self, key: Key, value: Option<Bytes>, written_turn: TurnNumber) {
        let mut entry = CacheEntry {
            value,
            written_turn,
            is_referenced: false,
        };
        self.used_bytes += entry.get_memory_bytes(&key);
        if let Some(previous) = self.entries.get_mut(&key) {
            self.used_bytes -= previous.get_memory_bytes(&key);
            entry.is_referenced = previous.is_referenced;
            *previous = entry;
        } else {
            self.entries.insert(key, entry);
        }
        self.evict_if_full();
    }

    /// Retains the pinned entries, and referenced entries up to half of `capacity_bytes`.
    fn evict_if_full(&mut self) {
        if self.used_bytes <= self.capacity_bytes + 2 * self.pinned_bytes {
            return;
        }
        let mut referenced_bytes = 0;
        let mut pinned_bytes = 0;
        self.entries.retain(|key, entry| {
            let entry_bytes = entry.get_memory_bytes(key);
            if entry.written_turn > self.last_committed_turn {
                pinned_bytes += entry_bytes;
                return true;
            }
            let was_referenced = mem::take(&mut entry.is_referenced);
            if was_referenced && referenced_bytes + entry_bytes <= self.capacity_bytes / 2 {
                referenced_bytes += entry_bytes;
                return true;
            }
            self.is_complete = false;
            false
        });
        self.used_bytes = referenced_bytes + pinned_bytes;
        self.pinned_bytes = pinned_bytes;
    }
}
