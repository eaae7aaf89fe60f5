//! The items that wait in a mailbox.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::class::Class;
use super::operation::Operation;
use super::reply::ReplySender;
use crate::backend::Key;
use crate::common::clock::MonotonicTime;
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits;
use crate::common::principal::Caller;
use crate::guest::socket::{CloseStatus, ReceivedMessage, Socket};
use crate::guest::{CallContext, Fetch};

pub enum WorkItem {
    Method(Callee, Invocation, ReplySender),
    Operation(Box<Operation>, ReplySender),
    Fetch(Box<Fetch>, ReplySender),
    SocketMessage(ReceivedMessage),
    /// A full mailbox accepts this item, and it never times out.
    SocketClose(Arc<Socket>),
}

/// The inputs of a method call.
#[derive(Default)]
pub struct Invocation {
    pub arguments: Bytes,
    pub caller: Caller,
    pub call_context: CallContext,
    pub idempotency_key: Option<Key>,
}

/// A method, in the version of its class that was current when the call arrived.
pub struct Callee {
    class: Arc<Class>,
    method_index: usize,
}

impl Callee {
    pub fn new(class: Arc<Class>, method: &str) -> Result<Self, CallError> {
        let method_index = class.find_method(method)?;
        Ok(Self {
            class,
            method_index,
        })
    }

    /// Returns the method's index in `running_class`, which may be another version.
    pub fn find_index_in(&self, running_class: &Class) -> Result<usize, CallError> {
        if std::ptr::eq(&*self.class, running_class) {
            return Ok(self.method_index);
        }
        running_class.find_method(self.get_method_name())
    }

    pub fn get_method_name(&self) -> &str {
        &self.class.program.description.methods[self.method_index].name
    }
}

impl WorkItem {
    /// Returns the size that counts toward the mailbox's limit.
    pub(super) fn count_bytes(&self) -> u64 {
        let length = match self {
            Self::Method(_, invocation, _) => invocation.arguments.len(),
            Self::Fetch(fetch, _) => fetch.request.body().get_buffered_length(),
            Self::SocketMessage(received) => received.message.len(),
            Self::Operation(..) | Self::SocketClose(_) => 0,
        };
        length as u64
    }

    pub fn get_call_context(&self) -> CallContext {
        match self {
            Self::Method(_, invocation, _) => invocation.call_context,
            Self::Fetch(fetch, _) => fetch.call_context,
            _ => CallContext::default(),
        }
    }

    /// Whether this is a method call or a fetch. An overloaded host rejects only these.
    pub(super) fn is_call(&self) -> bool {
        matches!(self, Self::Method(..) | Self::Fetch(..))
    }

    /// Whether another object made this call.
    pub(super) fn is_nested(&self) -> bool {
        self.get_call_context().depth > 0
    }

    /// Whether an event that started before `cutoff` may be waiting for this call, and
    /// `running_class` can run it.
    pub(super) fn may_be_awaited(&self, cutoff: MonotonicTime, running_class: &Class) -> bool {
        self.is_nested()
            && self.get_call_context().root_started_at < cutoff
            && self.check_supported(running_class).is_ok()
    }

    /// Fails if `running_class` lacks the method or handler, which a newer version has.
    pub(super) fn check_supported(&self, running_class: &Class) -> Result<(), CallError> {
        match self {
            Self::Method(callee, ..) => callee.find_index_in(running_class).map(drop),
            Self::Fetch(..) => running_class.check_has_fetch(),
            _ => Ok(()),
        }
    }

    /// The error names the limit that the item exceeds.
    pub(super) fn check_size(&self) -> Result<(), String> {
        let Self::Method(_, invocation, _) = self else {
            return Ok(());
        };
        let key_length = invocation
            .idempotency_key
            .as_ref()
            .map_or(0, |key| key.len());
        limits::ARGUMENTS_SIZE.check(invocation.arguments.len() as u64)?;
        limits::IDEMPOTENCY_KEY_SIZE.check(key_length as u64)
    }

    pub fn into_reply_sender(self) -> Option<ReplySender> {
        match self {
            Self::Method(.., sender) | Self::Operation(_, sender) | Self::Fetch(_, sender) => {
                Some(sender)
            }
            Self::SocketMessage(_) | Self::SocketClose(_) => None,
        }
    }

    /// Returns the item if this node must forward it to its object's next owner.
    ///
    /// Work from a peer goes back to that peer, which keeps it in order with its later work.
    pub fn prepare_for_handoff(self) -> Option<Self> {
        match self {
            Self::Method(.., sender) | Self::Operation(_, sender) | Self::Fetch(_, sender)
                if sender.is_peer() =>
            {
                sender.return_to_peer();
                None
            }
            local => local.prepare_for_forwarding(),
        }
    }

    /// Returns the item unless it is a socket event. A socket cannot move to another node, so it closes.
    pub fn prepare_for_forwarding(self) -> Option<Self> {
        if matches!(self, Self::SocketMessage(_) | Self::SocketClose(_)) {
            self.reject(CallError::node_unavailable(
                "the object has moved to another node",
            ));
            return None;
        }
        Some(self)
    }

    /// Fails an item that has not started.
    pub fn reject(self, error: CallError) {
        match self {
            Self::Method(.., sender) | Self::Operation(_, sender) | Self::Fetch(_, sender) => {
                sender.send(Err(error));
            }
            // A message has no reply, so closing the socket is the only way to report its loss.
            Self::SocketMessage(ReceivedMessage { ref socket, .. }) => {
                socket.has_rejected_message.store(true, Relaxed);
                socket.close(match error.code {
                    ErrorCode::Overloaded => {
                        CloseStatus::new(CloseStatus::TRY_AGAIN_LATER, &error.message)
                    }
                    ErrorCode::ShuttingDown => {
                        CloseStatus::new(CloseStatus::GOING_AWAY, &error.message)
                    }
                    ErrorCode::NodeUnavailable => CloseStatus::object_moved(),
                    _ => CloseStatus::object_reset(),
                });
            }
            Self::SocketClose(_) => {}
        }
    }
}
