//! The backend and the catalog store of a node of a cluster.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::connect::Connector;
use super::format::ID_COUNTER_BITS;
use super::membership::{LEASE_DURATION, MembershipStore};
use super::pool::{Pool, RUNTIME};
use super::transaction::{BEGIN_SNAPSHOT, run_transaction};
use super::{commit, format, read, transfer};
use crate::backend::catalog::{CatalogStore, SqlConnection};
use crate::backend::{
    Backend, Changes, Garbage, IdempotencyRecord, Key, KeyRange, Lease, LoadedObject, Page,
    PageNumber, PendingRead, ScanPage, SendQuery, Slice, WaitingSends, Wakeup,
};
use crate::common::clock::Timestamp;
use crate::common::ids::{Address, ObjectId, SendId, StorageId};

const SHARED_POOL_SIZE: usize = 8;

/// The lock on the row of `about` serializes the catalog's write transactions.
const BEGIN_CATALOG_WRITE: &str = "
    BEGIN; SELECT check_durability(); SELECT FROM about FOR UPDATE;
    UPDATE about SET catalog = catalog + 1";

pub struct Postgres {
    /// Serves every statement except group commits and lease renewals.
    shared_pool: Pool,
    /// One connection, used only for group commits.
    commit_pool: Pool,
    pub membership: MembershipStore,
    pub lease: Arc<Lease>,
    /// Storage ids and send ids share this counter.
    next_id: AtomicI64,
}

impl Postgres {
    /// Creates the tables if they are missing, and migrates the tables of an earlier format.
    pub async fn open(url: &str) -> Result<Self> {
        let connector = Connector::new(url)?;
        let shared_pool = Pool::new(&connector, SHARED_POOL_SIZE)?;
        let commit_pool = Pool::new(&connector, 1)?;
        let lease_pool = Pool::new(&connector, 1)?;
        let initialization = format::initialize_store(shared_pool.clone(), LEASE_DURATION);
        let id_prefix = RUNTIME.spawn(initialization).await??;
        let lease = Arc::new(Lease::default());
        let membership = MembershipStore::new(lease_pool, shared_pool.clone(), lease.clone());
        Ok(Self {
            shared_pool,
            commit_pool,
            membership,
            lease,
            next_id: (id_prefix << ID_COUNTER_BITS).into(),
        })
    }

    /// Closes the idle connections, which may be broken after the lease has ended.
    pub fn close_idle_connections(&self) {
        self.shared_pool.close_idle_connections();
        self.commit_pool.close_idle_connections();
    }

    /// Fills the store from the data file at `path`, in one transaction. This blocks. It fails if a node is
    /// running, or if the store has data and `should_overwrite` is `false`.
    pub fn restore(&self, path: &Path, should_overwrite: bool) -> Result<()> {
        transfer::import_data_file(&self.shared_pool, path, should_overwrite)
    }

    /// Spawns the future that `create_operation` returns. The future is cancelled when the lease ends.
    fn spawn_operation<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        create_operation: impl FnOnce(Pool) -> F,
    ) -> PendingRead<T> {
        let operation = create_operation(self.shared_pool.clone());
        let task = RUNTIME.spawn(run_under_lease(self.lease.clone(), operation));
        async { task.await? }.boxed()
    }
}

async fn run_under_lease<T>(
    lease: Arc<Lease>,
    operation: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        () = lease.wait_until_ended() => bail!("this node has lost its lease"),
        result = operation => result,
    }
}

impl Backend for Postgres {
    fn allocate_storage_id(&self) -> StorageId {
        StorageId(self.next_id.fetch_add(1, Relaxed))
    }

    fn allocate_send_id(&self) -> SendId {
        SendId(self.next_id.fetch_add(1, Relaxed))
    }

    fn load_object(&self, object: ObjectId) -> PendingRead<LoadedObject> {
        self.spawn_operation(|pool| read::load_object(pool, object))
    }

    fn get_values(
        &self,
        storage: StorageId,
        keys: Vec<Key>,
        max_bytes: u64,
    ) -> PendingRead<Vec<Option<Bytes>>> {
        self.spawn_operation(|pool| read::get_values(pool, storage, keys, max_bytes))
    }

    fn get_sizes(&self, storage: StorageId, keys: Vec<Key>) -> PendingRead<Vec<u64>> {
        self.spawn_operation(|pool| read::get_sizes(pool, storage, keys))
    }

    fn scan_keys(
        &self,
        storage: StorageId,
        range: KeyRange,
        max_count: usize,
    ) -> PendingRead<ScanPage> {
        self.spawn_operation(|pool| read::scan_keys(pool, storage, range, max_count))
    }

    fn read_pages(&self, storage: StorageId, range: Range<PageNumber>) -> PendingRead<Vec<Page>> {
        self.spawn_operation(|pool| read::read_pages(pool, storage, range))
    }

    fn stage_slice(&self, storage: StorageId, slice: Slice) -> BoxFuture<'static, Result<()>> {
        let node_id = self.lease.get_node_id();
        self.spawn_operation(|pool| commit::stage_slice(pool, node_id, storage, slice))
    }

    fn list_wakeups(&self, after: Wakeup, max_count: usize) -> PendingRead<Vec<Wakeup>> {
        self.spawn_operation(|pool| read::list_wakeups(pool, after, max_count))
    }

    fn list_sends(&self, receiver: Address, query: SendQuery) -> PendingRead<WaitingSends> {
        self.spawn_operation(|pool| read::list_sends(pool, receiver, query))
    }

    fn list_receivers(&self, after: Address, max_count: usize) -> PendingRead<Vec<Address>> {
        self.spawn_operation(|pool| read::list_receivers(pool, after, max_count))
    }

    fn get_idempotency_record(
        &self,
        object: ObjectId,
        key: Key,
    ) -> PendingRead<Option<IdempotencyRecord>> {
        self.spawn_operation(|pool| read::get_idempotency_record(pool, object, key))
    }

    fn delete_expired_records(&self, now: Timestamp) -> BoxFuture<'static, Result<Garbage>> {
        self.spawn_operation(|pool| commit::delete_expired_records(pool, now))
    }

    /// A failure ends the lease. The next owner's new epoch then fences the commit, which makes its
    /// outcome final.
    fn commit(&self, batch: &[Changes]) -> Result<Garbage> {
        if batch.is_empty() && !self.lease.is_valid() {
            return Ok(Garbage::None);
        }
        let commit = commit::commit_batch(&self.commit_pool, &self.lease, batch);
        let result = RUNTIME.block_on(run_under_lease(self.lease.clone(), commit));
        if result.is_err() {
            self.lease.end();
        }
        result
    }
}

impl CatalogStore for Postgres {
    fn run_read_transaction<T: Send + 'static>(
        &self,
        body: impl FnOnce(&dyn SqlConnection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        run_transaction(&self.shared_pool, BEGIN_SNAPSHOT, |db| body(db))
    }

    fn run_write_transaction<T>(
        &self,
        body: impl FnOnce(&dyn SqlConnection) -> Result<T>,
    ) -> Result<T> {
        run_transaction(&self.shared_pool, BEGIN_CATALOG_WRITE, |db| body(db))
    }

    fn export_data_file(&self, path: &Path) -> Result<()> {
        transfer::export_data_file(&self.shared_pool, path)
    }
}
