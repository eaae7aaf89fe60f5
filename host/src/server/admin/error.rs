//! The error type of the admin handlers.

use std::io;

use axum::Extension;
use axum::response::{IntoResponse, Response};
use tokio::task::JoinError;

use crate::common::error::{CallError, ErrorCode};
use crate::server::body::SaveError;
use crate::server::response::get_status_code;

pub type AdminResult<T> = Result<T, AdminError>;

/// A `CallError` converts unchanged. Any other error converts with [`AdminError::internal`].
#[derive(Debug)]
pub struct AdminError(CallError);

impl AdminError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self(CallError::new(code, message))
    }

    pub fn unknown_route() -> Self {
        Self::new(
            ErrorCode::NotFound,
            "there is no such route for this HTTP method",
        )
    }

    /// Reports an unexpected error as a storage failure, which is its usual cause.
    pub fn internal(cause: impl Into<anyhow::Error>) -> Self {
        let message = format!("storage is unavailable: {:#}", cause.into());
        Self::new(ErrorCode::StorageUnavailable, message)
    }
}

/// The response carries the `CallError` as an extension and has no body. `AdminApi` returns that
/// error to the request router, which logs and serializes the errors of all routes.
impl IntoResponse for AdminError {
    fn into_response(self) -> Response {
        (get_status_code(self.0.code), Extension(self.0)).into_response()
    }
}

impl From<AdminError> for CallError {
    fn from(error: AdminError) -> Self {
        error.0
    }
}

impl From<CallError> for AdminError {
    fn from(error: CallError) -> Self {
        Self(error)
    }
}

impl From<SaveError> for AdminError {
    fn from(error: SaveError) -> Self {
        match error {
            SaveError::Read(error) => Self(error),
            SaveError::Write(cause) => Self::internal(cause),
        }
    }
}

impl From<anyhow::Error> for AdminError {
    fn from(cause: anyhow::Error) -> Self {
        Self::internal(cause)
    }
}

impl From<io::Error> for AdminError {
    fn from(cause: io::Error) -> Self {
        Self::internal(cause)
    }
}

impl From<JoinError> for AdminError {
    fn from(cause: JoinError) -> Self {
        Self::internal(cause)
    }
}
