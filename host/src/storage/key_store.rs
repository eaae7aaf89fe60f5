//! An object's keys. A read checks the open turn's writes, the cache and then the backend.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;

use super::cache::KeyCache;
use super::cursor::{Cursor, ScanHints, ScanSource};
use super::settings::StorageSettings;
use super::write_set::{KeyWrite, StagedKeys, WriteSet, get_entry_size};
use crate::backend::{Backend, Key, ObjectRow, ScanPage};
use crate::common::error::Refusal;
use crate::common::ids::{StorageId, TurnNumber};
use crate::common::limits;
use crate::sql::{StorageResult, TransactionEnd};

/// Does not enforce the quota or the limit for a turn's writes, which the keys share with other data.
pub struct KeyStore {
    backend: Arc<dyn Backend>,
    /// The id of the keys as of the last sealed turn.
    storage_id: StorageId,
    sealed_size_bytes: u64,
    cache: KeyCache,
    write_set: WriteSet,
    hints: ScanHints,
    prefetch_threshold_rows: usize,
}

pub struct SealedKeys {
    /// A value of `None` deletes its key.
    pub entries: Vec<(Key, Option<Bytes>)>,
    /// The previous storage id, if delete-all or an import has replaced it.
    pub discarded_id: Option<StorageId>,
}

impl KeyStore {
    pub fn new(
        backend: Arc<dyn Backend>,
        row: Option<ObjectRow>,
        preloaded_keys: ScanPage,
        settings: StorageSettings,
    ) -> Self {
        Self {
            storage_id: row.map_or_else(|| backend.allocate_storage_id(), |row| row.storage),
            sealed_size_bytes: row.map_or(0, |row| row.size),
            cache: KeyCache::new(preloaded_keys, settings.key_cache_bytes),
            write_set: WriteSet::default(),
            hints: ScanHints::default(),
            prefetch_threshold_rows: settings.prefetch_threshold_rows,
            backend,
        }
    }

    pub fn storage_id(&self) -> StorageId {
        self.storage_id
    }

    pub fn sealed_size_bytes(&self) -> u64 {
        self.sealed_size_bytes
    }

    /// Returns the size after the open turn. It is an upper bound until [`Self::load_overwritten_sizes`].
    pub fn estimate_size_bytes(&self) -> u64 {
        let writes = self.write_set.writes();
        let base_bytes = match writes.staged_keys {
            Some(staged) => staged.size_bytes,
            None if writes.is_cleared => 0,
            None => self.sealed_size_bytes,
        };
        (base_bytes + writes.added_bytes).saturating_sub(writes.overwritten_bytes)
    }

    pub fn get_written_bytes(&self) -> u64 {
        self.write_set.writes().added_bytes
    }

    pub fn has_writes(&self) -> bool {
        let writes = self.write_set.writes();
        writes.is_cleared || !writes.by_key.is_empty()
    }

    pub async fn get_value(&mut self, key: &[u8]) -> StorageResult<Option<Bytes>> {
        if let Some(value) = self.find_local_value(key) {
            return Ok(value);
        }
        let values = self.get_values(&[key], u64::MAX).await?;
        Ok(values.and_then(|mut values| values.pop()).flatten())
    }

    /// Returns `None`, without reading all of them, if the values together exceed `max_bytes`.
    pub async fn get_values(
        &mut self,
        keys: &[impl AsRef<[u8]> + Sync],
        max_bytes: u64,
    ) -> StorageResult<Option<Vec<Option<Bytes>>>> {
        let mut local_values = Vec::with_capacity(keys.len());
        let mut local_bytes = 0;
        let mut uncached_keys: Vec<Key> = Vec::new();
        for key in keys {
            let local_value = self.find_local_value(key.as_ref());
            match &local_value {
                Some(value) => local_bytes += value.as_ref().map_or(0, Bytes::len) as u64,
                None => uncached_keys.push(key.as_ref().into()),
            }
            local_values.push(local_value);
        }
        let Some(remaining_bytes) = max_bytes.checked_sub(local_bytes) else {
            return Ok(None);
        };

        let mut fetched_values = Vec::new();
        if !uncached_keys.is_empty() {
            fetched_values = self
                .backend
                .get_values(self.storage_id, uncached_keys.clone(), remaining_bytes)
                .await?;
            if fetched_values.len() < uncached_keys.len() {
                return Ok(None);
            }
            for (key, value) in uncached_keys.into_iter().zip(&fetched_values) {
                self.cache.insert_committed(key, value.clone());
            }
        }
        let mut fetched_values = fetched_values.into_iter();
        Ok(local_values
            .into_iter()
            .map(|local_value| local_value.or_else(|| fetched_values.next()))
            .collect())
    }

    pub fn put_entries(&mut self, entries: Vec<(Key, Bytes)>) {
        for (key, value) in entries {
            self.write_key(key, Some(value), None);
        }
    }

    /// Returns the number of `keys` that existed.
    pub async fn delete_keys(&mut self, mut keys: Vec<Key>) -> StorageResult<u64> {
        keys.sort_unstable();
        keys.dedup();
        let mut deleted_count = 0;
        let mut uncached_keys = Vec::new();
        for key in keys {
            if let Some(value) = self.find_local_value(&key) {
                if value.is_some() {
                    self.write_key(key, None, None);
                    deleted_count += 1;
                }
            } else if let Some(size) = self.hints.take_stored_size(&key) {
                self.write_key(key, None, Some(size));
                deleted_count += 1;
            } else {
                uncached_keys.push(key);
            }
        }
        if !uncached_keys.is_empty() {
            let sizes = self
                .backend
                .get_sizes(self.storage_id, uncached_keys.clone())
                .await?;
            for (key, size) in uncached_keys.into_iter().zip(sizes) {
                if size > 0 {
                    self.write_key(key, None, Some(size));
                    deleted_count += 1;
                }
            }
        }
        Ok(deleted_count)
    }

