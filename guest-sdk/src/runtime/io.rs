//! Futures for I/O that starts in one turn and completes in a later turn.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::channel::oneshot;

pub use super::bindings::exports::dormouse::class::events::Completion;
use super::host::tasks::{self, IoId, SectionId};
use crate::{Error, exclusive};

thread_local! {
    static COMPLETION_SENDERS: RefCell<BTreeMap<IoId, oneshot::Sender<Completion>>> =
        const { RefCell::new(BTreeMap::new()) };
}

/// An in-flight I/O operation. Dropping it before completion cancels the operation.
pub struct PendingIo {
    id: IoId,
    receiver: oneshot::Receiver<Completion>,
}

impl PendingIo {
    pub fn start(start_operation: impl FnOnce(SectionId) -> IoId) -> Self {
        let id = start_operation(exclusive::get_current_section());
        let (sender, receiver) = oneshot::channel();
        COMPLETION_SENDERS.with_borrow_mut(|senders| senders.insert(id, sender));
        Self { id, receiver }
    }
}

impl Future for PendingIo {
    type Output = Completion;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Completion> {
        self.receiver
            .poll_unpin(cx)
            .map(|result| result.expect("`PendingIo` was polled after completion"))
    }
}

impl Drop for PendingIo {
    fn drop(&mut self) {
        if take_sender(self.id).is_some() {
            tasks::cancel(self.id);
        }
    }
}

pub fn deliver_completion(id: IoId, completion: Completion) {
    if let Some(sender) = take_sender(id) {
        _ = sender.send(completion);
    }
}

fn take_sender(id: IoId) -> Option<oneshot::Sender<Completion>> {
    COMPLETION_SENDERS.with_borrow_mut(|senders| senders.remove(&id))
}

impl Completion {
    /// Converts `Failed` to an [`Error`]. Callers must match their success variants first.
    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::Failed(error) => Error::from_host(error.code, error.message, error.retryable),
            _ => unreachable!("the completion variant does not match the I/O operation"),
        }
    }
}
