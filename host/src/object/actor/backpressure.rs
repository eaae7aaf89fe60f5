//! Limits how far an object runs ahead of the disk, since its uncommitted turns stay in memory.

use crate::common::clock::MonotonicTime;
use crate::common::error::{CallError, ErrorCode};
use crate::common::ids::TurnNumber;
use crate::common::limits::{MAX_UNCOMMITTED_BYTES, UNCOMMITTED_TIMEOUT};

/// The approximate size of a reply in the output gate, excluding its body.
const REPLY_OVERHEAD_BYTES: u64 = 256;

#[derive(Default)]
pub struct WriteBackpressure {
    /// The size of the writes and outputs since every sealed turn was last committed.
    buffered_bytes: u64,
    /// An uncommitted turn, and the time at which it was first observed.
    pending_turn: Option<(TurnNumber, MonotonicTime)>,
}

impl WriteBackpressure {
    pub fn add_bytes(&mut self, bytes: u64) {
        self.buffered_bytes += bytes;
    }

    pub fn add_reply(&mut self, body_length: usize) {
        self.add_bytes(REPLY_OVERHEAD_BYTES + body_length as u64);
    }

    pub fn is_write_buffer_full(&self) -> bool {
        self.buffered_bytes > MAX_UNCOMMITTED_BYTES.0
    }

    /// Fails while a turn has been uncommitted for [`UNCOMMITTED_TIMEOUT`]. The replies of further calls
    /// would only wait behind that commit.
    pub fn track_commits(
        &mut self,
        last_sealed: TurnNumber,
        last_committed: TurnNumber,
        now: MonotonicTime,
    ) -> Result<(), CallError> {
        if last_committed == last_sealed {
            *self = Self::default();
            return Ok(());
        }
        self.pending_turn
            .take_if(|(turn, _)| *turn <= last_committed);
        let (_, pending_since) = *self.pending_turn.get_or_insert((last_sealed, now));
        if now < pending_since + UNCOMMITTED_TIMEOUT {
            return Ok(());
        }
        let message = format!(
            "the object's writes have waited for the disk past the limit of {UNCOMMITTED_TIMEOUT:?}"
        );
        Err(CallError::new(ErrorCode::Overloaded, message))
    }
}
