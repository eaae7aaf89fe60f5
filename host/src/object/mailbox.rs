//! The queue of work for one awake object, and the host's control state for that object.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::control::{ControlSignal, ControlState, DrainMode, DrainRequest, Pause};
use super::work::WorkItem;
use crate::common::clock::MonotonicTime;
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits::{MAILBOX_TIMEOUT, MAX_MAILBOX_BYTES};
use crate::guest::CallContext;

pub struct Mailbox {
    state: Mutex<MailboxState>,
    /// Wakes the object's task after any change.
    notify: Arc<Notify>,
    /// `None` on a single host, and for a stateless class.
    partition: Option<usize>,
}

#[derive(Default)]
struct MailboxState {
    queue: VecDeque<QueuedItem>,
    queued_bytes: u64,
    /// The time of the first notification of sends that the actor has not taken.
    pending_sends_since: Option<MonotonicTime>,
    signal: ControlSignal,
    drain: Option<DrainRequest>,
    pause: Option<Pause>,
    /// Held during a pause, except while the object is parked.
    busy_guard: Option<Arc<()>>,
    /// When the object woke, or was last parked.
    last_parked_at: MonotonicTime,
    /// Set while the object has an idle instance, which eviction may drop.
    idle_since: Option<MonotonicTime>,
    /// Set, under a manual clock only, while the actor waits with every turn committed.
    quiescent_until: Option<MonotonicTime>,
}

struct QueuedItem {
    work: WorkItem,
    arrived_at: MonotonicTime,
}

pub struct MailboxStatus {
    pub first_arrival: Option<MonotonicTime>,
    pub has_pending_sends: bool,
    pub control: ControlState,
}

impl MailboxStatus {
    /// Returns the time at which the first item exceeds [`MAILBOX_TIMEOUT`].
    pub fn get_next_expiry(&self) -> MonotonicTime {
        self.first_arrival
            .map_or(MonotonicTime::NEVER, |arrived_at| {
                arrived_at + MAILBOX_TIMEOUT
            })
    }
}

impl Mailbox {
    /// The object starts parked in `pause`, if there is one.
    pub fn new(partition: Option<usize>, pause: Option<Pause>, now: MonotonicTime) -> Self {
        let state = MailboxState {
            pause,
            last_parked_at: now,
            ..MailboxState::default()
        };
        Self {
            state: Mutex::new(state),
            notify: Arc::default(),
            partition,
        }
    }

    pub fn partition(&self) -> Option<usize> {
        self.partition
    }

    pub(super) fn notify(&self) -> &Arc<Notify> {
        &self.notify
    }

    pub(super) fn len(&self) -> usize {
        self.state.lock().queue.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        let state = self.state.lock();
        state.queue.is_empty() && state.pending_sends_since.is_none()
    }

    /// Rejects `work` if the mailbox has `max_count` items or is at its size limit.
    pub(super) fn push(&self, work: WorkItem, max_count: NonZeroUsize, now: MonotonicTime) {
        let mut state = self.state.lock();
        if state.queue.len() >= max_count.get() && !matches!(work, WorkItem::SocketClose(_)) {
            let reason = format!("its `mailbox` limit of {max_count} calls are waiting");
            return work.reject(create_overload_error(&reason));
        }
        let queued_bytes = state.queued_bytes + work.count_bytes();
        if queued_bytes > MAX_MAILBOX_BYTES.0 {
            let reason = format!("the limit for waiting arguments is {MAX_MAILBOX_BYTES}");
            return work.reject(create_overload_error(&reason));
        }
        state.queue.push_back(QueuedItem {
            work,
            arrived_at: now,
        });
        state.queued_bytes = queued_bytes;
        state.idle_since = None;
        drop(state);
        self.notify.notify_one();
    }

    pub fn pop(&self) -> Option<WorkItem> {
        self.state.lock().pop()
    }

    pub(super) fn pop_if(&self, predicate: impl FnOnce(&WorkItem) -> bool) -> Option<WorkItem> {
        let mut state = self.state.lock();
        if predicate(&state.queue.front()?.work) {
            state.pop()
        } else {
            None
        }
    }

