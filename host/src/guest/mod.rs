//! Runs classes' WebAssembly: the engine, one instance for each awake object, and its imports.

mod bindings;
mod call_context;
mod class_context;
mod completion;
mod description;
mod engine;
mod event;
mod http_messages;
mod imports;
mod instance;
mod log;
mod memory_limiter;
pub mod outbound;
mod pipe;
mod program;
mod resources;
pub mod socket;
mod store;
mod streams;
mod tasks;
mod ticker;
mod trap;
mod turn;
mod wasi;

pub use self::call_context::{CallContext, EventId, RequestId};
pub use self::class_context::{ClassContext, Grants};
pub use self::completion::{Completer, Completion};
pub use self::description::{Description, Handler, Method, Parameter, Type};
pub use self::engine::Engine;
pub use self::event::{Client, Event, Fetch, Outcome};
pub use self::instance::Instance;
pub use self::program::{NotAClassError, Program};
pub use self::resources::ObjectResources;
pub use self::turn::{OutgoingCall, OutgoingFetch, Output};
