//! Prints results, and records whether any target was missed.

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub const BYTES_PER_KB: u64 = 1000;
pub const BYTES_PER_MB: u64 = 1_000_000;

static HAS_MISSED_TARGET: AtomicBool = AtomicBool::new(false);

/// Records `is_met` for the exit code, and returns its label.
pub fn record_verdict(is_met: bool) -> &'static str {
    HAS_MISSED_TARGET.fetch_or(!is_met, Relaxed);
    if is_met { "met" } else { "MISSED" }
}

pub fn has_missed_target() -> bool {
    HAS_MISSED_TARGET.load(Relaxed)
}

pub fn report_result(description: impl Display, target: impl Display, is_met: bool) {
    println!(
        "{description}. Target {target}, {}.",
        record_verdict(is_met)
    );
}

pub fn to_megabytes(bytes: u64) -> f64 {
    bytes as f64 / BYTES_PER_MB as f64
}

/// Sorts `samples`, which must not be empty, and returns the value at `percent`.
pub fn compute_percentile<T: Ord + Copy>(samples: &mut [T], percent: usize) -> T {
    samples.sort();
    samples[samples.len() * percent / 100]
}
