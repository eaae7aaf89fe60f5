//! The forwarding node's state for one link. A single connection carries all calls and fetches to a
//! peer, so they arrive in order.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use tokio::sync::{mpsc, oneshot};

use super::link_streams::{LinkStreams, PeerEndpoint};
use super::wire::{ForwardRequest, ForwardedWork, LinkRequest, LinkResponse};
use crate::common::clock::Clock;
use crate::common::error::CallError;
use crate::object::{Delivery, Envelope, Reply, ReplySender, WorkItem};

/// An envelope on its way to the owner of its partition.
pub struct RoutedItem {
    /// Increases in the order in which this node accepted the items.
    pub sequence: u64,
    pub envelope: Envelope,
    pub partition: usize,
    /// The partition's epoch when the item was last sent.
    pub epoch: i64,
    pub accepted_at: Instant,
}

impl RoutedItem {
    /// Notifications have no caller, and are retried until they are delivered.
    pub fn is_notification(&self) -> bool {
        !matches!(self.envelope.delivery, Delivery::Work(_))
    }

    pub fn reject(self, error: CallError) {
        self.envelope.delivery.reject(error);
    }
}

/// What the router must do after a response.
pub enum LinkEvent {
    /// The peer has not started the item, and no longer accepts work for its partition.
    Returned(RoutedItem),
    Replied(ReplySender, Reply),
}

pub struct Link {
    streams: LinkStreams,
    requests: mpsc::UnboundedSender<LinkRequest>,
    /// The requests that await a response, keyed by sequence number.
    unanswered: HashMap<u64, RoutedItem>,
    pending_pings: VecDeque<oneshot::Sender<()>>,
}

impl Link {
    pub fn new(streams: LinkStreams, requests: mpsc::UnboundedSender<LinkRequest>) -> Self {
        Self {
            streams,
            requests,
            unanswered: HashMap::new(),
            pending_pings: VecDeque::new(),
        }
    }

    pub fn peer(&self) -> &PeerEndpoint {
        &self.streams.peer
    }

    pub fn is_idle(&self) -> bool {
        self.unanswered.is_empty()
    }

    pub fn send(&mut self, item: RoutedItem, clock: &Clock) {
        let Some(work) = ForwardedWork::encode(&item.envelope.delivery, clock) else {
            let message = "the object has just moved to another node";
            return item.reject(CallError::node_unavailable(message).into_retryable());
        };
        _ = self.requests.send(LinkRequest::Work(ForwardRequest {
            sequence: item.sequence,
            epoch: item.epoch,
            class: item.envelope.class.id.0,
            name: item.envelope.name.clone(),
            work,
        }));
        self.unanswered.insert(item.sequence, item);
    }

    /// The receiver resolves when the peer answers or the link closes.
    pub fn send_ping(&mut self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        _ = self.requests.send(LinkRequest::Ping);
        self.pending_pings.push_back(sender);
        receiver
    }

    pub fn handle_response(&mut self, response: LinkResponse) -> Option<LinkEvent> {
        match response {
            LinkResponse::Heartbeat => {}
            LinkResponse::Pong => _ = self.pending_pings.pop_front()?.send(()),
            LinkResponse::Returned(sequence) => {
                return self.unanswered.remove(&sequence).map(LinkEvent::Returned);
            }
            LinkResponse::Reply(sequence, reply) => {
                let sender = self.take_work(sequence)?.into_reply_sender()?;
                let reply = match reply {
                    Ok(json) => Ok(json.into_vec().into()),
                    Err(json) => {
                        Err(serde_json::from_str(&json).unwrap_or_else(|_| CallError::internal()))
                    }
                };
                return Some(LinkEvent::Replied(sender, reply));
            }
            LinkResponse::Response(sequence, head, content) => {
                if let WorkItem::Fetch(fetch, sender) = self.take_work(sequence)? {
                    self.streams
                        .relay_response(head, content, fetch.client.upgrade, sender);
                }
            }
            LinkResponse::BodyRequested(sequence, ticket) => {
                let delivery = &mut self.unanswered.get_mut(&sequence)?.envelope.delivery;
                if let Delivery::Work(WorkItem::Fetch(fetch, _)) = delivery {
                    self.streams
                        .upload_body(ticket, std::mem::take(fetch.request.body_mut()));
                }
            }
        }
        None
    }

    /// Cancels the link's streams, and returns the items that have no answer.
    pub fn close(self) -> impl Iterator<Item = RoutedItem> {
        self.streams.peer.link_closed.cancel();
        self.unanswered.into_values()
    }

    fn take_work(&mut self, sequence: u64) -> Option<WorkItem> {
        match self.unanswered.remove(&sequence)?.envelope.delivery {
            Delivery::Work(work) => Some(work),
            Delivery::SendNotification | Delivery::AlarmNotification => None,
        }
    }
}
