//! Group commit: one thread writes the sealed turns of all objects in one transaction.
//!
//! An object's turns commit in the order in which they were sealed. After one of its turns has failed,
//! no later turn of that object is written.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow};
use crossbeam_channel::{Receiver, SendError, Sender, TryRecvError};
use tokio::sync::oneshot;

use super::{Backend, Changes, Garbage};
use crate::common::ids::{ObjectId, TurnNumber};
use crate::common::metrics::Metrics;

/// A batch closes at this size, so that a backlog of large turns does not delay all of them.
const MAX_BATCH_BYTES: u64 = 8 << 20;

/// The approximate memory use of an object that is retained only for an uncommitted turn.
const TURN_OVERHEAD_BYTES: u64 = 1024;

/// Receives the commit results of one object's turns, on the committer's thread.
pub trait CommitListener: Send + Sync {
    /// Reports that `turn` and all earlier turns are on stable storage.
    fn on_commit(&self, turn: TurnNumber);

    /// Reports a failed commit. The turns that were not reported as committed may or may not be stored.
    fn on_failure(&self, cause: &anyhow::Error);

    /// Once this returns `true`, the committer discards the object's queued turns.
    fn has_failed(&self) -> bool;
}

/// The handle through which objects submit turns to the committer's thread.
pub struct Committer {
    job_sender: Sender<Job>,
    /// The size of the submitted turns whose result has not been reported.
    backlog_bytes: Arc<AtomicU64>,
}

pub type JobReceiver = Receiver<Job>;

#[expect(clippy::large_enum_variant, reason = "the small variants are rare")]
pub enum Job {
    Commit(Changes, PendingTurn),
    CollectGarbage,
    /// Ends the thread, which drops the sender after it has dropped the backend.
    Stop(oneshot::Sender<()>),
}

/// A turn that waits for the result of its commit.
pub struct PendingTurn {
    number: TurnNumber,
    listener: Arc<dyn CommitListener>,
}

impl Committer {
    pub fn start(backend: Arc<dyn Backend>, metrics: Arc<Metrics>) -> Result<Self> {
        let (committer, jobs, batch) = Self::without_thread();
        thread::Builder::new()
            .name("committer".into())
            .spawn(move || batch.run_commit_loop(backend, &metrics, &jobs))?;
        Ok(committer)
    }

    /// Creates a committer with no thread. The caller fills the batch from the jobs and commits it.
    pub fn without_thread() -> (Self, JobReceiver, Batch) {
        let (job_sender, jobs) = crossbeam_channel::unbounded();
        let backlog_bytes = Arc::new(AtomicU64::new(0));
        let batch = Batch::new(backlog_bytes.clone());
        let committer = Self {
            job_sender,
            backlog_bytes,
        };
        (committer, jobs, batch)
    }

    /// Queues `changes` for the next commit, and returns their size in bytes.
    pub fn submit_turn(
        &self,
        changes: Changes,
        turn: TurnNumber,
        listener: Arc<dyn CommitListener>,
    ) -> u64 {
        let turn_bytes = changes.estimate_bytes();
        self.backlog_bytes
            .fetch_add(turn_bytes + TURN_OVERHEAD_BYTES, Relaxed);
        let pending_turn = PendingTurn {
            number: turn,
            listener,
        };
        let result = self.job_sender.send(Job::Commit(changes, pending_turn));
        if let Err(SendError(Job::Commit(_, rejected_turn))) = result {
            rejected_turn
                .listener
                .on_failure(&anyhow!("the committer has stopped"));
        }
        turn_bytes
    }

    pub fn get_backlog_bytes(&self) -> u64 {
        self.backlog_bytes.load(Relaxed)
    }

    /// Starts reclaiming rows that were discarded outside a commit, such as those of a deleted class.
    pub fn collect_garbage(&self) {
        _ = self.job_sender.send(Job::CollectGarbage);
    }

    /// Commits the submitted turns, and waits until the thread has dropped the backend.
    pub async fn stop(&self) {
        let (sender, receiver) = oneshot::channel();
        _ = self.job_sender.send(Job::Stop(sender));
        _ = receiver.await;
    }
}

