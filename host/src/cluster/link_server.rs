//! The owner's side of a link. It runs the work that a peer forwards, or returns it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use hyper::StatusCode;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::sync::oneshot;
use tokio::task::unconstrained;

use super::errors::create_link_lost_error;
use super::heartbeat::{HeartbeatMonitor, create_ticker};
use super::peer_fetch::PeerFetch;
use super::router::Router;
use super::tickets::{Ticket, TicketStore};
use super::wire::{
    self, ForwardRequest, ForwardedWork, LinkRequest, LinkResponse, ResponseContent, ResponseHead,
};
use crate::common::body::Body;
use crate::common::error::{CallError, ErrorCode};
use crate::common::ids::ClassId;
use crate::object::{
    Callee, Delivery, Envelope, Invocation, Operation, PeerReply, PendingUpgrade, Recipient,
    ReplySender, WorkItem,
};

/// The peer detects a failure much sooner, and reconnects. This timeout only frees the connection.
const IDLE_LINK_TIMEOUT: Duration = Duration::from_secs(30);

pub struct LinkServer {
    router: Arc<Router>,
    tickets: TicketStore,
}

/// The state of a forwarded request after its delivery.
enum RequestState {
    Answered(PeerReply),
    AwaitingReply,
    AwaitingResponse(Box<PeerFetch>),
}

impl LinkServer {
    pub fn new(router: Arc<Router>) -> Self {
        Self {
            router,
            tickets: TicketStore::default(),
        }
    }

    pub fn redeem_ticket(&self, id: u64) -> Result<Ticket, CallError> {
        self.tickets.redeem(id).ok_or_else(create_link_lost_error)
    }

    /// Returns when the link closes.
    pub async fn serve(&self, stream: impl AsyncRead + AsyncWrite) {
        let (reader, writer) = tokio::io::split(stream);
        let (response_sender, response_receiver) = mpsc::unbounded_channel();
        tokio::select! {
            () = self.read_requests(reader, &response_sender) => {}
            _ = wire::write_messages(writer, response_receiver) => {}
        }
    }

    async fn read_requests(
        &self,
        reader: impl AsyncRead,
        responses: &UnboundedSender<LinkResponse>,
    ) {
        let monitor = HeartbeatMonitor::default();
        let mut ticker = create_ticker();
        let mut requests = pin!(wire::read_messages(monitor.wrap_reader(reader)));
        let mut in_flight = FuturesUnordered::new();
        loop {
            let response = tokio::select! {
                biased;
                _ = ticker.tick() => {
                    if monitor.record_tick() >= IDLE_LINK_TIMEOUT {
                        return;
                    }
                    LinkResponse::Heartbeat
                }
                // Every returned item must precede the next pong.
                Some(response) = unconstrained(in_flight.next()) => response,
                request = requests.next() => match request {
                    Some(Ok(LinkRequest::Ping)) => LinkResponse::Pong,
                    Some(Ok(LinkRequest::Work(request))) => {
                        in_flight.push(self.start_request(request, responses));
                        continue;
                    }
                    Some(Err(_)) | None => return,
                },
            };
            _ = responses.send(response);
        }
    }

    /// Delivers the work before it returns, which preserves the order of the link.
    fn start_request<'a>(
        &'a self,
        request: ForwardRequest,
        responses: &UnboundedSender<LinkResponse>,
    ) -> impl Future<Output = LinkResponse> + use<'a> {
        let sequence = request.sequence;
        let (sender, receiver) = oneshot::channel();
        let state = self
            .deliver(
                request,
                ReplySender::new(Recipient::Peer(sender)),
                responses,
            )
            .unwrap_or_else(|error| RequestState::Answered(error.into()));
        let reply = receiver.map(|reply| reply.unwrap_or_else(|_| CallError::interrupted().into()));
        async move {
            let (reply, upgrade) = match state {
                RequestState::Answered(reply) => (reply, None),
                RequestState::AwaitingReply => (reply.await, None),
                RequestState::AwaitingResponse(fetch) => {
                    Box::pin(fetch.wait_for_reply(sequence, reply, &self.tickets)).await
                }
            };
            self.encode_reply(sequence, reply, upgrade)
        }
    }

    fn deliver(
        &self,
        request: ForwardRequest,
        sender: ReplySender,
        responses: &UnboundedSender<LinkResponse>,
    ) -> Result<RequestState, CallError> {
        let objects = self.router.objects();
        let Some(class) = objects.classes().get_by_id(ClassId(request.class)) else {
            let message = "the object's node does not serve its class";
            return Err(CallError::new(ErrorCode::UnknownClass, message).into_retryable());
        };
        let mut state = RequestState::AwaitingReply;
        let delivery = match request.work {
            ForwardedWork::SendNotification => {
                state = RequestState::Answered(PeerReply::Reply(Ok(Default::default())));
                Delivery::SendNotification
            }
            ForwardedWork::Migrate => {
                Delivery::Work(WorkItem::Operation(Operation::Migrate.into(), sender))
            }
            ForwardedWork::TryMigrations(steps) => Delivery::Work(WorkItem::Operation(
                Operation::TryMigrations(steps).into(),
                sender,
            )),
            ForwardedWork::Method(method, arguments, idempotency_key, origin) => {
                let (caller, call_context) = origin.decode(objects.clock());
                let invocation = Invocation {
                    arguments: arguments.into_vec().into(),
                    caller,
                    call_context,
                    idempotency_key: idempotency_key.map(|key| key[..].into()),
                };
                let callee = Callee::new(class.clone(), &method)?;
                Delivery::Work(WorkItem::Method(callee, invocation, sender))
            }
            ForwardedWork::Fetch(forwarded) => {
                let (peer_fetch, fetch) = PeerFetch::new(*forwarded, responses, objects)?;
                state = RequestState::AwaitingResponse(peer_fetch.into());
                Delivery::Work(WorkItem::Fetch(fetch.into(), sender))
            }
        };
        let envelope = Envelope {
            class,
            name: request.name,
            delivery,
        };
        if self.router.try_accept(request.epoch, envelope) {
            Ok(state)
        } else {
            Ok(RequestState::Answered(PeerReply::Returned))
        }
    }

    fn encode_reply(
        &self,
        sequence: u64,
        reply: PeerReply,
        upgrade: Option<PendingUpgrade>,
    ) -> LinkResponse {
        match reply {
            PeerReply::Returned => LinkResponse::Returned(sequence),
            PeerReply::Reply(Ok(json)) => LinkResponse::Reply(sequence, Ok(Vec::from(json).into())),
            PeerReply::Reply(Err(error)) => {
                LinkResponse::Reply(sequence, Err(serde_json::json!(error).to_string()))
            }
            PeerReply::Response(response) => {
                let (head, body) = response.into_parts();
                let upgrade = upgrade.filter(|_| head.status == StatusCode::SWITCHING_PROTOCOLS);
                let content = match (upgrade, body) {
                    (Some(upgrade), _) => {
                        ResponseContent::Socket(self.tickets.issue(Ticket::Socket(upgrade)))
                    }
                    (None, Body::Buffered(bytes)) => {
                        ResponseContent::Whole(Vec::from(bytes).into())
                    }
                    (None, streamed) => {
                        ResponseContent::Streamed(self.tickets.issue(Ticket::Download(streamed)))
                    }
                };
                LinkResponse::Response(sequence, ResponseHead::new(&head), content)
            }
        }
    }
}
