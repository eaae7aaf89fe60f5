//! The input of a turn, and the outcome that the guest reports for it.

use std::sync::Arc;

use bytes::Bytes;

use super::call_context::{CallContext, EventId};
use super::completion::IoId;
use super::socket::{ReceivedMessage, Socket, Upgrade};
use crate::backend::Alarm;
use crate::common::body::Body;
use crate::common::principal::Caller;

pub enum Event<'a> {
    Construct(EventId),
    Call {
        id: EventId,
        /// The index of the method in the class's description.
        method: usize,
        arguments: &'a [u8],
    },
    Alarm(EventId, &'a Alarm),
    Fetch(EventId, Box<Fetch>),
    Message(EventId, ReceivedMessage),
    Close(EventId, Arc<Socket>),
    Completion(IoId),
}

/// The guest's reply to an event.
pub enum Outcome {
    Returned(Bytes),
    Responded(Box<hyper::Response<Body>>),
    Failed {
        message: String,
        /// The error value, which should be JSON but has not been validated.
        data: String,
    },
    BadArguments(String),
}

/// A request for a fetch handler.
pub struct Fetch {
    pub request: hyper::Request<Body>,
    pub client: Client,
    pub call_context: CallContext,
}

/// The origin of a request. A guest that forwards the request can forward this with it.
#[derive(Clone)]
pub struct Client {
    pub caller: Caller,
    /// `Some` if the request is a WebSocket upgrade.
    pub upgrade: Option<Arc<Upgrade>>,
}
