//! The destination of a call's reply.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use tokio::sync::oneshot;

use crate::common::body::Body;
use crate::common::error::CallError;
use crate::common::metrics::ClassMetrics;
use crate::guest::{Completer, Completion};

/// A method's result as JSON.
pub type Reply = Result<Bytes, CallError>;

pub type Response = hyper::Response<Body>;

pub enum Recipient {
    /// A client that called a method or an operation.
    CallClient(oneshot::Sender<Reply>),
    /// A client that made a request of a fetch handler.
    FetchClient(oneshot::Sender<Result<Response, CallError>>),
    /// Pending I/O of an object on this host.
    Object(Completer),
    /// The node that forwarded the work.
    Peer(oneshot::Sender<PeerReply>),
}

pub enum PeerReply {
    Reply(Reply),
    Response(Box<Response>),
    /// The work has not started, and its partition is moving. The peer forwards it to the next owner.
    Returned,
}

impl From<CallError> for PeerReply {
    fn from(error: CallError) -> Self {
        Self::Reply(Err(error))
    }
}

pub struct ReplySender {
    recipient: Recipient,
    meter: Option<Meter>,
}

struct Meter {
    metrics: Arc<ClassMetrics>,
    started_at: Instant,
}

impl ReplySender {
    /// The reply does not count in the metrics.
    pub fn new(recipient: Recipient) -> Self {
        Self {
            recipient,
            meter: None,
        }
    }

    /// The reply counts in `metrics`, with its latency from now.
    pub fn with_metrics(recipient: Recipient, metrics: &Arc<ClassMetrics>) -> Self {
        let meter = Meter {
            metrics: metrics.clone(),
            started_at: Instant::now(),
        };
        Self {
            recipient,
            meter: Some(meter),
        }
    }

    pub fn send(self, reply: Reply) {
        self.record_metrics(reply.as_ref().err());
        match self.recipient {
            Recipient::CallClient(client) => _ = client.send(reply),
            Recipient::FetchClient(client) => {
                _ = client.send(reply.map(|json| Response::new(Body::Buffered(json))));
            }
            Recipient::Object(completer) => {
                completer.complete(reply.map_or_else(Completion::from, Completion::Bytes));
            }
            Recipient::Peer(peer) => _ = peer.send(PeerReply::Reply(reply)),
        }
    }

    pub fn send_response(self, response: Box<Response>) {
        self.record_metrics(None);
        match self.recipient {
            Recipient::CallClient(client) => _ = client.send(Err(CallError::internal())),
            Recipient::FetchClient(client) => _ = client.send(Ok(*response)),
            Recipient::Object(completer) => completer.complete(Completion::Response(response)),
            Recipient::Peer(peer) => _ = peer.send(PeerReply::Response(response)),
        }
    }

    pub(super) fn is_peer(&self) -> bool {
        matches!(self.recipient, Recipient::Peer(_))
    }

    pub(super) fn return_to_peer(self) {
        if let Recipient::Peer(peer) = self.recipient {
            _ = peer.send(PeerReply::Returned);
        }
    }

    fn record_metrics(&self, error: Option<&CallError>) {
        if let Some(Meter {
            metrics,
            started_at,
        }) = &self.meter
        {
            metrics.record_reply(
                started_at.elapsed().as_secs_f64(),
                error.map(|error| error.code),
            );
        }
    }
}
