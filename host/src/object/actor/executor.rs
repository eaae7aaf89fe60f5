//! Runs an object's turns: starts an event, handles its replies, and seals its writes without waiting
//! for the disk.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::TryFutureExt;
use serde_json::value::RawValue;
use tokio::sync::OwnedSemaphorePermit;

use super::alarm_runner::AlarmRunner;
use super::backpressure::WriteBackpressure;
use super::error_log::ErrorLog;
use super::idempotency::{IdempotencyTracker, KeyClaim, compute_fingerprint};
use super::in_flight::{InFlightEvents, Waiter};
use super::outputs::{CallRouter, OutputEmitter};
use super::send_receiver::SendReceiver;
use super::supervisor::Supervisor;
use crate::backend::{Alarm, Key};
use crate::common::body::end_event_stream_when;
use crate::common::clock::MonotonicTime;
use crate::common::error::{CallError, ErrorCode};
use crate::common::ids::{Address, TurnNumber};
use crate::common::limits;
use crate::common::principal::{Caller, Principal};
use crate::guest::socket::CloseStatus;
use crate::guest::{
    CallContext, Event, Handler, Instance, ObjectResources, Outcome, Output, RequestId,
};
use crate::object::class::Class;
use crate::object::control::{ControlSignal, DrainMode};
use crate::object::environment::{Environment, HostMode};
use crate::object::input_gate::{EventSource, PendingEvents};
use crate::object::instance_state::InstanceState;
use crate::object::mailbox::Mailbox;
use crate::object::operation::{InstanceEffect, Operation};
use crate::object::output_gate::OutputGate;
use crate::object::registry::ClassRegistry;
use crate::object::reply::{Reply, ReplySender, Response};
use crate::object::work::{Callee, Invocation, WorkItem};
use crate::sql::SessionPragmas;

pub struct TurnExecutor<'a> {
    environment: &'a Environment,
    class: &'a Arc<Class>,
    supervisor: Supervisor<'a>,
    resources: ObjectResources,
    instance: InstanceState<LimitedInstance>,
    in_flight: InFlightEvents,
    alarms: AlarmRunner<'a>,
    sends: SendReceiver<'a>,
    idempotency: IdempotencyTracker<'a>,
    outputs: OutputEmitter<'a>,
    backpressure: WriteBackpressure,
    /// The replies of the open turn.
    replies: Vec<(ReplySender, Reply)>,
    log: ErrorLog<'a>,
    last_turn_at: MonotonicTime,
}

/// An instance with its permit from the instance limiter, which is released after the instance is dropped.
pub struct LimitedInstance {
    guest: Instance,
    _permit: OwnedSemaphorePermit,
}

/// The object could not create its instance. The caller must fail the event that needed it.
pub struct StartupError(CallError);

type TurnResult = Result<(), StartupError>;

impl<'a> TurnExecutor<'a> {
    pub fn new(
        environment: &'a Environment,
        router: &'a Arc<dyn CallRouter>,
        class: &'a Arc<Class>,
        supervisor: Supervisor<'a>,
        mut resources: ObjectResources,
        alarm_retries: Vec<Alarm>,
    ) -> Self {
        let storage = resources.storage();
        Self {
            environment,
            class,
            instance: InstanceState::Absent,
            in_flight: InFlightEvents::default(),
            alarms: AlarmRunner::new(&environment.clock, alarm_retries, storage),
            sends: SendReceiver::new(environment, class),
            idempotency: IdempotencyTracker::new(&environment.clock),
            outputs: OutputEmitter::new(
                environment,
                router,
                class,
                supervisor.gate(),
                storage.object(),
            ),
            backpressure: WriteBackpressure::default(),
            replies: Vec::new(),
            log: ErrorLog::new(class, storage.object().name.clone()),
            last_turn_at: MonotonicTime::ZERO,
            supervisor,
            resources,
        }
    }

