//! The connection of a WebSocket whose object is on this host. Pings, close frames and heartbeats
//! are handled without waking the object.

use std::future::poll_fn;
use std::io;
use std::mem::{self, MaybeUninit};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tungstenite::error::ProtocolError;
use tungstenite::protocol::{Role, WebSocketConfig, WebSocketContext};
use tungstenite::{Error, Message as ParsedMessage};

use super::frame_tracker::FrameTracker;
use super::keep_alive::{KeepAlive, KeepAliveAction};
use crate::common::clock::{LazyTimer, MonotonicTime};
use crate::common::error::CallError;
use crate::common::limits::SOCKET_MESSAGE_SIZE;
use crate::common::principal::Principal;
use crate::guest::socket::{CloseStatus, Frame, Message, Socket};
use crate::object::ObjectRuntime;
use crate::server::body::UNMETERED_BYTES;
use crate::server::revocation::Credential;
use crate::server::shutdown::ShutdownListener;

/// How long a closing socket waits for its peer to read more bytes or to disconnect.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// Small, because every idle socket retains a buffer of this size.
const READ_BUFFER_BYTES: usize = 2048;

const DISCARD_BUFFER_BYTES: usize = 16 << 10;

struct SocketConnection {
    objects: Arc<ObjectRuntime>,
    socket: Arc<Socket>,
    stream: TokioIo<Upgraded>,
    parser: WebSocketContext,
    received_frames: FrameTracker,
    /// Reserves memory for the incomplete message that `parser` has buffered.
    buffer_permit: Option<OwnedSemaphorePermit>,
    /// Whether the peer has sent or read any bytes since this flag was last cleared.
    has_peer_activity: bool,
    /// Whether the last write left frames in the socket's queue.
    is_write_blocked: bool,
}

/// Serves `socket` until it closes, and then dispatches the close event to its object.
pub async fn serve_socket(
    objects: Arc<ObjectRuntime>,
    socket: Arc<Socket>,
    on_upgrade: OnUpgrade,
    ping_interval: Option<Duration>,
    credential: Option<Credential>,
    mut shutdown: ShutdownListener,
) {
    let Ok(stream) = on_upgrade.await.map(TokioIo::new) else {
        socket.close(create_dropped_close());
        objects.dispatcher().dispatch_socket_close(socket);
        return;
    };
    let class = objects.classes().get_by_id(socket.object.class);
    let socket_gauge = class
        .map(|class| class.metrics.sockets.clone())
        .unwrap_or_default();
    let mut connection = SocketConnection {
        objects,
        socket,
        stream,
        parser: create_parser(),
        received_frames: FrameTracker::default(),
        buffer_permit: None,
        has_peer_activity: false,
        is_write_blocked: false,
    };

    socket_gauge.inc();
    let close = tokio::select! {
        biased;
        close = connection.run_until_closed(ping_interval) => close,
        () = shutdown.wait_until_triggered() => create_shutdown_close(),
        () = Credential::wait_until_revoked(credential) => CloseStatus::token_revoked(),
    };
    socket_gauge.dec();

    let is_disconnected = close.code == CloseStatus::ABNORMAL_CLOSURE;
    connection.socket.close(close);
    connection
        .objects
        .dispatcher()
        .dispatch_socket_close(connection.socket.clone());
    if !is_disconnected {
        connection.close_gracefully().await;
    }
}

pub fn create_shutdown_close() -> CloseStatus {
    CloseStatus::new(CloseStatus::GOING_AWAY, "the host is stopping")
}

fn create_dropped_close() -> CloseStatus {
    CloseStatus::new(CloseStatus::ABNORMAL_CLOSURE, "")
}

fn create_parser() -> WebSocketContext {
    let max_message_bytes = Some(SOCKET_MESSAGE_SIZE.max.0 as usize);
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .max_message_size(max_message_bytes)
        .max_frame_size(max_message_bytes);
    WebSocketContext::new(Role::Server, Some(config))
}

