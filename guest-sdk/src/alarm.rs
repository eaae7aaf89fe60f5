//! The object's single alarm, which runs the `#[alarm]` handler without an incoming call.
//!
//! ```
//! use std::time::Duration;
//! use dormouse_sdk::{Result, alarm, class, storage};
//!
//! #[derive(Default)]
//! pub struct Session;
//!
//! #[class]
//! impl Session {
//!     pub fn touch(&mut self) -> Result<()> {
//!         alarm::set_in(Duration::from_mins(30))
//!     }
//!
//!     #[alarm]
//!     fn expire(&mut self) -> Result<()> {
//!         storage::delete_all()
//!     }
//! }
//! ```
//!
//! The alarm commits with the turn's other writes, and never fires early. A failed handler is
//! retried until it succeeds, with exponential backoff from 2 s to 1 h.

use std::time::{Duration, SystemTime};

use crate::Result;
use crate::runtime::host::alarm::{self, When};
use crate::time::{from_unix_millis, round_up_to_millis, to_unix_millis};

/// Describes the current run of the alarm. The handler may take it as a parameter.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Run {
    /// The time that the alarm was set for. Retries do not change it.
    pub scheduled: SystemTime,
    /// The attempt number, which starts at 1 and increases after each failure.
    pub attempt: u32,
}

/// Sets the alarm to `time`, replacing any existing alarm. A past `time` is due immediately.
pub fn set_at(time: SystemTime) -> Result<()> {
    Ok(alarm::set(When::At(to_unix_millis(time)))?)
}

/// Sets the alarm to fire after `delay`, replacing any existing alarm.
pub fn set_in(delay: Duration) -> Result<()> {
    Ok(alarm::set(When::After(round_up_to_millis(delay)))?)
}

/// Returns the time that the alarm is set for. While the handler runs, returns `None` unless the
/// alarm has been set again.
pub fn get() -> Option<SystemTime> {
    alarm::get().map(from_unix_millis)
}

/// Deletes the alarm. A running handler continues, but is not retried.
pub fn delete() {
    alarm::delete();
}