    pub fn mailbox(&self) -> &'a Mailbox {
        self.supervisor.mailbox()
    }

    pub fn gate(&self) -> &'a Arc<OutputGate> {
        self.supervisor.gate()
    }

    pub fn instance_state(&self) -> &InstanceState<LimitedInstance> {
        &self.instance
    }

    pub fn last_turn_at(&self) -> MonotonicTime {
        self.last_turn_at
    }

    pub fn get_memory_bytes(&self) -> usize {
        self.instance
            .get()
            .map_or(0, |instance| instance.guest.memory_bytes())
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
            && self
                .instance
                .get()
                .is_none_or(|instance| instance.guest.is_idle())
    }

    pub fn is_write_buffer_full(&self) -> bool {
        self.backpressure.is_write_buffer_full()
    }

    pub fn has_unrecorded_retry(&mut self) -> bool {
        self.alarms.has_unrecorded_retry(self.resources.storage())
    }

    pub fn take_alarm_retries(&mut self, commit_failure: Option<&CallError>) -> Vec<Alarm> {
        self.alarms.take_retries(commit_failure)
    }

    pub fn mark_sends_unread(&mut self, since: MonotonicTime) {
        self.sends.mark_unread(since);
    }

    pub fn wait_until(&mut self, deadline: MonotonicTime) -> impl Future<Output = ()> {
        self.supervisor.wait_until(deadline)
    }

    /// Applies the clock steps, commits and I/O completions since the last call. Returns whether every
    /// sealed turn has committed, or the error of a failed commit.
    pub fn refresh(&mut self, now: MonotonicTime) -> Result<bool, CallError> {
        if self.environment.mode != HostMode::Maintenance
            && self.alarms.correct_for_clock_step(self.resources.storage())
        {
            self.seal();
        }
        let progress = self.gate().get_progress()?;
        let storage = self.resources.storage();
        storage.mark_committed(progress.last_committed);
        self.sends.mark_committed(progress.last_committed);
        let last_sealed = TurnNumber(storage.get_turn_number().0 - 1);
        if let Err(error) =
            self.backpressure
                .track_commits(last_sealed, progress.last_committed, now)
        {
            self.mailbox().reject_unless(|work| !work.is_call(), &error);
        }
        if let Some(instance) = self.instance.get_mut() {
            instance.guest.tasks_mut().collect_completions(now);
        }
        Ok(progress.is_complete)
    }

    /// `next_call` is the arrival time of the first item in the mailbox that may start.
    pub fn get_pending_events(
        &mut self,
        next_call: Option<MonotonicTime>,
        now: MonotonicTime,
    ) -> PendingEvents {
        let limits = &self.class.settings.limits;
        let mut events = PendingEvents {
            call: next_call,
            wall_deadline: self
                .in_flight
                .get_oldest_start()
                .map(|started_at| started_at + limits.wall_time),
            ..PendingEvents::default()
        };
        if let Some(instance) = self.instance.get() {
            let tasks = instance.guest.tasks();
            events.completion = tasks.peek_completion().map(|(due, _)| due);
            events.exclusive_deadline = tasks
                .get_exclusive_start()
                .map(|started_at| started_at + limits.exclusive);
        }
        if self.environment.mode != HostMode::Maintenance {
            let alarm = self.alarms.peek_next(self.resources.storage());
            events.alarm =
                alarm.map(|alarm| self.environment.clock.to_monotonic_time(alarm.due, now));
            events.send = self.sends.get_due_time();
        }
        events
    }

    /// Starts the first event of `source`. If that needs an instance and there is none, it starts the
    /// constructor instead, and the event stays queued.
    ///
    /// The futures of the rarer events are boxed, since every awake object's task has this one's size.
    pub async fn admit(&mut self, source: EventSource, now: MonotonicTime) -> TurnResult {
        if source == EventSource::Call
            && let Some(work) = self
                .mailbox()
                .pop_if(|work| !needs_instance(work, self.class))
        {
            return Box::pin(self.handle_without_instance(work)).await;
        }
        if source == EventSource::Send {
            let prepare = self.sends.prepare_next(
                &mut self.supervisor,
                self.resources.storage(),
                &self.log,
                now,
            );
            if !Box::pin(prepare).await {
                self.seal();
                return Ok(());
            }
        }
        let Some(instance) = self.instance.get() else {
            return Box::pin(self.construct_instance()).await;
        };
        let mut invocation = Invocation::default();
        let event = match source {
            EventSource::Call => match self.mailbox().pop() {
                Some(WorkItem::Method(callee, popped, sender)) => {
                    invocation = popped;
                    let Some((method, waiter)) =
                        self.prepare_call(&callee, &invocation, sender, now).await
                    else {
                        return Ok(());
                    };
                    let id = self.in_flight.insert(waiter, now);
                    Event::Call {
                        id,
                        method,
                        arguments: &invocation.arguments,
                    }
                }
                Some(work) => return Box::pin(self.run_web_event(work, now)).await,
                None => return Ok(()),
            },
            EventSource::Completion => match instance.guest.tasks().peek_completion() {
                Some((_, io_id)) => Event::Completion(io_id),
                None => return Ok(()),
            },
            EventSource::Alarm => return Box::pin(self.run_alarm(now)).await,
            EventSource::Send => return Box::pin(self.run_send(now)).await,
        };
        self.run_turn(event, invocation.caller, invocation.call_context, now)
            .await
    }

    /// Returns the method's index and the call's waiter, or `None` if the call must not run.
    async fn prepare_call(
        &mut self,
        callee: &Callee,
        invocation: &Invocation,
        sender: ReplySender,
        now: MonotonicTime,
    ) -> Option<(usize, Waiter)> {
        let method = match callee.find_index_in(self.class) {
            Ok(method) => method,
            Err(error) => {
                sender.send(Err(error));
                return None;
            }
        };
        let Some(key) = &invocation.idempotency_key else {
            return Some((method, Waiter::Call(sender)));
        };
        let fingerprint = compute_fingerprint(callee.get_method_name(), invocation);
        match Box::pin(self.claim_key(key, fingerprint, sender, now)).await {
            KeyClaim::Acquired => Some((method, Waiter::IdempotentCall(key.clone()))),
            KeyClaim::Joined => None,
            KeyClaim::Answered(sender, reply) => {
                self.replies.push((sender, reply));
                self.seal();
                None
            }
        }
    }

    async fn claim_key(
        &mut self,
        key: &Key,
        fingerprint: blake3::Hash,
        sender: ReplySender,
        now: MonotonicTime,
    ) -> KeyClaim {
        let read = self
            .resources
            .storage()
            .get_idempotency_record(key)
            .map_err(CallError::from);
        let read = self.supervisor.run_with_timeout(
            now,
            self.class.settings.limits.get_wall_time_limit(),
            read,
        );
        self.idempotency
            .claim_key(key, fingerprint, sender, read)
            .await
    }

    async fn run_web_event(&mut self, work: WorkItem, now: MonotonicTime) -> TurnResult {
        let mut call_context = CallContext::default();
        let (caller, event) = match work {
            WorkItem::Fetch(fetch, sender) => {
                call_context = fetch.call_context;
                let id = self.in_flight.insert(Waiter::Fetch(sender), now);
                (fetch.client.caller.clone(), Event::Fetch(id, fetch))
            }
            WorkItem::SocketMessage(received) => {
                // An earlier message may have been rejected, or the object may have closed the socket.
                let socket = &received.socket;
                if socket.has_rejected_message.load(Relaxed)
                    || !self.resources.sockets().contains(socket)
                {
                    return Ok(());
                }
                let id = self.in_flight.insert(Waiter::SocketEvent, now);
                (socket.caller.clone(), Event::Message(id, received))
            }
            WorkItem::SocketClose(socket) => {
                self.resources.sockets().remove(&socket);
                let id = self.in_flight.insert(Waiter::SocketEvent, now);
                (socket.caller.clone(), Event::Close(id, socket))
            }
            WorkItem::Method(..) | WorkItem::Operation(..) => return Ok(()),
        };
        self.run_turn(event, caller, call_context, now).await
    }

    async fn run_alarm(&mut self, now: MonotonicTime) -> TurnResult {
        let Some(alarm) = self.start_alarm() else {
            return Ok(());
        };
        let id = self
            .in_flight
            .insert(Waiter::Alarm(alarm.name.clone()), now);
        self.run_turn(
            Event::Alarm(id, &alarm),
            Caller::default(),
            CallContext::default(),
            now,
        )
        .await
    }

    fn start_alarm(&mut self) -> Option<Alarm> {
        let is_committed = self
            .gate()
            .get_progress()
            .is_ok_and(|progress| progress.is_complete);
        self.alarms
            .start_next(self.resources.storage(), &self.class.metrics, is_committed)
    }

    async fn run_send(&mut self, now: MonotonicTime) -> TurnResult {
        let Some(mut send) = self.sends.pop() else {
            return Ok(());
        };
        let Ok(method) = self.class.find_method(&send.method) else {
            return Ok(());
        };
        let arguments = mem::take(&mut send.arguments);
        let sender_class = self.environment.classes.get_by_id(send.from.class);
        let sender = Address {
            class: sender_class
                .map(|class| class.name.clone())
                .unwrap_or_default(),
            name: send.from.name.clone(),
        };
        let id = self.in_flight.insert(Waiter::Send(send.into()), now);
        let event = Event::Call {
            id,
            method,
            arguments: &arguments,
        };
        self.run_turn(
            event,
            Principal::Object(sender).into(),
            CallContext::default(),
            now,
        )
        .await
    }

    async fn construct_instance(&mut self) -> TurnResult {
        let Environment { clock, limiter, .. } = self.environment;
        let wall_time = self.class.settings.limits.get_wall_time_limit();
        let acquire = self.supervisor.run_with_timeout(
            clock.now(),
            wall_time,
            limiter.acquire_instance_permit(),
        );
        let permit = acquire.await.map_err(StartupError)?;
        if let Err(error) = self.apply_migrations().await {
            self.log.write(&error.message);
            self.drop_instance();
            return Err(StartupError(error));
        }
        let now = clock.now();
        let control = self.mailbox().poll_status(now).control;
        if control.drain.is_some() && control.signal < ControlSignal::Drain {
            // A deploy has replaced the code during the waits above.
            self.drop_instance();
            return Ok(());
        }

        let guest = Instance::new(
            &self.class.program,
            self.class.context.clone(),
            self.resources.storage().object().name.clone(),
            self.mailbox().notify().clone(),
        );
        self.instance = InstanceState::Constructing(LimitedInstance {
            guest,
            _permit: permit,
        });
        let id = self.in_flight.insert(Waiter::Constructor, now);
        // Inheriting the first call's depth bounds constructors that call each other.
        let call_context = self.mailbox().get_first_call_context();
        self.run_turn(Event::Construct(id), Caller::default(), call_context, now)
            .await
    }

    /// Each step is its own turn, so a failed step leaves the earlier ones applied.
    async fn apply_migrations(&mut self) -> Result<(), CallError> {
        let clock = &self.environment.clock;
        let limit = self.class.settings.limits.get_migration_limit();
        let check = self
            .resources
            .storage()
            .check_applied_migrations()
            .map_err(CallError::from);
        self.supervisor
            .run_with_timeout(clock.now(), limit, check)
            .await?;
        while self.resources.storage().needs_migration() {
            let storage = self.resources.storage();
            let step = async {
                storage.apply_next_migration().await?;
                storage.finish_turn().await.map_err(CallError::from)
            };
            self.supervisor
                .run_with_timeout(clock.now(), limit, step)
                .await?;
            self.seal();
        }
        Ok(())
    }

    async fn handle_without_instance(&mut self, work: WorkItem) -> TurnResult {
        match work {
            WorkItem::Operation(operation, sender) => {
                return self.run_operation(*operation, sender).await;
            }
            WorkItem::SocketClose(socket) => self.resources.sockets().remove(&socket),
            work => {
                if let Err(error) = work.check_supported(self.class) {
                    work.reject(error);
                }
            }
        }
        Ok(())
    }

    async fn run_operation(&mut self, operation: Operation, sender: ReplySender) -> TurnResult {
        let effect = operation.get_instance_effect();
        // Discarding the turn closes the SQL connection, so the guest and the operator share no pragma.
        let guest_pragmas = self
            .resources
            .storage()
            .replace_pragmas(SessionPragmas::default());
        self.resources.storage().discard_turn();
        let reply = self.execute_operation(operation).await;
        self.resources.storage().discard_turn();
        self.resources.storage().replace_pragmas(guest_pragmas);

        let result = if reply.is_ok() {
            self.apply_instance_effect(effect)
        } else {
            Ok(())
        };
        self.replies
            .push((sender, reply.map_err(CallError::without_reset)));
        self.seal();
        result
    }

    async fn execute_operation(&mut self, operation: Operation) -> Reply {
        if matches!(operation, Operation::Migrate) {
            self.apply_migrations().await?;
        }
        let limit = operation.get_time_limit(self.class);
        let execute =
            operation.execute(self.class, &mut self.resources, self.instance.is_present());
        let reply = self
            .supervisor
            .run_with_timeout(self.environment.clock.now(), limit, execute)
            .await?;
        self.seal();
        Ok(reply)
    }

    fn apply_instance_effect(&mut self, effect: InstanceEffect) -> TurnResult {
        if effect == InstanceEffect::Delete {
            for socket in self.resources.sockets().iter_open(None) {
                socket.is_object_deleted.store(true, Relaxed);
            }
        }
        match effect {
            InstanceEffect::Reset | InstanceEffect::Delete if self.instance.is_present() => {
                return self.reset(&CallError::reset("its data was replaced or deleted"));
            }
            InstanceEffect::Reset | InstanceEffect::Delete => self.close_sockets(),
            InstanceEffect::Drain if self.instance.is_present() => {
                self.mailbox()
                    .request_drain(DrainMode::Graceful, self.environment.clock.now());
            }
            InstanceEffect::Drain | InstanceEffect::None => {}
        }
        Ok(())
    }

    async fn run_turn(
        &mut self,
        event: Event<'_>,
        caller: Caller,
        mut call_context: CallContext,
        now: MonotonicTime,
    ) -> TurnResult {
        let Some(LimitedInstance { guest, .. }) = self.instance.get_mut() else {
            return Ok(());
        };
        call_context.event_id = self.in_flight.last_id();
        if call_context.request_id.is_none() {
            call_context.request_id = Some(RequestId::random());
            call_context.root_started_at = now;
        }
        guest.set_cause(caller, call_context);

        let settings = &self.class.settings;
        let started_at = self.in_flight.get_oldest_start().unwrap_or(now);
        let turn = guest.run_turn(
            &self.class.program,
            &mut self.resources,
            settings.limits.get_cpu_limit(),
            event,
        );
        let mut outcome = self
            .supervisor
            .run_with_drain_timeout(
                started_at,
                settings.limits.get_wall_time_limit(),
                Some(settings.drain_timeout),
                turn,
            )
            .await;
        let turn = guest.turn_mut();
        self.log.set_request_id(turn.call_context.request_id);
        if outcome.is_ok()
            && !turn
                .replies
                .iter()
                .all(|(id, _)| self.in_flight.contains(*id))
        {
            outcome = Err(CallError::reset(
                "it replied to an event that awaited no reply",
            ));
        }
        let result = match outcome {
            Ok(()) => self.finish_turn(),
            Err(fault) => self.reset(&fault),
        };
        self.last_turn_at = self.environment.clock.now();
        result
    }

    /// Handles the replies of a turn that ended without a fault, and seals it.
    fn finish_turn(&mut self) -> TurnResult {
        let Some(instance) = self.instance.get_mut() else {
            return Ok(());
        };
        let turn = instance.guest.turn_mut();
        let has_outputs = !turn.outputs.is_empty();
        let mut outcomes = mem::take(&mut turn.replies);
        if let Some((send_id, send)) = self.in_flight.get_newest_send() {
            let has_replied = outcomes.iter().any(|(id, _)| *id == send_id);
            self.sends
                .consume_if_new(send, has_replied, self.resources.storage());
        }

        let mut result = Ok(());
        let mut responses = Vec::new();
        for (id, outcome) in outcomes.drain(..) {
            match (self.in_flight.remove(id), outcome) {
                (Some(Waiter::Fetch(sender)), Outcome::Responded(response)) => {
                    responses.push((sender, response))
                }
                (Some(waiter), outcome) => {
                    result = result.and(self.complete_event(waiter, convert_outcome(outcome)))
                }
                (None, _) => {}
            }
        }
        // The next turn reuses the allocation.
        if let Some(instance) = self.instance.get_mut() {
            instance.guest.turn_mut().replies = outcomes;
        }
        self.idempotency
            .record_started_calls(self.resources.storage(), has_outputs);
        self.seal();
        for (sender, response) in responses {
            self.emit_response(sender, response);
        }

        result.map_err(|StartupError(error)| {
            let message = format!("the constructor failed: {error}");
            self.log.write(&message);
            self.drop_instance();
            StartupError(CallError {
                code: ErrorCode::ConstructorError,
                message,
                ..error
            })
        })
    }

    /// Gives `reply` to `waiter`, as a part of the open turn.
    fn complete_event(&mut self, waiter: Waiter, reply: Reply) -> TurnResult {
        let storage = self.resources.storage();
        let handler_error = reply
            .as_ref()
            .err()
            .filter(|error| error.code == ErrorCode::MethodError);
        match waiter {
            Waiter::Call(sender) => self.replies.push((sender, reply)),
            Waiter::Fetch(sender) => {
                // A browser does not show the body of a failed upgrade or subrequest.
                if let Some(error) = handler_error {
                    self.log
                        .write(&format!("the fetch handler failed: {error}"));
                }
                self.replies.push((sender, reply));
            }
            Waiter::SocketEvent => {
                if let Some(error) = handler_error {
                    self.log
                        .write(&format!("a socket's handler failed: {error}"));
                }
            }
            Waiter::IdempotentCall(key) => {
                for sender in self.idempotency.complete(key, &reply, storage) {
                    self.replies.push((sender, reply.clone()));
                }
            }
            Waiter::Send(send) => self.sends.complete(*send, reply, storage, &self.log),
            Waiter::Alarm(name) => self.alarms.complete(&name, reply, storage, &self.log),
            Waiter::Constructor => {
                reply.map_err(StartupError)?;
                self.instance.finish_construction();
            }
        }
        Ok(())
    }

    /// Submits the open turn's writes to the committer, and puts its outputs and replies in the output
    /// gate behind them.
    fn seal(&mut self) {
        let gate = self.gate();
        if let Some((mut changes, turn_number)) = self.resources.storage().seal() {
            let receivers = self
                .outputs
                .validate_sends(&mut changes.messages, &self.log);
            gate.close_until(turn_number);
            let written_bytes =
                self.environment
                    .committer
                    .submit_turn(changes, turn_number, gate.clone());
            self.backpressure.add_bytes(written_bytes);
            self.outputs.emit_send_notifications(receivers);
        }
        self.emit_guest_outputs();
        for (sender, reply) in self.replies.drain(..) {
            self.backpressure.add_reply(match &reply {
                Ok(json) => json.len(),
                Err(error) => error.message.len(),
            });
            gate.enqueue(|commit_result| {
                sender.send(commit_result.map_err(Clone::clone).and(reply))
            });
        }
    }

    /// A constructor's socket frames stay in the instance until it succeeds, so its failure drops them.
    /// Until then all of its outputs count toward the limit of one turn.
    fn emit_guest_outputs(&mut self) {
        let is_constructing = self.instance.is_constructing();
        let Some(instance) = self.instance.get_mut() else {
            return;
        };
        let turn = instance.guest.turn_mut();
        if !is_constructing {
            self.backpressure
                .add_bytes(mem::take(&mut turn.output_bytes));
        }
        for output in mem::take(&mut turn.outputs) {
            if is_constructing && matches!(output, Output::Socket(_)) {
                turn.outputs.push(output);
            } else {
                self.outputs.emit(output, &self.in_flight);
            }
        }
    }

    fn emit_response(&mut self, sender: ReplySender, mut response: Box<Response>) {
        if let Some(partition) = self.mailbox().partition() {
            let ownership = &self.environment.ownership;
            *response =
                end_event_stream_when(*response, || ownership.wait_for_final_pause(partition));
        }
        let body_length = response.body().get_buffered_length();
        self.backpressure.add_reply(body_length);
        let size_check = check_reply_size(body_length);
        self.gate().enqueue(|commit_result| {
            match commit_result.map_err(Clone::clone).and(size_check) {
                Ok(()) => sender.send_response(response),
                Err(error) => sender.send(Err(error)),
            }
        });
    }

    /// Drops the instance and the open turn, and fails every event in flight with `fault`. The sockets
    /// close, unless the object was only interrupted.
    pub fn reset(&mut self, fault: &CallError) -> TurnResult {
        self.log.write(&fault.message);
        self.drop_instance();
        if fault.code != ErrorCode::Interrupted {
            self.close_sockets();
        }
        let mut result = Ok(());
        while let Some(waiter) = self.in_flight.remove_oldest() {
            result = result.and(self.complete_event(waiter, Err(fault.clone())));
        }
        self.seal();
        result
    }

    /// Fails the first event of `source` without starting it.
    pub fn fail_event(&mut self, source: EventSource, StartupError(error): StartupError) {
        match source {
            EventSource::Call => match self.mailbox().pop() {
                Some(WorkItem::SocketClose(socket)) => self.resources.sockets().remove(&socket),
                // The error must not overtake the writes of a failed constructor.
                Some(work) => self.gate().enqueue(|_| work.reject(error.into_retryable())),
                None => {}
            },
            EventSource::Alarm => {
                if let Some(alarm) = self.start_alarm() {
                    self.alarms.complete(
                        &alarm.name,
                        Err(error),
                        self.resources.storage(),
                        &self.log,
                    );
                }
            }
            EventSource::Send => {
                if let Some(send) = self.sends.pop() {
                    self.sends
                        .complete(send, Err(error), self.resources.storage(), &self.log);
                }
            }
            EventSource::Completion => {}
        }
        self.seal();
    }

    /// Drops the guest's memory, its pending I/O and the open turn's writes. Sealed turns remain.
    pub fn drop_instance(&mut self) {
        let storage = self.resources.storage();
        storage.discard_turn();
        storage.replace_pragmas(SessionPragmas::default());
        self.instance = InstanceState::Absent;
        self.log.set_request_id(None);
        self.mailbox().clear_idle();
    }

    /// Gives the object's sockets to `registry`, for the next actor.
    pub fn store_sockets(&mut self, registry: &ClassRegistry) {
        let sockets = mem::take(self.resources.sockets());
        registry.store_sockets(&self.resources.storage().object().name, sockets);
    }

    /// Gives the object's sockets to `registry` and its alarms to the scheduler. Returns false if work
    /// has just arrived.
    pub fn try_unregister(&mut self, registry: &ClassRegistry) -> bool {
        let name = self.resources.storage().object().name.clone();
        if !registry.try_remove(&name, self.resources.sockets()) {
            return false;
        }
        if let Some(due) = self
            .resources
            .storage()
            .alarms()
            .iter()
            .map(|alarm| alarm.due)
            .min()
        {
            self.environment.wakeup_plan.add_alarm(due);
        }
        true
    }

    /// The frames of earlier turns still precede the close.
    fn close_sockets(&mut self) {
        let sockets = mem::take(self.resources.sockets());
        if sockets.is_empty() {
            return;
        }
        let close = if self.environment.ownership.is_lease_valid() {
            CloseStatus::object_reset()
        } else {
            CloseStatus::object_moved()
        };
        self.gate().enqueue(move |_| sockets.close_all(&close));
    }
}

