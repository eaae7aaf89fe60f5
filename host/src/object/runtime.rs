//! Assembles the components that run a host's objects, and starts and stops objects in bulk.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::alarm_scheduler::AlarmScheduler;
use super::capacity::Capacity;
use super::class::Class;
use super::class_table::{ClassSet, ClassTable};
use super::clock_monitor::ClockMonitor;
use super::control::{ControlSignal, DrainMode};
use super::dispatcher::Dispatcher;
use super::environment::{Environment, HostMode};
use super::instance_limiter::InstanceLimiter;
use super::ownership::Ownership;
use super::registry::ObjectRegistry;
use super::services::HostServices;
use super::wakeup_plan::WakeupPlan;
use crate::backend::{Alarm, Backend, Catalog, Committer, Garbage, SendQuery};
use crate::common::clock::Clock;
use crate::common::ids::{Address, ClassId, ObjectId};

/// How long aborted objects have to commit the turns that they have sealed.
const FINAL_COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

const RECORD_EXPIRY_INTERVAL: Duration = Duration::from_mins(1);

pub struct ObjectRuntime {
    environment: Arc<Environment>,
    services: HostServices,
    dispatcher: Arc<Dispatcher>,
    scheduler: AlarmScheduler,
}

/// An object that has stored sends.
pub struct SendTarget {
    pub address: Address,
    /// Whether every send is parked, or is behind a parked one.
    pub is_blocked: bool,
}

impl ObjectRuntime {
    /// The runtime serves no class until [`Self::install_classes`].
    pub fn new(
        backend: Arc<dyn Backend>,
        committer: Committer,
        ownership: Arc<dyn Ownership>,
        services: HostServices,
        capacity: Capacity,
        mode: HostMode,
    ) -> Arc<Self> {
        let clock = &services.clock;
        let capacity = Arc::new(capacity);
        let registry = Arc::<ObjectRegistry>::default();
        let environment = Arc::new(Environment {
            mode,
            clock: clock.clone(),
            backend,
            committer,
            ownership,
            limiter: InstanceLimiter::new(capacity.clone(), registry.clone(), clock.clone()),
            capacity,
            classes: ClassTable::default(),
            registry,
            wakeup_plan: WakeupPlan::new(clock.clone()),
            wait_count: AtomicU64::new(0),
        });
        let dispatcher = Dispatcher::new(environment.clone());
        let scheduler = AlarmScheduler::new(environment.clone(), dispatcher.clone());
        Arc::new(Self {
            environment,
            services,
            dispatcher,
            scheduler,
        })
    }

    pub fn mode(&self) -> HostMode {
        self.environment.mode
    }

    pub fn clock(&self) -> &Clock {
        &self.environment.clock
    }

    pub fn services(&self) -> &HostServices {
        &self.services
    }

    pub fn capacity(&self) -> &Capacity {
        &self.environment.capacity
    }

    pub fn committer(&self) -> &Committer {
        &self.environment.committer
    }

    pub fn classes(&self) -> &ClassTable {
        &self.environment.classes
    }

    pub fn registry(&self) -> &ObjectRegistry {
        &self.environment.registry
    }

    pub fn limiter(&self) -> &InstanceLimiter {
        &self.environment.limiter
    }

    pub fn wakeup_plan(&self) -> &WakeupPlan {
        &self.environment.wakeup_plan
    }

    pub fn dispatcher(&self) -> &Arc<Dispatcher> {
        &self.dispatcher
    }

    pub(super) fn environment(&self) -> &Environment {
        &self.environment
    }

    #[cfg(test)]
    pub(super) fn scheduler(&self) -> &AlarmScheduler {
        &self.scheduler
    }

    /// Never returns. Until it is polled, no alarm wakes a hibernated object.
    pub async fn run_background_tasks(&self, catalog: Arc<dyn Catalog>) {
        let clock_monitor = ClockMonitor {
            environment: &self.environment,
            scheduler: &self.scheduler,
            catalog,
        };
        tokio::join!(
            self.scheduler.run(),
            clock_monitor.run(),
            self.limiter().monitor_memory(),
            self.expire_idempotency_records(),
        );
    }

