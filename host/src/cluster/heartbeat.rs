//! Detects that the other end of a link has stopped responding.

use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::Shared;
use futures::{FutureExt, TryStreamExt};
use tokio::io::AsyncRead;
use tokio::time::{Interval, MissedTickBehavior};
use tokio_util::io::InspectReader;

use crate::common::body::ChunkStream;

const PING_INTERVAL: Duration = Duration::from_millis(250);

/// A peer that has sent no byte for this long is considered lost.
pub const PEER_TIMEOUT: Duration = Duration::from_millis(2500);

/// How long a body may stall after its peer is lost.
const LAST_CHUNK_TIMEOUT: Duration = Duration::from_secs(1);

/// Counts ticks instead of elapsed time, so that a suspension of this node does not count against the peer.
#[derive(Default)]
pub struct HeartbeatMonitor {
    ticks_since_last_byte: AtomicU32,
}

impl HeartbeatMonitor {
    /// Each read from the result counts as a heartbeat.
    pub fn wrap_reader(&self, reader: impl AsyncRead) -> impl AsyncRead {
        InspectReader::new(reader, |_| self.ticks_since_last_byte.store(0, Relaxed))
    }

    /// Returns how long the peer has sent nothing.
    pub fn record_tick(&self) -> Duration {
        PING_INTERVAL * self.ticks_since_last_byte.fetch_add(1, Relaxed)
    }
}

pub fn create_ticker() -> Interval {
    let mut ticker = tokio::time::interval(PING_INTERVAL);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticker
}

/// Fails `chunks` if they stall after `peer_lost` resolves. The chunks that the peer had sent remain readable.
pub fn fail_when_stalled(
    peer_lost: impl Future<Output = ()> + Send + 'static,
    chunks: ChunkStream,
) -> ChunkStream {
    let read_next = |(mut chunks, peer_lost): (ChunkStream, Shared<_>)| async {
        let stalled = peer_lost
            .clone()
            .then(|()| tokio::time::sleep(LAST_CHUNK_TIMEOUT));
        let chunk = tokio::select! {
            biased;
            chunk = chunks.try_next() => chunk?,
            () = stalled => return Err(io::Error::other("a node that relayed the body was lost")),
        };
        Ok(chunk.map(|chunk| (chunk, (chunks, peer_lost))))
    };
    Box::pin(futures::stream::try_unfold(
        (chunks, peer_lost.shared()),
        read_next,
    ))
}
