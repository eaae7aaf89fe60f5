//! Puts work in its object's mailbox, and wakes the object if it is hibernated.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::actor::{CallRouter, ObjectTask};
use super::class::Class;
use super::control::ControlSignal;
use super::environment::{Environment, HostMode};
use super::mailbox::Mailbox;
use super::operation::Operation;
use super::ownership::{Delivery, Envelope, PartitionState};
use super::reply::{Recipient, Reply, ReplySender, Response};
use super::work::{Callee, Invocation, WorkItem};
use crate::common::error::{CallError, ErrorCode};
use crate::common::ids::{Address, ObjectId};
use crate::common::limits;
use crate::common::principal::{Caller, Principal};
use crate::guest::socket::{Frame, Message, ReceivedMessage, Socket};
use crate::guest::{CallContext, Client, Fetch, Handler, OutgoingCall, OutgoingFetch};

pub struct Dispatcher {
    environment: Arc<Environment>,
    /// The committer's thread wakes objects too, and it is outside the runtime.
    runtime: Handle,
}

/// The object that a delivery is for.
struct Target<'a> {
    class: &'a Arc<Class>,
    name: &'a str,
    partition: Option<usize>,
}

impl Dispatcher {
    pub(super) fn new(environment: Arc<Environment>) -> Arc<Self> {
        Arc::new(Self {
            environment,
            runtime: Handle::current(),
        })
    }

    /// Queues a call before it returns. The call runs even if the future is dropped.
    pub fn call(
        self: &Arc<Self>,
        class: &Arc<Class>,
        name: &str,
        method: &str,
        invocation: Invocation,
    ) -> impl Future<Output = Reply> + Send + use<> {
        let (sender, receiver) = oneshot::channel();
        match Callee::new(class.clone(), method) {
            Ok(callee) => {
                let sender =
                    ReplySender::with_metrics(Recipient::CallClient(sender), &class.metrics);
                self.enqueue(class, name, WorkItem::Method(callee, invocation, sender));
            }
            Err(error) => _ = sender.send(Err(error)),
        }
        receive_reply(receiver)
    }

    pub async fn fetch(
        self: &Arc<Self>,
        class: &Arc<Class>,
        name: &str,
        fetch: Fetch,
    ) -> Result<Response, CallError> {
        class.check_has_fetch()?;
        let (sender, receiver) = oneshot::channel();
        let sender = ReplySender::with_metrics(Recipient::FetchClient(sender), &class.metrics);
        self.enqueue(class, name, WorkItem::Fetch(fetch.into(), sender));
        receive_reply(receiver).await
    }

    /// Queues `operation` behind the calls that are waiting.
    pub async fn run_operation(
        self: &Arc<Self>,
        class: &Arc<Class>,
        name: &str,
        operation: Operation,
    ) -> Reply {
        let (sender, receiver) = oneshot::channel();
        let sender = ReplySender::new(Recipient::CallClient(sender));
        self.enqueue(class, name, WorkItem::Operation(operation.into(), sender));
        receive_reply(receiver).await
    }

    /// A heartbeat does not wake the object. Nor does any message, if the class has no handler.
    pub fn dispatch_socket_message(self: &Arc<Self>, received: ReceivedMessage) {
        let socket = received.socket.clone();
        let Some(class) = self.environment.classes.get_by_id(socket.object.class) else {
            return;
        };
        if let Some(heartbeat) = &class.settings.heartbeat
            && let Message::Text(text) = &received.message
            && *text == heartbeat.request
        {
            socket.send(&Frame::from_message(&Message::Text(
                heartbeat.reply.clone(),
            )));
        } else if class.has_handler(Handler::SocketMessage) {
            self.enqueue(
                &class,
                &socket.object.name,
                WorkItem::SocketMessage(received),
            );
        }
    }

    pub fn dispatch_socket_close(self: &Arc<Self>, socket: Arc<Socket>) {
        if !socket.is_object_deleted.load(Relaxed)
            && let Some(class) = self.environment.classes.get_by_id(socket.object.class)
        {
            let name = socket.object.name.clone();
            self.enqueue(&class, &name, WorkItem::SocketClose(socket));
        }
    }

