//! The identifiers that follow a call through its turns, and into the calls that it makes.

use std::fmt;
use std::num::NonZeroU64;

use crate::common::clock::MonotonicTime;

/// A turn passes this to the I/O that it starts, and the turn of each completion inherits it.
#[derive(Clone, Copy, Default)]
pub struct CallContext {
    /// The number of calls between objects that are waiting for this call.
    pub depth: u32,
    /// A hash of the calling object. Calls with the same hash start in order.
    pub sender_hash: u64,
    /// The event of this object that began the chain of turns.
    pub event_id: EventId,
    pub request_id: Option<RequestId>,
    /// The start time of the outermost call.
    pub root_started_at: MonotonicTime,
}

/// Pairs a reply with its event, such as a constructor, call or alarm run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventId(pub u64);

/// Correlates the log lines of one call across all objects that it reaches.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct RequestId(NonZeroU64);

impl RequestId {
    pub fn random() -> Self {
        Self(NonZeroU64::MIN | fastrand::u64(..))
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
