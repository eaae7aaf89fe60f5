//! Puts a turn's calls, sends and other effects behind the output gate.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use super::error_log::ErrorLog;
use super::in_flight::InFlightEvents;
use crate::backend::{MessageChange, SendState};
use crate::common::ids::{Address, ObjectId};
use crate::guest::{CallContext, OutgoingCall, OutgoingFetch, Output};
use crate::object::class::Class;
use crate::object::environment::Environment;
use crate::object::output_gate::OutputGate;
use crate::storage::truncate_error;

/// Delivers an object's outputs to other objects. The methods run on any thread, and do not block.
pub trait CallRouter: Send + Sync {
    fn route_call(self: Arc<Self>, caller_class: &Class, caller: Address, call: OutgoingCall);

    fn route_fetch(self: Arc<Self>, caller_class: &Class, caller: Address, fetch: OutgoingFetch);

    /// Notifies each of `receivers` that a send to it has committed.
    fn route_send_notifications(self: Arc<Self>, receivers: &[Address]);
}

pub struct OutputEmitter<'a> {
    environment: &'a Environment,
    router: &'a Arc<dyn CallRouter>,
    class: &'a Arc<Class>,
    gate: &'a OutputGate,
    object_name: Arc<str>,
    /// Identifies this object to its callees, which start the calls of one caller in order.
    sender_hash: u64,
}

impl<'a> OutputEmitter<'a> {
    pub fn new(
        environment: &'a Environment,
        router: &'a Arc<dyn CallRouter>,
        class: &'a Arc<Class>,
        gate: &'a OutputGate,
        object: &ObjectId,
    ) -> Self {
        Self {
            environment,
            router,
            class,
            gate,
            object_name: object.name.clone(),
            sender_hash: BuildHasherDefault::<DefaultHasher>::new().hash_one(object),
        }
    }

    pub fn emit(&self, output: Output, in_flight: &InFlightEvents) {
        match output {
            Output::Effect(effect) | Output::Socket(effect) => self.gate.enqueue_effect(effect),
            Output::Call(mut call) => {
                call.call_context = self.create_child_context(call.call_context, in_flight);
                self.enqueue_routing(move |router, class, caller| {
                    router.route_call(class, caller, *call)
                });
            }
            Output::Fetch(mut fetch) => {
                fetch.call_context = self.create_child_context(fetch.call_context, in_flight);
                self.enqueue_routing(move |router, class, caller| {
                    router.route_fetch(class, caller, *fetch)
                });
            }
        }
    }

    /// Parks each new send in `changes` that cannot be delivered. Returns the receivers of the others.
    pub fn validate_sends(
        &self,
        changes: &mut [MessageChange],
        log: &ErrorLog<'_>,
    ) -> Vec<Address> {
        let mut receivers = Vec::new();
        for change in changes {
            let MessageChange::InsertSend(send) = change else {
                continue;
            };
            let target_class = self
                .environment
                .classes
                .get_callable(self.class, &send.to.class);
            if let Err(error) = target_class.and_then(|class| class.find_method(&send.method)) {
                log.write(&format!("a send of {} is parked: {error}", send.method));
                send.status.state = SendState::Parked;
                send.status.error = Some(truncate_error(&error.message));
            } else if receivers.last() != Some(&send.to) {
                receivers.push(send.to.clone());
            }
        }
        receivers
    }

    pub fn emit_send_notifications(&self, receivers: Vec<Address>) {
        if !receivers.is_empty() {
            let router = self.router.clone();
            self.gate
                .enqueue_effect(move || router.route_send_notifications(&receivers));
        }
    }

    fn enqueue_routing(
        &self,
        route: impl FnOnce(Arc<dyn CallRouter>, &Class, Address) + Send + 'static,
    ) {
        let router = self.router.clone();
        let class = self.class.clone();
        let caller = Address {
            class: class.name.clone(),
            name: self.object_name.clone(),
        };
        self.gate
            .enqueue_effect(move || route(router, &class, caller));
    }

    /// The child has `depth + 1` while the event of `parent` is in flight. Otherwise no caller waits for
    /// it, so it starts a new chain at depth 1.
    fn create_child_context(&self, parent: CallContext, in_flight: &InFlightEvents) -> CallContext {
        let mut child = CallContext {
            sender_hash: self.sender_hash,
            ..parent
        };
        if in_flight.contains(parent.event_id) {
            child.depth += 1;
        } else {
            child.depth = 1;
            child.root_started_at = self.environment.clock.now();
        }
        child
    }
}
