//! Dormouse: self-hosted Durable Objects on WebAssembly.
//!
//! This crate is the `dormouse` command, and the host behind it as a library. A program can run
//! objects in its own process, with the same guarantees and no network in between:
//!
//! ```
//! use dormouse::{App, Host};
//!
//! # #[tokio::main]
//! # async fn main() -> anyhow::Result<()> {
//! # let data = tempfile::tempdir()?;
//! let app = App::load("../examples/counter")?;
//! let host = Host::builder(data.path()).app(app).start().await?;
//! assert_eq!(host.call("Counter", "visits", "add", "[5]".into()).await?, "5");
//! host.shutdown().await
//! # }
//! ```
//!
//! [`Server`] serves the same host over HTTP.

// Each module imports only those below it. `tests/architecture` enforces that.
pub mod cli;

mod server;

mod api;

mod host;

mod deploy;

mod cluster;

mod object;

mod site;

mod guest;

mod storage;

mod sql;

mod backend;

mod common;

#[cfg(feature = "fault-injection")]
pub use backend::{BackendControl, Hold};
pub use common::clock::Clock;
pub use common::error::{CallError, ErrorCode};
pub use deploy::App;
pub use host::{Host, HostBuilder};
pub use server::{Server, ServerOptions};
