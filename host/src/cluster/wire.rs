//! The messages on a link: CBOR, each preceded by its length. The serde names are the wire format.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::{SinkExt, Stream, StreamExt};
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use crate::common::body::Body;
use crate::common::clock::{Clock, MonotonicTime};
use crate::common::error::CallError;
use crate::common::limits;
use crate::common::principal::Caller;
use crate::guest::{CallContext, Fetch, RequestId};
use crate::object::{Delivery, Operation, WorkItem};

/// An upper estimate of a message's time in transit between two nodes.
const MAX_TRANSIT_TIME: Duration = Duration::from_millis(50);

const MAX_FRAME_BYTES: usize = 8 * limits::REPLY_SIZE.max.0 as usize;
const RECEIVE_BATCH_SIZE: usize = 256;

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly every request is work")]
pub enum LinkRequest {
    Work(ForwardRequest),
    Ping,
}

#[derive(Serialize, Deserialize)]
pub struct ForwardRequest {
    #[serde(rename = "number")]
    pub sequence: u64,
    /// The partition's epoch in the sender's map.
    pub epoch: i64,
    pub class: i64,
    pub name: Arc<str>,
    #[serde(rename = "task")]
    pub work: ForwardedWork,
}

#[derive(Serialize, Deserialize)]
pub enum ForwardedWork {
    /// The method's name, its arguments, the idempotency key and the origin.
    Method(String, ByteBuf, Option<ByteBuf>, CallOrigin),
    Fetch(Box<ForwardedFetch>),
    Migrate,
    TryMigrations(Arc<[String]>),
    #[serde(rename = "Sends")]
    SendNotification,
}

#[derive(Serialize, Deserialize)]
pub struct ForwardedFetch {
    pub head: RequestHead,
    /// `None` for a streamed body.
    pub body: Option<ByteBuf>,
    pub is_upgrade: bool,
    #[serde(rename = "cause")]
    pub origin: CallOrigin,
}

/// The method, the URL and the headers.
#[derive(Serialize, Deserialize)]
pub struct RequestHead(String, String, HeaderList);

/// The status and the headers.
#[derive(Serialize, Deserialize)]
pub struct ResponseHead(u16, HeaderList);

type HeaderList = Vec<(String, ByteBuf)>;

type TicketId = u64;

#[derive(Serialize, Deserialize)]
pub enum ResponseContent {
    Whole(ByteBuf),
    Streamed(TicketId),
    Socket(TicketId),
}

/// A variant that answers work starts with the sequence number of its request.
#[derive(Serialize, Deserialize)]
pub enum LinkResponse {
    /// An error is a [`CallError`] as JSON.
    Reply(u64, Result<ByteBuf, String>),
    Response(u64, ResponseHead, ResponseContent),
    /// The handler needs the request's streamed body. The response follows later.
    #[serde(rename = "WantsBody")]
    BodyRequested(u64, TicketId),
    #[serde(rename = "HandedBack")]
    Returned(u64),
    Pong,
    /// Sent without a ping, since a ping may be queued behind a large request.
    #[serde(rename = "Alive")]
    Heartbeat,
}

/// The caller; the depth, sender hash and request id of the [`CallContext`]; and the age of its root call.
#[derive(Serialize, Deserialize)]
pub struct CallOrigin(Caller, (u32, u64, Option<RequestId>), Duration);

impl ForwardedWork {
    /// Returns `None` for work that cannot be forwarded.
    pub fn encode(delivery: &Delivery, clock: &Clock) -> Option<Self> {
        let Delivery::Work(work) = delivery else {
            // It wakes the object, which then checks its alarms too.
            return Some(Self::SendNotification);
        };
        match work {
            WorkItem::Method(callee, invocation, _) => Some(Self::Method(
                callee.get_method_name().into(),
                invocation.arguments.to_vec().into(),
                invocation.idempotency_key.as_deref().map(ByteBuf::from),
                CallOrigin::encode(&invocation.caller, invocation.call_context, clock),
            )),
            WorkItem::Fetch(fetch, _) => {
                Some(Self::Fetch(ForwardedFetch::encode(fetch, clock).into()))
            }
            WorkItem::Operation(operation, _) => match &**operation {
                Operation::Migrate => Some(Self::Migrate),
                Operation::TryMigrations(steps) => Some(Self::TryMigrations(steps.clone())),
                _ => None,
            },
            WorkItem::SocketMessage(_) | WorkItem::SocketClose(_) => None,
        }
    }
}

