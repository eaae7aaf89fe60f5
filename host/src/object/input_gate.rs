//! Selects the next event of an object. The actor consults the gate only between turns, so no event
//! can enter during a turn, however long the turn waits for storage.
//!
//! The earliest event goes first. A timeout counts as an event, so a completion that arrived before
//! the deadline is delivered even if the host handles it late.

use super::admission::Admission;
use super::instance_state::InstanceState;
use crate::common::clock::MonotonicTime;
use crate::common::injected_bugs::{self, InjectedBug};

/// The time at which the first event of each kind arrived or becomes due.
#[derive(Clone, Copy, Debug, Default)]
pub struct PendingEvents {
    /// The first I/O completion that the open exclusive sections allow.
    pub completion: Option<MonotonicTime>,
    /// The first alarm or schedule whose handler is not running.
    pub alarm: Option<MonotonicTime>,
    pub send: Option<MonotonicTime>,
    /// The first item in the mailbox that satisfies the admission's cutoff.
    pub call: Option<MonotonicTime>,
    /// Set while an exclusive section is open.
    pub exclusive_deadline: Option<MonotonicTime>,
    /// The wall-time deadline of the oldest event in flight.
    pub wall_deadline: Option<MonotonicTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GateEvent {
    Admit(EventSource),
    Timeout(Timeout),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventSource {
    Completion,
    Alarm,
    Send,
    Call,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    Exclusive,
    WallTime,
}

/// Returns the earliest event that may enter, with its time, which may be later than `now`.
pub fn select_next_event<T>(
    events: &PendingEvents,
    instance: &InstanceState<T>,
    admission: Admission,
    now: MonotonicTime,
) -> Option<(MonotonicTime, GateEvent)> {
    let is_exclusive =
        events.exclusive_deadline.is_some() && !injected_bugs::is_enabled(InjectedBug::NoInputGate);
    let is_open = !instance.is_constructing() && !is_exclusive && admission != Admission::Aborting;
    // While the host stops, an alarm or a send runs only to stay ahead of a later call.
    let may_start = |due: &MonotonicTime| {
        is_open
            && admission.get_cutoff().is_none()
            && (!admission.is_stopping() || events.call >= Some(*due))
    };
    // The thread that queued a call may have read the clock after this thread read `now`.
    let call = events.call.map(|arrived_at| arrived_at.min(now));
    let candidates = [
        (events.completion, GateEvent::Admit(EventSource::Completion)),
        (
            events.alarm.filter(may_start),
            GateEvent::Admit(EventSource::Alarm),
        ),
        (
            events.send.filter(may_start),
            GateEvent::Admit(EventSource::Send),
        ),
        (
            call.filter(|_| is_open),
            GateEvent::Admit(EventSource::Call),
        ),
        (
            events.exclusive_deadline,
            GateEvent::Timeout(Timeout::Exclusive),
        ),
        (events.wall_deadline, GateEvent::Timeout(Timeout::WallTime)),
    ];
    candidates
        .into_iter()
        .filter_map(|(time, event)| Some((time?, event)))
        .min_by_key(|(time, _)| *time)
}
