//! The WebSocket that a fetch handler may accept, until a connection takes it.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::dispatcher::Dispatcher;
use crate::guest::socket::{AcceptedSocket, CloseStatus, Upgrade};

/// Dropping it closes a socket that was accepted, and dispatches the close event to its object.
pub struct PendingUpgrade {
    dispatcher: Arc<Dispatcher>,
    accepted: oneshot::Receiver<AcceptedSocket>,
}

impl PendingUpgrade {
    /// The [`Upgrade`] accompanies the request to the handler.
    pub fn new(dispatcher: &Arc<Dispatcher>) -> (Self, Arc<Upgrade>) {
        let (upgrade, accepted) = Upgrade::new();
        let pending = Self {
            dispatcher: dispatcher.clone(),
            accepted,
        };
        (pending, upgrade)
    }

    /// The handler cannot accept the socket after this call.
    pub fn take_accepted(&mut self) -> Option<AcceptedSocket> {
        self.accepted.close();
        self.accepted.try_recv().ok()
    }
}

impl Drop for PendingUpgrade {
    fn drop(&mut self) {
        if let Some(AcceptedSocket::Local(socket)) = self.take_accepted() {
            socket.close(CloseStatus::new(CloseStatus::ABNORMAL_CLOSURE, ""));
            self.dispatcher.dispatch_socket_close(socket);
        }
    }
}
