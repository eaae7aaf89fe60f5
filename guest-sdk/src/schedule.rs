//! Named schedules, which run the class's `#[schedule]` handler without an incoming call.
//!
//! ```
//! use dormouse_sdk::{Result, class, schedule, storage};
//!
//! #[derive(Default)]
//! pub struct Quota;
//!
//! #[class]
//! impl Quota {
//!     pub fn open(&mut self) -> Result<()> {
//!         schedule::cron("refill", "0 9 * * MON", "Europe/Paris")
//!     }
//!
//!     #[schedule]
//!     fn run(&mut self, run: schedule::Run) -> Result<()> {
//!         storage::put(&run.name, &100)
//!     }
//! }
//! ```
//!
//! Setting a schedule to its current rule has no effect. Missed occurrences are coalesced into one
//! run. Like the [alarm](crate::alarm), a schedule never fires early and is retried until it
//! succeeds.

use std::time::{Duration, SystemTime};

use crate::Result;
use crate::runtime::host::alarm::When;
use crate::runtime::host::schedules::{self, Rule};
use crate::time::{from_unix_millis, round_up_to_millis, to_unix_millis};

/// Describes the current run of a schedule. The handler may take it as a parameter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// The schedule's name.
    pub name: String,
    /// The time at which the run was due. Retries do not change it.
    pub scheduled: SystemTime,
    /// The attempt number, which starts at 1 and increases after each failure.
    pub attempt: u32,
}

/// Sets the schedule `name` to run once at `time`. A past `time` is due immediately.
pub fn at(name: &str, time: SystemTime) -> Result<()> {
    let rule = Rule::Once(When::At(to_unix_millis(time)));
    Ok(schedules::set(name, &rule)?)
}

/// Sets the schedule `name` to run once after `delay`.
pub fn after(name: &str, delay: Duration) -> Result<()> {
    let rule = Rule::Once(When::After(round_up_to_millis(delay)));
    Ok(schedules::set(name, &rule)?)
}

/// Sets the schedule `name` to run every `interval`, measured from this call.
pub fn every(name: &str, interval: Duration) -> Result<()> {
    let rule = Rule::Every(round_up_to_millis(interval));
    Ok(schedules::set(name, &rule)?)
}

/// Sets the schedule `name` to a cron `expression`, such as `30 9 * * MON-FRI`, evaluated in
/// `time_zone`, such as `UTC` or `Europe/Paris`.
pub fn cron(name: &str, expression: &str, time_zone: &str) -> Result<()> {
    let rule = Rule::Cron((expression.into(), time_zone.into()));
    Ok(schedules::set(name, &rule)?)
}

/// Deletes the schedule `name`, and returns whether it existed. A running handler continues.
pub fn delete(name: &str) -> bool {
    schedules::delete(name)
}

/// Returns the name and next due time of every schedule, sorted by name.
pub fn all() -> Vec<(String, SystemTime)> {
    schedules::all()
        .into_iter()
        .map(|(name, unix_millis)| (name, from_unix_millis(unix_millis)))
        .collect()
}