    pub(super) fn is_first(&self, predicate: impl FnOnce(&WorkItem) -> bool) -> bool {
        self.state
            .lock()
            .queue
            .front()
            .is_some_and(|item| predicate(&item.work))
    }

    /// Finds the first nested call that satisfies `predicate`, and moves the earliest call of the same
    /// caller to the front, since one caller's calls start in order. Returns that call's arrival time.
    pub(super) fn promote(&self, predicate: impl Fn(&WorkItem) -> bool) -> Option<MonotonicTime> {
        let queue = &mut self.state.lock().queue;
        let get_sender_hash = |item: &QueuedItem| item.work.get_call_context().sender_hash;
        let sender_hash = get_sender_hash(queue.iter().find(|item| predicate(&item.work))?);
        let index = queue
            .iter()
            .position(|item| get_sender_hash(item) == sender_hash)?;
        let item = queue.remove(index)?;
        let arrived_at = item.arrived_at;
        queue.push_front(item);
        Some(arrived_at)
    }

    pub(super) fn get_first_call_context(&self) -> CallContext {
        let state = self.state.lock();
        state
            .queue
            .front()
            .map(|item| item.work.get_call_context())
            .unwrap_or_default()
    }

    pub(super) fn reject_all(&self, error: &CallError) {
        self.reject_unless(|_| false, error);
    }

    /// The rejected items have not started, so their error is retryable.
    pub(super) fn reject_unless(
        &self,
        should_retain: impl Fn(&WorkItem) -> bool,
        error: &CallError,
    ) {
        let mut state = self.state.lock();
        let (retained, rejected): (_, VecDeque<_>) = state
            .queue
            .drain(..)
            .partition(|item| should_retain(&item.work));
        state.queue = retained;
        state.queued_bytes -= rejected
            .iter()
            .map(|item| item.work.count_bytes())
            .sum::<u64>();
        drop(state);
        for item in rejected {
            item.work.reject(error.clone().into_retryable());
        }
    }

    /// Records that the backend has had sends for the object from the time `since`.
    pub(super) fn notify_sends(&self, since: MonotonicTime) {
        self.state.lock().pending_sends_since.get_or_insert(since);
        self.notify.notify_one();
    }

    pub(super) fn take_send_notification(&self) -> Option<MonotonicTime> {
        self.state.lock().pending_sends_since.take()
    }

    /// Rejects the items that have exceeded [`MAILBOX_TIMEOUT`], and then returns the status.
    pub fn poll_status(&self, now: MonotonicTime) -> MailboxStatus {
        let mut state = self.state.lock();
        state.reject_expired(now);
        MailboxStatus {
            first_arrival: state.queue.front().map(|item| item.arrived_at),
            has_pending_sends: state.pending_sends_since.is_some(),
            control: ControlState {
                signal: state.signal,
                drain: state.drain,
                pause_cutoff: state.pause.as_ref().map(|pause| pause.cutoff),
            },
        }
    }

    /// Has no effect if the object has a stronger signal. `Drain` and `Abort` also request a drain.
    pub fn send_signal(&self, signal: ControlSignal, now: MonotonicTime) {
        let mut state = self.state.lock();
        state.signal = state.signal.max(signal);
        state.idle_since = None;
        if signal >= ControlSignal::Drain {
            state.request_drain(DrainMode::Graceful, now);
        }
        drop(state);
        self.notify.notify_one();
    }

    /// Requests that the object drop its instance. A drain in progress keeps its start time.
    pub fn request_drain(&self, mode: DrainMode, now: MonotonicTime) {
        self.state.lock().request_drain(mode, now);
        self.notify.notify_one();
    }

    /// Ends the drain of an object that is about to load the current code, unless it must stop.
    pub(super) fn finish_drain(&self) {
        let mut state = self.state.lock();
        if state.signal < ControlSignal::Drain {
            state.drain = None;
        }
    }

    /// Starts `pause` with the object counted as busy, or ends the current pause if it is `None`.
    pub fn set_pause(&self, pause: Option<Pause>) {
        let mut state = self.state.lock();
        state.pause = pause;
        state.acquire_busy_guard();
        self.notify.notify_one();
    }

