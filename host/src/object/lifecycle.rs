//! Decides what an awake object does next. [`step`] performs no I/O and reads no clock.

use super::admission::{Admission, DrainPurpose};
use super::control::DrainWindow;
use super::input_gate::{self, EventSource, GateEvent, PendingEvents, Timeout};
use super::instance_state::InstanceState;
use crate::common::clock::MonotonicTime;
use crate::common::injected_bugs::{self, InjectedBug};

/// An object's state between two turns.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot {
    pub now: MonotonicTime,
    pub admission: Admission,
    pub events: PendingEvents,
    /// Whether the object has no event in flight, no pending I/O and no body that it is writing.
    pub is_idle: bool,
    /// Whether every sealed turn has committed.
    pub is_committed: bool,
    pub is_write_buffer_full: bool,
    pub is_eviction_requested: bool,
    /// Whether the retry of an alarm exists only in memory, because its commit failed.
    pub has_unrecorded_retry: bool,
    /// The time at which an idle instance hibernates.
    pub idle_deadline: MonotonicTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Start the first event of this source.
    Admit(EventSource),
    /// Drop the instance, and fail the events in flight.
    Reset(ResetCause),
    /// Drop the idle instance.
    DropInstance,
    /// Tell the pause that the object is idle, unless a busy object is waiting for it.
    Park,
    /// End this actor. Its task creates another, with the current code.
    Reload,
    /// Leave the registry, unless an event has just arrived.
    Exit,
    /// Wait for a notification, or until this time.
    Wait(MonotonicTime),
    /// Like `Wait`, and also wake when every sealed turn has committed.
    WaitForCommit(MonotonicTime),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResetCause {
    Abort,
    DrainExpired(DrainWindow),
    Timeout(Timeout),
}

pub fn step<T>(instance: &InstanceState<T>, snapshot: &Snapshot) -> Action {
    let Snapshot { now, admission, .. } = *snapshot;
    if let Some(action) = enforce_admission(instance, snapshot) {
        return action;
    }
    let mut wake_at = admission.get_next_transition(now);
    match input_gate::select_next_event(&snapshot.events, instance, admission, now) {
        Some((time, _)) if time > now => wake_at = wake_at.min(time),
        Some((_, GateEvent::Admit(_))) if snapshot.is_write_buffer_full => {
            return Action::WaitForCommit(wake_at);
        }
        Some((_, GateEvent::Admit(source))) => return Action::Admit(source),
        Some((_, GateEvent::Timeout(timeout))) => {
            return Action::Reset(ResetCause::Timeout(timeout));
        }
        None => {}
    }
    if snapshot.is_idle {
        step_idle(instance, snapshot, wake_at)
    } else {
        Action::Wait(wake_at)
    }
}

/// Returns the action that the admission requires ahead of any event.
fn enforce_admission<T>(instance: &InstanceState<T>, snapshot: &Snapshot) -> Option<Action> {
    let drain = snapshot.admission.get_drain();
    if !snapshot.is_idle {
        if snapshot.admission == Admission::Aborting {
            return Some(Action::Reset(ResetCause::Abort));
        }
        let expired_drain = drain.filter(|drain| snapshot.now >= drain.window.deadline)?;
        return Some(Action::Reset(ResetCause::DrainExpired(
            expired_drain.window,
        )));
    }
    let action = if drain.is_some_and(|drain| drain.purpose == DrainPurpose::Reload) {
        Action::Reload
    } else if !matches!(snapshot.admission, Admission::Paused { .. }) {
        return None;
    } else if snapshot.is_eviction_requested
        && instance.is_present()
        && snapshot.events.call.is_none()
    {
        return Some(Action::DropInstance);
    } else {
        Action::Park
    };
    // The next load, on this node or another, must see every sealed turn.
    if snapshot.is_committed {
        Some(action)
    } else {
        Some(Action::WaitForCommit(MonotonicTime::NEVER))
    }
}

/// Moves an idle object toward hibernation. Its next event is due at `wake_at`.
fn step_idle<T>(
    instance: &InstanceState<T>,
    snapshot: &Snapshot,
    wake_at: MonotonicTime,
) -> Action {
    let is_stopping = snapshot.admission.is_stopping();
    if instance.is_present() {
        let may_remain_awake = !is_stopping && !snapshot.is_eviction_requested;
        if may_remain_awake && snapshot.now < snapshot.idle_deadline {
            return Action::Wait(wake_at.min(snapshot.idle_deadline));
        }
        return Action::DropInstance;
    }
    // The backend does not have the times of these retries, so nothing would wake the object for them.
    let has_retry_in_memory = snapshot.events.send.is_some() || snapshot.has_unrecorded_retry;
    if has_retry_in_memory && !is_stopping {
        Action::Wait(wake_at)
    } else if snapshot.is_committed || injected_bugs::is_enabled(InjectedBug::ExitsBeforeCommit) {
        Action::Exit
    } else {
        Action::WaitForCommit(wake_at)
    }
}

#[cfg(test)]
mod tests;
