//! The forwarding node's extra connections to an owner: one for each streamed body or WebSocket.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use hyper::{Method, StatusCode, header};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::errors::create_link_lost_error;
use super::heartbeat::fail_when_stalled;
use super::peer_client::PeerClient;
use super::wire::{ResponseContent, ResponseHead};
use crate::common::body::Body;
use crate::common::error::CallError;
use crate::guest::socket::{Tunnel, Upgrade};
use crate::object::ReplySender;

/// The client's own handshake ends at this node, so the key of the tunnel's handshake is arbitrary.
const TUNNEL_WEBSOCKET_KEY: &str = "AAAAAAAAAAAAAAAAAAAAAA==";

/// The node at the other end of a link.
#[derive(Clone)]
pub struct PeerEndpoint {
    pub url: String,
    /// Cancelled when the link closes.
    pub link_closed: CancellationToken,
}

pub struct LinkStreams {
    pub client: PeerClient,
    pub peer: PeerEndpoint,
    /// Tracks the bodies in transit, which a shutdown waits for.
    pub tracker: TaskTracker,
}

impl LinkStreams {
    /// The fetch handler sees a failure as an error in its request's body.
    pub fn upload_body(&self, ticket: u64, body: Body) {
        let upload = self
            .create_ticket_request(Method::POST, ticket)
            .body(body)
            .send();
        self.tracker.spawn(
            self.peer
                .link_closed
                .clone()
                .run_until_cancelled_owned(upload),
        );
    }

    /// Sends the response to `sender`, after opening the connection that `content` requires, if any.
    pub fn relay_response(
        &self,
        head: ResponseHead,
        content: ResponseContent,
        upgrade: Option<Arc<Upgrade>>,
        sender: ReplySender,
    ) {
        let respond = move |body: Result<Body, CallError>| match body
            .and_then(|body| head.into_response(body))
        {
            Ok(response) => sender.send_response(response.into()),
            Err(error) => sender.send(Err(error)),
        };
        let request = match content {
            ResponseContent::Whole(bytes) => {
                return respond(Ok(Body::Buffered(bytes.into_vec().into())));
            }
            ResponseContent::Streamed(ticket) => self.create_ticket_request(Method::GET, ticket),
            ResponseContent::Socket(ticket) => self
                .create_ticket_request(Method::GET, ticket)
                .header(header::CONNECTION, "upgrade")
                .header(header::UPGRADE, "websocket")
                .header(header::SEC_WEBSOCKET_VERSION, "13")
                .header(header::SEC_WEBSOCKET_KEY, TUNNEL_WEBSOCKET_KEY),
        };
        let link_closed = self.peer.link_closed.clone();
        let tracker_token = self.tracker.token();
        tokio::spawn(async move {
            let connect = redeem_ticket(request, upgrade, link_closed.clone());
            let result = link_closed.run_until_cancelled(connect).await;
            respond(match result.context("the link has closed").flatten() {
                Ok(body) => body.map(|body| body.with_guard(tracker_token)),
                Err(cause) => {
                    tracing::warn!("cannot get a response from the object's node: {cause:#}");
                    Err(create_link_lost_error())
                }
            });
        });
    }

    fn create_ticket_request(&self, method: Method, ticket: u64) -> reqwest::RequestBuilder {
        self.client.create_request(
            method,
            &self.peer.url,
            &format!("/admin/peer/tickets/{ticket}"),
        )
    }
}

/// The inner error is the owner's answer. The outer error is a failure to get an answer.
async fn redeem_ticket(
    request: reqwest::RequestBuilder,
    upgrade: Option<Arc<Upgrade>>,
    link_closed: CancellationToken,
) -> Result<Result<Body, CallError>> {
    let response = request.send().await?;
    match (response.status(), upgrade) {
        (StatusCode::OK, _) => Ok(Ok(stream_response_body(response, link_closed))),
        (StatusCode::SWITCHING_PROTOCOLS, Some(upgrade)) => {
            let stream = response.upgrade().await?;
            upgrade.accept_remote(Tunnel {
                stream,
                link_closed,
            });
            Ok(Ok(Body::default()))
        }
        (status, _) => {
            let error = CallError::from_response(&response.bytes().await?);
            error
                .map(Err)
                .with_context(|| format!("it answered {status} with no Dormouse error"))
        }
    }
}

/// The body fails if it stalls after `link_closed` is cancelled.
pub fn stream_response_body(response: reqwest::Response, link_closed: CancellationToken) -> Body {
    let chunks = response.bytes_stream().map_err(io::Error::other);
    Body::Streamed(fail_when_stalled(
        link_closed.cancelled_owned(),
        Box::pin(chunks),
    ))
}
