//! Tracks the runs of an object's alarm and schedules. Each has at most one handler running.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::error_log::ErrorLog;
use crate::backend::Alarm;
use crate::common::clock::Clock;
use crate::common::error::CallError;
use crate::common::metrics::ClassMetrics;
use crate::object::reply::Reply;
use crate::storage::{DEFAULT_ALARM_NAME, Storage, create_retry};

pub struct AlarmRunner<'a> {
    clock: &'a Clock,
    /// The names of the alarms whose handlers have not replied.
    running_names: Vec<Arc<str>>,
    /// The alarms whose last run may be uncommitted. They are retried if that commit fails.
    recent_runs: Vec<Alarm>,
    /// Retries that exist only in memory, because their commit failed.
    unrecorded_retries: Vec<Alarm>,
    /// The clock's count of backward steps when the stored times were last checked.
    checked_step_count: Option<u64>,
    /// The same count when the oldest running handler started.
    step_count_at_start: u64,
}

impl<'a> AlarmRunner<'a> {
    /// `retries` come from the object's previous actor. Those whose run was lost are applied to `storage`.
    pub fn new(clock: &'a Clock, mut retries: Vec<Alarm>, storage: &mut Storage) -> Self {
        retries.retain(|retry| storage.resume_retry(retry));
        Self {
            clock,
            running_names: Vec::new(),
            recent_runs: Vec::new(),
            unrecorded_retries: retries,
            checked_step_count: None,
            step_count_at_start: 0,
        }
    }

    /// Checks the stored times after a load and after each backward step of the clock. Returns whether
    /// it changed any.
    pub fn correct_for_clock_step(&mut self, storage: &mut Storage) -> bool {
        let step_count = self.clock.count_backward_steps();
        let is_unchecked = self.checked_step_count.replace(step_count) != Some(step_count);
        is_unchecked && storage.alarms_mut().correct_for_clock_step(self.clock)
    }

    pub fn peek_next<'s>(&self, storage: &'s Storage) -> Option<&'s Alarm> {
        storage
            .alarms()
            .iter_waiting()
            .filter(|alarm| !self.running_names.contains(&alarm.name))
            .min_by_key(|alarm| alarm.due)
    }

    /// `is_committed` is whether every sealed turn has committed.
    pub fn start_next(
        &mut self,
        storage: &mut Storage,
        metrics: &ClassMetrics,
        is_committed: bool,
    ) -> Option<Alarm> {
        let alarm = self.peek_next(storage)?.clone();
        let lag = self
            .clock
            .get_time_since_epoch()
            .saturating_sub(Duration::from_millis(alarm.due.0));
        metrics.alarm_lag.observe(lag.as_secs_f64());
        storage.start_alarm(&alarm.name);
        if self.running_names.is_empty() {
            self.step_count_at_start = self.clock.count_backward_steps();
        }
        self.recent_runs.retain(|run| {
            run.name != alarm.name && (!is_committed || self.running_names.contains(&run.name))
        });
        self.recent_runs.push(alarm.clone());
        self.running_names.push(alarm.name.clone());
        Some(alarm)
    }

    pub fn complete(
        &mut self,
        name: &str,
        reply: Reply,
        storage: &mut Storage,
        log: &ErrorLog<'_>,
    ) {
        self.running_names
            .retain(|running_name| **running_name != *name);
        // A clock step that happened during the handler has not been applied to its alarm.
        if self.step_count_at_start != self.clock.count_backward_steps() {
            self.checked_step_count = None;
        }
        let Err(error) = reply else {
            return storage.alarms_mut().record_success(name, self.clock);
        };
        if name == DEFAULT_ALARM_NAME {
            log.write(&format!("the alarm failed: {error}"));
        } else {
            log.write(&format!("the schedule {name:?} failed: {error}"));
        }
        storage
            .alarms_mut()
            .record_failure(name, &error.message, self.clock);
    }

    pub fn has_unrecorded_retry(&self, storage: &Storage) -> bool {
        self.unrecorded_retries
            .iter()
            .any(|retry| storage.alarms().get(&retry.name) == Some(retry))
    }

    /// Returns the retries for the next actor. After `commit_failure` they include the recent runs,
    /// which that commit may have lost.
    pub fn take_retries(&mut self, commit_failure: Option<&CallError>) -> Vec<Alarm> {
        let mut retries = Vec::new();
        if let Some(failure) = commit_failure {
            for run in mem::take(&mut self.recent_runs) {
                retries.push(create_retry(&run, &failure.message, self.clock));
            }
        }
        retries.append(&mut self.unrecorded_retries);
        retries
    }
}
