//! Encoded WebSocket frames. Server frames are not masked, so all receivers of a broadcast share one
//! buffer.

use bytes::{Buf, Bytes};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::close::CloseStatus;
use super::message::Message;

#[derive(Clone)]
pub struct Frame(Bytes);

impl Frame {
    pub fn from_message(message: &Message) -> Self {
        match message {
            Message::Text(text) => Self::new(OpCode::Data(Data::Text), text.as_bytes()),
            Message::Binary(bytes) => Self::new(OpCode::Data(Data::Binary), bytes),
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn ping() -> Self {
        Self::new(OpCode::Control(Control::Ping), b"")
    }

    pub fn pong(payload: &[u8]) -> Self {
        Self::new(OpCode::Control(Control::Pong), payload)
    }

    /// RFC 6455 forbids sending the codes 1005 and 1006, so their frame has an empty payload.
    pub fn close(close: &CloseStatus) -> Self {
        let payload = match close.code {
            CloseStatus::NO_STATUS_RECEIVED | CloseStatus::ABNORMAL_CLOSURE => Vec::new(),
            code => [&code.to_be_bytes(), close.reason.as_bytes()].concat(),
        };
        Self::new(OpCode::Control(Control::Close), &payload)
    }

    /// Removes the first `byte_count` bytes, after a partial write.
    pub(super) fn consume_bytes(&mut self, byte_count: usize) {
        self.0.advance(byte_count);
    }

    /// Returns the bytes that this frame adds to a backlog, including its slot in the queue.
    pub(super) fn get_memory_size(&self) -> u64 {
        (self.0.len() + size_of::<Self>()) as u64
    }

    fn new(opcode: OpCode, payload: &[u8]) -> Self {
        let header = FrameHeader {
            opcode,
            ..FrameHeader::default()
        };
        let length = payload.len() as u64;
        let mut bytes = Vec::with_capacity(header.len(length) + payload.len());
        header
            .format(length, &mut bytes)
            .expect("writing to a Vec cannot fail");
        bytes.extend_from_slice(payload);
        Self(bytes.into())
    }
}
