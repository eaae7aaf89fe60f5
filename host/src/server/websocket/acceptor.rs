//! Starts the task of each WebSocket that a fetch handler accepts.

use std::sync::Arc;
use std::time::Duration;

use hyper::HeaderMap;

use super::connection::serve_socket;
use super::handshake::Handshake;
use super::tunnel::run_tunnel;
use crate::common::error::{CallError, ErrorCode};
use crate::guest::socket::AcceptedSocket;
use crate::object::{ObjectRuntime, PendingUpgrade};
use crate::server::response::Response;
use crate::server::revocation::Credential;
use crate::server::shutdown::ShutdownSignal;

#[derive(Clone)]
pub struct SocketAcceptor {
    objects: Arc<ObjectRuntime>,
    shutdown: ShutdownSignal,
    ping_interval: Option<Duration>,
}

impl SocketAcceptor {
    pub fn new(
        objects: &Arc<ObjectRuntime>,
        shutdown: &ShutdownSignal,
        ping_interval: Option<Duration>,
    ) -> Self {
        Self {
            objects: objects.clone(),
            shutdown: shutdown.clone(),
            ping_interval,
        }
    }

    /// Converts a handler's 1xx response, which has `headers`, into a WebSocket. `pending_socket`
    /// is `None` if the request was not a handshake.
    pub fn complete_handshake(
        &self,
        pending_socket: Option<(Handshake, PendingUpgrade)>,
        headers: HeaderMap,
        credential: Option<Credential>,
    ) -> Result<Response, CallError> {
        let create_error = || {
            CallError::new(
                ErrorCode::MethodError,
                "the handler returned a 1xx status and accepted no socket",
            )
        };
        let (handshake, mut pending_upgrade) = pending_socket.ok_or_else(create_error)?;
        let (response, on_upgrade) = handshake.accept(headers)?;
        let accepted_socket = pending_upgrade.take_accepted().ok_or_else(create_error)?;
        let shutdown = self.shutdown.subscribe();
        match accepted_socket {
            AcceptedSocket::Local(socket) => tokio::spawn(serve_socket(
                self.objects.clone(),
                socket,
                on_upgrade,
                self.ping_interval,
                credential,
                shutdown,
            )),
            AcceptedSocket::Remote(tunnel) => {
                tokio::spawn(run_tunnel(tunnel, on_upgrade, credential, shutdown))
            }
        };
        Ok(response)
    }
}
