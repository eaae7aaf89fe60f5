use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dormouse_sdk::{Handle, Result, alarm, class, log, object, storage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sleep;

pub struct Timed;

/// One step of the alarm handler.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AlarmAction {
    Sleep(u64),
    SetIn(u64),
    Delete,
    DeleteAll,
    /// Returns an error while the attempt number is below this value.
    FailBefore(u32),
    PanicBefore(u32),
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AlarmRun {
    attempt: u32,
    scheduled: u64,
    started_at: u64,
    pending_alarm: Option<u64>,
    name: String,
}

/// Exercises alarms and constructors. Times are in Unix milliseconds.
#[class]
impl Timed {
    #[constructor]
    async fn new() -> Result<Self> {
        if let Some(delay_ms) = storage::get("constructor_delay_ms")? {
            sleep(delay_ms).await;
        }
        let failure: Option<(u64, bool)> = storage::get("broken")?;
        match failure.filter(|(until_ms, _)| to_unix_ms(SystemTime::now()) < *until_ms) {
            Some((_, true)) => panic!("broken constructor"),
            Some((_, false)) => Err("not yet".into()),
            None => Ok(Self),
        }
    }

    pub fn break_constructor(&mut self, until_ms: u64, should_panic: bool) -> Result<()> {
        storage::put("broken", &(until_ms, should_panic))
    }

    pub fn set_constructor_delay(&mut self, delay_ms: u64) -> Result<()> {
        storage::put("constructor_delay_ms", &delay_ms)
    }

    pub fn set_at(&mut self, time_ms: u64, actions: Option<Vec<AlarmAction>>) -> Result<()> {
        storage::put("actions", &actions.unwrap_or_default())?;
        alarm::set_at(UNIX_EPOCH + Duration::from_millis(time_ms))
    }

    pub fn get_alarm(&self) -> Option<u64> {
        alarm::get().map(to_unix_ms)
    }

    pub fn delete(&mut self) {
        alarm::delete();
    }

    /// Returns the recorded runs of the alarm handler. A run that panics in its first turn is not
    /// recorded.
    pub fn list_runs(&self) -> Result<Vec<AlarmRun>> {
        Ok(storage::get("runs")?.unwrap_or_default())
    }

    #[alarm]
    async fn handle_alarm(this: Handle<Self>, run: alarm::Run) -> Result<()> {
        log::info!("attempt {}", run.attempt);
        let mut runs = this.with(|timed| timed.list_runs())?;
        runs.push(AlarmRun {
            attempt: run.attempt,
            scheduled: to_unix_ms(run.scheduled),
            started_at: to_unix_ms(SystemTime::now()),
            pending_alarm: alarm::get().map(to_unix_ms),
            name: object::name(),
        });
        storage::put("runs", &runs)?;
        for action in storage::get::<Vec<AlarmAction>>("actions")?.unwrap_or_default() {
            match action {
                AlarmAction::Sleep(delay_ms) => sleep(delay_ms).await,
                AlarmAction::SetIn(delay_ms) => alarm::set_in(Duration::from_millis(delay_ms))?,
                AlarmAction::Delete => alarm::delete(),
                AlarmAction::DeleteAll => storage::delete_all()?,
                AlarmAction::FailBefore(attempt) if run.attempt < attempt => {
                    return Err("failing".into());
                }
                AlarmAction::PanicBefore(attempt) => assert!(run.attempt >= attempt, "panicking"),
                AlarmAction::FailBefore(_) => {}
            }
        }
        Ok(())
    }
}

fn to_unix_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as u64
}
