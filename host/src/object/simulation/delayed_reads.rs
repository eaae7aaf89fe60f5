//! Lets the simulator decide when each read of the real backend completes, and whether it fails.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::Mutex;

use crate::backend::{Interceptor, PendingRead};

#[derive(Clone, Copy, Debug)]
pub enum ReadOutcome {
    Success,
    Failure,
}

/// The pending reads, in the order in which they started.
#[derive(Clone, Default)]
pub struct DelayedReads(Arc<Mutex<Vec<oneshot::Sender<ReadOutcome>>>>);

impl DelayedReads {
    pub fn count_pending(&self) -> usize {
        self.0.lock().len()
    }

    pub fn complete_read(&self, index: usize, outcome: ReadOutcome) {
        let sender = self.0.lock().remove(index);
        _ = sender.send(outcome);
    }
}

impl Interceptor for DelayedReads {
    /// Executes `read` immediately and delays only its result, which maximizes its staleness.
    fn read<T: Send + 'static>(&self, read: PendingRead<T>, _: bool) -> PendingRead<T> {
        let result = futures::executor::block_on(tokio::task::unconstrained(read));
        let (sender, receiver) = oneshot::channel();
        self.0.lock().push(sender);
        receiver
            .map(|outcome| match outcome {
                Ok(ReadOutcome::Success) => result,
                Ok(ReadOutcome::Failure) | Err(_) => Err(anyhow!("injected read failure")),
            })
            .boxed()
    }

    fn commit<T>(&self, commit: impl FnOnce() -> Result<T>) -> Result<T> {
        commit()
    }
}
