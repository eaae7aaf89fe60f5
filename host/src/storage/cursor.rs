//! Lists keys lazily by merging the open turn's writes, the cache and the backend.

use std::collections::{BTreeMap, VecDeque};
use std::{iter, mem};

use bytes::Bytes;

use super::cache::KeyCache;
use super::write_set::Writes;
use crate::backend::{Backend, Key, KeyRange, PendingRead, ScanPage, compute_stored_size};
use crate::common::ids::StorageId;
use crate::sql::StorageResult;

/// The size of the first read of a cursor that has no limit.
const DEFAULT_INITIAL_READ_ROWS: usize = 32;
const MAX_INITIAL_READ_ROWS: u64 = 256;
const READ_GROWTH_FACTOR: usize = 4;

/// A batch ends before it exceeds this size, unless it would then be empty.
const MAX_BATCH_BYTES: u64 = 32 << 10;

/// A value of `None` marks a deleted key.
type MergedEntry<'a> = (&'a Key, Option<&'a Bytes>);

pub struct Cursor {
    /// The keys that the cursor has not passed yet.
    range: KeyRange,
    remaining_count: u64,
    /// The backend's next rows. Each step merges the newer writes with them.
    buffered_rows: VecDeque<(Key, Bytes)>,
    backend_has_more: bool,
    next_read_rows: usize,
    /// The read of the rows that follow `buffered_rows`.
    prefetch: Option<PendingRead<ScanPage>>,
    /// The keys of the last batch after its first. `range` includes them until they are consumed.
    peeked_keys: Vec<Key>,
}

/// The layers of a key store, borrowed for one step of a cursor.
pub(super) struct ScanSource<'a> {
    pub backend: &'a dyn Backend,
    pub storage_id: StorageId,
    pub writes: &'a Writes,
    pub cache: &'a KeyCache,
    pub hints: &'a mut ScanHints,
    pub prefetch_threshold_rows: usize,
}

/// Results of earlier scans that speed up an object that uses its keys as a queue.
#[derive(Default)]
pub(super) struct ScanHints {
    /// Without this, each scan from the same end would iterate over all earlier deletions.
    deleted_range: Option<DeletedRange>,
    /// The backend's row at the position of the last scan, with its stored size. That key is often
    /// deleted next, which then needs no read.
    last_stored_entry: Option<(Key, u64)>,
}

/// An inclusive range that is known to contain only deleted keys.
#[derive(Clone)]
struct DeletedRange {
    first: Key,
    last: Key,
}

impl Cursor {
    pub fn new(range: KeyRange, limit: Option<u64>) -> Self {
        Self {
            range,
            remaining_count: limit.unwrap_or(u64::MAX),
            buffered_rows: VecDeque::new(),
            backend_has_more: true,
            next_read_rows: limit.map_or(DEFAULT_INITIAL_READ_ROWS, |limit| {
                limit.min(MAX_INITIAL_READ_ROWS) as usize
            }),
            prefetch: None,
            peeked_keys: Vec::new(),
        }
    }

    /// Advances past the first `consumed_count` entries of the previous batch, and always past its first.
    /// Then calls `visit_entry` with up to `max_count` entries, and at least one unless the cursor has ended.
    pub(super) async fn read_next_batch(
        &mut self,
        source: &mut ScanSource<'_>,
        consumed_count: usize,
        max_count: usize,
        mut visit_entry: impl FnMut(&[u8], &[u8]),
    ) -> StorageResult<()> {
        self.peeked_keys.truncate(consumed_count.saturating_sub(1));
        self.remaining_count -= self.peeked_keys.len() as u64;
        if let Some(last_consumed) = self.peeked_keys.drain(..).next_back() {
            self.range.advance_past(&last_consumed);
        }
        let Some((first_key, first_value)) = self.read_next_entry(source).await? else {
            return Ok(());
        };
        visit_entry(&first_key, &first_value);

        let max_peeked_count = max_count
            .saturating_sub(1)
            .min(self.remaining_count.try_into().unwrap_or(usize::MAX));
        if max_peeked_count == 0 || self.range.is_empty() {
            return Ok(());
        }
        let mut batch_bytes = compute_stored_size(&first_key, first_value.len());
        let mut peeked_keys = mem::take(&mut self.peeked_keys);
        for (key, value) in self.merge_layers(source).take(max_peeked_count) {
            // A deleted key ends the batch, so that `read_next_entry` records its range.
            let Some(value) = value else {
                break;
            };
            batch_bytes += compute_stored_size(key, value.len());
            if batch_bytes > MAX_BATCH_BYTES {
                break;
            }
            visit_entry(key, value);
            peeked_keys.push(key.clone());
        }
        self.peeked_keys = peeked_keys;
        Ok(())
    }

