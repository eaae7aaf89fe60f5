//! Wakes hibernated objects for due alarms, and for sends whose notification was lost.
//!
//! An awake object runs its own alarms and decides whether each is due, so a stale wakeup is harmless.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::dispatcher::Dispatcher;
use super::environment::Environment;
use super::ownership::{Delivery, Envelope};
use super::wakeup_plan::Scan;
use crate::backend::Wakeup;
use crate::common::ids::Address;

/// The maximum number of objects that the scheduler has woken and that have not yet started.
const MAX_CONCURRENT_WAKES: usize = 128;

/// Most scans find few alarms, so the page size starts small and grows.
const INITIAL_PAGE_SIZE: usize = 8;
const MAX_PAGE_SIZE: usize = 512;

pub struct AlarmScheduler {
    environment: Arc<Environment>,
    dispatcher: Arc<Dispatcher>,
    wake_permits: Arc<Semaphore>,
}

impl AlarmScheduler {
    pub fn new(environment: Arc<Environment>, dispatcher: Arc<Dispatcher>) -> Self {
        Self {
            environment,
            dispatcher,
            wake_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_WAKES)),
        }
    }

    /// Never returns.
    pub async fn run(&self) {
        let Environment {
            wakeup_plan,
            ownership,
            ..
        } = &*self.environment;
        loop {
            let scan = wakeup_plan.wait_for_scan().await;
            if !ownership.is_lease_valid() {
                continue;
            }
            if let Err(cause) = self.run_scan(scan).await
                && ownership.is_lease_valid()
            {
                tracing::error!("cannot read the alarms and sends: {cause:#}");
                wakeup_plan.request_delayed_full_scan();
            }
        }
    }

    /// Wakes `object` on whichever host owns it. Waits while too many objects are starting.
    pub async fn wake_object(&self, object: &Address) -> Result<()> {
        let wake_permit = self.acquire_wake_permit().await?;
        // A notification of sends is the only wakeup that the nodes of a cluster forward.
        self.dispatcher.notify_sends(object, Some(wake_permit));
        Ok(())
    }

    async fn run_scan(&self, scan: Scan) -> Result<()> {
        match scan {
            Scan::Full => {
                let alarms = self.wake_for_alarms(Wakeup::default());
                futures::future::try_join(alarms, self.wake_for_sends()).await?;
                Ok(())
            }
            Scan::AlarmsFrom(due) => {
                self.wake_for_alarms(Wakeup {
                    due,
                    ..Wakeup::default()
                })
                .await
            }
        }
    }

    async fn wake_for_sends(&self) -> Result<()> {
        let mut cursor = Some(Address::default());
        while let Some(after) = cursor.take() {
            for receiver in self
                .environment
                .backend
                .list_receivers(after, MAX_PAGE_SIZE)
                .await?
            {
                let wake_permit = self.acquire_wake_permit().await?;
                self.dispatcher
                    .try_notify_sends(&receiver, Some(wake_permit));
                cursor = Some(receiver);
            }
        }
        Ok(())
    }

    /// Wakes the objects whose alarms come after `cursor` and are due.
    async fn wake_for_alarms(&self, mut cursor: Wakeup) -> Result<()> {
        let Environment {
            clock,
            backend,
            classes,
            wakeup_plan,
            ..
        } = &*self.environment;
        // With a moving bound, alarms that keep becoming due could prolong this scan indefinitely,
        // while an earlier alarm waited for the next one.
        let scan_end = clock.get_timestamp();
        let mut page_size = INITIAL_PAGE_SIZE;
        loop {
            let page = backend.list_wakeups(cursor.clone(), page_size).await?;
            let is_last_page = page.len() < page_size;
            for wakeup in page {
                if wakeup.due > scan_end {
                    wakeup_plan.add_alarm(wakeup.due);
                    return Ok(());
                }
                if let Some(class) = classes.get_by_id(wakeup.object.class) {
                    let wake_permit = self.acquire_wake_permit().await?;
                    let envelope = Envelope {
                        class,
                        name: wakeup.object.name.clone(),
                        delivery: Delivery::AlarmNotification,
                    };
                    self.dispatcher
                        .try_deliver_envelope(envelope, Some(wake_permit));
                }
                cursor = wakeup;
            }
            if is_last_page {
                return Ok(());
            }
            page_size = MAX_PAGE_SIZE.min(page_size * 4);
        }
    }

    async fn acquire_wake_permit(&self) -> Result<OwnedSemaphorePermit> {
        Ok(self.wake_permits.clone().acquire_owned().await?)
    }
}
