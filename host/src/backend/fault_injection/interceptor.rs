//! A backend decorator that passes reads and commits to an interceptor.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures::future::BoxFuture;

use crate::backend::{
    Backend, Changes, Garbage, IdempotencyRecord, Key, KeyRange, LoadedObject, Page, PageNumber,
    PendingRead, ScanPage, SendQuery, Slice, WaitingSends, Wakeup,
};
use crate::common::clock::Timestamp;
use crate::common::ids::{Address, ObjectId, SendId, StorageId};

/// Can delay a backend's reads and commits, or replace their results with errors.
pub trait Interceptor: Send + Sync {
    /// Wraps `read`. `is_object_read` is `false` for the host's own scans for alarms and receivers.
    fn read<T: Send + 'static>(&self, read: PendingRead<T>, is_object_read: bool)
    -> PendingRead<T>;

    /// Wraps the `commit` of a non-empty batch.
    fn commit<T>(&self, commit: impl FnOnce() -> Result<T>) -> Result<T>;
}

pub struct InterceptedBackend<I> {
    pub inner: Arc<dyn Backend>,
    pub interceptor: I,
}

impl<I: Interceptor> InterceptedBackend<I> {
    fn intercept_object_read<T: Send + 'static>(&self, read: PendingRead<T>) -> PendingRead<T> {
        self.interceptor.read(read, true)
    }

    fn intercept_host_read<T: Send + 'static>(&self, read: PendingRead<T>) -> PendingRead<T> {
        self.interceptor.read(read, false)
    }
}

impl<I: Interceptor> Backend for InterceptedBackend<I> {
    fn allocate_storage_id(&self) -> StorageId {
        self.inner.allocate_storage_id()
    }

    fn allocate_send_id(&self) -> SendId {
        self.inner.allocate_send_id()
    }

    fn load_object(&self, object: ObjectId) -> PendingRead<LoadedObject> {
        self.intercept_object_read(self.inner.load_object(object))
    }

    fn get_values(
        &self,
        storage: StorageId,
        keys: Vec<Key>,
        max_bytes: u64,
    ) -> PendingRead<Vec<Option<Bytes>>> {
        self.intercept_object_read(self.inner.get_values(storage, keys, max_bytes))
    }

    fn get_sizes(&self, storage: StorageId, keys: Vec<Key>) -> PendingRead<Vec<u64>> {
        self.intercept_object_read(self.inner.get_sizes(storage, keys))
    }

    fn scan_keys(
        &self,
        storage: StorageId,
        range: KeyRange,
        max_count: usize,
    ) -> PendingRead<ScanPage> {
        self.intercept_object_read(self.inner.scan_keys(storage, range, max_count))
    }

    fn read_pages(&self, storage: StorageId, range: Range<PageNumber>) -> PendingRead<Vec<Page>> {
        self.intercept_object_read(self.inner.read_pages(storage, range))
    }

    fn stage_slice(&self, storage: StorageId, slice: Slice) -> BoxFuture<'static, Result<()>> {
        self.inner.stage_slice(storage, slice)
    }

    fn list_wakeups(&self, after: Wakeup, max_count: usize) -> PendingRead<Vec<Wakeup>> {
        self.intercept_host_read(self.inner.list_wakeups(after, max_count))
    }

    fn list_sends(&self, receiver: Address, query: SendQuery) -> PendingRead<WaitingSends> {
        self.intercept_object_read(self.inner.list_sends(receiver, query))
    }

    fn list_receivers(&self, after: Address, max_count: usize) -> PendingRead<Vec<Address>> {
        self.intercept_host_read(self.inner.list_receivers(after, max_count))
    }

    fn get_idempotency_record(
        &self,
        object: ObjectId,
        key: Key,
    ) -> PendingRead<Option<IdempotencyRecord>> {
        self.intercept_object_read(self.inner.get_idempotency_record(object, key))
    }

    fn delete_expired_records(&self, now: Timestamp) -> BoxFuture<'static, Result<Garbage>> {
        self.inner.delete_expired_records(now)
    }

    fn commit(&self, batch: &[Changes]) -> Result<Garbage> {
        // An empty batch only reclaims garbage, and must not consume an injected fault.
        if batch.is_empty() {
            return self.inner.commit(batch);
        }
        self.interceptor.commit(|| self.inner.commit(batch))
    }
}