    pub(super) async fn read_next_entry(
        &mut self,
        source: &mut ScanSource<'_>,
    ) -> StorageResult<Option<(Key, Bytes)>> {
        let mut skipped_range: Option<DeletedRange> = None;
        let mut next_entry = None;
        while self.remaining_count > 0 && !self.range.is_empty() {
            self.fill_buffer(source).await?;
            let candidate = self
                .merge_layers(source)
                .next()
                .map(|(key, value)| (key.clone(), value.cloned()));
            let Some((key, value)) = candidate else {
                break;
            };
            if let Some(value) = value {
                self.range.advance_past(&key);
                self.remaining_count -= 1;
                source.hints.last_stored_entry = self
                    .buffered_rows
                    .front()
                    .map(|(key, value)| (key.clone(), compute_stored_size(key, value.len())));
                next_entry = Some((key, value));
                break;
            }
            let deleted_range = source.hints.get_deleted_range(key);
            self.range.advance_past(if self.range.is_reversed {
                &deleted_range.first
            } else {
                &deleted_range.last
            });
            skipped_range = Some(match skipped_range {
                Some(skipped_range) => skipped_range.merge(deleted_range),
                None => deleted_range,
            });
        }
        if skipped_range.is_some() {
            source.hints.deleted_range = skipped_range;
        }
        if next_entry.is_none() {
            self.remaining_count = 0;
        }
        Ok(next_entry)
    }

    /// Reads from the backend until `buffered_rows` has a row in `range`, or the backend has no more.
    async fn fill_buffer(&mut self, source: &ScanSource<'_>) -> StorageResult<()> {
        loop {
            let passed_count = self.count_passed_rows();
            self.buffered_rows.drain(..passed_count);
            if !self.buffered_rows.is_empty() || !self.backend_has_more || !source.needs_backend() {
                return Ok(());
            }
            let read = match self.prefetch.take() {
                Some(prefetch) => prefetch,
                None => source.start_scan(self.range.clone(), self.next_read_rows),
            };
            let page = read.await?;
            self.next_read_rows = self.next_read_rows.saturating_mul(READ_GROWTH_FACTOR);
            if page.has_more
                && self.next_read_rows >= source.prefetch_threshold_rows
                && let Some((last_key, _)) = page.entries.last()
            {
                let mut unread_range = self.range.clone();
                unread_range.advance_past(last_key);
                self.prefetch = Some(source.start_scan(unread_range, self.next_read_rows));
            }
            self.buffered_rows = page.entries.into();
            self.backend_has_more = page.has_more;
        }
    }

    /// Counts the leading `buffered_rows` that are no longer in `range`.
    fn count_passed_rows(&self) -> usize {
        self.buffered_rows
            .iter()
            .take_while(|(key, _)| !self.range.contains(key))
            .count()
    }