/// The turns of the next commit.
pub struct Batch {
    /// The merged turns of each object. It is public so that the simulation can write it incorrectly.
    pub changes: Vec<Changes>,
    /// The last turn of each object, in the order of `changes`.
    last_turns: Vec<PendingTurn>,
    /// Each object's index in `changes` and `last_turns`.
    index_by_object: HashMap<ObjectId, usize>,
    byte_count: u64,
    turn_count: u64,
    backlog_bytes: Arc<AtomicU64>,
    /// While this is set, even an empty batch is committed, since each commit reclaims some garbage.
    has_garbage: bool,
    /// Whether the thread ends after this batch.
    is_last: bool,
    /// Dropping this sender completes [`Committer::stop`].
    stop_sender: Option<oneshot::Sender<()>>,
}

impl Batch {
    fn new(backlog_bytes: Arc<AtomicU64>) -> Self {
        Self {
            changes: Vec::new(),
            last_turns: Vec::new(),
            index_by_object: HashMap::new(),
            byte_count: 0,
            turn_count: 0,
            backlog_bytes,
            // The previous process may have stopped before it reclaimed all garbage.
            has_garbage: true,
            is_last: false,
            stop_sender: None,
        }
    }

    fn run_commit_loop(mut self, backend: Arc<dyn Backend>, metrics: &Metrics, jobs: &JobReceiver) {
        while !self.is_last {
            let first_job = if self.has_garbage {
                jobs.try_recv()
            } else {
                jobs.recv().map_err(TryRecvError::from)
            };
            self.fill(first_job, jobs);
            if self.changes.is_empty() && !self.has_garbage {
                continue;
            }
            let start_time = Instant::now();
            let result = backend.commit(&self.changes);
            if !self.changes.is_empty() {
                metrics
                    .commit_seconds
                    .observe(start_time.elapsed().as_secs_f64());
                metrics.commit_objects.observe(self.changes.len() as f64);
                metrics.commit_bytes.observe(self.byte_count as f64);
            }
            self.report_result(&result);
        }
        // The backend has to be dropped before `stop_sender`.
        drop(backend);
    }

    /// Takes `first_job` and then the queued `jobs`, until the batch reaches [`MAX_BATCH_BYTES`].
    pub fn fill(&mut self, first_job: Result<Job, TryRecvError>, jobs: &JobReceiver) {
        let mut job = first_job;
        loop {
            match job {
                Ok(Job::Commit(changes, turn)) => self.add_turn(changes, turn),
                Ok(Job::CollectGarbage) => self.has_garbage = true,
                Ok(Job::Stop(sender)) => {
                    self.is_last = true;
                    self.stop_sender = Some(sender);
                }
                Err(TryRecvError::Disconnected) => self.is_last = true,
                Err(TryRecvError::Empty) => break,
            }
            if self.is_last || self.byte_count >= MAX_BATCH_BYTES {
                break;
            }
            job = jobs.try_recv();
        }
        for changes in &mut self.changes {
            changes.deduplicate_writes();
        }
    }

    fn add_turn(&mut self, changes: Changes, turn: PendingTurn) {
        let turn_bytes = changes.estimate_bytes();
        if turn.listener.has_failed() {
            self.backlog_bytes
                .fetch_sub(turn_bytes + TURN_OVERHEAD_BYTES, Relaxed);
            return;
        }
        self.byte_count += turn_bytes;
        self.turn_count += 1;
        match self.index_by_object.entry(changes.object.clone()) {
            Entry::Occupied(entry) => {
                let index = *entry.get();
                self.changes[index].append(changes);
                self.last_turns[index].number = turn.number;
            }
            Entry::Vacant(entry) => {
                entry.insert(self.changes.len());
                self.changes.push(changes);
                self.last_turns.push(turn);
            }
        }
    }

    /// Passes the commit's `result` to each object's listener, and empties the batch.
    pub fn report_result(&mut self, result: &Result<Garbage>) {
        if let Err(cause) = result {
            tracing::error!(objects = self.changes.len(), "a commit failed: {cause:#}");
        }
        let released_bytes = self.byte_count + self.turn_count * TURN_OVERHEAD_BYTES;
        self.backlog_bytes.fetch_sub(released_bytes, Relaxed);
        for turn in self.last_turns.drain(..) {
            match result {
                Ok(_) => turn.listener.on_commit(turn.number),
                Err(cause) => turn.listener.on_failure(cause),
            }
        }
        self.index_by_object.clear();
        self.changes.clear();
        self.byte_count = 0;
        self.turn_count = 0;
        self.has_garbage = matches!(result, Ok(Garbage::Remains));
    }
}
