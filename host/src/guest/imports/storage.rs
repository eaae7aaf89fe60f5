//! The `storage` interface: keys, key cursors and transactions.

use wasmtime::component::{HasData, Linker, Resource};
use wasmtime::{Result, ensure};

use super::error::{ImportResult, convert_result, convert_to_trap, reject_import};
use super::storage_access::StorageAccess;
use crate::backend::{Key, KeyRange};
use crate::common::error::Refusal;
use crate::common::limits;
use crate::guest::bindings::dormouse::class::storage::{self, Selection};
use crate::guest::class_context::ClassContext;
use crate::guest::store::{KeyCursors, StoreData};
use crate::storage::{Cursor, TransactionEnd};

struct StorageView<'a> {
    context: &'a ClassContext,
    storage: StorageAccess<'a>,
    cursors: &'a mut KeyCursors,
}

impl HasData for StorageView<'static> {
    type Data<'a> = StorageView<'a>;
}

pub fn add_to_linker(linker: &mut Linker<StoreData>) -> Result<()> {
    storage::add_to_linker::<_, StorageView<'static>>(linker, |data| StorageView {
        context: &data.context,
        storage: StorageAccess::new(&mut data.storage, &data.context),
        cursors: &mut data.key_cursors,
    })
}

impl storage::Host for StorageView<'_> {
    async fn get(&mut self, key: String) -> ImportResult<Option<Vec<u8>>> {
        if let Err(refusal) = check_key_sizes([&key]) {
            return reject_import(refusal);
        }
        let result = self.storage.get_or_trap()?.get_value(key.as_bytes()).await;
        convert_result(result.map(|value| value.map(Vec::from)))
    }

    async fn get_many(&mut self, keys: Vec<String>) -> ImportResult<Vec<Option<Vec<u8>>>> {
        if let Err(refusal) = check_key_sizes(&keys) {
            return reject_import(refusal);
        }
        let memory_limit = self.context.limits.memory;
        let storage = self.storage.get_or_trap()?;
        let result = storage.get_values(&keys, memory_limit.0).await;
        let Some(values) = result.map_err(convert_to_trap)? else {
            let message =
                format!("the values together exceed the `memory` limit of {memory_limit}");
            return reject_import(Refusal::TooLarge(message));
        };
        let values = values.into_iter().map(|value| value.map(Vec::from));
        Ok(Ok(values.collect()))
    }

    async fn put(&mut self, entries: Vec<(String, Vec<u8>)>) -> ImportResult<()> {
        let entries = entries
            .into_iter()
            .map(|(key, value)| (Key::from(key.as_bytes()), value.into()))
            .collect();
        convert_result(self.storage.get_or_trap()?.put_entries(entries).await)
    }

    async fn delete(&mut self, keys: Vec<String>) -> ImportResult<u64> {
        if let Err(refusal) = check_key_sizes(&keys) {
            return reject_import(refusal);
        }
        let keys = keys.iter().map(|key| Key::from(key.as_bytes())).collect();
        convert_result(self.storage.get_or_trap()?.delete_keys(keys).await)
    }

    fn delete_all(&mut self) -> Result<()> {
        self.storage.get_or_trap()?.delete_all();
        Ok(())
    }

    fn begin(&mut self) -> ImportResult<()> {
        convert_result(self.storage.get_or_trap()?.begin_transaction())
    }

    async fn commit(&mut self) -> Result<()> {
        self.end_transaction(TransactionEnd::Commit).await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.end_transaction(TransactionEnd::Rollback).await
    }
}

impl storage::HostCursor for StorageView<'_> {
    fn open(&mut self, selection: Selection) -> ImportResult<Resource<storage::Cursor>> {
        self.storage.get_or_trap()?;
        let limit = selection.limit;
        let cursor = Cursor::new(convert_selection(selection), limit);
        let Some(cursor_id) = self.cursors.try_insert(cursor) else {
            let message = format!("the limit for open lists is {}", limits::MAX_OPEN_CURSORS);
            return reject_import(Refusal::TooLarge(message));
        };
        Ok(Ok(Resource::new_own(cursor_id)))
    }

    async fn next(
        &mut self,
        handle: Resource<storage::Cursor>,
        consumed_count: u32,
        max_count: u32,
    ) -> ImportResult<Vec<u8>> {
        let Some(cursor) = self.cursors.get_mut(handle.rep()) else {
            return reject_import(Refusal::CursorEnded);
        };
        let mut batch = Vec::new();
        let encode_entry = |key: &[u8], value: &[u8]| {
            for field in [key, value] {
                batch.extend((field.len() as u32).to_le_bytes());
                batch.extend(field);
            }
        };
        let result = self
            .storage
            .get_or_trap()?
            .read_next_batch(
                cursor,
                consumed_count as usize,
                max_count as usize,
                encode_entry,
            )
            .await;
        convert_result(result.map(|()| batch))
    }

    fn drop(&mut self, handle: Resource<storage::Cursor>) -> Result<()> {
        self.cursors.remove(handle.rep());
        Ok(())
    }
}

impl StorageView<'_> {
    async fn end_transaction(&mut self, end: TransactionEnd) -> Result<()> {
        let storage = self.storage.get_or_trap()?;
        ensure!(
            storage.is_in_transaction(),
            "the guest ended a transaction that had not begun"
        );
        storage.end_transaction(end).await.map_err(convert_to_trap)
    }
}

/// Returns the intersection of the conditions in `selection`.
fn convert_selection(selection: Selection) -> KeyRange {
    let mut range = KeyRange::with_prefix(selection.prefix.as_bytes());
    range.is_reversed = selection.reverse;
    if let Some(start) = selection.start {
        range.start = range.start.max(start.into_bytes());
    }
    if let Some(start_after) = selection.start_after {
        // Appending a NUL yields the smallest key that is greater.
        range.start = range.start.max((start_after + "\0").into_bytes());
    }
    if let Some(end) = selection.end {
        range.end = range.end.min(end.into_bytes());
    }
    range
}

fn check_key_sizes<'a>(keys: impl IntoIterator<Item = &'a String>) -> Result<(), Refusal> {
    for key in keys {
        limits::KEY_SIZE
            .check(key.len() as u64)
            .map_err(Refusal::TooLarge)?;
    }
    Ok(())
}