    /// Iterates over the keys of all layers in `range`, each with its newest value. It stops at the end
    /// of `buffered_rows` if the backend has more.
    fn merge_layers<'a>(
        &'a self,
        source: &'a ScanSource<'_>,
    ) -> impl Iterator<Item = MergedEntry<'a>> {
        let range = &self.range;
        let needs_backend = source.needs_backend();
        let mut written_entries = iterate_range(&source.writes.by_key, range)
            .map(|(key, write)| (key, write.value.as_ref()))
            .peekable();
        let is_cache_visible = !source.writes.is_cleared;
        let mut cached_entries = iterate_range(source.cache.entries(), range)
            .take_while(move |_| is_cache_visible)
            .map(|(key, entry)| (key, entry.value.as_ref()))
            .peekable();
        let first_row_index = if needs_backend {
            self.count_passed_rows()
        } else {
            self.buffered_rows.len()
        };
        let mut stored_entries = self
            .buffered_rows
            .range(first_row_index..)
            .map(|(key, value)| (key, Some(value)))
            .peekable();
        iter::from_fn(move || {
            if needs_backend && self.backend_has_more && stored_entries.peek().is_none() {
                return None;
            }
            // Of equal keys, `min_by` returns the first, which is from the newest layer.
            let next_entry = *[
                written_entries.peek(),
                cached_entries.peek(),
                stored_entries.peek(),
            ]
            .into_iter()
            .flatten()
            .min_by(|(left_key, _), (right_key, _)| {
                if range.is_reversed {
                    right_key.cmp(left_key)
                } else {
                    left_key.cmp(right_key)
                }
            })?;
            let has_same_key = |(key, _): &MergedEntry<'_>| *key == next_entry.0;
            written_entries.next_if(has_same_key);
            cached_entries.next_if(has_same_key);
            stored_entries.next_if(has_same_key);
            Some(next_entry)
        })
    }
}

impl ScanSource<'_> {
    fn needs_backend(&self) -> bool {
        !self.writes.is_cleared && !self.cache.is_complete()
    }

    fn start_scan(&self, range: KeyRange, max_rows: usize) -> PendingRead<ScanPage> {
        self.backend.scan_keys(self.storage_id, range, max_rows)
    }
}

impl ScanHints {
    /// Returns the size of `key` in the backend, if the last scan ended on that row.
    pub fn take_stored_size(&mut self, key: &Key) -> Option<u64> {
        let (_, size) = self
            .last_stored_entry
            .take_if(|(stored_key, _)| stored_key == key)?;
        Some(size)
    }

    /// Invalidates the deleted range if it contains `key`, which now has a value.
    pub fn record_put(&mut self, key: &[u8]) {
        self.deleted_range.take_if(|range| range.contains(key));
    }

    /// Required after a rollback, which may restore a deleted key.
    pub fn clear_deleted_range(&mut self) {
        self.deleted_range = None;
    }

    /// Required at each seal, after which the backend's row may change.
    pub fn clear_last_stored_entry(&mut self) {
        self.last_stored_entry = None;
    }

    /// Returns the largest known deleted range around `deleted_key`.
    fn get_deleted_range(&self, deleted_key: Key) -> DeletedRange {
        match &self.deleted_range {
            Some(range) if range.contains(&deleted_key) => range.clone(),
            _ => DeletedRange {
                first: deleted_key.clone(),
                last: deleted_key,
            },
        }
    }
}

impl DeletedRange {
    fn contains(&self, key: &[u8]) -> bool {
        *self.first <= *key && *key <= *self.last
    }

    /// No key with a value may lie between `self` and `other`.
    fn merge(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
        }
    }
}

/// Iterates over the entries of `layer` in `range`, in the direction of `range`.
fn iterate_range<'a, T>(
    layer: &'a BTreeMap<Key, T>,
    range: &KeyRange,
) -> impl Iterator<Item = (&'a Key, &'a T)> + use<'a, T> {
    let mut entries = layer.range::<[u8], _>(range.as_bounds());
    let is_reverse = range.is_reversed;
    iter::from_fn(move || {
        if is_reverse {
            entries.next_back()
        } else {
            entries.next()
        }
    })
}
