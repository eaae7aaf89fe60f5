//! The rule that determines the run times of a schedule.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cron;
use crate::common::clock::{CLOCK_STEP_THRESHOLD, Clock, Timestamp};
use crate::common::error::Refusal;

/// A clock that is set back by less than this does not repeat a run of a cron schedule.
const CRON_TOLERANCE: Duration = Duration::from_mins(1);

/// Times and delays are in milliseconds. A rule is stored as JSON.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    At(u64),
    After(u64),
    Every(u64),
    Cron { expression: String, zone: String },
}

impl Rule {
    pub fn is_repeating(&self) -> bool {
        matches!(self, Self::Every(_) | Self::Cron { .. })
    }

    /// Returns the time of the first run, for a schedule that is set now.
    pub fn get_first_time(&self, clock: &Clock) -> Result<Timestamp, Refusal> {
        let time = match *self {
            Self::At(millis) => Timestamp(millis).max(clock.get_timestamp()),
            Self::After(0) => clock.get_timestamp(),
            Self::Every(0) => {
                return Err(Refusal::InvalidSchedule(
                    "an interval cannot be zero".into(),
                ));
            }
            Self::After(millis) | Self::Every(millis) => {
                clock.get_timestamp_after(Duration::from_millis(millis))
            }
            Self::Cron {
                ref expression,
                ref zone,
            } => cron::find_next_time(expression, zone, clock.get_timestamp())
                .map_err(|cause| Refusal::InvalidSchedule(format!("{cause:#}")))?,
        };
        if time > Timestamp::MAX {
            let message = format!(
                "the limit for the time of an alarm or schedule is {}",
                Timestamp::MAX
            );
            return Err(Refusal::TooLarge(message));
        }
        Ok(time)
    }

    /// Returns the time of the run that follows the one at `last_time`, skipping any missed runs.
    pub fn get_next_time(&self, last_time: Timestamp, clock: &Clock) -> Option<Timestamp> {
        let now = clock.get_timestamp().max(last_time);
        let next_time = match self {
            Self::At(_) | Self::After(_) => return None,
            Self::Every(interval) => {
                let elapsed_in_interval = (now.0 - last_time.0).checked_rem(*interval)?;
                Timestamp((now.0 - elapsed_in_interval).checked_add(*interval)?)
            }
            Self::Cron { expression, zone } => cron::find_next_time(expression, zone, now).ok()?,
        };
        (next_time <= Timestamp::MAX).then_some(next_time)
    }

    /// Returns the rule's next time if `scheduled` skips it, because the clock has since been set back.
    pub fn find_skipped_time(&self, scheduled: Timestamp, clock: &Clock) -> Option<Timestamp> {
        match self {
            Self::At(_) | Self::After(_) => None,
            Self::Every(interval) => {
                let earliest = clock.get_timestamp_after(CLOCK_STEP_THRESHOLD);
                let skipped_count = scheduled
                    .0
                    .checked_sub(earliest.0)?
                    .checked_div(*interval)?;
                (skipped_count > 0).then(|| Timestamp(scheduled.0 - skipped_count * interval))
            }
            Self::Cron { expression, zone } => {
                let find_after = |time| cron::find_next_time(expression, zone, time).ok();
                let is_skipping =
                    scheduled > find_after(clock.get_timestamp_after(CRON_TOLERANCE))?;
                find_after(clock.get_timestamp()).filter(|_| is_skipping)
            }
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Rule {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }
}