    pub fn delete_all(&mut self) {
        self.write_set.clear_keys();
    }

    /// Adopts the keys staged under `storage_id`. It follows [`Self::delete_all`], and the turn must not
    /// use the keys afterwards.
    pub fn adopt_keys(&mut self, storage_id: StorageId, size_bytes: u64) {
        self.write_set.set_staged_keys(StagedKeys {
            storage_id,
            size_bytes,
        });
    }

    pub async fn read_next_entry(
        &mut self,
        cursor: &mut Cursor,
    ) -> StorageResult<Option<(Key, Bytes)>> {
        cursor.read_next_entry(&mut self.create_scan_source()).await
    }

    pub async fn read_next_batch(
        &mut self,
        cursor: &mut Cursor,
        consumed_count: usize,
        max_count: usize,
        visit_entry: impl FnMut(&[u8], &[u8]),
    ) -> StorageResult<()> {
        let mut source = self.create_scan_source();
        cursor
            .read_next_batch(&mut source, consumed_count, max_count, visit_entry)
            .await
    }

    pub fn begin_transaction(&mut self) {
        self.write_set.begin_transaction();
    }

    pub fn end_transaction(&mut self, end: TransactionEnd) {
        match end {
            TransactionEnd::Commit => self.write_set.commit_transaction(),
            TransactionEnd::Rollback => {
                self.write_set.roll_back_transaction();
                self.hints.clear_deleted_range();
            }
        }
    }

    /// Reads, in one request, the sizes of the values that the turn has overwritten without reading them.
    pub async fn load_overwritten_sizes(&mut self) -> StorageResult<()> {
        let keys = self.write_set.take_keys_of_unknown_size();
        if keys.is_empty() {
            return Ok(());
        }
        let sizes = self
            .backend
            .get_sizes(self.storage_id, keys.clone())
            .await?;
        for (key, size) in keys.iter().zip(sizes) {
            self.write_set.set_overwritten_size(key, size);
        }
        Ok(())
    }

    /// Moves the open turn's writes to the cache, and returns them. The size is exact only if
    /// [`Self::load_overwritten_sizes`] has run since the last write.
    pub fn seal_turn(&mut self, turn: TurnNumber) -> SealedKeys {
        let size_bytes = self.estimate_size_bytes();
        let writes = self.write_set.take_writes();
        self.hints.clear_last_stored_entry();

        let mut discarded_id = None;
        if writes.is_cleared && (self.sealed_size_bytes > 0 || writes.staged_keys.is_some()) {
            let new_id = self.backend.allocate_storage_id();
            discarded_id = Some(mem::replace(&mut self.storage_id, new_id));
            self.cache.reset_to_empty();
        }
        if let Some(staged) = writes.staged_keys {
            self.storage_id = staged.storage_id;
            self.cache.invalidate_all();
        }
        self.sealed_size_bytes = size_bytes;

        let mut entries = Vec::with_capacity(writes.by_key.len());
        for (key, write) in writes.by_key {
            let deletes_absent_key = write.value.is_none() && write.overwritten_size == Some(0);
            if !deletes_absent_key {
                self.cache
                    .insert_sealed(key.clone(), write.value.clone(), turn);
                entries.push((key, write.value));
            }
        }
        SealedKeys {
            entries,
            discarded_id,
        }
    }

    pub fn discard_turn(&mut self) {
        self.write_set = WriteSet::default();
        self.hints.clear_deleted_range();
    }

    pub fn mark_committed(&mut self, turn: TurnNumber) {
        self.cache.mark_committed(turn);
    }

    /// Returns `None` if `key` has to be read from the backend, and `Some(None)` if it does not exist.
    fn find_local_value(&mut self, key: &[u8]) -> Option<Option<Bytes>> {
        let writes = self.write_set.writes();
        match writes.by_key.get(key) {
            Some(write) => Some(write.value.clone()),
            None if writes.is_cleared => Some(None),
            None => self.cache.get(key).map(Option::<&Bytes>::cloned),
        }
    }

    /// A `value` of `None` deletes `key`. `backend_size` is its size in the backend, if that is known.
    fn write_key(&mut self, key: Key, value: Option<Bytes>, backend_size: Option<u64>) {
        let writes = self.write_set.writes();
        let overwritten_size = match writes.by_key.get(&key) {
            Some(earlier_write) => earlier_write.overwritten_size,
            None if writes.is_cleared => Some(0),
            None => self
                .cache
                .get(&key)
                .map(|cached_value| get_entry_size(&key, cached_value))
                .or(backend_size),
        };
        if value.is_some() {
            self.hints.record_put(&key);
        }
        let write = KeyWrite {
            value,
            overwritten_size,
        };
        self.write_set.insert_write(key, write);
    }

    fn create_scan_source(&mut self) -> ScanSource<'_> {
        ScanSource {
            backend: &*self.backend,
            storage_id: self.storage_id,
            writes: self.write_set.writes(),
            cache: &self.cache,
            hints: &mut self.hints,
            prefetch_threshold_rows: self.prefetch_threshold_rows,
        }
    }
}

pub fn check_entry_size(key: &[u8], value: &[u8]) -> Result<(), Refusal> {
    limits::KEY_SIZE
        .check(key.len() as u64)
        .map_err(Refusal::TooLarge)?;
    limits::VALUE_SIZE
        .check(value.len() as u64)
        .map_err(|message| {
            Refusal::TooLarge(format!("key {:?}: {message}", String::from_utf8_lossy(key)))
        })
}
