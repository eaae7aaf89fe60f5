//! Tracks the frame and message boundaries in a WebSocket's byte stream.
//!
//! Tungstenite retains a buffer as large as the largest frame, and does not report when that buffer
//! is empty. The boundaries show when its parser can be replaced.

use std::io::Cursor;

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, OpCode};

use crate::guest::socket::CloseStatus;

const MAX_HEADER_BYTES: usize = 14;
const MAX_CONTROL_PAYLOAD_BYTES: u64 = 125;

#[derive(Default)]
pub struct FrameTracker {
    /// The bytes of an incomplete frame header.
    partial_header: Vec<u8>,
    remaining_payload_bytes: u64,
    /// Whether the latest data frame lacks the FIN bit.
    is_in_fragmented_message: bool,
    max_payload_length: u64,
    /// The payload bytes scanned since the start of the latest message.
    message_bytes: u64,
    /// The first close frame, set once its header is complete.
    close_frame: Option<Box<CloseFrame>>,
}

struct CloseFrame {
    mask: [u8; 4],
    payload_length: usize,
    masked_payload: Vec<u8>,
}

impl FrameTracker {
    /// `bytes` continues the stream, and may end anywhere in a frame.
    pub fn scan_bytes(&mut self, mut bytes: &[u8]) {
        loop {
            bytes = self.scan_payload(bytes);
            let buffered_length = self.partial_header.len();
            self.partial_header
                .extend(bytes.iter().take(MAX_HEADER_BYTES - buffered_length));
            let mut cursor = Cursor::new(&self.partial_header);
            let Ok(Some((header, payload_length))) = FrameHeader::parse(&mut cursor) else {
                return;
            };
            bytes = &bytes[cursor.position() as usize - buffered_length..];
            self.partial_header.clear();
            self.start_frame(&header, payload_length);
        }
    }

    /// Returns the suffix of `bytes` that follows the current frame's payload.
    fn scan_payload<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let length = self.remaining_payload_bytes.min(bytes.len() as u64);
        let (payload, remainder) = bytes.split_at(length as usize);
        if let Some(frame) = &mut self.close_frame {
            let missing_count = frame.payload_length - frame.masked_payload.len();
            frame
                .masked_payload
                .extend(payload.iter().take(missing_count));
        }
        self.remaining_payload_bytes -= length;
        self.message_bytes += length;
        remainder
    }

    fn start_frame(&mut self, header: &FrameHeader, payload_length: u64) {
        if header.opcode == OpCode::Control(Control::Close) && self.close_frame.is_none() {
            self.close_frame = Some(Box::new(CloseFrame {
                mask: header.mask.unwrap_or_default(),
                payload_length: payload_length.min(MAX_CONTROL_PAYLOAD_BYTES) as usize,
                masked_payload: Vec::new(),
            }));
        }
        if matches!(header.opcode, OpCode::Data(_)) {
            if !self.is_in_fragmented_message {
                self.message_bytes = 0;
            }
            self.is_in_fragmented_message = !header.is_final;
        }
        self.remaining_payload_bytes = payload_length;
        self.max_payload_length = self.max_payload_length.max(payload_length);
    }

    pub fn max_payload_length(&self) -> u64 {
        self.max_payload_length
    }

    pub fn has_close_frame(&self) -> bool {
        self.close_frame.is_some()
    }

    /// Returns the close frame if its code is 1014, which IANA has registered but tungstenite
    /// rejects.
    pub fn get_bad_gateway_close(&self) -> Option<CloseStatus> {
        let frame = self.close_frame.as_deref()?;
        let payload: Vec<_> = frame
            .masked_payload
            .iter()
            .zip(frame.mask.iter().cycle())
            .map(|(byte, mask_byte)| byte ^ mask_byte)
            .collect();
        let reason = payload.strip_prefix(&CloseStatus::BAD_GATEWAY.to_be_bytes())?;
        Some(CloseStatus::new(
            CloseStatus::BAD_GATEWAY,
            str::from_utf8(reason).ok()?,
        ))
    }

    pub fn count_incomplete_message_bytes(&self) -> usize {
        if self.is_between_messages() {
            0
        } else {
            self.message_bytes as usize
        }
    }

    pub fn is_between_messages(&self) -> bool {
        self.partial_header.is_empty()
            && self.remaining_payload_bytes == 0
            && !self.is_in_fragmented_message
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunking_does_not_change_the_boundaries_of_fuzzed_input() {
        crate::common::fuzz::fuzz_decoder(
            &[b"\x01\x82\0\0\0\0hi\x89\x80\0\0\0\0\x80\xfe\0\x01\0\0\0\0!"],
            |bytes| {
                let mut unchunked_tracker = FrameTracker::default();
                unchunked_tracker.scan_bytes(bytes);
                let mut chunked_tracker = FrameTracker::default();
                for chunk in bytes.chunks(3) {
                    chunked_tracker.scan_bytes(chunk);
                }
                assert_eq!(
                    unchunked_tracker.is_between_messages(),
                    chunked_tracker.is_between_messages()
                );
                unchunked_tracker.is_between_messages()
            },
        );
    }

    #[test]
    fn a_message_boundary_follows_only_the_final_fragment_for_any_chunk_size() {
        let first_fragment = [&[0x01, 0xFE, 1, 0, 9, 9, 9, 9][..], &[0x81; 256]].concat();
        let ping = [0x89, 0x80, 9, 9, 9, 9];
        let final_fragment = [0x80, 0x81, 9, 9, 9, 9, 0x81];
        let bytes = [&first_fragment[..], &ping, &final_fragment].concat();
        for chunk_size in 1..=bytes.len() {
            let mut tracker = FrameTracker::default();
            let mut boundary_flags = Vec::new();
            for chunk in bytes.chunks(chunk_size) {
                tracker.scan_bytes(chunk);
                boundary_flags.push(tracker.is_between_messages());
            }
            assert_eq!(
                boundary_flags.iter().position(|is_boundary| *is_boundary),
                Some(boundary_flags.len() - 1),
                "{chunk_size}"
            );
            assert_eq!(tracker.max_payload_length(), 256);
        }
    }
}
