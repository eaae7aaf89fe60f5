//! The requests that the host makes of an awake object, apart from calls.

use std::sync::Weak;
use std::time::Duration;

use crate::common::clock::MonotonicTime;

/// The longest time between a drain's cutoff and its deadline.
const MAX_CLOSED_DURATION: Duration = Duration::from_secs(10);

/// A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ControlSignal {
    #[default]
    Run,
    /// Hibernate now if idle. The next event cancels this signal.
    Evict,
    /// Finish the events in flight, and then hibernate.
    Drain,
    /// Fail every event that is queued or in flight.
    Abort,
}

/// Everything that the host currently requests of one object.
#[derive(Clone, Copy, Debug, Default)]
pub struct ControlState {
    pub signal: ControlSignal,
    pub drain: Option<DrainRequest>,
    /// The cutoff of the current [`Pause`].
    pub pause_cutoff: Option<MonotonicTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DrainMode {
    /// Events in flight have until the class's drain timeout to finish.
    Graceful,
    /// Events in flight are interrupted.
    Immediate,
}

/// A request that an object drop its instance.
#[derive(Clone, Copy, Debug)]
pub struct DrainRequest {
    pub started_at: MonotonicTime,
    pub mode: DrainMode,
}

impl DrainRequest {
    pub fn compute_window(self, drain_timeout: Duration) -> DrainWindow {
        match self.mode {
            DrainMode::Graceful => DrainWindow::new(self.started_at, drain_timeout),
            DrainMode::Immediate => DrainWindow::new(self.started_at, Duration::ZERO),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DrainWindow {
    /// From this time, only calls that are nested in earlier ones may start.
    pub cutoff: MonotonicTime,
    /// At this time, the events in flight are interrupted.
    pub deadline: MonotonicTime,
    pub timeout: Duration,
}

impl DrainWindow {
    pub fn new(started_at: MonotonicTime, timeout: Duration) -> Self {
        let closed_duration = MAX_CLOSED_DURATION.min(timeout / 3);
        Self {
            cutoff: started_at + (timeout - closed_duration),
            deadline: started_at + timeout,
            timeout,
        }
    }
}

/// A request that a group of objects, which may be calling each other, become idle together.
#[derive(Clone)]
pub struct Pause {
    /// Only calls nested in a call that started before this time may start.
    pub cutoff: MonotonicTime,
    /// Each busy object holds a strong reference. Once the count is zero it cannot rise again, so no
    /// further call starts.
    pub busy_guard: Weak<()>,
}
