//! The body of an incoming request.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::stream;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::io::AsyncWrite;
use tokio::time::timeout;

use super::body::{SaveError, UNMETERED_BYTES, read_body, read_chunk, save_body};
use crate::common::body::Body;
use crate::common::error::CallError;
use crate::common::limits::{self, SizeLimit};
use crate::object::Capacity;

const DISCARD_TIMEOUT: Duration = Duration::from_secs(10);

/// A body up to this size is buffered before it is forwarded, which saves the object a turn or two.
const MAX_BUFFERED_BYTES: u64 = UNMETERED_BYTES as u64;

pub struct RequestBody {
    /// `None` once the stream has been taken. The body then reads as empty.
    incoming: Option<Incoming>,
    /// The maximum wait for each chunk.
    idle_timeout: Duration,
}

impl RequestBody {
    pub fn new(incoming: Incoming, idle_timeout: Duration) -> Self {
        Self {
            incoming: Some(incoming),
            idle_timeout,
        }
    }

    /// Moves the body out, and leaves an empty body in `self`.
    pub fn take(&mut self) -> Self {
        Self {
            incoming: self.incoming.take(),
            idle_timeout: self.idle_timeout,
        }
    }

    /// Returns hyper's stream, to which the idle timeout does not apply.
    pub fn take_incoming(&mut self) -> Option<Incoming> {
        self.incoming.take()
    }

    /// If `capacity` is set, a large body holds a reservation in it until the bytes are dropped.
    pub async fn read_to_end(
        &mut self,
        limit: SizeLimit,
        capacity: Option<&Capacity>,
    ) -> Result<Bytes, CallError> {
        match &mut self.incoming {
            Some(incoming) => read_body(incoming, limit, self.idle_timeout, capacity).await,
            None => Ok(Bytes::new()),
        }
    }

    pub async fn save_to(
        &mut self,
        writer: impl AsyncWrite + Unpin,
        limit: SizeLimit,
    ) -> Result<(), SaveError> {
        match &mut self.incoming {
            Some(incoming) => save_body(incoming, writer, limit, self.idle_timeout).await,
            None => Ok(()),
        }
    }

    /// Returns the body for a fetch handler or another node: buffered if its declared length is at
    /// most `MAX_BUFFERED_BYTES`, and otherwise streamed.
    pub async fn take_for_forwarding(&mut self) -> Result<Body, CallError> {
        let needs_streaming = |incoming: &mut Incoming| {
            let max_length = incoming.size_hint().upper();
            max_length.is_none_or(|length| length > MAX_BUFFERED_BYTES)
        };
        let Some(incoming) = self.incoming.take_if(needs_streaming) else {
            let bytes = self.read_to_end(limits::ARGUMENTS_SIZE, None).await?;
            return Ok(Body::Buffered(bytes));
        };
        let idle_timeout = self.idle_timeout;
        let chunks = stream::try_unfold(incoming, move |mut incoming| async move {
            let chunk = read_chunk(&mut incoming, idle_timeout)
                .await
                .map_err(io::Error::other)?;
            Ok(chunk.map(|chunk| (chunk, incoming)))
        });
        Ok(Body::streamed(chunks))
    }

    /// Drains the unread remainder, because many clients read no response until they have sent
    /// their entire body.
    pub fn discard_in_background(&mut self) {
        if let Some(mut incoming) = self.incoming.take()
            && !incoming.is_end_stream()
        {
            let discard = async move { while let Some(Ok(_)) = incoming.frame().await {} };
            tokio::spawn(timeout(DISCARD_TIMEOUT, discard));
        }
    }
}