    /// Counts an idle object as parked, unless a queued call satisfies `may_be_awaited` and another
    /// object of the pause is still busy. Returns whether the object is parked.
    pub fn try_park(&self, now: MonotonicTime, may_be_awaited: impl Fn(&WorkItem) -> bool) -> bool {
        let mut state = self.state.lock();
        state.busy_guard = None;
        state.last_parked_at = now;
        if state.queue.iter().any(|item| may_be_awaited(&item.work)) {
            state.acquire_busy_guard();
        }
        state.busy_guard.is_none()
    }

    /// For a busy object in a pause, returns the earliest time at which its events can have started.
    pub fn get_busy_since(&self) -> Option<MonotonicTime> {
        let state = self.state.lock();
        state.busy_guard.is_some().then_some(state.last_parked_at)
    }

    pub(super) fn get_idle_since(&self) -> Option<MonotonicTime> {
        self.state.lock().idle_since
    }

    pub(super) fn mark_idle(&self, since: MonotonicTime) {
        self.state.lock().idle_since = Some(since);
    }

    /// Removes the object from the candidates for eviction, and cancels [`ControlSignal::Evict`].
    pub(super) fn clear_idle(&self) {
        let mut state = self.state.lock();
        state.idle_since = None;
        if state.signal == ControlSignal::Evict {
            state.signal = ControlSignal::Run;
        }
    }

    pub(super) fn get_quiescent_until(&self) -> Option<MonotonicTime> {
        self.state.lock().quiescent_until
    }

    pub(super) fn set_quiescent_until(&self, until: Option<MonotonicTime>) {
        self.state.lock().quiescent_until = until;
    }
}

impl MailboxState {
    fn pop(&mut self) -> Option<WorkItem> {
        let work = self.queue.pop_front()?.work;
        self.queued_bytes -= work.count_bytes();
        Some(work)
    }

    fn reject_expired(&mut self, now: MonotonicTime) {
        let mut requeued_items = Vec::new();
        while self
            .queue
            .front()
            .is_some_and(|item| item.arrived_at + MAILBOX_TIMEOUT <= now)
            && let Some(work) = self.pop()
        {
            if matches!(work, WorkItem::SocketClose(_)) {
                requeued_items.push(QueuedItem {
                    work,
                    arrived_at: now,
                });
            } else {
                let reason = format!("the limit for waiting in its mailbox is {MAILBOX_TIMEOUT:?}");
                work.reject(create_overload_error(&reason));
            }
        }
        self.queue.extend(requeued_items);
    }

    fn request_drain(&mut self, mode: DrainMode, now: MonotonicTime) {
        let drain = self.drain.get_or_insert(DrainRequest {
            started_at: now,
            mode,
        });
        drain.mode = drain.mode.max(mode);
    }

    fn acquire_busy_guard(&mut self) {
        self.busy_guard = self
            .pause
            .as_ref()
            .and_then(|pause| pause.busy_guard.upgrade());
    }
}

fn create_overload_error(reason: &str) -> CallError {
    CallError::new(
        ErrorCode::Overloaded,
        format!("the object is overloaded: {reason}"),
    )
    .into_retryable()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guest::{Client, Fetch};
    use crate::object::reply::{Recipient, ReplySender};

    #[test]
    fn a_request_does_not_overtake_an_earlier_one_from_the_same_object() {
        let mailbox = Mailbox::new(None, None, MonotonicTime::ZERO);
        for (depth, sender_hash) in [(1, 7), (2, 8), (3, 8)] {
            let fetch = Fetch {
                request: Default::default(),
                client: Client {
                    caller: Default::default(),
                    upgrade: None,
                },
                call_context: CallContext {
                    depth,
                    sender_hash,
                    ..CallContext::default()
                },
            };
            let recipient = Recipient::FetchClient(tokio::sync::oneshot::channel().0);
            let work = WorkItem::Fetch(fetch.into(), ReplySender::new(recipient));
            mailbox.push(work, NonZeroUsize::MAX, MonotonicTime::ZERO);
        }
        let mut depths = Vec::new();
        while mailbox
            .promote(|work| work.get_call_context().depth == 3)
            .is_some()
        {
            depths.push(mailbox.pop().unwrap().get_call_context().depth);
        }
        assert_eq!(depths, [2, 3]);
    }
}
