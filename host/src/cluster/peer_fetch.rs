//! The owner's side of a fetch that a peer has forwarded.

use std::io;
use std::pin::pin;

use futures::TryFutureExt;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::heartbeat::fail_when_stalled;
use super::tickets::{Ticket, TicketStore};
use super::wire::{ForwardedFetch, LinkResponse};
use crate::common::body::Body;
use crate::common::error::CallError;
use crate::guest::{Client, Fetch};
use crate::object::{ObjectRuntime, PeerReply, PendingUpgrade};

/// A forwarded fetch that has no response yet.
pub struct PeerFetch {
    responses: UnboundedSender<LinkResponse>,
    /// Resolves when the handler first reads a streamed body.
    body_requested: oneshot::Receiver<()>,
    /// Closed if the body is not streamed, or once the handler has dropped it.
    body_sender: oneshot::Sender<Body>,
    upgrade: Option<PendingUpgrade>,
}

impl PeerFetch {
    /// Also returns the request for the fetch handler.
    pub fn new(
        forwarded: ForwardedFetch,
        responses: &UnboundedSender<LinkResponse>,
        objects: &ObjectRuntime,
    ) -> Result<(Self, Fetch), CallError> {
        let (request_body, body_requested) = oneshot::channel();
        let (body_sender, body_receiver) = oneshot::channel::<Body>();
        let link = responses.clone();
        let upload = async move {
            _ = request_body.send(());
            let body = body_receiver.await.map_err(|_| {
                io::Error::other("the forwarding node did not send the request's body")
            })?;
            let link_closed = async move { link.closed().await };
            Ok(fail_when_stalled(link_closed, body.into_chunks()))
        };
        let request = forwarded.head.into_request(match forwarded.body {
            Some(bytes) => Body::Buffered(bytes.into_vec().into()),
            None => Body::streamed(upload.try_flatten_stream()),
        })?;
        let (pending_upgrade, upgrade) = forwarded
            .is_upgrade
            .then(|| PendingUpgrade::new(objects.dispatcher()))
            .unzip();
        let (caller, call_context) = forwarded.origin.decode(objects.clock());
        let fetch = Fetch {
            request,
            client: Client { caller, upgrade },
            call_context,
        };
        let peer_fetch = Self {
            responses: responses.clone(),
            body_requested,
            body_sender,
            upgrade: pending_upgrade,
        };
        Ok((peer_fetch, fetch))
    }

    /// Requests the body from the peer if the handler may read it. Returns `reply`, with the
    /// WebSocket that the handler may have accepted.
    pub async fn wait_for_reply(
        self,
        sequence: u64,
        reply: impl Future<Output = PeerReply>,
        tickets: &TicketStore,
    ) -> (PeerReply, Option<PendingUpgrade>) {
        let mut reply = pin!(futures::future::maybe_done(reply));
        tokio::select! {
            biased;
            () = &mut reply => {}
            Ok(()) = self.body_requested => {}
        }
        // A handler may continue to read after it has responded.
        let may_read_body = matches!(
            reply.as_mut().output_mut(),
            None | Some(PeerReply::Response(_))
        );
        if may_read_body && !self.body_sender.is_closed() {
            let ticket = tickets.issue(Ticket::Upload(self.body_sender));
            _ = self
                .responses
                .send(LinkResponse::BodyRequested(sequence, ticket));
        }
        reply.as_mut().await;
        let reply = reply
            .take_output()
            .unwrap_or_else(|| CallError::internal().into());
        (reply, self.upgrade)
    }
}
