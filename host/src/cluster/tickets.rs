//! Tickets that match an extra connection from a peer with its stream or WebSocket.
//!
//! Heads and buffered bodies travel on the link, in order with the calls. For a stream or a socket the
//! owner issues a ticket, which the peer redeems on a new connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::common::body::Body;
use crate::object::PendingUpgrade;

const TICKET_LIFETIME: Duration = Duration::from_secs(10);

pub enum Ticket {
    /// Receives the body of a request.
    Upload(oneshot::Sender<Body>),
    /// The body of a response.
    Download(Body),
    Socket(PendingUpgrade),
}

#[derive(Clone, Default)]
pub struct TicketStore {
    tickets: Arc<Mutex<HashMap<u64, Ticket>>>,
}

impl TicketStore {
    /// Returns the ticket's id. A ticket that is not redeemed in time is dropped.
    pub fn issue(&self, ticket: Ticket) -> u64 {
        let id = fastrand::u64(..);
        self.tickets.lock().insert(id, ticket);
        let store = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(TICKET_LIFETIME).await;
            drop(store.redeem(id));
        });
        id
    }

    pub fn redeem(&self, id: u64) -> Option<Ticket> {
        self.tickets.lock().remove(&id)
    }
}
