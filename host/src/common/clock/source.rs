//! The system clock and the manual clock.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::step_detector::StepDetector;
use super::time::{MonotonicTime, Timestamp};

const NANOS_PER_MILLI: u128 = 1_000_000;

/// The source of every time value that the host or a guest observes.
#[derive(Clone)]
pub struct Clock(Arc<Source>);

enum Source {
    System {
        started_at: Instant,
        step_detector: StepDetector,
    },
    Manual {
        /// The wall-clock time at creation, since the Unix epoch.
        start_time: Duration,
        state: Mutex<ManualState>,
    },
}

#[derive(Default)]
struct ManualState {
    elapsed: Duration,
    /// Timers fire in the order of their creation, which makes a test deterministic.
    timers: Vec<ManualTimer>,
}

struct ManualTimer {
    deadline: Duration,
    /// Dropping the sender fires the timer.
    sender: oneshot::Sender<()>,
}

impl Clock {
    /// Returns the operating system's clock.
    pub fn system() -> Self {
        Self(Arc::new(Source::System {
            started_at: Instant::now(),
            step_detector: StepDetector::default(),
        }))
    }

    /// Returns a clock that reads `start`, and changes only through [`advance`](Self::advance).
    pub fn manual(start: SystemTime) -> Self {
        Self(Arc::new(Source::Manual {
            start_time: get_unix_time(start),
            state: Mutex::default(),
        }))
    }

    /// Advances a manual clock by `duration`, and fires the timers that become due.
    ///
    /// # Panics
    /// If this is the system clock.
    pub fn advance(&self, duration: Duration) {
        match &*self.0 {
            Source::Manual { state, .. } => {
                let ManualState { elapsed, timers } = &mut *state.lock();
                *elapsed += duration;
                timers.retain(|timer| timer.deadline > *elapsed && !timer.sender.is_closed());
            }
            Source::System { .. } => panic!("only a manual clock can be advanced"),
        }
    }

    pub(crate) fn is_manual(&self) -> bool {
        matches!(*self.0, Source::Manual { .. })
    }

    pub(crate) fn now(&self) -> MonotonicTime {
        MonotonicTime(match &*self.0 {
            Source::System { started_at, .. } => started_at.elapsed(),
            Source::Manual { state, .. } => state.lock().elapsed,
        })
    }

    pub(crate) fn get_time_since_epoch(&self) -> Duration {
        match &*self.0 {
            Source::System {
                started_at,
                step_detector,
            } => {
                let wall_time = get_unix_time(SystemTime::now());
                step_detector.record_reading(wall_time, started_at.elapsed());
                wall_time
            }
            Source::Manual { start_time, state } => *start_time + state.lock().elapsed,
        }
    }

    /// Returns how many backward steps of the wall clock have been observed.
    pub(crate) fn count_backward_steps(&self) -> u64 {
        match &*self.0 {
            Source::System { step_detector, .. } => step_detector.count_backward_steps(),
            Source::Manual { .. } => 0,
        }
    }

    /// Returns the wall-clock time, rounded down so that an alarm never runs before its due time.
    pub(crate) fn get_timestamp(&self) -> Timestamp {
        Timestamp(self.get_time_since_epoch().as_millis() as u64)
    }

    /// Returns the earliest timestamp that is at least `delay` from now.
    pub(crate) fn get_timestamp_after(&self, delay: Duration) -> Timestamp {
        let millis = self
            .get_time_since_epoch()
            .saturating_add(delay)
            .as_nanos()
            .div_ceil(NANOS_PER_MILLI);
        Timestamp(millis.try_into().unwrap_or(u64::MAX))
    }

    /// Converts the wall-clock `time`, assuming that the wall clock is not stepped. The result is at
    /// or before `now` only if the wall clock has reached `time`.
    pub(crate) fn to_monotonic_time(&self, time: Timestamp, now: MonotonicTime) -> MonotonicTime {
        let time = Duration::from_millis(time.0);
        let wall_time = self.get_time_since_epoch();
        match time.checked_sub(wall_time) {
            Some(remaining) => now + remaining,
            None => MonotonicTime(now.0.saturating_sub(wall_time - time)),
        }
    }

    pub(crate) fn sleep_until(&self, deadline: MonotonicTime) -> BoxFuture<'static, ()> {
        match &*self.0 {
            Source::System { started_at, .. } => match started_at.checked_add(deadline.0) {
                Some(instant) => tokio::time::sleep_until(instant.into()).boxed(),
                None => std::future::pending().boxed(),
            },
            Source::Manual { state, .. } => {
                let (sender, receiver) = oneshot::channel();
                let mut state = state.lock();
                if deadline.0 > state.elapsed {
                    state.timers.push(ManualTimer {
                        deadline: deadline.0,
                        sender,
                    });
                }
                receiver.map(drop).boxed()
            }
        }
    }
}

/// Returns zero for a `time` before the Unix epoch.
fn get_unix_time(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}
