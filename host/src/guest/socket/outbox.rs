//! The queue of a socket's outgoing frames.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

use super::close::CloseStatus;
use super::frame::Frame;
use crate::common::limits::SOCKET_BACKLOG_SIZE;

const MAX_FRAMES_PER_WRITE: usize = 64;

/// The capacity, in frames, to which an empty queue shrinks.
const IDLE_CAPACITY: usize = 8;

#[derive(Default)]
pub struct Outbox {
    /// The first frame may be partially written, in which case it holds only its remaining bytes.
    frames: VecDeque<Frame>,
    /// The total memory size of `frames`.
    queued_bytes: u64,
    /// Set once the close frame has been queued.
    close_status: Option<CloseStatus>,
}

impl Outbox {
    pub fn queued_bytes(&self) -> u64 {
        self.queued_bytes
    }

    pub fn close_status(&self) -> Option<&CloseStatus> {
        self.close_status.as_ref()
    }

    /// Queues `frame` on an open socket. If that would exceed the backlog limit, discards the queue
    /// and closes the socket instead. The first frame is exempt, since it may be partially written.
    pub fn enqueue_frame(&mut self, frame: &Frame) {
        let first_frame_bytes = self.frames.front().unwrap_or(frame).get_memory_size();
        let backlog_bytes = self.queued_bytes + frame.get_memory_size() - first_frame_bytes;
        if backlog_bytes <= SOCKET_BACKLOG_SIZE.max.0 {
            self.push_frame(frame.clone());
        } else {
            self.frames.truncate(1);
            self.queued_bytes = first_frame_bytes;
            self.enqueue_close(CloseStatus::new(
                CloseStatus::TRY_AGAIN_LATER,
                &SOCKET_BACKLOG_SIZE.to_string(),
            ));
        }
    }

    /// Does nothing if a close frame has already been queued.
    pub fn enqueue_close(&mut self, close: CloseStatus) {
        if self.close_status.is_none() {
            self.push_frame(Frame::close(&close));
            self.close_status = Some(close);
        }
    }

    /// Writes all queued frames to `writer` and flushes it. Sets `has_written` if any byte was
    /// written.
    pub fn poll_write_frames(
        &mut self,
        cx: &mut Context<'_>,
        mut writer: Pin<&mut impl AsyncWrite>,
        has_written: &mut bool,
    ) -> Poll<io::Result<()>> {
        while !self.frames.is_empty() {
            let mut slices = [IoSlice::new(&[]); MAX_FRAMES_PER_WRITE];
            for (slice, frame) in slices.iter_mut().zip(&self.frames) {
                *slice = IoSlice::new(frame.as_bytes());
            }
            let slices = &slices[..self.frames.len().min(MAX_FRAMES_PER_WRITE)];
            let byte_count = ready!(writer.as_mut().poll_write_vectored(cx, slices))?;
            if byte_count == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.consume_bytes(byte_count);
            *has_written = true;
        }
        self.frames.shrink_to(IDLE_CAPACITY);
        writer.poll_flush(cx)
    }

    fn push_frame(&mut self, frame: Frame) {
        self.queued_bytes += frame.get_memory_size();
        self.frames.push_back(frame);
    }

    /// Removes `byte_count` written bytes from the front of the queue.
    fn consume_bytes(&mut self, mut byte_count: usize) {
        while let Some(written_frame) = self
            .frames
            .pop_front_if(|frame| frame.as_bytes().len() <= byte_count)
        {
            byte_count -= written_frame.as_bytes().len();
            self.queued_bytes -= written_frame.get_memory_size();
        }
        if let Some(partial_frame) = self.frames.front_mut() {
            partial_frame.consume_bytes(byte_count);
            self.queued_bytes -= byte_count as u64;
        }
    }
}
