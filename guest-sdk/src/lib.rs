//! Write Dormouse classes in Rust. Start at [`class`].
//!
//! ```
//! use dormouse_sdk::{Result, class, storage};
//!
//! #[derive(Default)]
//! pub struct Counter;
//!
//! #[class]
//! impl Counter {
//!     /// Adds `by` to the count, and returns the new count.
//!     pub fn add(&mut self, by: i64) -> Result<i64> {
//!         let count = storage::get("count")?.unwrap_or(0) + by;
//!         storage::put("count", &count)?;
//!         Ok(count)
//!     }
//! }
//! ```
//!
//! An object runs one turn at a time, so a read-modify-write needs no lock. The writes of a turn
//! commit atomically, and replies are sent only after those writes are durable.

pub mod alarm;
mod calls;
pub mod config;
mod error;
mod exclusive;
mod handle;
pub mod http;
pub mod object;
pub mod schedule;
pub mod socket;
pub mod sql;
pub mod storage;
mod time;

#[doc(hidden)]
#[allow(missing_docs, reason = "only generated code uses it")]
pub mod runtime;

pub use calls::{Call, CallError, Plain, Sender, Stub, call, call_by_name, send, send_by_name};
/// Makes an `impl` block a class.
///
/// | In the block | Becomes |
/// |---|---|
/// | `pub fn m(&self, …)` or `&mut self` | A method that runs as one turn. |
/// | `pub async fn m(this: Handle<Self>, …)` | A method that lets other events run while it awaits. |
/// | `#[constructor] fn new() -> Self` | The constructor, which runs each time the object wakes. It may be `async`, and may return a `Result`. Without one, the class needs `Default`. |
/// | `#[alarm] fn a(&mut self)` | The alarm handler. It may be `async`, and may take an [`alarm::Run`]. |
/// | `#[schedule] fn s(&mut self, run: schedule::Run)` | The handler of [schedules](schedule). It may be `async`. |
/// | `#[fetch] fn f(&mut self, request: Request<Body>) -> Response<Body>` | The handler of [HTTP](http) requests. It may be `async`, and may return a `Result`. |
/// | `#[socket_message] fn m(&mut self, sender: Socket, message: Message)` | The handler of [WebSocket](socket) messages. It may be `async`. |
/// | `#[socket_close] fn c(&mut self, socket: Socket, close: Close)` | The handler that runs after a WebSocket closes. It may be `async`. |
/// | `#[migrations] const M: &[&str]` | The schema migrations of the [SQL database](sql). Each step runs once per object, so only append steps. |
///
/// Arguments implement `Deserialize` and `JsonSchema`. Results implement `Serialize` and
/// `JsonSchema`, and the error of a `Result` also implements `Display`.
///
/// ```
/// use std::time::Duration;
/// use dormouse_sdk::{Handle, Result, class, sleep, storage};
///
/// pub struct Kettle {
///     litres: f64,
/// }
///
/// #[class]
/// impl Kettle {
///     #[constructor]
///     fn new() -> Result<Self> {
///         Ok(Self { litres: storage::get("litres")?.unwrap_or(1.0) })
///     }
///
///     pub async fn boil(this: Handle<Self>) -> f64 {
///         sleep(Duration::from_secs(90)).await;
///         this.with(|kettle| kettle.litres)
///     }
/// }
/// ```
pub use dormouse_sdk_macros::class;
pub use error::{Error, ErrorKind, Result};
pub use exclusive::exclusive;
/// Provides `join!`, `select!`, channels and an async `Mutex`, which all work across the concurrent
/// calls of one object.
pub use futures;
pub use handle::Handle;
/// The output of the `log` macros and of `println!` goes to the host's log.
pub use log;
pub use runtime::spawn;
pub use time::{Sleep, sleep, timeout};
