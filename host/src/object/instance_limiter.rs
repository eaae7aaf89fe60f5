//! Limits the number of instances, and evicts idle ones at that limit or when memory is low.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::capacity::Capacity;
use super::control::ControlSignal;
use super::process_memory;
use super::registry::ObjectRegistry;
use crate::common::clock::Clock;
use crate::common::error::{CallError, ErrorCode};

/// How long a request for a permit waits while no instance is idle.
const EVICTION_TIMEOUT: Duration = Duration::from_millis(250);
const EVICTION_RETRY_INTERVAL: Duration = Duration::from_millis(5);
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// A search for idle instances visits every awake object, so each evicts this fraction of the limit.
const EVICTION_BATCH_DIVISOR: u32 = 32;

/// Each check that finds memory low evicts this fraction of the instances.
const LOW_MEMORY_EVICTION_DIVISOR: usize = 4;

pub struct InstanceLimiter {
    capacity: Arc<Capacity>,
    registry: Arc<ObjectRegistry>,
    clock: Clock,
    permits: Arc<Semaphore>,
    /// When an eviction last yielded a permit. The lock also allows only one search at a time.
    last_eviction_at: Mutex<Instant>,
}

impl InstanceLimiter {
    pub(super) fn new(
        capacity: Arc<Capacity>,
        registry: Arc<ObjectRegistry>,
        clock: Clock,
    ) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(capacity.max_instances() as usize)),
            capacity,
            registry,
            clock,
            last_eviction_at: Mutex::new(Instant::now()),
        }
    }

    /// Evicts idle instances if no permit is free. Fails if every instance stays busy.
    pub(super) async fn acquire_instance_permit(&self) -> Result<OwnedSemaphorePermit, CallError> {
        if let Ok(permit) = self.permits.clone().try_acquire_owned() {
            return Ok(permit);
        }
        let requested_at = Instant::now();
        let mut last_eviction_at = self.last_eviction_at.lock().await;
        let batch_size = self
            .capacity
            .max_instances()
            .div_ceil(EVICTION_BATCH_DIVISOR) as usize;
        let permit = loop {
            if let Ok(permit) = self.permits.clone().try_acquire_owned() {
                break permit;
            }
            let evicted_count = self.evict_idle_instances(batch_size);
            if evicted_count == 0
                && requested_at.max(*last_eviction_at).elapsed() > EVICTION_TIMEOUT
            {
                let message = format!(
                    "the host is at its limit of {}, and all are busy",
                    self.capacity
                );
                return Err(CallError::new(ErrorCode::Overloaded, message));
            }
            let acquire = self.permits.clone().acquire_owned();
            if let Ok(Ok(permit)) = tokio::time::timeout(EVICTION_RETRY_INTERVAL, acquire).await {
                break permit;
            }
        };
        *last_eviction_at = Instant::now();
        Ok(permit)
    }

    /// Evicts idle instances whenever the process exceeds its memory limit. Never returns.
    pub(super) async fn monitor_memory(&self) {
        let max_memory = self.capacity.max_memory();
        let mut was_over_limit = false;
        loop {
            self.clock
                .sleep_until(self.clock.now() + MEMORY_CHECK_INTERVAL)
                .await;
            let instance_count =
                self.capacity.max_instances() as usize - self.permits.available_permits();
            if instance_count == 0 {
                continue;
            }
            let is_over_limit =
                process_memory::read_used_bytes().is_some_and(|used| used > max_memory.0);
            if is_over_limit && !was_over_limit {
                tracing::warn!(
                    "the process is over {max_memory} (--max-memory), so idle objects hibernate early"
                );
            }
            if is_over_limit {
                self.evict_idle_instances(instance_count.div_ceil(LOW_MEMORY_EVICTION_DIVISOR));
            }
            was_over_limit = is_over_limit;
        }
    }

    /// Signals the `max_count` objects that have been idle longest to hibernate. Returns their number.
    pub fn evict_idle_instances(&self, max_count: usize) -> usize {
        let mailboxes = self.registry.list_mailboxes().into_iter();
        let mut candidates: Vec<_> = mailboxes
            .filter_map(|mailbox| Some((mailbox.get_idle_since()?, mailbox)))
            .collect();
        if candidates.len() > max_count {
            candidates.select_nth_unstable_by_key(max_count, |(idle_since, _)| *idle_since);
            candidates.truncate(max_count);
        }
        let now = self.clock.now();
        for (_, mailbox) in &candidates {
            mailbox.send_signal(ControlSignal::Evict, now);
        }
        candidates.len()
    }
}
