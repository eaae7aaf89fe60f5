//! Runtime support for the code that `#[class]` generates. This is not a public API.

mod arguments;
mod describe;
mod executor;
pub(crate) mod io;
mod logging;
mod reply;

#[allow(unsafe_code, missing_docs, reason = "generated")]
pub mod bindings {
    wit_bindgen::generate!({ path: "wit", world: "class", pub_export_macro: true });
}

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::marker::PhantomData;

pub use serde::Serialize;

pub use self::arguments::Arguments;
pub(crate) use self::bindings::dormouse::class as host;
use self::bindings::exports::dormouse::class::events::{
    AlarmRun, Completion, EventId, Guest, IoId,
};
pub(crate) use self::describe::format_type_name;
pub use self::describe::{Description, Method, Parameter};
pub use self::executor::spawn;
pub(crate) use self::reply::serialize_json;
pub use self::reply::{
    ConstructorOutput, DefaultConstructor, FetchOutput, MethodError, MethodOutput,
    PlainMethodOutput, Reply,
};
use crate::socket::{Close, Message, Socket};
use crate::{Handle, alarm, http, schedule, time};

/// The byte order mark, which is ignored at the start of JSON input.
pub(crate) const UTF8_BOM: &[u8] = "\u{feff}".as_bytes();

/// Deserializes the arguments of one method and invokes it. See [`Class::call_method`].
pub type MethodEntryPoint<C> = fn(Handle<C>, &[u8], Reply) -> Result<(), String>;

pub type Request = http::Request<http::Body>;

/// The dispatcher that `#[class]` generates for a type.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a class",
    note = "put #[class] on its `impl` block"
)]
pub trait Class: Sized + 'static {
    const NAME: &str;

    type Stub;
    type Sender;

    fn create_stub(object_name: String) -> Self::Stub;

    fn create_sender(object_name: String) -> Self::Sender;

    fn describe() -> Description;

    fn construct(reply: Reply);

    /// Starts the method at `method_index`. Returns an error message if `json` does not match its
    /// parameters.
    fn call_method(
        this: Handle<Self>,
        method_index: usize,
        json: &[u8],
        reply: Reply,
    ) -> Result<(), String>;

    fn on_schedule(_: Handle<Self>, _: schedule::Run, reply: Reply) {
        reply.send_error(&"the class has no #[schedule] handler");
    }

    fn on_fetch(_: Handle<Self>, _: Request, reply: Reply) {
        reply.send_error(&"the class has no #[fetch] handler");
    }

    fn on_socket_message(_: Handle<Self>, _: Socket, _: Message, reply: Reply) {
        reply.send_error(&"the class has no #[socket_message] handler");
    }

    fn on_socket_close(_: Handle<Self>, _: Socket, _: Close, reply: Reply) {
        reply.send_error(&"the class has no #[socket_close] handler");
    }

    fn on_alarm(_: Handle<Self>, _: alarm::Run, reply: Reply) {
        reply.send_error(&"the class has no #[alarm] handler");
    }
}

thread_local! {
    static OBJECT: OnceCell<&'static dyn Any> = const { OnceCell::new() };
}

/// Leaks `object`, so that it lives as long as the WebAssembly instance.
fn install_object<C: Class>(object: C) {
    OBJECT.with(|slot| _ = slot.set(Box::leak(Box::new(RefCell::new(object)))));
}

fn get_handle<C: Class>() -> Handle<C> {
    let object = OBJECT
        .with(|slot| slot.get().copied())
        .and_then(<dyn Any>::downcast_ref);
    Handle::new(object.expect("the host runs the constructor first"))
}

/// The exports of the component for class `C`.
pub struct Component<C>(PhantomData<C>);

impl<C: Class> Guest for Component<C> {
    fn describe() -> String {
        logging::install_hooks();
        serde_json::to_string(&C::describe()).expect("a description always serializes as JSON")
    }

    fn construct(id: EventId) {
        logging::install_hooks();
        C::construct(Reply(id));
        executor::run_until_stalled();
    }

    fn call(id: EventId, method_index: u32, arguments: Option<Vec<u8>>) {
        // `arguments` is freed at the end of this statement, before any async method body runs.
        let result = C::call_method(
            get_handle(),
            method_index as usize,
            &arguments.unwrap_or_default(),
            Reply(id),
        );
        if let Err(message) = result {
            Reply(id).reject_arguments(message);
        }
        executor::run_until_stalled();
    }

    fn ring(id: EventId, run: AlarmRun) {
        let scheduled = time::from_unix_millis(run.scheduled);
        let attempt = run.attempt;
        if let Some(name) = run.schedule {
            let run = schedule::Run {
                name,
                scheduled,
                attempt,
            };
            C::on_schedule(get_handle(), run, Reply(id));
        } else {
            C::on_alarm(get_handle(), alarm::Run { scheduled, attempt }, Reply(id));
        }
        executor::run_until_stalled();
    }

    fn fetch(id: EventId, request: host::http::Request, client: host::http::Client) {
        match http::convert_request_from_host(request, client) {
            Ok(request) => C::on_fetch(get_handle(), request, Reply(id)),
            Err(error) => Reply(id).reject_arguments(error.to_string()),
        }
        executor::run_until_stalled();
    }

    fn socket_message(id: EventId, socket: host::sockets::Socket, message: host::sockets::Message) {
        let message = match message {
            host::sockets::Message::Text(text) => Message::Text(text),
            host::sockets::Message::Binary(bytes) => Message::Binary(bytes),
        };
        C::on_socket_message(get_handle(), Socket(socket.into()), message, Reply(id));
        executor::run_until_stalled();
    }

    fn socket_close(id: EventId, socket: host::sockets::Socket, code: u16, reason: String) {
        let close = Close { code, reason };
        C::on_socket_close(get_handle(), Socket(socket.into()), close, Reply(id));
        executor::run_until_stalled();
    }

    fn complete(id: IoId, completion: Completion) {
        io::deliver_completion(id, completion);
        executor::run_until_stalled();
    }
}
