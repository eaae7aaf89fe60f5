//! The cause of the running turn, and the replies and outputs that it has produced.

use bytes::Bytes;
use wasmtime::{Result, ensure};

use super::call_context::{CallContext, EventId};
use super::completion::Completer;
use super::event::{Client, Outcome};
use super::tasks::{IoOrigin, SectionId};
use crate::common::body::Body;
use crate::common::ids::Address;
use crate::common::limits;
use crate::common::principal::Caller;

/// The memory that an output uses in addition to its payload.
const OUTPUT_OVERHEAD_BYTES: u64 = 128;

/// The actor drains `replies` and `outputs` after each turn.
#[derive(Default)]
pub struct TurnState {
    pub caller: Caller,
    pub call_context: CallContext,
    pub replies: Vec<(EventId, Outcome)>,
    pub outputs: Vec<Output>,
    /// Counts toward the limit for the output of one turn.
    pub output_bytes: u64,
    /// The number of events that have started, in any turn, and have no reply yet.
    expected_reply_count: usize,
}

/// An externally visible effect of a turn, which waits in the output gate.
pub enum Output {
    Call(Box<OutgoingCall>),
    Fetch(Box<OutgoingFetch>),
    /// The closure may run on any thread, and must not block.
    Effect(Box<dyn FnOnce() + Send>),
    /// An `Effect` that sends to a socket or closes it. In a constructor it also waits for the
    /// constructor to succeed.
    Socket(Box<dyn FnOnce() + Send>),
}

pub struct OutgoingCall {
    pub target: Address,
    pub method: String,
    pub arguments: Bytes,
    pub call_context: CallContext,
    pub completer: Completer,
}

/// A request for an object's fetch handler.
pub struct OutgoingFetch {
    pub target: Address,
    pub request: hyper::Request<Body>,
    /// `None` if the guest created the request instead of forwarding a client's.
    pub client: Option<Client>,
    pub call_context: CallContext,
    pub completer: Completer,
}

impl TurnState {
    pub(super) fn create_io_origin(&self, section_id: SectionId) -> IoOrigin {
        IoOrigin {
            section_id,
            call_context: self.call_context,
        }
    }

    pub(super) fn expect_reply(&mut self) {
        self.expected_reply_count += 1;
    }

    /// Traps on more replies than events, which bounds `replies`. The actor validates `event_id`.
    pub(super) fn add_reply(&mut self, event_id: EventId, outcome: Outcome) -> Result<()> {
        ensure!(
            self.expected_reply_count > 0,
            "the guest replied to an event that already had a reply"
        );
        self.expected_reply_count -= 1;
        self.replies.push((event_id, outcome));
        Ok(())
    }

    /// `payload_bytes` estimates the memory that `output` holds. Traps past the limit for one turn.
    pub(super) fn add_output(&mut self, payload_bytes: usize, output: Output) -> Result<()> {
        self.output_bytes += payload_bytes as u64 + OUTPUT_OVERHEAD_BYTES;
        limits::TURN_OUTPUT_SIZE
            .check(self.output_bytes)
            .map_err(wasmtime::Error::msg)?;
        self.outputs.push(output);
        Ok(())
    }

    pub(super) fn add_effect(
        &mut self,
        payload_bytes: usize,
        effect: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        self.add_output(payload_bytes, Output::Effect(Box::new(effect)))
    }
}