impl Drop for TurnExecutor<'_> {
    /// The executor still has sockets only after a panic in the host.
    fn drop(&mut self) {
        self.close_sockets();
    }
}

fn needs_instance(work: &WorkItem, class: &Class) -> bool {
    match work {
        WorkItem::Method(..) | WorkItem::Fetch(..) => work.check_supported(class).is_ok(),
        WorkItem::SocketMessage(_) => class.has_handler(Handler::SocketMessage),
        WorkItem::SocketClose(_) => class.has_handler(Handler::SocketClose),
        WorkItem::Operation(..) => false,
    }
}

fn convert_outcome(outcome: Outcome) -> Reply {
    match outcome {
        Outcome::Returned(json) => {
            check_reply_size(json.len())?;
            Ok(json)
        }
        Outcome::Failed { message, data } => {
            check_reply_size(message.len() + data.len())?;
            Err(CallError {
                data: RawValue::from_string(data).ok(),
                ..CallError::new(ErrorCode::MethodError, message)
            })
        }
        Outcome::Responded(_) => Err(CallError::new(
            ErrorCode::MethodError,
            "only a request can have a response",
        )),
        Outcome::BadArguments(message) => Err(CallError::new(ErrorCode::BadArguments, message)),
    }
}

fn check_reply_size(length: usize) -> Result<(), CallError> {
    limits::REPLY_SIZE
        .check(length as u64)
        .map_err(CallError::too_large)
}
