//! Distinguishes an HTTP/1.1 client that has half-closed its connection from a disconnected client.
//!
//! Both send a FIN. Hyper is configured to ignore the FIN, so that a half-closed client receives a
//! response that starts within the client timeout. A streamed response may never end, so it treats
//! a FIN that arrives after the response head as a disconnect.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::common::body::Body;

/// How long a stream must be idle after a FIN before its client counts as disconnected. The delay
/// protects an active stream from a half-close that was sent before the response head arrived.
const FIN_GRACE_PERIOD: Duration = Duration::from_millis(250);

/// A client's socket, shared between hyper and the response body that hyper is sending.
#[derive(Clone)]
pub struct SharedSocket(Arc<Mutex<TcpStream>>);

impl SharedSocket {
    pub fn new(stream: TcpStream) -> Self {
        Self(Arc::new(Mutex::new(stream)))
    }

    /// Makes a streamed `body` fail once the client disconnects, which closes the connection.
    pub fn fail_on_disconnect(&self, body: Body) -> Body {
        let Body::Streamed(chunks) = body else {
            return body;
        };
        // If the FIN has already arrived, only a TCP reset indicates a disconnect.
        let is_half_closed = self.has_event(PollFlags::RDHUP);
        let disconnect_events = if is_half_closed {
            PollFlags::empty()
        } else {
            PollFlags::RDHUP
        };
        Body::streamed(futures::stream::unfold(
            (chunks, self.clone()),
            move |(mut chunks, socket)| async move {
                let chunk = tokio::select! {
                    biased;
                    chunk = chunks.next() => chunk?,
                    () = socket.wait_for_event(disconnect_events) => {
                        Err(io::ErrorKind::ConnectionAborted.into())
                    }
                };
                Some((chunk, (chunks, socket)))
            },
        ))
    }

    /// Returns `timeout` after the client has half-closed or disconnected.
    pub async fn wait_for_half_close_timeout(&self, timeout: Duration) {
        self.wait_for_event(PollFlags::RDHUP).await;
        tokio::time::sleep(timeout).await;
    }

    /// Starts no timer while the socket is idle. A readable socket is polled at intervals, since it
    /// stays readable until hyper consumes its bytes.
    async fn wait_for_event(&self, events: PollFlags) {
        loop {
            _ = poll_fn(|cx| self.0.lock().poll_peek(cx, &mut ReadBuf::new(&mut [0]))).await;
            tokio::time::sleep(FIN_GRACE_PERIOD).await;
            if self.has_event(events) {
                return;
            }
        }
    }

    /// Returns whether the socket has any of `events`, or has been reset.
    fn has_event(&self, events: PollFlags) -> bool {
        let stream = self.0.lock();
        let ready_count = rustix::event::poll(
            &mut [PollFd::new(&*stream, events)],
            Some(&Timespec::default()),
        );
        ready_count == Ok(1)
    }
}

impl AsyncRead for SharedSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(cx, buffer)
    }
}

impl AsyncWrite for SharedSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(cx)
    }
}
