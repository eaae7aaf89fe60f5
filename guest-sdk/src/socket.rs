//! WebSockets. The host owns them, so they stay open while the object hibernates.
//!
//! ```
//! use dormouse_sdk::http::{Body, Request, Response};
//! use dormouse_sdk::socket::{self, Message, Socket};
//! use dormouse_sdk::{Result, class};
//!
//! #[derive(Default)]
//! pub struct Room;
//!
//! #[class]
//! impl Room {
//!     #[fetch]
//!     fn open(&mut self, request: Request<Body>) -> Result<Response<Body>> {
//!         let (socket, response) = socket::upgrade(&request).accept()?;
//!         socket.send("welcome")?;
//!         Ok(response)
//!     }
//!
//!     #[socket_message]
//!     fn broadcast(&mut self, sender: Socket, message: Message) -> Result<()> {
//!         socket::all().except(&sender).send(message)
//!     }
//! }
//! ```

use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::http::{Body, ClientExtension, Request, Response, StatusCode, header};
use crate::object::Caller;
use crate::runtime::format_type_name;
use crate::runtime::host::sockets as host;
use crate::storage::value;
use crate::{Error, ErrorKind, Result};

/// Identifies a socket's attachment in serialization errors.
const ATTACHMENT_LABEL: &str = "the attachment";

/// A complete WebSocket message. Strings and byte vectors convert to it with `into`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// A UTF-8 text message.
    Text(String),
    /// A binary message.
    Binary(Vec<u8>),
}

impl Message {
    /// Serializes `value` as a JSON text message.
    pub fn from_json(value: &impl Serialize) -> Result<Self> {
        serde_json::to_string(value)
            .map(Self::Text)
            .map_err(|error| {
                Error::with_kind(
                    ErrorKind::WrongType,
                    format!("the message cannot be serialized as JSON: {error}"),
                )
            })
    }

    /// Deserializes the payload from JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let json = match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        };
        serde_json::from_slice(json).map_err(|error| {
            let type_name = format_type_name::<T>();
            let message = format!("the message cannot be parsed from JSON as {type_name}: {error}");
            Error::with_kind(ErrorKind::WrongType, message)
        })
    }

    fn into_host(self) -> host::Message {
        match self {
            Self::Text(text) => host::Message::Text(text),
            Self::Binary(bytes) => host::Message::Binary(bytes),
        }
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Vec<u8>> for Message {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Binary(bytes)
    }
}

/// The close code and reason of a closed socket.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Close {
    /// The close code from the endpoint that closed the socket, or 1006 if the connection was lost.
    pub code: u16,
    /// The reason from the close frame.
    pub reason: String,
}

/// A handle to one of the object's WebSockets. Dropping the handle does not close the socket.
#[derive(Clone, Debug)]
pub struct Socket(pub(crate) Rc<host::Socket>);

impl Socket {
    /// Returns an ID that is unique among the object's sockets. IDs are invalid after a host
    /// restart.
    pub fn id(&self) -> u64 {
        self.0.id()
    }

    /// Sends `message` once the object's earlier writes are durable. Has no effect if the socket is
    /// closed.
    pub fn send(&self, message: impl Into<Message>) -> Result<()> {
        Ok(self.0.send(&message.into().into_host())?)
    }

    /// Closes the socket after flushing queued messages. `code` is 1000, or an application code
    /// from 4000 to 4999.
    pub fn close(&self, code: u16, reason: &str) -> Result<()> {
        Ok(self.0.close(code, reason)?)
    }

    /// Stores `value`, of up to 16 KiB, as the socket's attachment, replacing any existing one. The
    /// attachment survives hibernation.
    pub fn attach<T: Serialize + ?Sized>(&self, value: &T) -> Result<()> {
        Ok(self.0.attach(&value::encode(&ATTACHMENT_LABEL, value)?)?)
    }