impl ForwardedFetch {
    fn encode(fetch: &Fetch, clock: &Clock) -> Self {
        let request = &fetch.request;
        Self {
            head: RequestHead(
                request.method().to_string(),
                request.uri().to_string(),
                encode_headers(request.headers()),
            ),
            body: match request.body() {
                Body::Buffered(bytes) => Some(bytes.to_vec().into()),
                Body::Streamed(_) => None,
            },
            is_upgrade: fetch.client.upgrade.is_some(),
            origin: CallOrigin::encode(&fetch.client.caller, fetch.call_context, clock),
        }
    }
}

impl RequestHead {
    pub fn into_request(self, body: Body) -> Result<hyper::Request<Body>, CallError> {
        let Self(method, url, headers) = self;
        let builder = hyper::Request::builder().method(&*method).uri(url);
        let mut request = builder.body(body).map_err(|_| CallError::internal())?;
        *request.headers_mut() = decode_headers(headers).ok_or_else(CallError::internal)?;
        Ok(request)
    }
}

impl ResponseHead {
    pub fn new(head: &hyper::http::response::Parts) -> Self {
        Self(head.status.as_u16(), encode_headers(&head.headers))
    }

    pub fn into_response(self, body: Body) -> Result<hyper::Response<Body>, CallError> {
        let Self(status, headers) = self;
        let builder = hyper::Response::builder().status(status);
        let mut response = builder.body(body).map_err(|_| CallError::internal())?;
        *response.headers_mut() = decode_headers(headers).ok_or_else(CallError::internal)?;
        Ok(response)
    }
}

fn encode_headers(headers: &HeaderMap) -> HeaderList {
    headers
        .iter()
        .map(|(name, value)| (name.to_string(), ByteBuf::from(value.as_bytes())))
        .collect()
}

fn decode_headers(headers: HeaderList) -> Option<HeaderMap> {
    headers
        .into_iter()
        .map(|(name, value)| {
            Some((
                HeaderName::try_from(name).ok()?,
                HeaderValue::from_bytes(&value).ok()?,
            ))
        })
        .collect()
}

impl CallOrigin {
    /// Overestimates the age. Otherwise a draining object could mistake a call that is nested in one of
    /// its own for a new call.
    fn encode(caller: &Caller, context: CallContext, clock: &Clock) -> Self {
        let root_age = clock.now().0.saturating_sub(context.root_started_at.0) + MAX_TRANSIT_TIME;
        Self(
            caller.clone(),
            (context.depth, context.sender_hash, context.request_id),
            root_age,
        )
    }

    pub fn decode(self, clock: &Clock) -> (Caller, CallContext) {
        let Self(caller, (depth, sender_hash, request_id), root_age) = self;
        let context = CallContext {
            depth,
            sender_hash,
            request_id,
            root_started_at: MonotonicTime(clock.now().0.saturating_sub(root_age)),
            ..CallContext::default()
        };
        (caller, context)
    }
}

fn create_codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder()
        .max_frame_length(MAX_FRAME_BYTES)
        .new_codec()
}

pub fn read_messages<T: DeserializeOwned>(reader: impl AsyncRead) -> impl Stream<Item = Result<T>> {
    FramedRead::new(reader, create_codec()).map(|frame| Ok(ciborium::from_reader(&frame?[..])?))
}

/// Writes all queued `messages` with one flush, until their channel closes.
pub async fn write_messages<T: Serialize>(
    writer: impl AsyncWrite + Unpin,
    mut messages: UnboundedReceiver<T>,
) -> Result<()> {
    let mut frames = FramedWrite::new(writer, create_codec());
    let mut batch = Vec::new();
    while messages.recv_many(&mut batch, RECEIVE_BATCH_SIZE).await > 0 {
        // The tasks that are ready to run may queue more messages.
        tokio::task::yield_now().await;
        while let Ok(message) = messages.try_recv() {
            batch.push(message);
        }
        for message in batch.drain(..) {
            let mut encoded = Vec::with_capacity(128);
            ciborium::into_writer(&message, &mut encoded)?;
            frames.feed(Bytes::from(encoded)).await?;
        }
        SinkExt::<Bytes>::flush(&mut frames).await?;
    }
    Ok(())
}
