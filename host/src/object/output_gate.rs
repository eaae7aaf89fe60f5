//! Holds an object's outputs until all of its earlier writes are on stable storage.
//!
//! The committer's thread releases the outputs, so they leave even during a long turn.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::ownership::Ownership;
use crate::backend::CommitListener;
use crate::common::error::{CallError, ErrorCode};
use crate::common::ids::TurnNumber;
use crate::common::injected_bugs::{self, InjectedBug};

/// Receives `Ok` when the output may leave, or the error of the failed commit.
type OutputCallback = Box<dyn FnOnce(Result<(), &CallError>) + Send>;

pub struct OutputGate {
    state: Mutex<GateState>,
    /// Wakes the object's task.
    notify: Arc<Notify>,
    ownership: Arc<dyn Ownership>,
}

#[derive(Default)]
struct GateState {
    last_sealed: TurnNumber,
    last_committed: TurnNumber,
    /// Each output, with the last turn that was sealed before it.
    held_outputs: VecDeque<(TurnNumber, OutputCallback)>,
    /// A failed commit or an expired lease breaks the gate permanently.
    failure: Option<CallError>,
    should_notify_on_commit: bool,
}

#[derive(Clone, Copy)]
pub struct CommitProgress {
    pub last_committed: TurnNumber,
    /// Whether every sealed turn has committed.
    pub is_complete: bool,
}

impl OutputGate {
    pub fn new(notify: Arc<Notify>, ownership: Arc<dyn Ownership>) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            notify,
            ownership,
        })
    }

    /// Holds every later output until `turn` has committed.
    pub fn close_until(&self, turn: TurnNumber) {
        if !injected_bugs::is_enabled(InjectedBug::NoOutputGate) {
            self.state.lock().last_sealed = turn;
        }
    }

    /// Runs `output` once the turns sealed so far have committed or one has failed. Outputs run in
    /// order, on any thread, and must not block.
    pub fn enqueue(&self, output: impl FnOnce(Result<(), &CallError>) + Send + 'static) {
        let mut state = self.lock_and_check_lease();
        let last_sealed = state.last_sealed;
        match &state.failure {
            Some(failure) => output(Err(failure)),
            None if state.last_committed == last_sealed => output(Ok(())),
            None => state
                .held_outputs
                .push_back((last_sealed, Box::new(output))),
        }
    }

    /// Like [`Self::enqueue`], but drops `effect` if a commit fails.
    pub fn enqueue_effect(&self, effect: impl FnOnce() + Send + 'static) {
        self.enqueue(|commit_result| {
            if commit_result.is_ok() {
                effect();
            }
        });
    }

    /// Fails if the gate is broken, after which no further turn commits.
    pub fn get_progress(&self) -> Result<CommitProgress, CallError> {
        let state = self.lock_and_check_lease();
        if let Some(failure) = &state.failure {
            return Err(failure.clone());
        }
        Ok(CommitProgress {
            last_committed: state.last_committed,
            is_complete: state.last_committed == state.last_sealed,
        })
    }

    /// Returns whether a sealed turn is uncommitted. If so, the object's task is notified once none is.
    pub fn subscribe_to_commit(&self) -> bool {
        let mut state = self.state.lock();
        state.should_notify_on_commit = state.last_committed != state.last_sealed;
        state.should_notify_on_commit
    }

    /// After the lease expires another node may own the object, so even a read may be stale.
    fn lock_and_check_lease(&self) -> MutexGuard<'_, GateState> {
        let mut state = self.state.lock();
        if state.failure.is_none() && !self.ownership.is_lease_valid() {
            let message =
                "the node has lost its lease, so the call may or may not have taken effect";
            self.fail_outputs(&mut state, CallError::node_unavailable(message));
        }
        state
    }

    fn fail_outputs(&self, state: &mut GateState, failure: CallError) {
        for (_, output) in state.held_outputs.drain(..) {
            output(Err(&failure));
        }
        state.failure = Some(failure);
        self.notify.notify_one();
    }
}

impl CommitListener for OutputGate {
    fn on_commit(&self, turn: TurnNumber) {
        let mut state = self.state.lock();
        state.last_committed = turn;
        while let Some((_, output)) = state
            .held_outputs
            .pop_front_if(|(required_turn, _)| *required_turn <= turn)
        {
            output(Ok(()));
        }
        if state.should_notify_on_commit && state.last_sealed == turn {
            state.should_notify_on_commit = false;
            self.notify.notify_one();
        }
    }

    fn on_failure(&self, cause: &anyhow::Error) {
        let message =
            format!("a commit failed, so the call may or may not have taken effect: {cause:#}");
        let failure = CallError::new(ErrorCode::StorageUnavailable, message);
        self.fail_outputs(&mut self.state.lock(), failure);
    }

    fn has_failed(&self) -> bool {
        self.lock_and_check_lease().failure.is_some()
    }
}
