//! Converts the return values of methods, handlers and constructors to replies.

use std::fmt::Display;
use std::io;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::Serialize;

use super::Class;
use super::describe::{Method, TypeDescription};
use super::host::tasks::{self, EventId, Failure, Outcome};
use crate::Error;
use crate::http::{self, Body, Response};

/// A single-use handle for replying to one event.
pub struct Reply(pub(super) EventId);

impl Reply {
    fn send_value(self, value: &impl Serialize) {
        match serialize_json(value) {
            Ok(json) => tasks::reply(self.0, &Outcome::Returned(json)),
            Err(error) => self.send_error(&Error::from(format!(
                "the result cannot be serialized as JSON: {error}"
            ))),
        }
    }

    pub(super) fn send_error(self, error: &impl MethodError) {
        let failure = Failure {
            message: error.to_string(),
            data: serde_json::to_string(error).unwrap_or_default(),
        };
        tasks::reply(self.0, &Outcome::Failed(failure));
    }

    pub(super) fn reject_arguments(self, message: String) {
        tasks::reply(self.0, &Outcome::BadArguments(message));
    }
}

pub fn serialize_json(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut buffer = JsonBuffer(Vec::new());
    serde_json::to_writer(&mut buffer, value)?;
    Ok(buffer.0)
}

/// Reserves extra capacity whenever it grows. Otherwise the closing quote of a long string would
/// double the allocation, and a reply within the size limit could exceed the object's memory limit.
struct JsonBuffer(Vec<u8>);

impl JsonBuffer {
    /// The extra capacity is the write's length divided by this, plus `MIN_EXTRA_CAPACITY`.
    const EXTRA_CAPACITY_DIVISOR: usize = 16;
    const MIN_EXTRA_CAPACITY: usize = 64;
}

impl io::Write for JsonBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.spare_capacity_mut().len() < bytes.len() {
            let extra_capacity =
                bytes.len() / Self::EXTRA_CAPACITY_DIVISOR + Self::MIN_EXTRA_CAPACITY;
            self.0.reserve(bytes.len() + extra_capacity);
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the error type of a method",
    note = "the error type must implement `Display`, `serde::Serialize` and `schemars::JsonSchema`",
    note = "or convert it with `.map_err(dormouse_sdk::Error::new)`"
)]
pub trait MethodError: Display + Serialize + JsonSchema {}

#[diagnostic::do_not_recommend]
impl<E: Display + Serialize + JsonSchema> MethodError for E {}

/// Dispatches on the resolved return type, so that aliases of `Result` work.
/// `MethodOutput::<R>::send_reply` resolves to the inherent function if `R` is a `Result`, and to
/// [`PlainMethodOutput::send_reply`] otherwise.
pub struct MethodOutput<R>(PhantomData<R>);

impl<T, E> MethodOutput<Result<T, E>> {
    pub const IS_RESULT: bool = true;

    pub fn send_reply(reply: Reply, result: Result<T, E>)
    where
        T: Serialize,
        E: MethodError,
    {
        match result {
            Ok(value) => reply.send_value(&value),
            Err(error) => reply.send_error(&error),
        }
    }

    pub fn describe_method(name: &'static str, docs: &str) -> Method
    where
        T: JsonSchema,
        E: MethodError,
    {
        Method::new(
            name,
            docs,
            TypeDescription::for_output::<T>(),
            Some(TypeDescription::for_output::<E>()),
        )
    }
}

pub trait PlainMethodOutput<T> {
    const IS_RESULT: bool = false;

    fn send_reply(reply: Reply, value: T)
    where
        T: Serialize,
    {
        reply.send_value(&value);
    }

    fn describe_method(name: &'static str, docs: &str) -> Method
    where
        T: JsonSchema,
    {
        Method::new(name, docs, TypeDescription::for_output::<T>(), None)
    }
}

impl<T> PlainMethodOutput<T> for MethodOutput<T> {}

#[diagnostic::on_unimplemented(
    message = "a #[fetch] handler must return `Response<_>` or `Result<Response<_>, _>`"
)]
pub trait FetchOutput {
    fn send_response(reply: Reply, response: Self);
}

impl<B: Into<Body>> FetchOutput for Response<B> {
    fn send_response(reply: Reply, response: Self) {
        let response = http::convert_response_to_host(response.map(Into::into));
        super::host::http::respond(reply.0, response);
    }
}

impl<B: Into<Body>, E: MethodError> FetchOutput for Result<Response<B>, E> {
    fn send_response(reply: Reply, result: Self) {
        match result {
            Ok(response) => FetchOutput::send_response(reply, response),
            Err(error) => reply.send_error(&error),
        }
    }
}

#[diagnostic::on_unimplemented(
    message = "a #[constructor] must return `Self` or `Result<Self, _>`"
)]
pub trait ConstructorOutput<C> {
    fn finish_construction(self, reply: Reply);
}

impl<C: Class> ConstructorOutput<C> for C {
    fn finish_construction(self, reply: Reply) {
        super::install_object(self);
        reply.send_value(&());
    }
}

impl<C: Class, E: MethodError> ConstructorOutput<C> for Result<C, E> {
    fn finish_construction(self, reply: Reply) {
        match self {
            Ok(object) => object.finish_construction(reply),
            Err(error) => reply.send_error(&error),
        }
    }
}

#[diagnostic::on_unimplemented(
    message = "the class `{Self}` has no way to make its objects",
    note = "add `#[derive(Default)]` to `{Self}`, or mark a function in this block `#[constructor]`"
)]
pub trait DefaultConstructor: Sized {
    fn create_default() -> Self;
}

#[diagnostic::do_not_recommend]
impl<C: Default> DefaultConstructor for C {
    fn create_default() -> Self {
        Self::default()
    }
}
