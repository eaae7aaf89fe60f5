//! The error of a failed call.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::code::ErrorCode;
use crate::common::limits::TimeLimit;

const RESET_PREFIX: &str = "the object was reset: ";

/// The codes with which a call or request fails through no fault of the client.
const DEPENDENCY_FAILURE_CODES: [ErrorCode; 10] = [
    ErrorCode::Reset,
    ErrorCode::ConstructorError,
    ErrorCode::MigrationError,
    ErrorCode::Overloaded,
    ErrorCode::ShuttingDown,
    ErrorCode::NodeUnavailable,
    ErrorCode::StorageUnavailable,
    ErrorCode::OutOfTime,
    ErrorCode::TimedOut,
    ErrorCode::Disconnected,
];

/// The error of a failed call. It is serialized as the `error` field of an HTTP response.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct CallError {
    /// The category of the failure.
    pub code: ErrorCode,
    /// A human-readable description of the cause.
    pub message: String,
    /// True only if a retry cannot apply the call twice.
    pub retryable: bool,
    /// The error value that the method or constructor returned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<RawValue>>,
}

impl CallError {
    pub(crate) fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            retryable: false,
            data: None,
        }
    }

    /// Marks the error as retryable, which is valid only if the call never started.
    pub(crate) fn into_retryable(self) -> Self {
        Self {
            retryable: true,
            ..self
        }
    }

    pub(crate) fn reset(cause: &str) -> Self {
        Self::new(ErrorCode::Reset, format!("{RESET_PREFIX}{cause}"))
    }

    pub(crate) fn out_of_time(limit: TimeLimit) -> Self {
        let cause = format!(
            "it exceeded its `{}` limit of {}",
            limit.name,
            humantime::format_duration(limit.max)
        );
        Self {
            code: ErrorCode::OutOfTime,
            ..Self::reset(&cause)
        }
    }

    /// Converts the error of a fault during an operator's command, which does not reset the object.
    pub(crate) fn without_reset(self) -> Self {
        let code = if self.code == ErrorCode::Reset {
            ErrorCode::SqlError
        } else {
            self.code
        };
        Self {
            code,
            message: self.message.replacen(RESET_PREFIX, "", 1),
            ..self
        }
    }

    /// Removes panic messages, file paths and SQL, which only the host's log may show.
    pub(crate) fn redact_details(self) -> Self {
        let message = match self.code {
            ErrorCode::Reset => "the object was reset",
            ErrorCode::MigrationError => "a schema migration has failed",
            ErrorCode::StorageUnavailable => "storage is unavailable",
            _ => return self,
        };
        Self {
            message: format!("{message}; see the host's log for details"),
            data: None,
            ..self
        }
    }

    /// Converts the error of a fetch for a client other than root. An error of the app's code is a
    /// server error, and its text goes only to the log unless `shows_details` is set.
    pub(crate) fn into_public_fetch_error(self, shows_details: bool) -> Self {
        let is_from_app = matches!(
            self.code,
            ErrorCode::MethodError | ErrorCode::ConstructorError
        );
        let mut error = self.propagate_dependency_failure();
        if error.code == ErrorCode::MethodError {
            error.code = ErrorCode::HandlerError;
        }
        if is_from_app && !shows_details {
            error.message =
                "the request could not be handled; see the host's log for details".into();
            error.data = None;
        }
        error
    }

    /// If a fetch handler's error wraps the failure of a call or request that the handler made, adopts
    /// the code of that failure, so that it is not reported as a client error.
    pub(crate) fn propagate_dependency_failure(self) -> Self {
        #[derive(Deserialize)]
        struct WrappedError {
            kind: ErrorCode,
        }

        if self.code == ErrorCode::MethodError
            && let Some(data) = &self.data
            && let Ok(WrappedError { kind }) = serde_json::from_str(data.get())
            && DEPENDENCY_FAILURE_CODES.contains(&kind)
        {
            return Self { code: kind, ..self };
        }
        self
    }

    pub(crate) fn interrupted() -> Self {
        let message =
            "the call was interrupted by a shutdown, a lost lease or the deletion of its class";
        Self::new(ErrorCode::Interrupted, message)
    }

    /// `timeout` is zero for a drain that waits for no call.
    pub(crate) fn drain_expired(timeout: Duration) -> Self {
        let mut message =
            "the call was interrupted by a shutdown, deploy, eviction or partition handoff"
                .to_owned();
        if !timeout.is_zero() {
            message += &format!(
                " after the `drain` timeout of {}",
                humantime::format_duration(timeout)
            );
        }
        Self::new(ErrorCode::Interrupted, message)
    }

    pub(crate) fn shutting_down() -> Self {
        Self::new(ErrorCode::ShuttingDown, "the host is shutting down").into_retryable()
    }

    pub(crate) fn missing_root_token() -> Self {
        Self::unauthorized("send the root token as `Authorization: Bearer TOKEN`")
    }

    pub(crate) fn invalid_root_token() -> Self {
        Self::unauthorized("the token is not this host's root token")
    }

    fn unauthorized(reason: &str) -> Self {
        let hint = "the root token is the host's DORMOUSE_TOKEN, or else the file `token` in its \
                    data directory";
        Self::new(ErrorCode::Unauthorized, format!("{reason}; {hint}"))
    }

    pub(crate) fn node_unavailable(message: &str) -> Self {
        Self::new(ErrorCode::NodeUnavailable, message)
    }

    /// Parses the body of an error response from a host.
    pub(crate) fn from_response(json: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct ErrorResponse {
            error: CallError,
        }
        let response: ErrorResponse = serde_json::from_slice(json).ok()?;
        Some(response.error)
    }

    pub(crate) fn disconnected(message: &str) -> Self {
        Self::new(ErrorCode::Disconnected, message)
    }

    pub(crate) fn too_large(message: String) -> Self {
        Self::new(ErrorCode::TooLarge, message)
    }

    pub(crate) fn internal() -> Self {
        Self::reset("the host has a bug; see its log")
    }
}
