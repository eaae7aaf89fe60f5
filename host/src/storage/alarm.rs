//! The lifecycle of an object's alarm and schedules: set, running, and then removed, repeated or retried.
//!
//! Both are stored as an [`Alarm`]. The object's alarm has the empty name and no rule.

use std::sync::Arc;
use std::time::Duration;

use super::error_text::truncate_error;
use super::rule::Rule;
use crate::backend::Alarm;
use crate::common::clock::{CLOCK_STEP_THRESHOLD, Clock, Timestamp};
use crate::common::error::Refusal;
use crate::common::limits;

pub const DEFAULT_ALARM_NAME: &str = "";

const INITIAL_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_hours(1);

/// Jitter adds up to this fraction to a retry's delay, to spread out alarms that failed together.
const MAX_JITTER_FRACTION: f64 = 0.25;

/// Sorted by name. Cloning is copy-on-write, since each transaction takes a snapshot.
#[derive(Clone, Default)]
pub struct Alarms(Arc<Vec<AlarmEntry>>);

#[derive(Clone)]
struct AlarmEntry {
    alarm: Alarm,
    /// Whether a handler is running for `alarm`. Setting or deleting the alarm clears this flag, so the
    /// result of that handler does not override the change.
    is_running: bool,
}

impl AlarmEntry {
    fn new(alarm: Alarm) -> Self {
        Self {
            alarm,
            is_running: false,
        }
    }
}

