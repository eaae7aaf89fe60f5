//! Bounds each wait of an object's task.

use std::sync::Arc;
use std::time::Duration;

use crate::common::clock::{Clock, LazyTimer, MonotonicTime};
use crate::common::error::CallError;
use crate::common::limits::TimeLimit;
use crate::object::control::ControlSignal;
use crate::object::mailbox::Mailbox;
use crate::object::output_gate::OutputGate;

pub struct Supervisor<'a> {
    mailbox: &'a Mailbox,
    gate: &'a Arc<OutputGate>,
    clock: &'a Clock,
    timer: LazyTimer,
}

impl<'a> Supervisor<'a> {
    pub fn new(mailbox: &'a Mailbox, gate: &'a Arc<OutputGate>, clock: &'a Clock) -> Self {
        Self {
            mailbox,
            gate,
            clock,
            timer: LazyTimer::default(),
        }
    }

    pub fn mailbox(&self) -> &'a Mailbox {
        self.mailbox
    }

    pub fn gate(&self) -> &'a Arc<OutputGate> {
        self.gate
    }

    /// Returns when the object's task is notified, and at `deadline` at the latest.
    pub async fn wait_until(&mut self, deadline: MonotonicTime) {
        tokio::select! {
            biased;
            () = self.mailbox.notify().notified() => {}
            () = self.timer.sleep_until(self.clock, deadline) => {}
        }
    }

    /// Awaits `work`, but cancels it if a commit fails, the host aborts the object, or `limit` has
    /// elapsed since `started_at`. Queued calls still time out meanwhile.
    pub fn run_with_timeout<T>(
        &mut self,
        started_at: MonotonicTime,
        limit: TimeLimit,
        work: impl Future<Output = Result<T, CallError>>,
    ) -> impl Future<Output = Result<T, CallError>> {
        self.run_with_drain_timeout(started_at, limit, None, work)
    }

    /// Like [`Self::run_with_timeout`]. Given `drain_timeout`, it also cancels `work` when a drain expires.
    pub async fn run_with_drain_timeout<T>(
        &mut self,
        started_at: MonotonicTime,
        limit: TimeLimit,
        drain_timeout: Option<Duration>,
        work: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        tokio::select! {
            biased;
            result = work => result,
            error = self.wait_for_cancellation(started_at, limit, drain_timeout) => Err(error),
        }
    }

    async fn wait_for_cancellation(
        &mut self,
        started_at: MonotonicTime,
        limit: TimeLimit,
        drain_timeout: Option<Duration>,
    ) -> CallError {
        let deadline = started_at + limit.max;
        loop {
            if let Err(failure) = self.gate.get_progress() {
                return failure;
            }
            let now = self.clock.now();
            let status = self.mailbox.poll_status(now);
            if status.control.signal == ControlSignal::Abort {
                return CallError::interrupted();
            }
            let mut wake_at = deadline.min(status.get_next_expiry());
            if let Some((request, timeout)) = status.control.drain.zip(drain_timeout) {
                let window = request.compute_window(timeout);
                if now >= window.deadline {
                    return CallError::drain_expired(window.timeout);
                }
                wake_at = wake_at.min(window.deadline);
            }
            if now >= deadline {
                return CallError::out_of_time(limit);
            }
            self.wait_until(wake_at).await;
        }
    }
}
