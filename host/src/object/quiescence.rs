//! Detects when nothing can happen until a manual clock advances. The host must run on one thread.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::runtime::ObjectRuntime;
use crate::backend::Wakeup;
use crate::common::clock::{MonotonicTime, Timestamp};

/// Exceeds the number of tasks that relay one event.
const YIELD_COUNT: usize = 32;

/// Exceeds the default CPU limit of a turn.
const QUIESCENCE_TIMEOUT: Duration = Duration::from_secs(45);

/// Tokio's timers wait at least a millisecond, which is the time of many commits.
const POLL_INTERVAL: Duration = Duration::from_micros(100);

pub struct QuiescenceDetector<'a> {
    objects: &'a ObjectRuntime,
}

/// An observation that every actor is waiting.
#[derive(Clone, Copy, PartialEq)]
struct Observation {
    wait_count: u64,
    earliest_wake: MonotonicTime,
}

impl<'a> QuiescenceDetector<'a> {
    pub fn new(objects: &'a ObjectRuntime) -> Self {
        Self { objects }
    }

    /// Returns the time of the next event. `is_externally_idle` returns whether nothing outside the
    /// host is about to wake an object.
    pub async fn wait_until_quiescent(
        &self,
        is_externally_idle: impl Fn() -> bool,
    ) -> Result<MonotonicTime> {
        let started_at = Instant::now();
        loop {
            ensure!(
                started_at.elapsed() < QUIESCENCE_TIMEOUT,
                "the objects have been busy for {QUIESCENCE_TIMEOUT:?} while the clock has not \
                 advanced; check for an alarm or a send that repeats with no delay"
            );
            let was_externally_idle = is_externally_idle();
            if let Some(observation) = self.observe_actors().await
                && was_externally_idle
                && !self.has_due_alarm().await?
                && !self.has_undelivered_send().await?
                && let next_alarm = self.find_next_alarm().await?
                && self.observe_actors().await == Some(observation)
                && is_externally_idle()
            {
                return Ok(observation
                    .earliest_wake
                    .min(next_alarm.unwrap_or(MonotonicTime::NEVER)));
            }
            tokio::task::spawn_blocking(|| std::thread::sleep(POLL_INTERVAL)).await?;
        }
    }

    /// Returns the time of the first alarm or schedule that is not yet due.
    pub async fn find_next_alarm(&self) -> Result<Option<MonotonicTime>> {
        let environment = self.objects.environment();
        let clock = &environment.clock;
        let after = Wakeup {
            due: Timestamp(clock.get_timestamp().0 + 1),
            ..Wakeup::default()
        };
        let wakeup = environment.backend.list_wakeups(after, 1).await?.pop();
        Ok(wakeup.map(|wakeup| clock.to_monotonic_time(wakeup.due, clock.now())))
    }

    /// Returns `None` if any actor is running or has an uncommitted turn.
    async fn observe_actors(&self) -> Option<Observation> {
        for _ in 0..YIELD_COUNT {
            tokio::task::yield_now().await;
        }
        let wait_count = self.objects.environment().wait_count.load(Relaxed);
        let mut earliest_wake = MonotonicTime::NEVER;
        for mailbox in self.objects.registry().list_mailboxes() {
            earliest_wake = earliest_wake.min(mailbox.get_quiescent_until()?);
        }
        Some(Observation {
            wait_count,
            earliest_wake,
        })
    }

    /// Whether a hibernated object has an alarm that is due.
    async fn has_due_alarm(&self) -> Result<bool> {
        let environment = self.objects.environment();
        let mut cursor = Wakeup::default();
        while let Some(wakeup) = environment.backend.list_wakeups(cursor, 1).await?.pop()
            && wakeup.due <= environment.clock.get_timestamp()
        {
            let object = &wakeup.object;
            let is_served = environment.classes.get_by_id(object.class).is_some();
            if is_served
                && !environment
                    .registry
                    .get_class(object.class)
                    .is_awake(&object.name)
            {
                return Ok(true);
            }
            cursor = wakeup;
        }
        Ok(false)
    }

    /// Whether a hibernated object has a send that can be delivered.
    async fn has_undelivered_send(&self) -> Result<bool> {
        for receiver in self.objects.list_send_receivers(usize::MAX).await? {
            if !receiver.is_blocked
                && let Ok(class) = self.objects.classes().get_by_name(&receiver.address.class)
                && !self
                    .objects
                    .registry()
                    .get_class(class.id)
                    .is_awake(&receiver.address.name)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
