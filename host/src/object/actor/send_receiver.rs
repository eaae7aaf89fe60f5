//! Reads, retries and parks the sends to one object.
//!
//! A send is consumed in the commit of the turn that starts it, so it starts exactly once.

use std::time::Duration;

use futures::TryFutureExt;

use super::error_log::ErrorLog;
use super::send_queue::SendQueue;
use super::supervisor::Supervisor;
use crate::backend::{MessageChange, SendRow, SendState, SendStatus};
use crate::common::clock::MonotonicTime;
use crate::common::error::{CallError, ErrorCode};
use crate::common::ids::{Address, TurnNumber};
use crate::common::limits::{MAX_SEND_ATTEMPTS, MAX_SENDS_IN_FLIGHT};
use crate::object::class::Class;
use crate::object::environment::{Environment, HostMode};
use crate::object::reply::Reply;
use crate::storage::{Storage, StorageError, truncate_error};

const INITIAL_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_BACKOFF_EXPONENT: u32 = 8;

pub struct SendReceiver<'a> {
    environment: &'a Environment,
    class: &'a Class,
    queue: SendQueue,
    /// The number of sends in flight. Beyond [`MAX_SENDS_IN_FLIGHT`], further sends wait in the backend.
    running_count: usize,
}

impl<'a> SendReceiver<'a> {
    pub fn new(environment: &'a Environment, class: &'a Class) -> Self {
        Self {
            environment,
            class,
            queue: SendQueue::default(),
            running_count: 0,
        }
    }

    pub fn mark_unread(&mut self, since: MonotonicTime) {
        self.queue.mark_unread(since);
    }

    pub fn mark_committed(&mut self, last_committed: TurnNumber) {
        self.queue.mark_committed(last_committed);
    }

    pub fn get_due_time(&self) -> Option<MonotonicTime> {
        self.queue
            .get_due_time()
            .filter(|_| self.running_count < MAX_SENDS_IN_FLIGHT)
    }

    pub fn pop(&mut self) -> Option<SendRow> {
        self.queue.pop()
    }

    /// Returns true if the first send can start. Otherwise it reads more sends, or delays or parks the
    /// first one, which may write to the open turn.
    pub async fn prepare_next(
        &mut self,
        supervisor: &mut Supervisor<'_>,
        storage: &mut Storage,
        log: &ErrorLog<'_>,
        now: MonotonicTime,
    ) -> bool {
        let Some(send) = self.queue.peek() else {
            let address = Address {
                class: self.class.name.clone(),
                name: storage.object().name.clone(),
            };
            if let Err(error) = self.read_sends(supervisor, address, now).await {
                log.write(&format!("cannot read the object's sends: {error}"));
                self.queue.mark_unread(now + INITIAL_RETRY_DELAY);
            }
            return false;
        };
        let Err(error) = self.class.find_method(&send.method) else {
            return true;
        };
        if let Some(send) = self.queue.pop() {
            let current_class = self.environment.classes.get_by_id(self.class.id);
            if current_class.is_some_and(|class| class.find_method(&send.method).is_ok()) {
                self.queue
                    .delay_sender(send.from, now + INITIAL_RETRY_DELAY);
            } else {
                self.park(&send, send.status.failure_count, &error, storage, log);
            }
        }
        false
    }

    async fn read_sends(
        &mut self,
        supervisor: &mut Supervisor<'_>,
        address: Address,
        now: MonotonicTime,
    ) -> Result<(), CallError> {
        let read = self
            .environment
            .backend
            .list_sends(address, self.queue.begin_read(now))
            .map_err(|cause| StorageError::Unavailable(cause).into());
        let limit = self.class.settings.limits.get_wall_time_limit();
        let page = supervisor.run_with_timeout(now, limit, read).await?;
        // `dormouse call` exits after its call, so every stored send must run before that call.
        let remainder_at = if self.environment.mode == HostMode::SingleCall {
            MonotonicTime::ZERO
        } else {
            now
        };
        self.queue.finish_read(page, remainder_at);
        Ok(())
    }

    /// Consumes `send` in the open turn, if that is the turn that started it. `has_replied` is whether
    /// its method replied in the same turn.
    pub fn consume_if_new(&mut self, send: &mut SendRow, has_replied: bool, storage: &mut Storage) {
        if send.status.state != SendState::Waiting {
            return;
        }
        send.status.state = SendState::Started;
        self.running_count += 1;
        self.queue.mark_consumed(send.id, storage.get_turn_number());
        if !has_replied {
            storage.add_message_change(MessageChange::UpdateSend(send.id, send.status.clone()));
        }
    }

    pub fn complete(
        &mut self,
        send: SendRow,
        reply: Reply,
        storage: &mut Storage,
        log: &ErrorLog<'_>,
    ) {
        if send.status.state == SendState::Started {
            self.running_count -= 1;
        }
        match reply {
            Ok(_) => storage.add_message_change(MessageChange::DeleteSend(send.id)),
            Err(error) if send.status.state == SendState::Waiting => {
                self.retry(send, &error, storage, log)
            }
            Err(error) => {
                log.write(&format!("a send of {} failed: {error}", send.method));
                store_status(
                    storage,
                    &send,
                    SendState::Failed,
                    send.status.failure_count,
                    &error,
                );
            }
        }
    }

    /// The turn that started `send` was discarded, so the send can run again.
    fn retry(
        &mut self,
        send: SendRow,
        error: &CallError,
        storage: &mut Storage,
        log: &ErrorLog<'_>,
    ) {
        let is_transient = matches!(
            error.code,
            ErrorCode::Overloaded
                | ErrorCode::StorageUnavailable
                | ErrorCode::NodeUnavailable
                | ErrorCode::Interrupted
        );
        let failure_count = send.status.failure_count + u32::from(!is_transient);
        if failure_count >= MAX_SEND_ATTEMPTS {
            return self.park(&send, failure_count, error, storage, log);
        }
        if !is_transient {
            store_status(storage, &send, SendState::Waiting, failure_count, error);
        }
        let delay =
            INITIAL_RETRY_DELAY * (1 << send.status.failure_count.min(MAX_BACKOFF_EXPONENT));
        self.queue
            .delay_sender(send.from, self.environment.clock.now() + delay);
    }

    fn park(
        &mut self,
        send: &SendRow,
        failure_count: u32,
        error: &CallError,
        storage: &mut Storage,
        log: &ErrorLog<'_>,
    ) {
        log.write(&format!("a send of {} is parked: {error}", send.method));
        store_status(storage, send, SendState::Parked, failure_count, error);
        self.queue
            .park_sender(send.from.clone(), storage.get_turn_number());
    }
}

fn store_status(
    storage: &mut Storage,
    send: &SendRow,
    state: SendState,
    failures: u32,
    error: &CallError,
) {
    let status = SendStatus {
        state,
        failure_count: failures,
        error: Some(truncate_error(&error.message)),
    };
    storage.add_message_change(MessageChange::UpdateSend(send.id, status));
}
