//! A channel for a body that the guest writes in chunks.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio::sync::{Notify, mpsc};

use super::completion::{Completer, Completion};
use crate::common::body::ChunkStream;
use crate::common::error::CallError;

/// One chunk, and the message that ends the body.
const CHANNEL_CAPACITY: usize = 2;

enum PipeMessage {
    /// The completer completes the guest's write when the chunk is read.
    Chunk(Bytes, Completer),
    End,
    Abort,
}

/// No method blocks. After the reader has been dropped, a write fails as `disconnected`.
#[derive(Clone)]
pub struct PipeWriter(mpsc::Sender<PipeMessage>);

struct PipeReader {
    receiver: mpsc::Receiver<PipeMessage>,
    notify: Arc<Notify>,
}

/// `notify` is notified when the returned stream is dropped, since the object may then be idle.
pub fn create_pipe(notify: Arc<Notify>) -> (PipeWriter, ChunkStream) {
    let (sender, receiver) = mpsc::channel(CHANNEL_CAPACITY);
    let chunks = stream::unfold(PipeReader { receiver, notify }, async |mut reader| {
        let chunk = reader.read_chunk().await?;
        Some((chunk, reader))
    });
    (PipeWriter(sender), chunks.boxed())
}

impl PipeWriter {
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    pub async fn wait_until_closed(&self) {
        self.0.closed().await;
    }

    /// Fails `completer` if the previous chunk is still in the channel.
    pub fn write_chunk(&self, chunk: Bytes, completer: Completer) {
        if self.0.capacity() == CHANNEL_CAPACITY {
            _ = self.0.try_send(PipeMessage::Chunk(chunk, completer));
        } else {
            completer.complete(CallError::disconnected("the last chunk has not been read"));
        }
    }

    pub fn finish_body(self) {
        _ = self.0.try_send(PipeMessage::End);
    }

    /// Makes the reader fail after the chunks written so far.
    pub fn abort_body(self) {
        _ = self.0.try_send(PipeMessage::Abort);
    }
}

impl PipeReader {
    /// Returns `None` at the end of the body.
    async fn read_chunk(&mut self) -> Option<io::Result<Bytes>> {
        match self.receiver.recv().await {
            Some(PipeMessage::Chunk(chunk, completer)) => {
                completer.complete(Completion::Done);
                Some(Ok(chunk))
            }
            Some(PipeMessage::End) => None,
            Some(PipeMessage::Abort) | None => Some(Err(io::Error::other(
                "the writer stopped before the end of the body",
            ))),
        }
    }
}

impl Drop for PipeReader {
    fn drop(&mut self) {
        // The actor must see the channel as closed when it wakes.
        self.receiver.close();
        self.notify.notify_one();
    }
}
