//! The state that a socket's object and its connection task share.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll};

use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;

use super::close::CloseStatus;
use super::frame::Frame;
use super::message::Message;
use super::outbox::Outbox;
use crate::common::ids::ObjectId;
use crate::common::principal::Caller;

/// The connection task stops reading while the socket's [`ReceivedMessage`]s total this many bytes.
const MAX_INBOUND_BYTES: u64 = 64 << 10;

/// Added to the length of each received message, so that the limit also bounds their number.
const MESSAGE_OVERHEAD_BYTES: u64 = 2 << 10;

pub struct Socket {
    /// Unique in the process, and increasing in order of creation.
    pub id: u64,
    pub object: ObjectId,
    pub caller: Caller,
    pub tags: Vec<String>,
    pub attachment: Mutex<Option<Vec<u8>>>,
    /// Set when a received message is rejected. No later message may start after that.
    pub has_rejected_message: AtomicBool,
    /// Set when the object is deleted. Running the close handler would recreate the object.
    pub is_object_deleted: AtomicBool,
    outbox: Mutex<Outbox>,
    /// The memory size of the frames that the output gate holds.
    held_bytes: AtomicU64,
    /// The total `accounted_bytes` of the socket's [`ReceivedMessage`]s.
    inbound_bytes: AtomicU64,
    connection_waker: AtomicWaker,
}

/// A received message whose handler has not started. Dropping it releases its share of the
/// socket's read limit.
pub struct ReceivedMessage {
    pub socket: Arc<Socket>,
    pub message: Message,
    accounted_bytes: u64,
}

impl Socket {
    pub fn new(object: ObjectId, caller: Caller, tags: Vec<String>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            object,
            caller,
            tags,
            attachment: Mutex::default(),
            has_rejected_message: AtomicBool::new(false),
            is_object_deleted: AtomicBool::new(false),
            outbox: Mutex::default(),
            held_bytes: AtomicU64::new(0),
            inbound_bytes: AtomicU64::new(0),
            connection_waker: AtomicWaker::new(),
        })
    }

    /// Queues `frame`, or closes the socket if its backlog would exceed the limit. Does nothing on a
    /// closed socket.
    pub fn send(&self, frame: &Frame) {
        let mut outbox = self.outbox.lock();
        if outbox.close_status().is_some() {
            return;
        }
        outbox.enqueue_frame(frame);
        drop(outbox);
        self.connection_waker.wake();
    }

    /// Queues a close frame after the pending frames. Only the first call has an effect.
    pub fn close(&self, close: CloseStatus) {
        self.outbox.lock().enqueue_close(close);
        self.connection_waker.wake();
    }

    /// Returns `None` while the socket is open.
    pub fn get_close_status(&self) -> Option<CloseStatus> {
        self.outbox.lock().close_status().cloned()
    }

    pub fn is_open(&self) -> bool {
        self.outbox.lock().close_status().is_none()
    }

    pub fn get_backlog_bytes(&self) -> u64 {
        self.held_bytes.load(Relaxed) + self.outbox.lock().queued_bytes()
    }

    pub(super) fn add_held_frame(&self, frame: &Frame) {
        self.held_bytes.fetch_add(frame.get_memory_size(), Relaxed);
    }

    pub(super) fn remove_held_frame(&self, frame: &Frame) {
        self.held_bytes.fetch_sub(frame.get_memory_size(), Relaxed);
    }

    /// Counts `message` against the socket's read limit until the result is dropped.
    pub fn track_received_message(self: &Arc<Self>, message: Message) -> ReceivedMessage {
        let accounted_bytes = MESSAGE_OVERHEAD_BYTES + message.len() as u64;
        self.inbound_bytes.fetch_add(accounted_bytes, Relaxed);
        ReceivedMessage {
            socket: self.clone(),
            message,
            accounted_bytes,
        }
    }

    /// Whether the connection task may read another message.
    pub fn can_receive(&self) -> bool {
        self.inbound_bytes.load(Relaxed) < MAX_INBOUND_BYTES
    }

    /// Writes the queued frames to `writer`, and sets `has_written` if any byte was written.
    ///
    /// The task of `cx` is woken when a frame is queued, when the socket is closed, and when the
    /// received messages drop below the read limit.
    pub fn poll_send(
        &self,
        cx: &mut Context<'_>,
        writer: Pin<&mut impl AsyncWrite>,
        has_written: &mut bool,
    ) -> Poll<io::Result<()>> {
        self.connection_waker.register(cx.waker());
        self.outbox
            .lock()
            .poll_write_frames(cx, writer, has_written)
    }
}

impl Drop for ReceivedMessage {
    fn drop(&mut self) {
        let socket = &self.socket;
        let previous_bytes = socket
            .inbound_bytes
            .fetch_sub(self.accounted_bytes, Relaxed);
        if previous_bytes >= MAX_INBOUND_BYTES {
            socket.connection_waker.wake();
        }
    }
}
