//! The error codes of the HTTP API.

use serde::{Deserialize, Serialize};

/// The kinds of [`CallError`](super::CallError).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorCode {
    /// The arguments do not match the method's parameters.
    BadArguments,
    /// The HTTP request is malformed.
    BadRequest,
    /// The client did not send its request within the timeout.
    RequestTimeout,
    /// The token is missing or invalid.
    Unauthorized,
    /// The manifest does not allow the call or request.
    Forbidden,
    /// The HTTP route does not exist, or the object has no data to export.
    NotFound,
    /// The route does not support the HTTP method.
    MethodNotAllowed,
    /// The host has no such class.
    UnknownClass,
    /// The class has no such method.
    UnknownMethod,
    /// The method was interrupted, and is not restarted.
    Interrupted,
    /// The idempotency key was already used for a different call.
    KeyReused,
    /// The depth of nested calls between objects exceeds its limit.
    TooDeep,
    /// An object's HTTP request or stream failed to connect, or lost its connection.
    Disconnected,
    /// An object's HTTP request or stream exceeded the `silence` limit or the connect timeout.
    TimedOut,
    /// The name, the arguments or the reply exceeds its size limit.
    TooLarge,
    /// The headers of the request exceed their limit.
    HeadersTooLarge,
    /// The client requested a WebSocket protocol version other than 13.
    UpgradeRequired,
    /// The method returned an error.
    MethodError,
    /// The fetch handler returned an error.
    HandlerError,
    /// The constructor returned an error.
    ConstructorError,
    /// A schema migration failed on this object.
    MigrationError,
    /// An operator's SQL failed.
    SqlError,
    /// An import would overwrite the object's data.
    AlreadyExists,
    /// A deploy, a rollback or the deletion of a class was rejected.
    Refused,
    /// The object panicked, trapped or ran out of memory.
    Reset,
    /// The object's mailbox is full, or the host has no capacity to wake the object.
    Overloaded,
    /// The host has no usable value for a secret of the app.
    NotConfigured,
    /// The host is shutting down and accepts no more calls.
    ShuttingDown,
    /// The node that owns the object is unreachable, or has lost its ownership.
    NodeUnavailable,
    /// A read or a commit failed.
    StorageUnavailable,
    /// The object exceeded a time limit.
    OutOfTime,
}

impl ErrorCode {
    /// Returns the code as it appears in JSON.
    pub(crate) fn to_json_name(self) -> String {
        serde_json::to_value(self)
            .ok()
            .and_then(|name| Some(name.as_str()?.into()))
            .unwrap_or_default()
    }
}
