//! The error message that is stored with a failed alarm or send.

use std::sync::Arc;

const MAX_STORED_ERROR_BYTES: usize = 512;

pub fn truncate_error(message: &str) -> Arc<str> {
    message[..message.floor_char_boundary(MAX_STORED_ERROR_BYTES)].into()
}
