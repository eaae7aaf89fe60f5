//! When the alarm scheduler next queries the backend. Hibernated objects therefore use no memory.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::common::clock::{Clock, MonotonicTime, Timestamp};

const RESCAN_DELAY: Duration = Duration::from_secs(2);

/// A monotonic sleep does not notice a change of the wall clock, so it ends at least this often.
const MAX_SLEEP: Duration = Duration::from_secs(1);

pub struct WakeupPlan {
    clock: Clock,
    state: Mutex<PlanState>,
    changed: Notify,
}

struct PlanState {
    /// No hibernated object has an alarm that is due before this time.
    earliest_alarm: Option<Timestamp>,
    full_scan_at: MonotonicTime,
}

#[derive(Clone, Copy)]
pub enum Scan {
    /// Every overdue alarm, and every object that has sends.
    Full,
    /// The alarms that have become due since this time.
    AlarmsFrom(Timestamp),
}

impl WakeupPlan {
    /// The plan starts with a full scan.
    pub fn new(clock: Clock) -> Self {
        let state = PlanState {
            earliest_alarm: None,
            full_scan_at: MonotonicTime::ZERO,
        };
        Self {
            clock,
            state: Mutex::new(state),
            changed: Notify::new(),
        }
    }

    /// Records that a hibernated object has a committed alarm at the time `due`.
    pub fn add_alarm(&self, due: Timestamp) {
        let mut state = self.state.lock();
        if state.earliest_alarm.is_none_or(|earliest| due < earliest) {
            state.earliest_alarm = Some(due);
            self.changed.notify_one();
        }
    }

    pub fn request_full_scan(&self) {
        self.request_full_scan_at(self.clock.now());
    }

    /// For use after a failure, which may have left an alarm or a send that no task knows of.
    pub fn request_delayed_full_scan(&self) {
        self.request_full_scan_at(self.clock.now() + RESCAN_DELAY);
    }

    fn request_full_scan_at(&self, time: MonotonicTime) {
        let mut state = self.state.lock();
        state.full_scan_at = state.full_scan_at.min(time);
        self.changed.notify_one();
    }

    pub async fn wait_for_scan(&self) -> Scan {
        loop {
            let now = self.clock.now();
            let wake_at = {
                let mut state = self.state.lock();
                if state.full_scan_at <= now {
                    state.earliest_alarm = None;
                    state.full_scan_at = MonotonicTime::NEVER;
                    return Scan::Full;
                }
                if let Some(due) = state
                    .earliest_alarm
                    .take_if(|due| *due <= self.clock.get_timestamp())
                {
                    return Scan::AlarmsFrom(due);
                }
                let alarm_time = match state.earliest_alarm {
                    Some(due) => self.clock.to_monotonic_time(due, now).min(now + MAX_SLEEP),
                    None => MonotonicTime::NEVER,
                };
                alarm_time.min(state.full_scan_at)
            };
            tokio::select! {
                biased;
                () = self.changed.notified() => {}
                () = self.clock.sleep_until(wake_at) => {}
            }
        }
    }
}
