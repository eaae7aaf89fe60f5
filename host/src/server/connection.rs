//! Accepts connections, and serves HTTP/1.1 or HTTP/2 on each.

use std::io;
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::activity::ActivityTracker;
use super::half_close::SharedSocket;
use super::peer::Peer;
use super::response::create_error_response;
use super::router::RequestRouter;
use super::shutdown::ShutdownSignal;
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits;

/// File descriptors reserved for the data file, temporary files and outbound requests.
const RESERVED_DESCRIPTOR_COUNT: u64 = 64;

const REJECTION_TIMEOUT: Duration = Duration::from_secs(1);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A connection whose client stops reading is closed after this multiple of the client timeout.
const STALLED_READER_TIMEOUT_FACTOR: u32 = 4;

/// The interval of HTTP/2 pings, as a multiple of the client timeout.
const PING_INTERVAL_FACTOR: u32 = 2;

const HTTP2_PREFACE_PREFIX: [u8; 4] = *b"PRI ";

/// Drives the hyper `$connection` to completion, and starts its graceful shutdown once `$signal`
/// resolves. The HTTP/1.1 and HTTP/2 connection types share no trait for this.
macro_rules! drive_connection {
    ($connection:expr, $signal:expr) => {{
        let mut connection = pin!($connection);
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = $signal => connection.as_mut().graceful_shutdown(),
        }
        _ = connection.await;
    }};
}

/// Ignores connection errors, which mean that the client disconnected, stalled or sent invalid
/// HTTP.
pub struct ConnectionHandler {
    router: RequestRouter,
    shutdown: ShutdownSignal,
    client_timeout: Duration,
}

impl ConnectionHandler {
    pub fn new(
        router: RequestRouter,
        shutdown: &ShutdownSignal,
        client_timeout: Duration,
    ) -> Arc<Self> {
        Arc::new(Self {
            router,
            shutdown: shutdown.clone(),
            client_timeout,
        })
    }

    /// Runs until the server shuts down.
    pub async fn run_accept_loop(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        let mut shutdown = self.shutdown.subscribe();
        let descriptor_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        loop {
            let result = tokio::select! {
                result = listener.accept() => result,
                () = shutdown.wait_until_triggered() => return,
            };
            let (stream, address) = match result {
                Ok(connection) => connection,
                Err(error) => {
                    // Usually the process is out of descriptors, and an immediate retry would spin.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                }
            };
            // The kernel allocates the lowest free descriptor, so all lower numbers are in use.
            let free_descriptor_count = descriptor_limit.saturating_sub(stream.as_raw_fd() as u64);
            if free_descriptor_count > RESERVED_DESCRIPTOR_COUNT {
                let peer = Peer {
                    address: Some(address.ip().to_canonical()),
                    is_secure: tls.is_some(),
                };
                tokio::spawn(self.clone().serve_tcp(stream, peer, tls.clone()));
            } else if tls.is_none() && free_descriptor_count > RESERVED_DESCRIPTOR_COUNT / 2 {
                let rejection = reject_connection(stream, descriptor_limit);
                tokio::spawn(timeout(REJECTION_TIMEOUT, rejection));
            }
        }
    }

    pub async fn serve_in_process(self: Arc<Self>, stream: DuplexStream) {
        self.serve_http1(stream, None, Peer::default()).await;
    }

    async fn serve_tcp(self: Arc<Self>, stream: TcpStream, peer: Peer, tls: Option<TlsAcceptor>) {
        _ = stream.set_nodelay(true);
        // Makes the kernel drop a client that stops reading its response.
        #[cfg(target_os = "linux")]
        let _ = rustix::net::sockopt::set_tcp_user_timeout(
            &stream,
            (STALLED_READER_TIMEOUT_FACTOR * self.client_timeout).as_millis() as u32,
        );
        if let Some(tls) = tls {
            // Boxed so that the tasks of plaintext connections do not include the TLS state.
            return Box::pin(self.serve_tls(stream, peer, tls)).await;
        }
        let mut prefix = [0; HTTP2_PREFACE_PREFIX.len()];
        let Ok(Ok(1..)) = timeout(self.client_timeout, stream.peek(&mut prefix)).await else {
            return;
        };
        let socket = SharedSocket::new(stream);
        if prefix == HTTP2_PREFACE_PREFIX {
            self.serve_http2(socket, peer).await;
        } else {
            self.serve_http1(socket.clone(), Some(socket), peer).await;
        }
    }

    async fn serve_tls(self: Arc<Self>, stream: TcpStream, peer: Peer, tls: TlsAcceptor) {
        let socket = SharedSocket::new(stream);
        let Ok(Ok(stream)) = timeout(self.client_timeout, tls.accept(socket.clone())).await else {
            return;
        };
        let (_, session) = stream.get_ref();
        if session.alpn_protocol() == Some(b"h2") {
            self.serve_http2(stream, peer).await;
        } else {
            self.serve_http1(stream, Some(socket), peer).await;
        }
    }

    /// `socket` is the TCP socket under `stream`, or `None` for an in-process client.
    async fn serve_http1(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        socket: Option<SharedSocket>,
        peer: Peer,
    ) {
        let client_timeout = self.client_timeout;
        let mut shutdown = self.shutdown.subscribe();
        let service = service_fn(|request| {
            let response = self.router.handle_request(request, peer);
            let socket = socket.as_ref();
            async move {
                let Some(socket) = socket else {
                    return Ok(response.await);
                };
                tokio::select! {
                    biased;
                    response = response => Ok(response.map(|body| socket.fail_on_disconnect(body))),
                    () = socket.wait_for_half_close_timeout(client_timeout) => {
                        Err(io::Error::from(io::ErrorKind::ConnectionAborted))
                    }
                }
            }
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(client_timeout)
            .half_close(true)
            .max_headers(limits::MAX_HEADER_COUNT);
        drive_connection!(
            builder
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades(),
            shutdown.wait_until_triggered()
        );
    }

    async fn serve_http2(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        peer: Peer,
    ) {
        let client_timeout = self.client_timeout;
        let mut shutdown = self.shutdown.subscribe();
        let activity = Arc::new(ActivityTracker::default());
        let service = service_fn(|request| {
            let handler = self.clone();
            let activity = activity.clone();
            async move {
                let response = activity
                    .track_future(handler.router.handle_request(request, peer))
                    .await;
                activity.track_response(response)
            }
            .never_error()
        });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .max_header_list_size(limits::MAX_HEADER_LIST_BYTES)
            .keep_alive_interval(PING_INTERVAL_FACTOR * client_timeout)
            .keep_alive_timeout(client_timeout);
        let connection = async {
            let triggered = pin!(shutdown.wait_until_triggered());
            let idle = pin!(activity.wait_until_idle_for(client_timeout));
            drive_connection!(
                builder.serve_connection(TokioIo::new(stream), service),
                select(triggered, idle).map(drop)
            );
        };
        let stalled = activity.wait_until_idle_for(STALLED_READER_TIMEOUT_FACTOR * client_timeout);
        // Boxed so that the tasks of HTTP/1.1 connections do not include the HTTP/2 state.
        select(Box::pin(connection), Box::pin(stalled)).await;
    }
}

/// Responds to the first request on `stream` with a 503, and closes the connection.
async fn reject_connection(stream: TcpStream, descriptor_limit: u64) {
    let message = format!("the host is at its limit of {descriptor_limit} file descriptors");
    let error = CallError::new(ErrorCode::Overloaded, message).into_retryable();
    let service = service_fn(|_| std::future::ready(create_error_response(&error)).never_error());
    _ = http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
