//! The recoverable error of a storage operation.

use rusqlite::ffi::SQLITE_CONSTRAINT;

/// Extracts the primary result code from an extended SQLite result code.
const PRIMARY_CODE_MASK: i32 = 0xFF;

/// The error for a rejected storage operation. It does not reset the object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    QuotaExceeded(String),
    #[error("{0}")]
    NotAllowed(String),
    #[error("{class} has no {handler} handler; in Rust, mark one #[{handler}]")]
    NoHandler {
        class: String,
        handler: &'static str,
    },
    #[error("{0}")]
    InvalidSchedule(String),
    #[error("{0}")]
    NotConfigured(String),
    #[error("a list or query ends with its turn; collect it before awaiting, or start it again")]
    CursorEnded,
    /// `code` is SQLite's extended result code.
    #[error("{message}")]
    Sql { code: i32, message: String },
}

impl Refusal {
    pub fn is_constraint_violation(&self) -> bool {
        matches!(self, Self::Sql { code, .. } if code & PRIMARY_CODE_MASK == SQLITE_CONSTRAINT)
    }
}