    async fn expire_idempotency_records(&self) {
        let Environment { clock, backend, .. } = &*self.environment;
        loop {
            clock
                .sleep_until(clock.now() + RECORD_EXPIRY_INTERVAL)
                .await;
            while let Ok(Garbage::Remains) =
                backend.delete_expired_records(clock.get_timestamp()).await
            {}
        }
    }

    /// Returns the committed alarm and schedules of an object, without waking it.
    pub async fn load_alarms(&self, class: &str, name: &str) -> Result<Vec<Alarm>> {
        let object = ObjectId {
            class: self.classes().get_by_name(class)?.id,
            name: name.into(),
        };
        Ok(self.environment.backend.load_object(object).await?.alarms)
    }

    pub async fn list_send_receivers(&self, max_count: usize) -> Result<Vec<SendTarget>> {
        let backend = &self.environment.backend;
        let mut targets = Vec::new();
        for address in backend
            .list_receivers(Address::default(), max_count)
            .await?
        {
            let waiting = backend
                .list_sends(address.clone(), SendQuery::default())
                .await?;
            targets.push(SendTarget {
                address,
                is_blocked: waiting.sends.is_empty(),
            });
        }
        Ok(targets)
    }

    /// New events go to `classes` at once. Awake objects drain, and then load their new code.
    pub fn install_classes(&self, classes: ClassSet) {
        let new_classes = Arc::new(classes);
        let old_classes = self.classes().replace(new_classes.clone());
        for old_class in old_classes.iter() {
            let registry = self.registry().get_class(old_class.id);
            match new_classes.get_by_id(old_class.id) {
                Some(new_class) if Arc::ptr_eq(old_class, new_class) => continue,
                Some(_) => {}
                None => registry.close_sockets_of_removed_class(),
            }
            for mailbox in registry.list_mailboxes() {
                mailbox.request_drain(DrainMode::Graceful, self.clock().now());
            }
        }
        // A class that was not served under its current name may have alarms and sends waiting.
        let has_new_name = new_classes.iter().any(|class| {
            let old_class = old_classes.get_by_id(class.id);
            old_class.is_none_or(|old_class| old_class.name != class.name)
        });
        if has_new_name {
            self.wakeup_plan().request_full_scan();
        }
    }

    /// Requests that an object drop its instance. Returns whether the object was awake.
    pub fn evict_object(&self, class: &Class, name: &str, mode: DrainMode) -> bool {
        let registry = self.registry().get_class(class.id);
        let Some(mailbox) = registry.lock_mailboxes().get(name).cloned() else {
            return false;
        };
        mailbox.request_drain(mode, self.clock().now());
        true
    }

    /// Aborts the objects of a class that is no longer served, and waits for their tasks to exit.
    pub async fn abort_class(&self, id: ClassId) {
        let registry = self.registry().get_class(id);
        for mailbox in registry.list_mailboxes() {
            mailbox.send_signal(ControlSignal::Abort, self.clock().now());
        }
        self.registry().wait_until_hibernated(&[id]).await;
        registry.close_sockets_of_removed_class();
    }

    /// Stops accepting calls. Returns whether every object hibernated within its drain timeout.
    pub async fn drain(&self) -> bool {
        let timeout = self.classes().get_max_drain_timeout();
        self.signal_and_wait(ControlSignal::Drain, timeout).await
    }

    /// Drains every object, and then stops the committer.
    pub async fn stop(&self) -> Result<()> {
        let has_stopped = self.drain().await
            || self
                .signal_and_wait(ControlSignal::Abort, FINAL_COMMIT_TIMEOUT)
                .await;
        ensure!(
            has_stopped,
            "storage is not answering; unanswered calls may or may not be stored"
        );
        self.committer().stop().await;
        Ok(())
    }

    /// Returns whether every object hibernated within `timeout`.
    async fn signal_and_wait(&self, signal: ControlSignal, timeout: Duration) -> bool {
        let now = self.clock().now();
        let registry = self.registry();
        registry.broadcast_signal(signal, now);
        tokio::select! {
            biased;
            () = registry.wait_until(|| registry.count_awake() == 0) => true,
            () = self.clock().sleep_until(now + timeout) => false,
        }
    }
}
