//! Measures an object's memory multiplied by its busy time.

use crate::common::clock::MonotonicTime;
use crate::common::metrics::ClassMetrics;

const BYTES_PER_GB: f64 = 1e9;

#[derive(Default)]
pub struct MemoryMeter {
    /// The start of the busy interval that has not been recorded.
    busy_since: Option<MonotonicTime>,
}

impl MemoryMeter {
    /// Records the interval up to `now` in `metrics`, and starts the next one.
    pub fn record_interval(
        &mut self,
        metrics: &ClassMetrics,
        memory_bytes: usize,
        now: MonotonicTime,
    ) {
        if let Some(since) = self.busy_since.replace(now) {
            let seconds = (now.0 - since.0).as_secs_f64();
            metrics
                .gb_seconds
                .inc_by(seconds * memory_bytes as f64 / BYTES_PER_GB);
        }
    }

    /// Excludes the time until the next [`Self::record_interval`].
    pub fn pause(&mut self) {
        self.busy_since = None;
    }
}
