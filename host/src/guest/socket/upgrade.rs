//! Passes an accepted socket to the connection that requested it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::handle::Socket;

/// One client's pending WebSocket upgrade request, which can be accepted at most once.
pub struct Upgrade(Mutex<Option<oneshot::Sender<AcceptedSocket>>>);

pub enum AcceptedSocket {
    Local(Arc<Socket>),
    Remote(Tunnel),
}

/// A connection to the node that owns the socket.
pub struct Tunnel {
    pub stream: reqwest::Upgraded,
    pub link_closed: tokio_util::sync::CancellationToken,
}

impl Upgrade {
    pub fn new() -> (Arc<Self>, oneshot::Receiver<AcceptedSocket>) {
        let (sender, receiver) = oneshot::channel();
        (Arc::new(Self(Mutex::new(Some(sender)))), receiver)
    }

    /// Accepts the request with a socket on another node. Drops `tunnel` if the client has
    /// disconnected.
    pub fn accept_remote(&self, tunnel: Tunnel) {
        if let Some(sender) = self.0.lock().take() {
            _ = sender.send(AcceptedSocket::Remote(tunnel));
        }
    }

    /// Returns `false` if the client has disconnected, or the request was already accepted.
    pub fn accept_local(&self, socket: &Arc<Socket>) -> bool {
        self.0
            .lock()
            .take()
            .is_some_and(|sender| sender.send(AcceptedSocket::Local(socket.clone())).is_ok())
    }
}
