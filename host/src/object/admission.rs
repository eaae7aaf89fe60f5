//! Which new events an object may start.

use std::time::Duration;

use super::control::{ControlSignal, ControlState, DrainWindow};
use crate::common::clock::MonotonicTime;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Any event may start.
    Open,
    /// The object must drop its instance. Events still start until the drain closes.
    Draining(Drain),
    /// The object's partition is being handed off, so only calls nested in a call that started
    /// before `cutoff` may start. A deploy or an eviction may drain the object at the same time.
    Paused {
        cutoff: MonotonicTime,
        drain: Option<Drain>,
    },
    /// No event may start, and the events in flight fail.
    Aborting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drain {
    pub purpose: DrainPurpose,
    pub window: DrainWindow,
    /// Whether only calls nested in a call that started before the window's cutoff may start.
    pub is_closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainPurpose {
    /// After a deploy or an eviction. Queued calls wait for the next instance.
    Reload,
    /// For a shutdown or a handoff. This host creates no further instance.
    Stop,
}

impl Admission {
    /// `needs_new_code` returns whether the first queued call is for a method or handler that only a
    /// newer version of the class has.
    pub fn new(
        control: ControlState,
        drain_timeout: Duration,
        now: MonotonicTime,
        needs_new_code: impl FnOnce() -> bool,
    ) -> Self {
        let purpose = match control.signal {
            ControlSignal::Run | ControlSignal::Evict => DrainPurpose::Reload,
            ControlSignal::Drain => DrainPurpose::Stop,
            ControlSignal::Abort => return Self::Aborting,
        };
        let drain = control.drain.map(|request| {
            let window = request.compute_window(drain_timeout);
            let is_closed =
                now >= window.cutoff || (purpose == DrainPurpose::Reload && needs_new_code());
            Drain {
                purpose,
                window,
                is_closed,
            }
        });
        match (control.pause_cutoff, drain) {
            (Some(cutoff), _) if purpose == DrainPurpose::Reload => Self::Paused { cutoff, drain },
            (_, Some(drain)) => Self::Draining(drain),
            (_, None) => Self::Open,
        }
    }

    pub fn get_drain(self) -> Option<Drain> {
        match self {
            Self::Draining(drain) => Some(drain),
            Self::Paused { drain, .. } => drain,
            Self::Open | Self::Aborting => None,
        }
    }

    /// Whether the object must leave this host.
    pub fn is_stopping(self) -> bool {
        matches!(
            self,
            Self::Aborting
                | Self::Draining(Drain {
                    purpose: DrainPurpose::Stop,
                    ..
                })
        )
    }

    /// If only nested calls may start, returns the time before which their root call must have started.
    pub fn get_cutoff(self) -> Option<MonotonicTime> {
        let closed_drain = self.get_drain().filter(|drain| drain.is_closed);
        let drain_cutoff = closed_drain.map(|drain| drain.window.cutoff);
        match self {
            Self::Paused { cutoff, .. } => Some(cutoff.min(drain_cutoff.unwrap_or(cutoff))),
            _ => drain_cutoff,
        }
    }

    /// Returns the first time after `now` at which a drain closes or expires.
    pub fn get_next_transition(self, now: MonotonicTime) -> MonotonicTime {
        match self.get_drain() {
            Some(drain) if now < drain.window.cutoff => drain.window.cutoff,
            Some(drain) if now < drain.window.deadline => drain.window.deadline,
            _ => MonotonicTime::NEVER,
        }
    }
}
