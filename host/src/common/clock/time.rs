//! The types of clock readings.

use std::fmt;
use std::ops::Add;
use std::time::{Duration, UNIX_EPOCH};

/// The time since a clock was created. It never decreases, and is not comparable across restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MonotonicTime(pub Duration);

impl MonotonicTime {
    /// Precedes every reading of the clock.
    pub const ZERO: Self = Self(Duration::ZERO);
    pub const NEVER: Self = Self(Duration::MAX);
}

impl Add<Duration> for MonotonicTime {
    type Output = Self;

    fn add(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(delay))
    }
}

/// Milliseconds since the Unix epoch.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The end of the year 9999.
    pub const MAX: Self = Self(253_402_300_799_999);
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(self.0)).fmt(f)
    }
}
