//! Detects an HTTP/2 connection that is waiting only for its client.
//!
//! Hyper has no idle timeout for HTTP/2, and a client that stops reading a stream still
//! acknowledges pings.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::stream;
use http_body_util::BodyExt;
use hyper::header::CONTENT_LENGTH;

use super::response::Response;
use crate::common::body::Body;

/// Hyper polls for the next chunk only when the client's flow-control window is open, so small
/// chunks make a slow reader's progress observable.
const MAX_CHUNK_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct ActivityTracker {
    started_count: AtomicU64,
    finished_count: AtomicU64,
}

/// Marks the connection as active until it is dropped.
struct ActivityGuard<'a>(&'a ActivityTracker);

impl Drop for ActivityGuard<'_> {
    fn drop(&mut self) {
        self.0.finished_count.fetch_add(1, Relaxed);
    }
}

impl ActivityTracker {
    /// Marks the connection as active until `future` completes or is dropped.
    pub async fn track_future<T>(&self, future: impl Future<Output = T>) -> T {
        let _guard = self.start_activity();
        future.await
    }

    /// Counts each chunk of `response` that the client reads as activity.
    pub fn track_response(self: Arc<Self>, mut response: Response) -> Response {
        match response.body() {
            Body::Buffered(bytes) if bytes.len() <= MAX_CHUNK_BYTES => return response,
            Body::Buffered(bytes) => {
                let length = bytes.len().into();
                response.headers_mut().insert(CONTENT_LENGTH, length);
            }
            Body::Streamed(_) => {}
        }
        let read_chunk = async |(tracker, mut body, mut remainder): (Arc<Self>, Body, Bytes)| {
            if remainder.is_empty() {
                let Some(frame) = tracker.track_future(body.frame()).await.transpose()? else {
                    return Ok(None);
                };
                remainder = frame.into_data().unwrap_or_default();
            }
            drop(tracker.start_activity());
            let chunk = remainder.split_to(remainder.len().min(MAX_CHUNK_BYTES));
            Ok(Some((chunk, (tracker, body, remainder))))
        };
        response
            .map(|body| Body::streamed(stream::try_unfold((self, body, Bytes::new()), read_chunk)))
    }

    /// Returns between `duration` and twice `duration` after the last activity.
    pub async fn wait_until_idle_for(&self, duration: Duration) {
        loop {
            let finished_count = self.finished_count.load(Relaxed);
            tokio::time::sleep(duration).await;
            if self.started_count.load(Relaxed) == finished_count {
                return;
            }
        }
    }

    fn start_activity(&self) -> ActivityGuard<'_> {
        self.started_count.fetch_add(1, Relaxed);
        ActivityGuard(self)
    }
}
