//! The operations on objects' rows that every backend implements.

use std::ops::Range;

use anyhow::Result;
use bytes::Bytes;
use futures::future::BoxFuture;

use super::{
    Changes, IdempotencyRecord, Key, KeyRange, LoadedObject, Page, PageNumber, ScanPage, SendQuery,
    Slice, WaitingSends, Wakeup,
};
use crate::common::clock::Timestamp;
use crate::common::ids::{Address, ObjectId, SendId, StorageId};

/// An object whose keys total at most this size is loaded with all of them, and never waits for a key.
pub const SMALL_OBJECT_BYTES: u64 = 16 << 10;

/// A scan ends with the entry that brings it to this size.
pub const MAX_SCAN_BYTES: u64 = 256 << 10;

/// The maximum number of expired idempotency records that one call deletes.
pub const EXPIRY_BATCH_SIZE: usize = 256;

/// A read that has started. It progresses without the async runtime's threads, which guests can block.
pub type PendingRead<T> = BoxFuture<'static, Result<T>>;

/// Stores objects' rows. A read sees every commit that returned before the read started.
pub trait Backend: Send + Sync {
    /// Returns an id that no stored row has, and that no later call returns.
    fn allocate_storage_id(&self) -> StorageId;

    /// Returns an id that is greater than every send id that this process has allocated.
    fn allocate_send_id(&self) -> SendId;

    /// Reads the state that `object` needs to wake.
    fn load_object(&self, object: ObjectId) -> PendingRead<LoadedObject>;

    /// Returns the values of the longest prefix of `keys` whose values total at most `max_bytes`.
    fn get_values(
        &self,
        storage: StorageId,
        keys: Vec<Key>,
        max_bytes: u64,
    ) -> PendingRead<Vec<Option<Bytes>>>;

    /// Returns the stored size of each of `keys`, or 0 for a missing key, without reading the values.
    fn get_sizes(&self, storage: StorageId, keys: Vec<Key>) -> PendingRead<Vec<u64>>;

    /// Returns the first entries in `range`, up to `max_count` and [`MAX_SCAN_BYTES`]. The result is
    /// empty only if `range` contains no stored key.
    fn scan_keys(
        &self,
        storage: StorageId,
        range: KeyRange,
        max_count: usize,
    ) -> PendingRead<ScanPage>;

    /// Returns the stored pages in `range`, in ascending order.
    fn read_pages(&self, storage: StorageId, range: Range<PageNumber>) -> PendingRead<Vec<Page>>;

    /// Durably writes `slice` under `storage`, which no object refers to yet. Unless a commit adopts
    /// `storage`, its rows are discarded when the backend next opens.
    fn stage_slice(&self, storage: StorageId, slice: Slice) -> BoxFuture<'static, Result<()>>;

    /// Returns the first `max_count` alarms of all objects that sort after `after`, earliest first.
    fn list_wakeups(&self, after: Wakeup, max_count: usize) -> PendingRead<Vec<Wakeup>>;

    /// Returns the first waiting sends to `receiver` that match `query` and that no parked send blocks.
    fn list_sends(&self, receiver: Address, query: SendQuery) -> PendingRead<WaitingSends>;

    /// Returns the first `max_count` objects that sort after `after` and have waiting or parked sends.
    fn list_receivers(&self, after: Address, max_count: usize) -> PendingRead<Vec<Address>>;

    fn get_idempotency_record(
        &self,
        object: ObjectId,
        key: Key,
    ) -> PendingRead<Option<IdempotencyRecord>>;

    /// Deletes up to [`EXPIRY_BATCH_SIZE`] idempotency records that have expired at `now`.
    fn delete_expired_records(&self, now: Timestamp) -> BoxFuture<'static, Result<Garbage>>;

    /// Writes `batch` atomically, and blocks until it is on stable storage. Each object, key and page
    /// occurs at most once in `batch`. Each commit also reclaims a bounded number of discarded rows.
    ///
    /// After an error the outcome is unknown but final: all later reads agree on it.
    fn commit(&self, batch: &[Changes]) -> Result<Garbage>;
}

/// Whether discarded or expired rows remain for a later call to delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Garbage {
    None,
    Remains,
}

impl Garbage {
    pub(super) fn from_remaining(has_remaining_rows: bool) -> Self {
        if has_remaining_rows {
            Self::Remains
        } else {
            Self::None
        }
    }
}