impl SocketConnection {
    /// Returns the close code and reason once either side closes the socket.
    async fn run_until_closed(&mut self, ping_interval: Option<Duration>) -> CloseStatus {
        let clock = self.objects.clock().clone();
        let mut timer = LazyTimer::default();
        let mut keep_alive = KeepAlive::new(ping_interval, clock.now());
        loop {
            let token_expiry = match &self.socket.caller.principal {
                Principal::Token(claims) if claims.expires_at <= clock.get_timestamp() => {
                    return CloseStatus::new(
                        CloseStatus::POLICY_VIOLATION,
                        "the token has expired",
                    );
                }
                Principal::Token(claims) => clock.to_monotonic_time(claims.expires_at, clock.now()),
                _ => MonotonicTime::NEVER,
            };
            let deadline = keep_alive.get_deadline().min(token_expiry);
            let mut sleep = pin!(timer.sleep_until(&clock, deadline));
            let close_before_deadline = poll_fn(|cx| {
                let close_poll = self.poll_frames(cx);
                if mem::take(&mut self.has_peer_activity) {
                    keep_alive.record_activity(clock.now());
                }
                match close_poll {
                    Poll::Ready(close) => Poll::Ready(Some(close)),
                    Poll::Pending => sleep.as_mut().poll(cx).map(|()| None),
                }
            });
            if let Some(close) = close_before_deadline.await {
                return close;
            }
            match keep_alive.take_due_action(clock.now()) {
                Some(KeepAliveAction::SendPing) => self.socket.send(&Frame::ping()),
                Some(KeepAliveAction::Disconnect) => return create_dropped_close(),
                None => {}
            }
        }
    }

    /// Sends the queued frames, and dispatches the received messages. Ready once the socket closes.
    fn poll_frames(&mut self, cx: &mut Context<'_>) -> Poll<CloseStatus> {
        if let Poll::Ready(Err(_)) = self.poll_send(cx) {
            return Poll::Ready(create_dropped_close());
        }
        if let Some(close) = self.socket.get_close_status() {
            return Poll::Ready(close);
        }
        while self.socket.can_receive() {
            let mut reader = NonBlockingReader {
                stream: &mut self.stream,
                cx,
                has_peer_activity: &mut self.has_peer_activity,
                received_frames: &mut self.received_frames,
            };
            match self.parser.read(&mut reader) {
                Ok(ParsedMessage::Text(text)) => {
                    self.dispatch_message(Message::Text(text.as_str().into()));
                }
                Ok(ParsedMessage::Binary(bytes)) => {
                    self.dispatch_message(Message::Binary(bytes[..].into()));
                }
                Ok(ParsedMessage::Ping(payload)) => self.socket.send(&Frame::pong(&payload)),
                Ok(ParsedMessage::Pong(_) | ParsedMessage::Frame(_)) => {}
                Ok(ParsedMessage::Close(None)) => {
                    return Poll::Ready(CloseStatus::new(CloseStatus::NO_STATUS_RECEIVED, ""));
                }
                Ok(ParsedMessage::Close(Some(frame))) => {
                    let close = self
                        .received_frames
                        .get_bad_gateway_close()
                        .unwrap_or_else(|| CloseStatus::new(frame.code.into(), &frame.reason));
                    return Poll::Ready(close);
                }
                Err(Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                    return match self.update_buffer_reservation() {
                        Ok(()) => Poll::Pending,
                        Err(error) => Poll::Ready(CloseStatus::new(
                            CloseStatus::TRY_AGAIN_LATER,
                            &error.message,
                        )),
                    };
                }
                Err(error) => return Poll::Ready(self.convert_error_to_close(error)),
            }
        }
        // Backpressure from the object has paused reading, which must not time the peer out.
        self.has_peer_activity = true;
        Poll::Pending
    }

