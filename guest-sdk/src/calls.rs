//! Calls and sends to objects.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::runtime::host::calls;
use crate::runtime::io::{Completion, PendingIo};
use crate::runtime::{Class, format_type_name, serialize_json};
use crate::{Error, ErrorKind, Result};

/// The typed client that [`call`] returns, with one method per method of class `C`.
pub type Stub<C> = <C as Class>::Stub;

/// The typed client that [`send`] returns, with one method per method of class `C`.
pub type Sender<C> = <C as Class>::Sender;

/// Returns a stub that calls the object `name` of class `C`.
///
/// ```
/// # use dormouse_sdk::{Handle, Result, call, class};
/// #[derive(Default)]
/// pub struct Calculator;
///
/// #[class]
/// impl Calculator {
///     pub fn double(&self, number: u32) -> Result<u32> {
///         Ok(number.checked_mul(2).ok_or("too large")?)
///     }
///
///     pub async fn call_peer(_: Handle<Self>, peer_name: &str) -> Result<u32> {
///         Ok(call::<Calculator>(peer_name).double(21).await?)
///     }
/// }
/// ```
///
/// A call starts immediately, not at the first poll, and calls to one object start in order.
/// Dropping the future does not cancel the call. If the method returns `Result<T, E>`, the future's
/// output is `Result<T, CallError<E>>`. Any other return type is wrapped in a [`Result`].
pub fn call<C: Class>(name: impl Into<String>) -> Stub<C> {
    C::create_stub(name.into())
}

/// Returns a sender that makes one-way calls to the object `name` of class `C`.
///
/// `send::<Account>(to).deposit(5)?` commits with the current turn, and then starts exactly once,
/// even across crashes. Sends from one object to another start in order.
pub fn send<C: Class>(name: impl Into<String>) -> Sender<C> {
    C::create_sender(name.into())
}

/// Calls `method` on the object `name` of a `class` that is defined outside this crate. `arguments`
/// is `()`, a tuple, a struct or a map.
pub fn call_by_name<T>(
    class: &str,
    name: &str,
    method: &str,
    arguments: impl Serialize,
) -> Call<Plain<T>> {
    Call::start(class, name, method, &arguments, false)
}

/// Sends to the object `name` of a `class` that is defined outside this crate. The parameters are
/// the same as for [`call_by_name`].
pub fn send_by_name(
    class: &str,
    name: &str,
    method: &str,
    arguments: impl Serialize,
) -> Result<()> {
    let json = serialize_arguments(&arguments)?;
    Ok(calls::send(class, name, method, &json)?)
}

fn serialize_arguments(arguments: &impl Serialize) -> Result<Vec<u8>> {
    match serialize_json(arguments) {
        // `()` serializes as `null`, but a call with no arguments has an empty body.
        Ok(json) if json == b"null" => Ok(Vec::new()),
        Ok(json) => Ok(json),
        Err(error) => Err(Error::with_kind(
            ErrorKind::WrongType,
            format!("the arguments cannot be serialized as JSON: {error}"),
        )),
    }
}

/// The error of a call to a method that returns `Result<T, E>`. `?` converts it to an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallError<E> {
    /// The method ran, and returned this error.
    Method(E),
    /// The call was not delivered, or the callee was reset.
    Failed(Error),
}

impl<E: fmt::Display> fmt::Display for CallError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Method(error) => error.fmt(f),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl<E: fmt::Display + fmt::Debug> std::error::Error for CallError<E> {}

impl<E: fmt::Display + 'static> From<CallError<E>> for Error {
    fn from(error: CallError<E>) -> Self {
        match error {
            CallError::Failed(error) => error,
            CallError::Method(error) => match <dyn Any>::downcast_ref::<Self>(&error) {
                Some(sdk_error) => sdk_error.clone(),
                None => Self::with_kind(ErrorKind::MethodError, error.to_string()),
            },
        }
    }
}

/// The future of an in-flight call to a method that returns `R`.
#[must_use = "the call runs even if it is not awaited, but its error is discarded; \
              use `send` for guaranteed delivery"]
pub struct Call<R> {
    /// `Err` if the arguments could not be serialized.
    io: Result<PendingIo>,
    /// For `R = Plain<T>`, whether `T` is an alias of `Result`.
    is_result: bool,
    return_type: PhantomData<fn() -> R>,
}

/// Marks a [`Call`] to a method whose return type is not spelled `Result`.
pub struct Plain<T>(PhantomData<T>);

/// The serialized return value of a method that ran to completion.
enum MethodOutcome {
    Returned(Vec<u8>),
    Failed {
        error_json: String,
        /// Reported if `error_json` cannot be deserialized as the method's error type.
        fallback_error: Error,
    },
}

impl<R> Call<R> {
    #[doc(hidden)]
    pub fn start(
        class: &str,
        name: &str,
        method: &str,
        arguments: &impl Serialize,
        is_result: bool,
    ) -> Self {
        let io = serialize_arguments(arguments).map(|json| {
            PendingIo::start(|section| calls::call(class, name, method, &json, section))
        });
        Self {
            io,
            is_result,
            return_type: PhantomData,
        }
    }

    fn poll_outcome(&mut self, cx: &mut Context<'_>) -> Poll<Result<MethodOutcome>> {
        let io = self.io.as_mut().map_err(|error| error.clone())?;
        Poll::Ready(match ready!(io.poll_unpin(cx)) {
            Completion::Bytes(json) => Ok(MethodOutcome::Returned(json)),
            Completion::Failed(error) if error.code == "method_error" => {
                Ok(MethodOutcome::Failed {
                    error_json: error.data.unwrap_or_default(),
                    fallback_error: Error::from_host(error.code, error.message, error.retryable),
                })
            }
            failure => Err(failure.into_error()),
        })
    }
}

impl<T: DeserializeOwned, E: DeserializeOwned> Future for Call<Result<T, E>> {
    type Output = Result<T, CallError<E>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(self.poll_outcome(cx)).map_err(CallError::Failed)?;
        Poll::Ready(match outcome {
            MethodOutcome::Returned(json) => deserialize_result(&json).map_err(CallError::Failed),
            MethodOutcome::Failed {
                error_json,
                fallback_error,
            } => match serde_json::from_str(&error_json) {
                Ok(method_error) => Err(CallError::Method(method_error)),
                Err(_) => Err(CallError::Failed(fallback_error)),
            },
        })
    }
}

impl<T: DeserializeOwned> Future for Call<Plain<T>> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let outcome = ready!(self.poll_outcome(cx))?;
        // If `T` is an alias of `Result`, serde expects the JSON under an `Ok` or `Err` tag.
        Poll::Ready(match outcome {
            MethodOutcome::Returned(json) if self.is_result => {
                deserialize_result(&[br#"{"Ok":"#, &json[..], b"}"].concat())
            }
            MethodOutcome::Returned(json) => deserialize_result(&json),
            MethodOutcome::Failed {
                error_json,
                fallback_error,
            } if self.is_result => {
                let tagged_json = format!(r#"{{"Err":{error_json}}}"#);
                deserialize_result(tagged_json.as_bytes()).or(Err(fallback_error))
            }
            MethodOutcome::Failed { fallback_error, .. } => Err(fallback_error),
        })
    }
}

fn deserialize_result<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        let message = format!(
            "the call ran, but its result cannot be read as {}: {error}",
            format_type_name::<T>()
        );
        Error::with_kind(ErrorKind::WrongType, message)
    })
}
