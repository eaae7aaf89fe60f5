//! The rows that make a call take effect exactly once: sends and idempotency records.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use super::rows::ROW_OVERHEAD_BYTES;
use super::{Key, compute_stored_size};
use crate::common::clock::Timestamp;
use crate::common::ids::{Address, ObjectId, SendId};

/// The error that is stored for a send whose method was still running when its host stopped.
pub const INTERRUPTED_SEND_ERROR: &str = "the host stopped before its method had finished";

/// A one-way call.
#[derive(Clone, Debug)]
pub struct SendRow {
    pub id: SendId,
    pub from: ObjectId,
    pub to: Address,
    pub method: String,
    pub arguments: Bytes,
    pub status: SendStatus,
}

impl SendRow {
    /// Returns the approximate stored size of the row, in bytes.
    pub fn estimate_bytes(&self) -> u64 {
        let name_bytes = self.from.name.len() + self.to.class.len() + self.method.len();
        compute_stored_size(self.to.name.as_bytes(), name_bytes + self.arguments.len())
    }
}

#[derive(Clone, Debug, Default)]
pub struct SendStatus {
    pub state: SendState,
    /// The number of delivery attempts that have reset the receiver.
    pub failure_count: u32,
    pub error: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SendState {
    #[default]
    Waiting,
    /// The send cannot be delivered, and blocks later sends between the same two objects.
    Parked,
    /// The send's method has started, and is suspended at an `await`.
    Started,
    Failed,
}

impl SendState {
    /// Returns the value of the column `sends.state`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Parked => "parked",
            Self::Started => "started",
            Self::Failed => "failed",
        }
    }
}

/// Selects waiting sends of one receiver. The result is ordered by sender, and then by time of sending.
#[derive(Default)]
pub struct SendQuery {
    /// Selects only the senders that sort after this object.
    pub after: Option<ObjectId>,
    pub skip_senders: HashSet<ObjectId>,
    pub skip_sends: HashSet<SendId>,
}

pub struct WaitingSends {
    pub sends: Vec<SendRow>,
    /// Whether the read stopped at a limit, so that more sends may match the query.
    pub has_more: bool,
}

/// The result of a call that had an idempotency key.
#[derive(Clone, Debug)]
pub struct IdempotencyRecord {
    /// The hash of the call's method, arguments and caller.
    pub fingerprint: blake3::Hash,
    pub expires: Timestamp,
    /// The reply as JSON, or `None` until the call has completed.
    pub body: Option<Bytes>,
    pub is_error: bool,
}

/// A write to a send or an idempotency record. The writes of one turn apply in order.
#[derive(Debug)]
pub enum MessageChange {
    /// Inserts a send.
    InsertSend(SendRow),
    /// Updates the status of a send.
    UpdateSend(SendId, SendStatus),
    /// Deletes a send.
    DeleteSend(SendId),
    /// Inserts or replaces the record of an idempotency key.
    PutRecord(Key, IdempotencyRecord),
}

impl MessageChange {
    /// Returns the approximate number of bytes that committing this change writes.
    pub fn estimate_bytes(&self) -> u64 {
        match self {
            Self::InsertSend(send) => send.estimate_bytes(),
            Self::PutRecord(key, record) => {
                compute_stored_size(key, record.body.as_ref().map_or(0, Bytes::len))
            }
            Self::UpdateSend(..) | Self::DeleteSend(_) => ROW_OVERHEAD_BYTES as u64,
        }
    }
}
