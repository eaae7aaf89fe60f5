use futures::FutureExt;

use crate::Result;
use crate::runtime::host::http::Writer;
use crate::runtime::io::{Completion, PendingIo};

/// The write half of a streamed [`Body`](super::Body). Dropping it before [`finish`](Self::finish)
/// aborts the stream, and the reader gets an error.
pub struct BodyWriter(pub(super) Writer);

impl BodyWriter {
    /// Writes `chunk`, and waits until the reader has consumed it. Fails if the reader has
    /// disconnected.
    pub async fn write(&mut self, chunk: impl AsRef<[u8]>) -> Result<()> {
        match PendingIo::start(|section| self.0.write(chunk.as_ref(), section)).await {
            Completion::Done => Ok(()),
            failure => Err(failure.into_error()),
        }
    }

    /// Waits until the reader disconnects, for example when a client closes its page.
    pub fn closed(&self) -> impl Future<Output = ()> + Unpin + use<> {
        PendingIo::start(|section| self.0.closed(section)).map(drop)
    }

    /// Ends the stream normally.
    pub fn finish(self) {
        Writer::finish(self.0);
    }
}
