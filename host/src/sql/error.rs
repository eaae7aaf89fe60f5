//! The error of every operation on an object's keys or database.

use std::io;
use std::num::TryFromIntError;

use crate::common::error::{CallError, ErrorCode, Refusal};

pub type StorageResult<T> = Result<T, StorageError>;

/// The open turn survives a rejection. The other variants are faults: the caller must discard the
/// turn, and reset the instance that was running it.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    /// An ordinary error for the guest to handle, such as an exceeded limit or a SQL syntax error.
    #[error(transparent)]
    Rejected(#[from] Refusal),
    /// A fault with its own error code, such as a failed migration or an exceeded `memory` limit.
    #[error(transparent)]
    Fault(#[from] CallError),
    /// A fault of the backend, the disk or SQLite, which a caller receives as `storage_unavailable`.
    /// The cause stays unformatted until then, since a migration or an import reports it in its own error.
    #[error(transparent)]
    Unavailable(#[from] anyhow::Error),
}

impl From<rusqlite::Error> for StorageError {
    fn from(cause: rusqlite::Error) -> Self {
        Self::Unavailable(cause.into())
    }
}

impl From<io::Error> for StorageError {
    fn from(cause: io::Error) -> Self {
        Self::Unavailable(cause.into())
    }
}

impl From<TryFromIntError> for StorageError {
    fn from(cause: TryFromIntError) -> Self {
        Self::Unavailable(cause.into())
    }
}

impl From<StorageError> for CallError {
    fn from(error: StorageError) -> Self {
        match error {
            StorageError::Rejected(refusal) => {
                let code = match refusal {
                    Refusal::TooLarge(_) | Refusal::QuotaExceeded(_) => ErrorCode::TooLarge,
                    Refusal::Sql { .. } => ErrorCode::SqlError,
                    _ => ErrorCode::BadRequest,
                };
                Self::new(code, refusal.to_string())
            }
            StorageError::Fault(error) => error,
            StorageError::Unavailable(cause) => Self::new(
                ErrorCode::StorageUnavailable,
                format!("storage is unavailable: {cause:#}"),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backend_error_is_reported_with_all_of_its_causes() {
        let cause = anyhow::anyhow!("disk I/O error").context("cannot read page 7");
        let error = StorageError::from(cause);
        assert_eq!(format!("{error:#}"), "cannot read page 7: disk I/O error");

        let error = CallError::from(error);
        assert_eq!(error.code, ErrorCode::StorageUnavailable);
        assert_eq!(
            error.message,
            "storage is unavailable: cannot read page 7: disk I/O error"
        );
    }

    #[test]
    fn a_fault_retains_its_code_and_message() {
        let fault = CallError::new(ErrorCode::MigrationError, "migration 2 failed");
        let error = CallError::from(StorageError::from(fault));
        assert_eq!(error.code, ErrorCode::MigrationError);
        assert_eq!(error.message, "migration 2 failed");
    }

    #[test]
    fn an_exceeded_quota_is_reported_as_too_large() {
        let refusal = Refusal::QuotaExceeded("the limit is 1 byte".into());
        let error = CallError::from(StorageError::from(refusal));
        assert_eq!(error.code, ErrorCode::TooLarge);
        assert_eq!(error.message, "the limit is 1 byte");
    }
}