    /// Returns the attachment, or `None` if the socket has none.
    pub fn attachment<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.0
            .attachment()
            .map(|bytes| value::decode(&ATTACHMENT_LABEL, &bytes))
            .transpose()
    }

    /// Returns the tags that the socket was accepted with.
    pub fn tags(&self) -> Vec<String> {
        self.0.tags()
    }

    /// Returns the caller that opened the socket.
    pub fn caller(&self) -> Caller {
        Caller::new(self.0.caller())
    }

    /// Returns the approximate size of the send queue in bytes. Above 16 MiB, the host closes the
    /// socket.
    pub fn backlog(&self) -> u64 {
        self.0.backlog()
    }
}

impl PartialEq for Socket {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

/// Returns a builder that accepts `request` as a WebSocket.
pub fn upgrade<B>(request: &Request<B>) -> Upgrade<'_, B> {
    Upgrade {
        request,
        tags: Vec::new(),
        protocol: None,
    }
}

/// The builder returned by [`upgrade`].
#[must_use = "the upgrade has no effect until `accept` is called"]
pub struct Upgrade<'a, B> {
    request: &'a Request<B>,
    tags: Vec<String>,
    protocol: Option<String>,
}

impl<B> Upgrade<'_, B> {
    /// Adds `tag`, which [`tagged`] selects by. A socket can have up to 10 tags.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Selects the subprotocol `protocol` if the client offers it. If this is called several times,
    /// the first match is selected.
    pub fn protocol(mut self, protocol: &str) -> Self {
        if self.protocol.is_none() && self.is_protocol_offered(protocol) {
            self.protocol = Some(protocol.into());
        }
        self
    }

    /// Accepts the socket, which opens when the handler returns the response. Messages sent before
    /// then are queued.
    pub fn accept(self) -> Result<(Socket, Response<Body>)> {
        let Some(client) = self.request.extensions().get::<ClientExtension>() else {
            let message = "only a request that the #[fetch] handler received can be upgraded";
            return Err(Error::with_kind(ErrorKind::NotAllowed, message.into()));
        };
        let mut builder = Response::builder().status(StatusCode::SWITCHING_PROTOCOLS);
        if let Some(protocol) = self.protocol {
            builder = builder.header(header::SEC_WEBSOCKET_PROTOCOL, protocol);
        }
        let response = builder.body(Body::default())?;
        let socket = Socket(Rc::new(host::accept(&client.0, &self.tags)?));
        Ok((socket, response))
    }

    fn is_protocol_offered(&self, protocol: &str) -> bool {
        self.request
            .headers()
            .get_all(header::SEC_WEBSOCKET_PROTOCOL)
            .iter()
            .flat_map(|value| value.to_str().unwrap_or_default().split(','))
            .any(|offered_protocol| offered_protocol.trim() == protocol)
    }
}

/// Selects all of the object's open sockets.
pub fn all() -> Sockets {
    Sockets {
        tag: None,
        excluded_id: None,
    }
}

/// Selects the object's open sockets that have `tag`.
pub fn tagged(tag: impl Into<String>) -> Sockets {
    Sockets {
        tag: Some(tag.into()),
        excluded_id: None,
    }
}

/// A selection of sockets, for broadcast or for iteration from oldest to newest.
#[must_use]
pub struct Sockets {
    tag: Option<String>,
    excluded_id: Option<u64>,
}

impl Sockets {
    /// Excludes `socket` from the selection, replacing any earlier exclusion.
    pub fn except(self, socket: &Socket) -> Self {
        Self {
            excluded_id: Some(socket.id()),
            ..self
        }
    }

    /// Broadcasts `message` to the selected sockets, which share one copy of the payload.
    pub fn send(&self, message: impl Into<Message>) -> Result<()> {
        let message = message.into().into_host();
        Ok(host::broadcast(
            &message,
            self.tag.as_deref(),
            self.excluded_id,
        )?)
    }
}

impl IntoIterator for Sockets {
    type Item = Socket;
    type IntoIter = std::vec::IntoIter<Socket>;

    fn into_iter(self) -> Self::IntoIter {
        let sockets: Vec<_> = host::tagged(self.tag.as_deref())
            .into_iter()
            .filter(|socket| self.excluded_id.is_none_or(|id| id != socket.id()))
            .map(|socket| Socket(Rc::new(socket)))
            .collect();
        sockets.into_iter()
    }
}
