//! An object's event loop. It takes a snapshot, asks [`lifecycle::step`] for an action, and performs it.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use tokio::sync::OwnedSemaphorePermit;

use super::executor::{StartupError, TurnExecutor};
use super::memory_meter::MemoryMeter;
use crate::backend::Alarm;
use crate::common::clock::MonotonicTime;
use crate::common::error::CallError;
use crate::object::admission::Admission;
use crate::object::class::Class;
use crate::object::control::ControlSignal;
use crate::object::environment::Environment;
use crate::object::input_gate::{self, EventSource, GateEvent, Timeout};
use crate::object::lifecycle::{self, Action, ResetCause, Snapshot};
use crate::object::mailbox::{Mailbox, MailboxStatus};
use crate::object::registry::ClassRegistry;
use crate::object::work::WorkItem;

/// One object, from a load of its storage until it hibernates or must load again.
pub struct Actor<'a> {
    environment: &'a Environment,
    registry: &'a ClassRegistry,
    class: &'a Arc<Class>,
    mailbox: &'a Mailbox,
    executor: TurnExecutor<'a>,
    memory_meter: MemoryMeter,
    /// The alarm scheduler's permit, held until the object has constructed its instance or first waits.
    wake_permit: Option<OwnedSemaphorePermit>,
}

pub enum ActorExit {
    /// The object has left the registry.
    Hibernated,
    /// The object has drained, or a failed commit has invalidated its state in memory.
    Reload { unrecorded_retries: Vec<Alarm> },
}

impl<'a> Actor<'a> {
    pub fn new(
        environment: &'a Environment,
        registry: &'a ClassRegistry,
        class: &'a Arc<Class>,
        executor: TurnExecutor<'a>,
        wake_permit: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self {
            environment,
            registry,
            class,
            mailbox: executor.mailbox(),
            executor,
            memory_meter: MemoryMeter::default(),
            wake_permit,
        }
    }

    pub async fn run(&mut self) -> ActorExit {
        loop {
            let now = self.environment.clock.now();
            let is_committed = match self.executor.refresh(now) {
                Ok(is_committed) => is_committed,
                Err(failure) => return self.abandon_state(&failure),
            };
            self.memory_meter.record_interval(
                &self.class.metrics,
                self.executor.get_memory_bytes(),
                now,
            );
            let status = self.mailbox.poll_status(now);
            let snapshot = self.take_snapshot(&status, is_committed, now);

            let mut action = lifecycle::step(self.executor.instance_state(), &snapshot);
            if action == Action::Park {
                action = self.park(snapshot.admission, now);
            }
            match action {
                Action::Admit(source) => {
                    self.admit(source, now).await;
                    tokio::task::coop::consume_budget().await;
                }
                Action::Reset(cause) => self.reset(&self.create_reset_error(cause)),
                Action::DropInstance => self.executor.drop_instance(),
                Action::Reload => {
                    self.executor.store_sockets(self.registry);
                    let unrecorded_retries = self.executor.take_alarm_retries(None);
                    return ActorExit::Reload { unrecorded_retries };
                }
                Action::Exit if self.executor.try_unregister(self.registry) => {
                    return ActorExit::Hibernated;
                }
                Action::Exit | Action::Park => {}
                // The commit may have finished since the snapshot.
                Action::WaitForCommit(_) if !self.executor.gate().subscribe_to_commit() => {}
                Action::Wait(deadline) | Action::WaitForCommit(deadline) => {
                    self.wait(deadline.min(status.get_next_expiry()), snapshot.is_idle)
                        .await;
                }
            }
        }
    }

    fn take_snapshot(
        &mut self,
        status: &MailboxStatus,
        is_committed: bool,
        now: MonotonicTime,
    ) -> Snapshot {
        if status.has_pending_sends
            && let Some(since) = self.mailbox.take_send_notification()
        {
            self.executor.mark_sends_unread(since.min(now));
        }
        let settings = &self.class.settings;
        let needs_new_code = || {
            self.mailbox
                .is_first(|work| work.check_supported(self.class).is_err())
        };
        let admission = Admission::new(status.control, settings.drain_timeout, now, needs_new_code);
        let next_call = self.select_next_call(admission, status);
        Snapshot {
            now,
            admission,
            events: self.executor.get_pending_events(next_call, now),
            is_idle: self.executor.is_idle(),
            is_committed,
            is_write_buffer_full: !is_committed && self.executor.is_write_buffer_full(),
            is_eviction_requested: status.control.signal == ControlSignal::Evict,
            has_unrecorded_retry: self.executor.has_unrecorded_retry(),
            idle_deadline: self.executor.last_turn_at() + settings.hibernate_after,
        }
    }

