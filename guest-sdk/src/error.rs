use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::runtime::host::storage::Refusal;

/// The result type of the SDK's functions. Your methods can return it too.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A recoverable error. Returning it from a method neither resets the object nor rolls back writes.
///
/// ```
/// fn withdraw(balance: u64, amount: u64) -> dormouse_sdk::Result<u64> {
///     Ok(balance.checked_sub(amount).ok_or("insufficient funds")?)
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sqlite_code: Option<i32>,
    /// Not serialized: a method that propagates a retryable error may itself have had side effects.
    #[serde(skip)]
    retryable: bool,
}

/// The category of an error, for pattern matching.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A key, value or other size exceeds its limit.
    TooLarge,
    /// The object's storage quota is exhausted.
    QuotaExceeded,
    /// A value cannot be serialized, or cannot be deserialized as the requested type.
    WrongType,
    /// A key list or query was read after its turn had ended.
    CursorEnded,
    /// The alarm or a schedule was set in a class that has no handler for it.
    NoHandler,
    /// A schedule's name, interval, cron expression or time zone is invalid.
    BadSchedule,
    /// A variable or secret is missing.
    NotConfigured,
    /// The host has no such class.
    UnknownClass,
    /// The class has no such method.
    UnknownMethod,
    /// The arguments do not match the method's parameters.
    BadArguments,
    /// A request's URL, method or headers are malformed.
    BadRequest,
    /// The manifest does not allow the call or request.
    Forbidden,
    /// The call depth exceeds its limit.
    TooDeep,
    /// The called method returned an error of its own type.
    MethodError,
    /// The callee's constructor failed.
    ConstructorError,
    /// A schema migration of the callee failed.
    MigrationError,
    /// The callee panicked, trapped or ran out of memory.
    Reset,
    /// The callee exceeded a time limit.
    OutOfTime,
    /// The host interrupted the called method.
    Interrupted,
    /// The callee has too many queued events.
    Overloaded,
    /// The host is shutting down.
    ShuttingDown,
    /// The cluster node that owns the callee is unreachable, or has lost ownership.
    NodeUnavailable,
    /// A storage read or commit of the callee failed.
    StorageUnavailable,
    /// The peer of a request or body stream is unreachable or has disconnected.
    Disconnected,
    /// The operation timed out.
    TimedOut,
    /// A statement violated a constraint, such as `UNIQUE` or a foreign key.
    Constraint,
    /// A statement, pragma, function or module is not allowed in objects.
    NotAllowed,
    /// SQLite returned any other error, such as a syntax error.
    Sql,
    /// A query returned no rows where one was expected.
    NoRow,
    /// A query returned several rows where at most one was expected.
    ManyRows,
    /// Any other error, including application errors.
    #[serde(other)]
    Other,
}

impl Error {
    /// Creates an error of kind [`ErrorKind::Other`]. `.map_err(Error::new)` converts any error
    /// type.
    pub fn new(message: impl fmt::Display) -> Self {
        Self::with_kind(ErrorKind::Other, message.to_string())
    }

    /// Returns the error's category.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Returns whether the call or request had no effect and may succeed on retry. A timeout is not
    /// retryable, because the operation may have taken effect.
    pub fn is_retryable(&self) -> bool {
        self.retryable
    }

    /// Returns the [extended result code](https://sqlite.org/rescode.html) if SQLite raised the
    /// error.
    pub fn sqlite_code(&self) -> Option<i32> {
        self.sqlite_code
    }

    pub(crate) fn with_kind(kind: ErrorKind, message: String) -> Self {
        Self {
            kind,
            message,
            sqlite_code: None,
            retryable: false,
        }
    }

    pub(crate) fn from_host(code: String, message: String, retryable: bool) -> Self {
        let kind = serde_json::from_value(code.into()).unwrap_or(ErrorKind::Other);
        Self {
            retryable,
            ..Self::with_kind(kind, message)
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        Self::new(message)
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::with_kind(ErrorKind::Other, message)
    }
}

#[doc(hidden)]
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self {
            sqlite_code: refusal.sqlite_code,
            ..Self::from_host(refusal.code, refusal.message, false)
        }
    }
}