    /// Frees the parser's buffer if it is enlarged and empty, and reserves memory for a large
    /// incomplete message.
    fn update_buffer_reservation(&mut self) -> Result<(), CallError> {
        if self.received_frames.max_payload_length() > READ_BUFFER_BYTES as u64
            && self.received_frames.is_between_messages()
        {
            self.parser = create_parser();
            self.received_frames = FrameTracker::default();
        }
        self.buffer_permit = None;
        let buffered_bytes = self.received_frames.count_incomplete_message_bytes();
        if buffered_bytes > UNMETERED_BYTES {
            self.buffer_permit = Some(self.objects.capacity().reserve_body_bytes(buffered_bytes)?);
        }
        Ok(())
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut has_written = false;
        let send_poll = self
            .socket
            .poll_send(cx, Pin::new(&mut self.stream), &mut has_written);
        // The kernel buffers writes even for a dead peer. Only a write that was blocked proves that
        // the peer has read.
        self.has_peer_activity |= has_written && self.is_write_blocked;
        self.is_write_blocked = send_poll.is_pending();
        send_poll
    }

    fn dispatch_message(&self, message: Message) {
        self.objects
            .dispatcher()
            .dispatch_socket_message(self.socket.track_received_message(message));
    }

    fn convert_error_to_close(&self, error: Error) -> CloseStatus {
        match error {
            Error::Capacity(_) => {
                let object = &self.socket.object;
                let class = self.objects.classes().get_by_id(object.class);
                let class = class
                    .as_ref()
                    .map(|class| tracing::field::display(&class.name));
                tracing::warn!(
                    class,
                    name = &*object.name,
                    "a socket is closed: {SOCKET_MESSAGE_SIZE}"
                );
                CloseStatus::new(
                    CloseStatus::MESSAGE_TOO_BIG,
                    &SOCKET_MESSAGE_SIZE.to_string(),
                )
            }
            Error::Utf8(_) => {
                CloseStatus::new(CloseStatus::INVALID_PAYLOAD, "a text message is not UTF-8")
            }
            Error::Protocol(error) if error != ProtocolError::ResetWithoutClosingHandshake => {
                CloseStatus::new(CloseStatus::PROTOCOL_ERROR, &error.to_string())
            }
            _ => create_dropped_close(),
        }
    }

    /// Flushes the queued frames, and discards input until the peer disconnects. Closing with
    /// unread input would send a TCP reset, and the peer might never receive the close frame.
    async fn close_gracefully(mut self) {
        let clock = self.objects.clock().clone();
        let mut is_flushed = false;
        let mut timer = clock.sleep_until(clock.now() + CLOSE_TIMEOUT);
        _ = poll_fn(|cx| -> Poll<io::Result<()>> {
            if !is_flushed && self.poll_send(cx)?.is_ready() {
                is_flushed = Pin::new(&mut self.stream).poll_shutdown(cx)?.is_ready();
            }
            if mem::take(&mut self.has_peer_activity) {
                timer = clock.sleep_until(clock.now() + CLOSE_TIMEOUT);
            }
            if timer.as_mut().poll(cx).is_ready() {
                return Poll::Ready(Ok(()));
            }
            ready!(self.poll_discard_input(cx))?;
            if is_flushed {
                Poll::Ready(Ok(()))
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    /// Ready at the end of the stream.
    fn poll_discard_input(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut storage = [MaybeUninit::uninit(); DISCARD_BUFFER_BYTES];
        loop {
            let mut buffer = ReadBuf::uninit(&mut storage);
            ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

/// Adapts the asynchronous stream for tungstenite, which is used only as a parser.
///
/// Tungstenite's own writes are discarded. It would copy each message into a buffer that an idle
/// socket retains, and all outgoing frames must pass through the socket's queue.
struct NonBlockingReader<'a, 'b> {
    stream: &'a mut TokioIo<Upgraded>,
    cx: &'a mut Context<'b>,
    has_peer_activity: &'a mut bool,
    received_frames: &'a mut FrameTracker,
}

impl io::Read for NonBlockingReader<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(buffer);
        let Poll::Ready(result) = Pin::new(&mut *self.stream).poll_read(self.cx, &mut buffer)
        else {
            return Err(io::ErrorKind::WouldBlock.into());
        };
        *self.has_peer_activity = true;
        self.received_frames.scan_bytes(buffer.filled());
        result.map(|()| buffer.filled().len())
    }
}

impl io::Write for NonBlockingReader<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
