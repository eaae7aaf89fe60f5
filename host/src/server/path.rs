//! Decodes request paths.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::common::error::{CallError, ErrorCode};

pub fn decode_segment(segment: &str) -> Result<Cow<'_, str>, CallError> {
    percent_decode_str(segment).decode_utf8().map_err(|_| {
        CallError::new(
            ErrorCode::BadRequest,
            "the path is not percent-encoded UTF-8",
        )
    })
}

pub fn create_unknown_route_error() -> CallError {
    let message = "there is no such route; a call is POST /call/{class}/{name}/{method}, \
                   with any `/` in the name as %2F";
    CallError::new(ErrorCode::NotFound, message)
}
