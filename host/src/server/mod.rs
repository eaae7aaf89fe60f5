//! Serves a host over HTTP.
//!
//! `connection` speaks HTTP on each connection, and `router` selects the handler of each request:
//! `call`, `fetch`, `app_routes` or `admin`. Only `admin` uses axum. The other handlers are on the
//! hot path, and use hyper directly.

mod activity;
mod admin;
mod app_routes;
mod authenticator;
mod body;
mod call;
mod connection;
mod cors;
mod dev_mode;
mod exchange;
mod fetch;
mod half_close;
mod handle;
mod headers;
mod inspector;
mod listener;
mod options;
mod path;
mod peer;
mod request_body;
mod response;
mod revocation;
mod root_token;
mod router;
mod shutdown;
mod static_files;
mod tls;
mod websocket;

pub use self::body::{save_body, stream_file};
pub use self::dev_mode::DevMode;
pub use self::handle::{Server, connect_in_process};
pub use self::listener::{bind_listener, resolve_address};
pub use self::options::ServerOptions;
pub use self::root_token::RootToken;
