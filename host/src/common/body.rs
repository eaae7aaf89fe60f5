//! The body of an HTTP request or response, buffered or streamed.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::FusedFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use hyper::body::{Frame, SizeHint};

const HOP_BY_HOP_HEADERS: [&str; 6] = [
    "connection",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub type ChunkStream = BoxStream<'static, io::Result<Bytes>>;

pub enum Body {
    Buffered(Bytes),
    /// An `Err` item aborts the body, so that the reader can distinguish truncation from its end.
    Streamed(ChunkStream),
}

impl Body {
    pub fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Self {
        Self::Streamed(chunks.boxed())
    }

    pub fn into_chunks(self) -> ChunkStream {
        match self {
            Self::Buffered(bytes) => futures::stream::iter([Ok(bytes)]).boxed(),
            Self::Streamed(chunks) => chunks,
        }
    }

    /// Keeps `guard` alive until a streamed body is dropped. A buffered body drops it immediately.
    pub fn with_guard(self, guard: impl Send + 'static) -> Self {
        match self {
            Self::Streamed(chunks) => Self::streamed(chunks.inspect(move |_| {
                let _captured = &guard;
            })),
            buffered => buffered,
        }
    }

    /// Aborts a streamed body with the error `reason` when `event` completes.
    pub fn fail_when(
        self,
        event: impl Future<Output = ()> + Send + 'static,
        reason: &'static str,
    ) -> Self {
        let Self::Streamed(mut chunks) = self else {
            return self;
        };
        let mut event = event.boxed().fuse();
        Self::streamed(futures::stream::poll_fn(move |cx| {
            if event.is_terminated() {
                return Poll::Ready(None);
            }
            match event.poll_unpin(cx) {
                Poll::Ready(()) => Poll::Ready(Some(Err(io::Error::other(reason)))),
                Poll::Pending => chunks.poll_next_unpin(cx),
            }
        }))
    }

    /// Returns the number of bytes held in memory, which is 0 for a streamed body.
    pub fn get_buffered_length(&self) -> usize {
        if let Self::Buffered(bytes) = self {
            bytes.len()
        } else {
            0
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::Buffered(Bytes::new())
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Buffered(bytes) if bytes.is_empty() => Poll::Ready(None),
            Self::Buffered(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Self::Streamed(chunks) => chunks.map_ok(Frame::data).poll_next_unpin(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Buffered(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Buffered(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streamed(_) => SizeHint::new(),
        }
    }
}

/// Removes the hop-by-hop headers. Also removes `Content-Length` if `body` is buffered and not
/// empty, because the length is then derived from `body`.
pub fn remove_framing_headers(headers: &mut hyper::HeaderMap, body: &Body) {
    for name in HOP_BY_HOP_HEADERS {
        headers.remove(name);
    }
    if matches!(body, Body::Buffered(bytes) if !bytes.is_empty()) {
        headers.remove(hyper::header::CONTENT_LENGTH);
    }
}

pub fn is_event_stream(response: &hyper::Response<Body>) -> bool {
    let content_type = response.headers().get(hyper::header::CONTENT_TYPE);
    content_type
        .is_some_and(|content_type| content_type.as_bytes().starts_with(b"text/event-stream"))
}

/// Ends a stream of server-sent events when the future from `create_end_signal` completes. Such a
/// stream is unbounded, and its client reconnects automatically. Other responses are unchanged.
pub fn end_event_stream_when<F: Future<Output = ()> + Send + 'static>(
    response: hyper::Response<Body>,
    create_end_signal: impl FnOnce() -> F,
) -> hyper::Response<Body> {
    let has_event_stream = is_event_stream(&response);
    response.map(|body| match body {
        Body::Streamed(events) if has_event_stream => {
            Body::streamed(events.take_until(create_end_signal()))
        }
        other => other,
    })
}

impl From<Body> for reqwest::Body {
    fn from(body: Body) -> Self {
        match body {
            Body::Buffered(bytes) => bytes.into(),
            Body::Streamed(chunks) => Self::wrap_stream(chunks),
        }
    }
}
