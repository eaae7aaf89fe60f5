//! An awake object's task, from the first load of its storage until it hibernates.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::{FutureExt, TryFutureExt};
use tokio::sync::OwnedSemaphorePermit;

use super::error_log::ErrorLog;
use super::event_loop::{Actor, ActorExit};
use super::executor::TurnExecutor;
use super::outputs::CallRouter;
use super::supervisor::Supervisor;
use crate::backend::CommitListener;
use crate::common::clock::MonotonicTime;
use crate::common::error::{CallError, ErrorCode};
use crate::common::ids::ObjectId;
use crate::guest::ObjectResources;
use crate::guest::socket::{CloseStatus, SocketSet};
use crate::object::class::Class;
use crate::object::environment::Environment;
use crate::object::mailbox::Mailbox;
use crate::object::output_gate::OutputGate;
use crate::object::ownership::PartitionState;
use crate::object::registry::ClassRegistry;
use crate::storage::{Storage, StorageError};

pub struct ObjectTask {
    pub environment: Arc<Environment>,
    pub router: Arc<dyn CallRouter>,
    pub registry: Arc<ClassRegistry>,
    pub object: ObjectId,
    pub mailbox: Arc<Mailbox>,
}

impl ObjectTask {
    /// Runs one actor for each version of the class, and a new one after each failed commit.
    /// `wake_permit` is released once the object has started.
    pub async fn run(self, mut wake_permit: Option<OwnedSemaphorePermit>) {
        let environment = &*self.environment;
        let mut alarm_retries = Vec::new();
        loop {
            self.mailbox.finish_drain();
            let class = match self.get_current_class() {
                Ok(class) => class,
                Err(error) if self.reject_and_try_exit(&error) => break,
                Err(_) => continue,
            };
            let gate =
                OutputGate::new(self.mailbox.notify().clone(), environment.ownership.clone());
            let run_actor = async {
                let mut supervisor = Supervisor::new(&self.mailbox, &gate, &environment.clock);
                let resources = Box::pin(self.load_resources(&class, &mut supervisor)).await?;
                let retries = std::mem::take(&mut alarm_retries);
                let executor = TurnExecutor::new(
                    environment,
                    &self.router,
                    &class,
                    supervisor,
                    resources,
                    retries,
                );
                let mut actor = Actor::new(
                    environment,
                    &self.registry,
                    &class,
                    executor,
                    wake_permit.take(),
                );
                Ok(actor.run().await)
            };
            // A panic in the host must not leave a mailbox that no task reads.
            let outcome = AssertUnwindSafe(run_actor).catch_unwind().await;
            match outcome.unwrap_or_else(|_| Err(CallError::internal())) {
                Ok(ActorExit::Hibernated) => break,
                Ok(ActorExit::Reload { unrecorded_retries }) => alarm_retries = unrecorded_retries,
                Err(error) => {
                    self.clean_up_after_failure(&class, &gate, &error).await;
                    if self.reject_and_try_exit(&error) {
                        environment.wakeup_plan.request_delayed_full_scan();
                        break;
                    }
                }
            }
        }
        environment.registry.notify_task_exited();
    }

    /// Fails if the object may no longer run on this host.
    fn get_current_class(&self) -> Result<Arc<Class>, CallError> {
        let Environment {
            classes, ownership, ..
        } = &*self.environment;
        let Some(class) = classes.get_by_id(self.object.class) else {
            self.registry.close_sockets_of_removed_class();
            return Err(CallError::new(
                ErrorCode::UnknownClass,
                "the class is no longer served",
            ));
        };
        let partition = ownership.find_partition(&class, &self.object.name);
        if ownership.get_state(partition) == PartitionState::Remote {
            return Err(CallError::node_unavailable(
                "this node no longer owns the object",
            ));
        }
        Ok(class)
    }

    async fn load_resources(
        &self,
        class: &Class,
        supervisor: &mut Supervisor<'_>,
    ) -> Result<ObjectResources, CallError> {
        let Environment { backend, clock, .. } = &*self.environment;
        let load = backend
            .load_object(self.object.clone())
            .map_err(|cause| StorageError::Unavailable(cause).into());
        let loaded = supervisor
            .run_with_timeout(
                clock.now(),
                class.settings.limits.get_wall_time_limit(),
                load,
            )
            .await?;
        if loaded.has_sends {
            // The stored sends precede every queued call.
            self.mailbox.take_send_notification();
            self.mailbox.notify_sends(MonotonicTime::ZERO);
        }
        let storage = Storage::with_settings(
            backend.clone(),
            self.object.clone(),
            loaded,
            class.database_config.clone(),
            class.storage_settings,
        );
        Ok(ObjectResources::new(
            storage,
            self.registry.take_sockets(&self.object.name),
        ))
    }

    /// Handles a failed load or a panic, either of which counts as a reset.
    async fn clean_up_after_failure(&self, class: &Class, gate: &OutputGate, error: &CallError) {
        ErrorLog::new(class, self.object.name.clone()).write(&error.message);
        // The next load must see every turn that was sealed.
        while gate.subscribe_to_commit() && !gate.has_failed() {
            self.mailbox.notify().notified().await;
        }
        self.registry
            .take_sockets(&self.object.name)
            .close_all(&CloseStatus::object_reset());
    }

    /// Returns false if work arrived after the rejection.
    fn reject_and_try_exit(&self, error: &CallError) -> bool {
        self.mailbox.reject_all(error);
        self.mailbox.take_send_notification();
        self.registry
            .try_remove(&self.object.name, &mut SocketSet::default())
    }
}
