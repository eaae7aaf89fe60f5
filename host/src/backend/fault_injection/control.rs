//! The public handle with which a test blocks a backend's operations or makes them fail.

use std::sync::Arc;

use anyhow::{Result, ensure};
use futures::FutureExt;
use futures::executor::block_on;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::interceptor::{InterceptedBackend, Interceptor};
use crate::backend::{Backend, PendingRead};

/// Controls the backend of a host that was started with
/// [`HostBuilder::backend_control`](crate::HostBuilder::backend_control).
#[derive(Clone, Default)]
pub struct BackendControl(Arc<ControlState>);

#[derive(Default)]
struct ControlState {
    read_barrier: Barrier,
    commit_barrier: Barrier,
    faults: Mutex<Faults>,
}

#[derive(Default)]
struct Faults {
    should_fail_reads: bool,
    next_commit: Option<CommitFault>,
}

#[derive(Clone, Copy, PartialEq)]
enum CommitFault {
    BeforeWrite,
    AfterWrite,
}

impl BackendControl {
    /// Blocks the completion of objects' reads until the returned hold is dropped.
    pub fn hold_reads(&self) -> Hold {
        self.0.read_barrier.acquire_hold()
    }

    /// Blocks the start of commits until the returned hold is dropped.
    pub fn hold_commits(&self) -> Hold {
        self.0.commit_barrier.acquire_hold()
    }

    /// Sets whether objects' reads fail.
    pub fn fail_reads(&self, should_fail: bool) {
        self.0.faults.lock().should_fail_reads = should_fail;
    }

    /// Makes the next commit that starts fail with nothing written.
    pub fn fail_before_commit(&self) {
        self.0.faults.lock().next_commit = Some(CommitFault::BeforeWrite);
    }

    /// Makes the next commit that starts write its batch and then report a failure.
    pub fn fail_after_commit(&self) {
        self.0.faults.lock().next_commit = Some(CommitFault::AfterWrite);
    }

    /// Returns the number of objects' reads so far, including blocked reads.
    pub fn get_read_count(&self) -> u64 {
        self.0.read_barrier.get_arrival_count()
    }

    /// Returns the number of non-empty commits so far, including a blocked commit.
    pub fn get_commit_count(&self) -> u64 {
        self.0.commit_barrier.get_arrival_count()
    }

    pub(crate) fn wrap_backend(self, inner: Arc<dyn Backend>) -> Arc<dyn Backend> {
        Arc::new(InterceptedBackend {
            inner,
            interceptor: self,
        })
    }
}

impl Interceptor for BackendControl {
    /// Runs `read` before blocking, so that a blocked read returns data as stale as a slow read's.
    fn read<T: Send + 'static>(
        &self,
        read: PendingRead<T>,
        is_object_read: bool,
    ) -> PendingRead<T> {
        let state = self.0.clone();
        async move {
            let result = read.await;
            if is_object_read {
                state.read_barrier.wait_until_open().await;
                ensure!(
                    !state.faults.lock().should_fail_reads,
                    "injected read failure"
                );
            }
            result
        }
        .boxed()
    }

    fn commit<T>(&self, commit: impl FnOnce() -> Result<T>) -> Result<T> {
        block_on(self.0.commit_barrier.wait_until_open());
        let fault = self.0.faults.lock().next_commit.take();
        ensure!(
            fault != Some(CommitFault::BeforeWrite),
            "injected commit failure before the write"
        );
        let output = commit()?;
        ensure!(
            fault != Some(CommitFault::AfterWrite),
            "injected commit failure after the write"
        );
        Ok(output)
    }
}

/// A guard that blocks reads or commits until it is dropped.
#[must_use = "dropping a hold releases it"]
pub struct Hold {
    barrier: Barrier,
    initial_arrival_count: u64,
}

impl Hold {
    /// Waits until this hold has blocked at least one operation.
    pub async fn wait_until_reached(&self) {
        let mut receiver = self.barrier.0.subscribe();
        _ = receiver
            .wait_for(|state| state.arrival_count > self.initial_arrival_count)
            .await;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.barrier.0.send_modify(|state| state.hold_count -= 1);
    }
}

/// Counts operations, and blocks them while any [`Hold`] on it exists.
#[derive(Clone, Default)]
struct Barrier(watch::Sender<BarrierState>);

#[derive(Default)]
struct BarrierState {
    hold_count: u32,
    arrival_count: u64,
}

impl Barrier {
    fn acquire_hold(&self) -> Hold {
        let mut initial_arrival_count = 0;
        self.0.send_modify(|state| {
            state.hold_count += 1;
            initial_arrival_count = state.arrival_count;
        });
        Hold {
            barrier: self.clone(),
            initial_arrival_count,
        }
    }

    fn get_arrival_count(&self) -> u64 {
        self.0.borrow().arrival_count
    }

    async fn wait_until_open(&self) {
        self.0.send_modify(|state| state.arrival_count += 1);
        _ = self
            .0
            .subscribe()
            .wait_for(|state| state.hold_count == 0)
            .await;
    }
}
