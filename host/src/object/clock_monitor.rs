//! Wakes the objects whose schedules and retries were computed from a clock that was ahead.
//!
//! An awake object corrects its own times. The monitor finds the hibernated objects, after each backward
//! step of the clock and once at startup, since the clock may have stepped while the host was down.

use std::sync::Arc;

use anyhow::Result;

use super::alarm_scheduler::AlarmScheduler;
use super::environment::Environment;
use crate::backend::Catalog;
use crate::common::clock::{CLOCK_STEP_THRESHOLD, Clock};
use crate::common::ids::{Address, ObjectId};
use crate::storage::correct_for_clock_step;

const PAGE_SIZE: u32 = 4096;

/// An object and the name of one of its alarms.
type AlarmKey = (ObjectId, Arc<str>);

pub struct ClockMonitor<'a> {
    pub environment: &'a Environment,
    pub scheduler: &'a AlarmScheduler,
    pub catalog: Arc<dyn Catalog>,
}

struct ScannedPage {
    delayed_objects: Vec<ObjectId>,
    /// `None` for an empty page.
    last_key: Option<AlarmKey>,
}

impl ClockMonitor<'_> {
    /// Never returns.
    pub async fn run(self) {
        let Environment {
            clock,
            ownership,
            registry,
            ..
        } = self.environment;
        let mut handled_step_count = None;
        loop {
            // The clock detects a step only when it is read.
            clock.get_timestamp();
            let step_count = Some(clock.count_backward_steps());
            if step_count != handled_step_count && ownership.is_lease_valid() {
                for mailbox in registry.list_mailboxes() {
                    mailbox.notify().notify_one();
                }
                match self.wake_delayed_objects().await {
                    Ok(()) => handled_step_count = step_count,
                    Err(cause) => {
                        tracing::error!("cannot check the schedules against the clock: {cause:#}")
                    }
                }
            }
            clock.sleep_until(clock.now() + CLOCK_STEP_THRESHOLD).await;
        }
    }

    async fn wake_delayed_objects(&self) -> Result<()> {
        let mut cursor = Some(AlarmKey::default());
        while let Some(after) = cursor {
            let catalog = self.catalog.clone();
            let clock = self.environment.clock.clone();
            let page =
                tokio::task::spawn_blocking(move || scan_page(&*catalog, &clock, &after)).await??;
            for object in page.delayed_objects {
                if let Some(class) = self.environment.classes.get_by_id(object.class) {
                    let address = Address {
                        class: class.name.clone(),
                        name: object.name,
                    };
                    self.scheduler.wake_object(&address).await?;
                }
            }
            cursor = page.last_key;
        }
        Ok(())
    }
}

fn scan_page(catalog: &dyn Catalog, clock: &Clock, after: &AlarmKey) -> Result<ScannedPage> {
    let alarms = catalog.list_computed_alarms(after, PAGE_SIZE)?;
    let last_key = alarms
        .last()
        .map(|(object, alarm)| (object.clone(), alarm.name.clone()));
    let delayed_objects = alarms
        .into_iter()
        .filter(|(_, alarm)| correct_for_clock_step(alarm, clock).is_some())
        .map(|(object, _)| object)
        .collect();
    Ok(ScannedPage {
        delayed_objects,
        last_key,
    })
}
