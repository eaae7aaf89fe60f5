//! Detects discontinuous changes of the wall clock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

/// A smaller change of the wall clock is treated as drift, and not as a step.
pub const CLOCK_STEP_THRESHOLD: Duration = Duration::from_secs(1);

/// Compares the wall clock with the monotonic clock.
#[derive(Default)]
pub struct StepDetector {
    /// Wall-clock time minus monotonic time, as of the last step.
    offset_millis: AtomicI64,
    backward_step_count: AtomicU64,
}

impl StepDetector {
    pub fn count_backward_steps(&self) -> u64 {
        self.backward_step_count.load(Relaxed)
    }

    pub fn record_reading(&self, wall_time: Duration, monotonic_time: Duration) {
        let offset_millis = wall_time.as_millis() as i64 - monotonic_time.as_millis() as i64;
        let change_millis = offset_millis - self.offset_millis.load(Relaxed);
        if change_millis.abs() > CLOCK_STEP_THRESHOLD.as_millis() as i64 {
            self.offset_millis.store(offset_millis, Relaxed);
            if change_millis < 0 {
                self.backward_step_count.fetch_add(1, Relaxed);
            }
        }
    }
}
