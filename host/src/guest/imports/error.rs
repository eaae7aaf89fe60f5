//! Converts the host's errors to the WIT's `refusal`, which the guest handles, or to a trap.

use crate::common::error::{CallError, Refusal};
use crate::guest::bindings::dormouse::class::storage::Refusal as GuestRefusal;
use crate::storage::StorageError;

/// The signature that wasmtime requires for a WIT `result<T, refusal>`. The outer error is a trap.
pub type ImportResult<T> = wasmtime::Result<Result<T, GuestRefusal>>;

/// Returns a rejection to the guest, and traps on a fault.
pub fn convert_result<T>(result: Result<T, impl Into<StorageError>>) -> ImportResult<T> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Ok(value)),
        Err(StorageError::Rejected(refusal)) => reject_import(refusal),
        Err(fault) => Err(convert_to_trap(fault)),
    }
}

/// The trap resets the object with the code and message of `error`.
pub fn convert_to_trap(error: StorageError) -> wasmtime::Error {
    CallError::from(error).into()
}

pub fn reject_import<T>(refusal: Refusal) -> ImportResult<T> {
    let (code, sqlite_code) = match refusal {
        Refusal::TooLarge(_) => ("too_large", None),
        Refusal::QuotaExceeded(_) => ("quota_exceeded", None),
        Refusal::NotAllowed(_) => ("not_allowed", None),
        Refusal::NoHandler { .. } => ("no_handler", None),
        Refusal::InvalidSchedule(_) => ("bad_schedule", None),
        Refusal::NotConfigured(_) => ("not_configured", None),
        Refusal::CursorEnded => ("cursor_ended", None),
        Refusal::Sql { code, .. } if refusal.is_constraint_violation() => {
            ("constraint", Some(code))
        }
        Refusal::Sql { code, .. } => ("sql", Some(code)),
    };
    Ok(Err(GuestRefusal {
        code: code.into(),
        message: refusal.to_string(),
        sqlite_code,
    }))
}
