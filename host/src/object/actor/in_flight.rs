//! The events that an object has started and has not replied to.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::backend::{Key, SendRow};
use crate::common::clock::MonotonicTime;
use crate::guest::EventId;
use crate::object::reply::ReplySender;

/// The consumer of an event's reply.
pub enum Waiter {
    Constructor,
    Call(ReplySender),
    /// Every caller that has used this idempotency key.
    IdempotentCall(Key),
    Send(Box<SendRow>),
    Fetch(ReplySender),
    SocketEvent,
    /// The alarm or schedule with this name.
    Alarm(Arc<str>),
}

#[derive(Default)]
pub struct InFlightEvents {
    /// In order of id, which is the order of start time.
    events: VecDeque<InFlightEvent>,
    last_id: EventId,
}

struct InFlightEvent {
    id: EventId,
    started_at: MonotonicTime,
    waiter: Waiter,
}

impl InFlightEvents {
    pub fn insert(&mut self, waiter: Waiter, started_at: MonotonicTime) -> EventId {
        self.last_id.0 += 1;
        let id = self.last_id;
        self.events.push_back(InFlightEvent {
            id,
            started_at,
            waiter,
        });
        id
    }

    pub fn last_id(&self) -> EventId {
        self.last_id
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn contains(&self, id: EventId) -> bool {
        self.find_index(id).is_some()
    }

    pub fn get_oldest_start(&self) -> Option<MonotonicTime> {
        self.events.front().map(|event| event.started_at)
    }

    /// Returns the newest event, if it is a send.
    pub fn get_newest_send(&mut self) -> Option<(EventId, &mut SendRow)> {
        let event = self.events.back_mut()?;
        match &mut event.waiter {
            Waiter::Send(send) => Some((event.id, send)),
            _ => None,
        }
    }

    pub fn remove(&mut self, id: EventId) -> Option<Waiter> {
        let event = self.events.remove(self.find_index(id)?)?;
        Some(event.waiter)
    }

    pub fn remove_oldest(&mut self) -> Option<Waiter> {
        self.events.pop_front().map(|event| event.waiter)
    }

    fn find_index(&self, id: EventId) -> Option<usize> {
        self.events.binary_search_by_key(&id, |event| event.id).ok()
    }
}