    /// Moves the first item that `admission` allows to the front of the mailbox, and returns its arrival
    /// time. A stopping object rejects the items that it will never start.
    fn select_next_call(
        &self,
        admission: Admission,
        status: &MailboxStatus,
    ) -> Option<MonotonicTime> {
        if admission == Admission::Aborting {
            self.mailbox.reject_all(&CallError::shutting_down());
            return None;
        }
        let Some(cutoff) = admission.get_cutoff() else {
            return status.first_arrival;
        };
        let may_be_awaited = |work: &WorkItem| work.may_be_awaited(cutoff, self.class);
        if admission.is_stopping() {
            self.mailbox
                .reject_unless(may_be_awaited, &CallError::shutting_down());
        }
        self.mailbox.promote(may_be_awaited)
    }

    /// Returns the action that follows the attempt to park.
    fn park(&self, admission: Admission, now: MonotonicTime) -> Action {
        let cutoff = admission.get_cutoff().unwrap_or(now);
        let may_be_awaited = |work: &WorkItem| work.may_be_awaited(cutoff, self.class);
        if self.mailbox.try_park(now, may_be_awaited) {
            return Action::Wait(MonotonicTime::NEVER);
        }
        match self.mailbox.promote(may_be_awaited) {
            Some(_) => Action::Admit(EventSource::Call),
            None => Action::Park,
        }
    }

    async fn admit(&mut self, source: EventSource, now: MonotonicTime) {
        self.mailbox.clear_idle();
        if self.executor.instance_state().is_present() {
            self.wake_permit = None;
        }
        if let Err(error) = self.executor.admit(source, now).await {
            self.fail_next_event(error);
        }
    }

    fn reset(&mut self, fault: &CallError) {
        if let Err(error) = self.executor.reset(fault) {
            self.fail_next_event(error);
        }
    }

    /// Fails the event that needed the instance. The event after it tries to create another.
    fn fail_next_event(&mut self, error: StartupError) {
        let now = self.environment.clock.now();
        let status = self.mailbox.poll_status(now);
        // A stopping object starts no alarm or send unless a call is behind it.
        if status.control.signal >= ControlSignal::Drain && status.first_arrival.is_none() {
            return;
        }
        let events = self.executor.get_pending_events(status.first_arrival, now);
        let instance = self.executor.instance_state();
        if let Some((time, GateEvent::Admit(source))) =
            input_gate::select_next_event(&events, instance, Admission::Open, now)
            && time <= now
        {
            self.executor.fail_event(source, error);
        }
    }

    fn abandon_state(&mut self, commit_failure: &CallError) -> ActorExit {
        self.reset(commit_failure);
        // The commit may have stored sends, whose receivers have not been notified.
        self.environment.wakeup_plan.request_delayed_full_scan();
        ActorExit::Reload {
            unrecorded_retries: self.executor.take_alarm_retries(Some(commit_failure)),
        }
    }

    fn create_reset_error(&self, cause: ResetCause) -> CallError {
        let limits = &self.class.settings.limits;
        match cause {
            ResetCause::Abort => CallError::interrupted(),
            ResetCause::DrainExpired(window) => CallError::drain_expired(window.timeout),
            ResetCause::Timeout(Timeout::Exclusive) => {
                CallError::out_of_time(limits.get_exclusive_limit())
            }
            ResetCause::Timeout(Timeout::WallTime) => {
                CallError::out_of_time(limits.get_wall_time_limit())
            }
        }
    }

    async fn wait(&mut self, deadline: MonotonicTime, is_idle: bool) {
        self.wake_permit = None;
        if is_idle && self.executor.instance_state().is_present() {
            self.mailbox.mark_idle(self.executor.last_turn_at());
            self.memory_meter.pause();
        }
        let is_manual_clock = self.environment.clock.is_manual();
        if is_manual_clock {
            self.environment.wait_count.fetch_add(1, Relaxed);
            let is_committed = !self.executor.gate().subscribe_to_commit();
            self.mailbox
                .set_quiescent_until(is_committed.then_some(deadline));
        }
        self.executor.wait_until(deadline).await;
        if is_manual_clock {
            self.mailbox.set_quiescent_until(None);
        }
        requeue_current_task().await;
    }
}

/// Tokio runs a task that was just woken next, so a busy object would take its calls one at a time.
/// Queuing behind the other connections batches their calls and the replies, which is 20% faster.
/// Unlike `yield_now`, this makes no system call.
async fn requeue_current_task() {
    let mut is_queued = false;
    poll_fn(|context| {
        if mem::replace(&mut is_queued, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