impl Alarms {
    pub fn new(mut alarms: Vec<Alarm>) -> Self {
        alarms.sort_by(|left, right| left.name.cmp(&right.name));
        Self(Arc::new(alarms.into_iter().map(AlarmEntry::new).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Alarm> {
        self.0.iter().map(|entry| &entry.alarm)
    }

    /// Iterates over the alarms that have no running handler.
    pub fn iter_waiting(&self) -> impl Iterator<Item = &Alarm> {
        self.0
            .iter()
            .filter(|entry| !entry.is_running)
            .map(|entry| &entry.alarm)
    }

    pub fn get(&self, name: &str) -> Option<&Alarm> {
        self.find_entry(name).map(|entry| &entry.alarm)
    }

    pub fn set_default_alarm(&mut self, time: Timestamp) {
        self.insert(Alarm::new(DEFAULT_ALARM_NAME.into(), None, time));
    }

    /// If the schedule `name` already has `rule`, its next time does not change.
    pub fn set_schedule(&mut self, name: &str, rule: &Rule, clock: &Clock) -> Result<(), Refusal> {
        limits::SCHEDULE_NAME_SIZE
            .check(name.len() as u64)
            .map_err(Refusal::TooLarge)?;
        if name == DEFAULT_ALARM_NAME {
            return Err(Refusal::InvalidSchedule("a schedule needs a name".into()));
        }
        let rule_json = Some(rule.to_string().into());
        if let Some(existing) = self.find_entry(name) {
            // A one-time schedule may set itself again from its own handler.
            if existing.alarm.rule == rule_json && (rule.is_repeating() || !existing.is_running) {
                return Ok(());
            }
        } else if self.count_schedules() >= limits::MAX_SCHEDULES_PER_OBJECT {
            let message = format!(
                "the limit for schedules is {}",
                limits::MAX_SCHEDULES_PER_OBJECT
            );
            return Err(Refusal::TooLarge(message));
        }
        self.insert(Alarm::new(
            name.into(),
            rule_json,
            rule.get_first_time(clock)?,
        ));
        Ok(())
    }

    /// Replaces any alarm with the same name.
    pub fn insert(&mut self, alarm: Alarm) {
        let position = self.search_by_name(&alarm.name);
        let entries = Arc::make_mut(&mut self.0);
        match position {
            Ok(index) => entries[index] = AlarmEntry::new(alarm),
            Err(index) => entries.insert(index, AlarmEntry::new(alarm)),
        }
    }

    /// Returns whether the alarm `name` existed.
    pub fn remove(&mut self, name: &str) -> bool {
        let Ok(index) = self.search_by_name(name) else {
            return false;
        };
        Arc::make_mut(&mut self.0).remove(index);
        true
    }

    pub(super) fn mark_running(&mut self, name: &str) {
        if let Ok(index) = self.search_by_name(name) {
            Arc::make_mut(&mut self.0)[index].is_running = true;
        }
    }

    pub fn record_success(&mut self, name: &str, clock: &Clock) {
        if let Some(alarm) = self.find_running(name).cloned() {
            self.schedule_next_run(&alarm, clock);
        }
    }

    /// Replaces `alarm` with the next run of its rule, or removes it if there is none.
    pub fn schedule_next_run(&mut self, alarm: &Alarm, clock: &Clock) {
        let next_time =
            parse_rule(alarm).and_then(|rule| rule.get_next_time(alarm.scheduled, clock));
        if let Some(time) = next_time {
            self.insert(Alarm::new(alarm.name.clone(), alarm.rule.clone(), time));
        } else {
            self.remove(&alarm.name);
        }
    }

    pub fn record_failure(&mut self, name: &str, cause: &str, clock: &Clock) {
        if let Some(alarm) = self.find_running(name) {
            self.insert(create_retry(alarm, cause, clock));
        }
    }

    /// Applies [`correct_for_clock_step`] to each waiting alarm. Returns whether any has changed.
    pub fn correct_for_clock_step(&mut self, clock: &Clock) -> bool {
        let corrected_alarms: Vec<_> = self
            .iter_waiting()
            .filter_map(|alarm| correct_for_clock_step(alarm, clock))
            .collect();
        let has_changed = !corrected_alarms.is_empty();
        for alarm in corrected_alarms {
            self.insert(alarm);
        }
        has_changed
    }

    /// Returns the writes, by name, that turn `previous` into `self`. `None` is a deletion.
    pub(super) fn list_changes(&self, previous: &Self) -> Vec<(Arc<str>, Option<Alarm>)> {
        let mut changes = Vec::new();
        if Arc::ptr_eq(&self.0, &previous.0) {
            return changes;
        }
        for alarm in self.iter() {
            if previous.get(&alarm.name) != Some(alarm) {
                changes.push((alarm.name.clone(), Some(alarm.clone())));
            }
        }
        for alarm in previous.iter() {
            if self.get(&alarm.name).is_none() {
                changes.push((alarm.name.clone(), None));
            }
        }
        changes
    }

    fn count_schedules(&self) -> usize {
        self.0.len() - usize::from(self.get(DEFAULT_ALARM_NAME).is_some())
    }

    fn find_running(&self, name: &str) -> Option<&Alarm> {
        self.find_entry(name)
            .filter(|entry| entry.is_running)
            .map(|entry| &entry.alarm)
    }

    fn find_entry(&self, name: &str) -> Option<&AlarmEntry> {
        self.search_by_name(name).ok().map(|index| &self.0[index])
    }

    /// The error is the index at which to insert `name`.
    fn search_by_name(&self, name: &str) -> Result<usize, usize> {
        self.0
            .binary_search_by_key(&name, |entry| &entry.alarm.name)
    }
}

/// Returns `alarm` with an earlier time, if the host computed its next run or retry from a clock
/// that was ahead. A time that a guest has chosen never changes.
pub fn correct_for_clock_step(alarm: &Alarm, clock: &Clock) -> Option<Alarm> {
    if alarm.due <= clock.get_timestamp_after(CLOCK_STEP_THRESHOLD) {
        return None;
    }
    let skipped_time =
        parse_rule(alarm).and_then(|rule| rule.find_skipped_time(alarm.scheduled, clock));
    let scheduled = skipped_time.unwrap_or(alarm.scheduled);
    let max_delay = match alarm.failure_count.checked_sub(1) {
        Some(previous_failures) => compute_retry_delay(previous_failures, 1.0),
        None => Duration::ZERO,
    };
    let latest_due = clock
        .get_timestamp_after(max_delay + CLOCK_STEP_THRESHOLD)
        .max(scheduled);
    let due = clock.get_timestamp_after(max_delay).max(scheduled);
    (skipped_time.is_some() || alarm.due > latest_due).then(|| Alarm {
        scheduled,
        due,
        ..alarm.clone()
    })
}

/// Returns `alarm` with one more failure, due after the backoff delay.
pub fn create_retry(alarm: &Alarm, cause: &str, clock: &Clock) -> Alarm {
    Alarm {
        due: clock.get_timestamp_after(compute_retry_delay(alarm.failure_count, fastrand::f64())),
        failure_count: alarm.failure_count.saturating_add(1),
        last_error: Some(truncate_error(cause)),
        ..alarm.clone()
    }
}

fn parse_rule(alarm: &Alarm) -> Option<Rule> {
    alarm.rule.as_ref()?.parse().ok()
}

/// `jitter` is between 0 and 1.
fn compute_retry_delay(previous_failures: u32, jitter: f64) -> Duration {
    INITIAL_RETRY_DELAY
        .saturating_mul(2u32.saturating_pow(previous_failures))
        .min(MAX_RETRY_DELAY.div_f64(1.0 + MAX_JITTER_FRACTION))
        .mul_f64(1.0 + jitter * MAX_JITTER_FRACTION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_retry_delay_doubles_from_two_seconds_up_to_one_hour() {
        let get_seconds = |failures, jitter| compute_retry_delay(failures, jitter).as_secs_f64();
        assert_eq!(
            [0, 1, 2, 10].map(|failures| get_seconds(failures, 0.0)),
            [2.0, 4.0, 8.0, 2048.0]
        );
        assert_eq!(get_seconds(0, 1.0), 2.5);
        assert_eq!(
            [11, 40, u32::MAX].map(|failures| get_seconds(failures, 1.0)),
            [3600.0; 3]
        );
    }
}
