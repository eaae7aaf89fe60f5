//! The backend and the catalog store of a single host, and the threads that run their reads.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};
use std::thread;

use anyhow::{Context, Result};
use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use futures::FutureExt;
use futures::future::BoxFuture;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::data_file::{DataFile, READER_COUNT};
use super::{format, keys, messages, pages, read, reclaim, wal, write};
use crate::backend::catalog::{CatalogStore, SqlConnection};
use crate::backend::{
    Backend, Changes, Garbage, IdempotencyRecord, Key, KeyRange, LoadedObject, Page, PageNumber,
    PendingRead, ScanPage, SendQuery, Slice, WaitingSends, Wakeup,
};
use crate::common::clock::Timestamp;
use crate::common::ids::{Address, ObjectId, SendId, StorageId};

pub struct Sqlite {
    file: Arc<DataFile>,
    read_job_sender: Sender<ReadJob>,
    /// Storage ids and send ids share this counter.
    next_id: AtomicI64,
}

/// The second argument is the index of the reader thread that runs the job.
type ReadJob = Box<dyn FnOnce(&DataFile, usize) + Send>;

impl Sqlite {
    /// Creates the data file at `path` if it is missing, and migrates a file of an earlier format.
    pub fn open(path: &Path) -> Result<Self> {
        let file = Arc::new(DataFile::new(path.into()));
        let next_id =
            recover_data_file(&file).with_context(|| format!("cannot use {}", path.display()))?;
        let (read_job_sender, read_jobs) = crossbeam_channel::unbounded();
        for reader_index in 0..READER_COUNT {
            let file = Arc::downgrade(&file);
            let read_jobs = read_jobs.clone();
            thread::Builder::new()
                .name("reader".into())
                .spawn(move || run_read_jobs(&file, reader_index, &read_jobs))?;
        }
        Ok(Self {
            file,
            read_job_sender,
            next_id: next_id.into(),
        })
    }

    /// Closes all connections, which checkpoints the write-ahead log into the data file.
    pub fn close(&self) {
        self.file.close();
    }

    /// Runs `body` in a write transaction on a new thread, between two of the committer's transactions.
    fn spawn_write<T: Send + 'static>(
        &self,
        body: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let file = self.file.clone();
        let (result_sender, result_receiver) = oneshot::channel();
        let spawn_result = thread::Builder::new()
            .name("writer".into())
            .spawn(move || _ = result_sender.send(file.run_write_transaction(body)));
        async {
            spawn_result?;
            result_receiver.await?
        }
        .boxed()
    }

    /// Runs `body` in a read transaction on one of the reader threads.
    fn submit_read<T: Send + 'static>(
        &self,
        body: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> PendingRead<T> {
        let (result_sender, result_receiver) = oneshot::channel();
        _ = self
            .read_job_sender
            .send(Box::new(move |file, reader_index| {
                _ = result_sender.send(file.run_read_transaction(reader_index, body));
            }));
        result_receiver
            .map(|result| result.context("the reader thread has stopped")?)
            .boxed()
    }
}

/// Validates and migrates `file`, and cleans up the previous process's incomplete work. Returns the next
/// unused id.
fn recover_data_file(file: &DataFile) -> Result<i64> {
    format::create_if_missing(file.path())?;
    wal::check_frames(file.path())?;
    let current_format = format::read_format(file.path())?;
    file.run_write_transaction(|db| format::migrate_tables(db, current_format))?;
    file.run_write_transaction(reclaim::discard_staged_storage)?;
    file.run_write_transaction(messages::fail_interrupted_sends)?;
    file.run_write_transaction(read::read_next_id)
}

fn run_read_jobs(file: &Weak<DataFile>, reader_index: usize, jobs: &Receiver<ReadJob>) {
    for job in jobs {
        let Some(file) = file.upgrade() else { return };
        job(&file, reader_index);
    }
}

impl Backend for Sqlite {
    fn allocate_storage_id(&self) -> StorageId {
        StorageId(self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    fn allocate_send_id(&self) -> SendId {
        SendId(self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    fn load_object(&self, object: ObjectId) -> PendingRead<LoadedObject> {
        self.submit_read(move |db| read::load_object(db, &object))
    }

    fn get_values(
        &self,
        storage: StorageId,
        keys: Vec<Key>,
        max_bytes: u64,
    ) -> PendingRead<Vec<Option<Bytes>>> {
        self.submit_read(move |db| keys::get_values(db, storage, &keys, max_bytes))
    }

    fn get_sizes(&self, storage: StorageId, keys: Vec<Key>) -> PendingRead<Vec<u64>> {
        self.submit_read(move |db| keys::get_sizes(db, storage, &keys))
    }

    fn scan_keys(
        &self,
        storage: StorageId,
        range: KeyRange,
        max_count: usize,
    ) -> PendingRead<ScanPage> {
        self.submit_read(move |db| keys::scan_keys(db, storage, &range, max_count))
    }

    fn read_pages(&self, storage: StorageId, range: Range<PageNumber>) -> PendingRead<Vec<Page>> {
        self.submit_read(move |db| pages::read_pages(db, storage, range))
    }

    fn stage_slice(&self, storage: StorageId, slice: Slice) -> BoxFuture<'static, Result<()>> {
        self.spawn_write(move |db| write::stage_slice(db, storage, &slice))
    }

    fn list_wakeups(&self, after: Wakeup, max_count: usize) -> PendingRead<Vec<Wakeup>> {
        self.submit_read(move |db| read::list_wakeups(db, &after, max_count))
    }

    fn list_sends(&self, receiver: Address, query: SendQuery) -> PendingRead<WaitingSends> {
        self.submit_read(move |db| messages::list_sends(db, &receiver, &query))
    }

    fn list_receivers(&self, after: Address, max_count: usize) -> PendingRead<Vec<Address>> {
        self.submit_read(move |db| messages::list_receivers(db, &after, max_count))
    }

    fn get_idempotency_record(
        &self,
        object: ObjectId,
        key: Key,
    ) -> PendingRead<Option<IdempotencyRecord>> {
        self.submit_read(move |db| messages::get_idempotency_record(db, &object, &key))
    }

    fn delete_expired_records(&self, now: Timestamp) -> BoxFuture<'static, Result<Garbage>> {
        self.spawn_write(move |db| messages::delete_expired_records(db, now))
    }

    fn commit(&self, batch: &[Changes]) -> Result<Garbage> {
        self.file.run_write_transaction(|db| {
            write::write_batch(db, batch)?;
            reclaim::reclaim_garbage(db)
        })
    }
}

impl CatalogStore for Sqlite {
    fn run_read_transaction<T: Send + 'static>(
        &self,
        body: impl FnOnce(&dyn SqlConnection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let read = self.submit_read(|db| body(db));
        futures::executor::block_on(tokio::task::unconstrained(read))
    }

    fn run_write_transaction<T>(
        &self,
        body: impl FnOnce(&dyn SqlConnection) -> Result<T>,
    ) -> Result<T> {
        self.file.run_write_transaction(|db| body(db))
    }

    fn export_data_file(&self, path: &Path) -> Result<()> {
        format::copy_data_file(self.file.path(), path)
    }
}