    /// Notifies `receiver`, on whichever host owns it, that a send to it has committed.
    pub fn notify_sends(
        self: &Arc<Self>,
        receiver: &Address,
        wake_permit: Option<OwnedSemaphorePermit>,
    ) {
        if let Some(envelope) = self.try_notify_sends(receiver, wake_permit) {
            self.environment.ownership.forward(envelope);
        }
    }

    /// Returns the notification if this host cannot accept it.
    pub(super) fn try_notify_sends(
        self: &Arc<Self>,
        receiver: &Address,
        wake_permit: Option<OwnedSemaphorePermit>,
    ) -> Option<Envelope> {
        let Environment {
            mode,
            classes,
            registry,
            ..
        } = &*self.environment;
        let class = classes.get_by_name(&receiver.class).ok()?;
        if *mode != HostMode::Serve && !registry.get_class(class.id).is_awake(&receiver.name) {
            return None;
        }
        let envelope = Envelope {
            class,
            name: receiver.name.clone(),
            delivery: Delivery::SendNotification,
        };
        self.try_deliver_envelope(envelope, wake_permit)
    }

    /// Returns `envelope` if this host cannot accept it. If the object wakes, it holds `wake_permit`
    /// until it has started.
    pub fn try_deliver_envelope(
        self: &Arc<Self>,
        envelope: Envelope,
        wake_permit: Option<OwnedSemaphorePermit>,
    ) -> Option<Envelope> {
        let target = self.locate(&envelope.class, &envelope.name);
        let delivery = self.try_deliver(&target, envelope.delivery, wake_permit)?;
        Some(Envelope {
            delivery,
            ..envelope
        })
    }

    /// Puts `work` in the object's mailbox, forwards it to the object's owner, or rejects it.
    fn enqueue(self: &Arc<Self>, class: &Arc<Class>, name: &str, work: WorkItem) {
        let size_check = work
            .check_size()
            .and_then(|()| limits::OBJECT_NAME_SIZE.check(name.len() as u64));
        if let Err(message) = size_check {
            return work.reject(CallError::too_large(message));
        }
        let ownership = &self.environment.ownership;
        let target = self.locate(class, name);
        let undelivered = match ownership.get_state(target.partition) {
            PartitionState::Owned => self.try_deliver(&target, Delivery::Work(work), None),
            PartitionState::Acquiring | PartitionState::Remote => Some(Delivery::Work(work)),
        };
        if let Some(delivery) = undelivered {
            ownership.forward(Envelope {
                class: class.clone(),
                name: name.into(),
                delivery,
            });
        }
    }

    fn locate<'a>(&self, class: &'a Arc<Class>, name: &'a str) -> Target<'a> {
        let partition = self.environment.ownership.find_partition(class, name);
        Target {
            class,
            name,
            partition,
        }
    }

    /// Returns `delivery` if the object is remote or this host is stopping.
    fn try_deliver(
        self: &Arc<Self>,
        target: &Target<'_>,
        delivery: Delivery,
        wake_permit: Option<OwnedSemaphorePermit>,
    ) -> Option<Delivery> {
        let Environment {
            clock,
            ownership,
            registry,
            capacity,
            committer,
            ..
        } = &*self.environment;
        // An event in flight may be waiting for a nested call, so neither overload nor a drain stops one.
        let is_nested = matches!(&delivery, Delivery::Work(work) if work.is_nested());
        if !is_nested
            && matches!(&delivery, Delivery::Work(work) if work.is_call())
            && let Err(error) = capacity.check_commit_backlog(committer.get_backlog_bytes())
        {
            delivery.reject(error);
            return None;
        }

        let now = clock.now();
        let class_registry = registry.get_class(target.class.id);
        // While this lock is held the object cannot exit, and its partition cannot be released.
        let mut mailboxes = class_registry.lock_mailboxes();
        let signal = registry.get_host_signal();
        let is_stopped =
            signal == ControlSignal::Abort || (signal == ControlSignal::Drain && !is_nested);
        if is_stopped || ownership.get_state(target.partition) == PartitionState::Remote {
            return Some(delivery);
        }
        let deliver_to = |mailbox: &Mailbox| match delivery {
            Delivery::Work(work) => mailbox.push(work, target.class.settings.limits.mailbox, now),
            Delivery::SendNotification => mailbox.notify_sends(now),
            Delivery::AlarmNotification => mailbox.notify().notify_one(),
        };
        if let Some(mailbox) = mailboxes.get(target.name) {
            deliver_to(mailbox);
            return None;
        }

        let pause = target
            .partition
            .and_then(|partition| ownership.get_pause(partition));
        let mailbox = Arc::new(Mailbox::new(target.partition, pause, now));
        if signal == ControlSignal::Drain {
            mailbox.send_signal(signal, now);
        }
        deliver_to(&mailbox);
        let object = ObjectId {
            class: target.class.id,
            name: target.name.into(),
        };
        mailboxes.insert(object.name.clone(), mailbox.clone());
        drop(mailboxes);
        let task = ObjectTask {
            environment: self.environment.clone(),
            router: self.clone(),
            registry: class_registry,
            object,
            mailbox,
        };
        self.runtime.spawn(task.run(wake_permit));
        None
    }

