//! An awake object's view of the sends that wait for it in the backend. It performs no I/O.

use std::collections::VecDeque;

use crate::backend::{SendQuery, SendRow, WaitingSends};
use crate::common::clock::MonotonicTime;
use crate::common::ids::{ObjectId, SendId, TurnNumber};
use crate::common::injected_bugs::{self, InjectedBug};

#[derive(Default)]
pub struct SendQueue {
    /// The sends that have been read and have not started.
    buffered: VecDeque<SendRow>,
    /// The time that orders `buffered` among the object's other events.
    buffered_at: MonotonicTime,
    /// The time from which the backend may have sends that have not been read.
    unread_since: Option<MonotonicTime>,
    /// The last sender of the previous read. The next read continues after it, so no sender starves.
    resume_after: Option<ObjectId>,
    /// The backend still lists these sends until their turns commit.
    uncommitted_consumed: VecDeque<(TurnNumber, SendId)>,
    /// The backend still lists the sends of these parked senders until their turns commit.
    uncommitted_parked: VecDeque<(TurnNumber, ObjectId)>,
    /// The senders whose first send is to be retried, with the time of the retry.
    delayed_senders: Vec<(MonotonicTime, ObjectId)>,
}

impl SendQueue {
    pub fn mark_unread(&mut self, since: MonotonicTime) {
        self.unread_since = Some(
            self.unread_since
                .map_or(since, |earlier| earlier.min(since)),
        );
    }

    /// Returns the time at which there is a send to start or a read to make.
    pub fn get_due_time(&self) -> Option<MonotonicTime> {
        if !self.buffered.is_empty() {
            return Some(self.buffered_at);
        }
        let retry_times = self.delayed_senders.iter().map(|(retry_at, _)| *retry_at);
        retry_times.chain(self.unread_since).min()
    }

    pub fn peek(&self) -> Option<&SendRow> {
        self.buffered.front()
    }

    pub fn pop(&mut self) -> Option<SendRow> {
        self.buffered.pop_front()
    }

    pub fn begin_read(&mut self, now: MonotonicTime) -> SendQuery {
        self.buffered_at = self.get_due_time().unwrap_or(now);
        self.unread_since = None;
        self.delayed_senders.retain(|(retry_at, _)| *retry_at > now);
        let delayed_senders = self.delayed_senders.iter().map(|(_, sender)| sender);
        let parked_senders = self.uncommitted_parked.iter().map(|(_, sender)| sender);
        SendQuery {
            after: self.resume_after.clone(),
            skip_senders: delayed_senders.chain(parked_senders).cloned().collect(),
            skip_sends: self
                .uncommitted_consumed
                .iter()
                .map(|(_, id)| *id)
                .collect(),
        }
    }

    /// The sends that `page` omits are ordered among other events at the time `remainder_at`.
    pub fn finish_read(&mut self, page: WaitingSends, remainder_at: MonotonicTime) {
        if page.has_more || self.resume_after.is_some() {
            self.mark_unread(remainder_at);
        }
        let last_send = page.sends.last().filter(|_| page.has_more);
        self.resume_after = last_send.map(|send| send.from.clone());
        self.buffered = page.sends.into();
    }

    pub fn mark_consumed(&mut self, id: SendId, turn: TurnNumber) {
        if !injected_bugs::is_enabled(InjectedBug::UntrackedConsumedSends) {
            self.uncommitted_consumed.push_back((turn, id));
        }
    }

    pub fn park_sender(&mut self, sender: ObjectId, turn: TurnNumber) {
        self.buffered.retain(|send| send.from != sender);
        self.uncommitted_parked.push_back((turn, sender));
    }

    pub fn delay_sender(&mut self, sender: ObjectId, retry_at: MonotonicTime) {
        self.buffered.retain(|send| send.from != sender);
        self.delayed_senders.push((retry_at, sender));
    }

    pub fn mark_committed(&mut self, last_committed: TurnNumber) {
        while self
            .uncommitted_consumed
            .pop_front_if(|(turn, _)| *turn <= last_committed)
            .is_some()
        {}
        while self
            .uncommitted_parked
            .pop_front_if(|(turn, _)| *turn <= last_committed)
            .is_some()
        {}
    }
}
