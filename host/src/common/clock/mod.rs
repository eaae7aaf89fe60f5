//! Wall-clock and monotonic time, from the system or under the control of a test.

mod lazy_timer;
mod source;
mod step_detector;
mod time;

pub use self::lazy_timer::LazyTimer;
pub use self::source::Clock;
pub use self::step_detector::CLOCK_STEP_THRESHOLD;
pub use self::time::{MonotonicTime, Timestamp};