    /// Returns the class `name` for a call or fetch from an object of `caller_class`.
    fn resolve_nested_target(
        &self,
        caller_class: &Class,
        name: &str,
        context: CallContext,
    ) -> Result<Arc<Class>, CallError> {
        if context.depth > limits::MAX_CALL_DEPTH {
            let message = format!(
                "the limit for calls nested in one another is {}",
                limits::MAX_CALL_DEPTH
            );
            return Err(CallError::new(ErrorCode::TooDeep, message));
        }
        self.environment.classes.get_callable(caller_class, name)
    }
}

impl CallRouter for Dispatcher {
    fn route_call(self: Arc<Self>, caller_class: &Class, caller: Address, call: OutgoingCall) {
        let resolved = self
            .resolve_nested_target(caller_class, &call.target.class, call.call_context)
            .and_then(|class| Ok((Callee::new(class.clone(), &call.method)?, class)));
        let (callee, class) = match resolved {
            Ok(resolved) => resolved,
            Err(error) => return call.completer.complete(error),
        };
        let invocation = Invocation {
            arguments: call.arguments,
            caller: Principal::Object(caller).into(),
            call_context: call.call_context,
            idempotency_key: None,
        };
        let sender = ReplySender::with_metrics(Recipient::Object(call.completer), &class.metrics);
        self.enqueue(
            &class,
            &call.target.name,
            WorkItem::Method(callee, invocation, sender),
        );
    }

    fn route_fetch(
        self: Arc<Self>,
        caller_class: &Class,
        caller: Address,
        outgoing: OutgoingFetch,
    ) {
        let resolved = self
            .resolve_nested_target(caller_class, &outgoing.target.class, outgoing.call_context)
            .and_then(|class| class.check_has_fetch().map(|()| class));
        let class = match resolved {
            Ok(class) => class,
            Err(error) => return outgoing.completer.complete(error),
        };
        let object_principal = Principal::Object(caller);
        // A client's token is valid for one app, so the client remains the caller only within that app.
        let client = match outgoing.client {
            Some(client) if class.site.app == caller_class.site.app => client,
            Some(client) => Client {
                caller: Caller {
                    principal: object_principal,
                    ..client.caller
                },
                ..client
            },
            None => Client {
                caller: object_principal.into(),
                upgrade: None,
            },
        };
        let fetch = Fetch {
            request: outgoing.request,
            client,
            call_context: outgoing.call_context,
        };
        let sender =
            ReplySender::with_metrics(Recipient::Object(outgoing.completer), &class.metrics);
        self.enqueue(
            &class,
            &outgoing.target.name,
            WorkItem::Fetch(fetch.into(), sender),
        );
    }

    fn route_send_notifications(self: Arc<Self>, receivers: &[Address]) {
        for receiver in receivers {
            self.notify_sends(receiver, None);
        }
    }
}

async fn receive_reply<T>(
    receiver: oneshot::Receiver<Result<T, CallError>>,
) -> Result<T, CallError> {
    receiver
        .await
        .unwrap_or_else(|_| Err(CallError::interrupted()))
}
