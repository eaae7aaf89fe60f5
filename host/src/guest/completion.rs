//! The results of a guest's I/O, and their delivery from other threads.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::common::body::Body;
use crate::common::clock::{Clock, MonotonicTime};
use crate::common::error::CallError;
use crate::common::limits::QUEUED_RESULTS_SIZE;

pub type IoId = u64;

pub enum Completion {
    /// A timer has expired, a written chunk has been read, or a body has ended.
    Done,
    /// The result of a call, or a chunk of a body.
    Bytes(Bytes),
    Response(Box<hyper::Response<Body>>),
    Failed(Box<CallError>),
    /// The `silence` limit expired before any other completion arrived.
    TimedOut,
}

impl Completion {
    /// Returns the size that counts toward the limit for results that wait to enter the object.
    fn get_buffered_bytes(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Failed(error) => {
                let data_length = error.data.as_ref().map_or(0, |data| data.get().len());
                (error.message.len() + data_length) as u64
            }
            Self::Done | Self::Response(_) | Self::TimedOut => 0,
        }
    }
}

impl From<CallError> for Completion {
    fn from(error: CallError) -> Self {
        Self::Failed(error.into())
    }
}

/// Receives completions from any thread. Each instance has its own inbox, so the instance after a reset
/// never receives a completion for its predecessor.
pub(super) struct Inbox {
    state: Mutex<InboxState>,
    notify: Arc<Notify>,
    clock: Clock,
}

#[derive(Default)]
struct InboxState {
    arrivals: Vec<Arrival>,
    /// The size of every completion that has been delivered and not yet released.
    buffered_bytes: u64,
}

pub(super) struct Arrival {
    pub io_id: IoId,
    pub arrived_at: MonotonicTime,
    pub completion: Completion,
}

impl Inbox {
    /// `notify` is notified at each delivery.
    pub fn new(notify: Arc<Notify>, clock: Clock) -> Self {
        Self {
            state: Mutex::default(),
            notify,
            clock,
        }
    }

    pub fn notify(&self) -> &Arc<Notify> {
        &self.notify
    }

    /// Each completion counts toward the limit until it is passed to [`Self::release_completion`].
    pub fn take_arrivals(&self) -> Vec<Arrival> {
        mem::take(&mut self.state.lock().arrivals)
    }

    pub fn release_completion(&self, completion: &Completion) {
        self.state.lock().buffered_bytes -= completion.get_buffered_bytes();
    }

    /// Replaces `completion` with an error if it would exceed the limit for waiting results.
    fn deliver_completion(&self, io_id: IoId, mut completion: Completion) {
        let mut state = self.state.lock();
        let total_bytes = state.buffered_bytes + completion.get_buffered_bytes();
        if let Err(message) = QUEUED_RESULTS_SIZE.check(total_bytes) {
            completion = CallError::too_large(message).into();
        }
        state.buffered_bytes += completion.get_buffered_bytes();
        state.arrivals.push(Arrival {
            io_id,
            arrived_at: self.clock.now(),
            completion,
        });
        drop(state);
        self.notify.notify_one();
    }
}

/// Completes one I/O operation. Dropping it without a completion fails the operation as `disconnected`.
pub struct Completer {
    /// `None` once the completion has been delivered.
    inbox: Option<Arc<Inbox>>,
    io_id: IoId,
}

impl Completer {
    pub(super) fn new(inbox: Arc<Inbox>, io_id: IoId) -> Self {
        Self {
            inbox: Some(inbox),
            io_id,
        }
    }

    pub fn complete(mut self, completion: impl Into<Completion>) {
        if let Some(inbox) = self.inbox.take() {
            inbox.deliver_completion(self.io_id, completion.into());
        }
    }
}

impl Drop for Completer {
    fn drop(&mut self) {
        if let Some(inbox) = self.inbox.take() {
            let error = CallError::disconnected("the peer has disconnected");
            inbox.deliver_completion(self.io_id, error.into());
        }
    }
}
