//! Outbound HTTP requests, restricted to the hosts that the manifest's `outbound` allows.
//!
//! An error contains only the host of a URL, because the path and query may contain a secret.

mod client;
mod errors;
mod request;
mod resolver;
mod rules;

pub use self::client::{MockTransport, OutboundClient};
pub use self::request::{RedirectPolicy, Request, is_http_url};
pub use self::rules::HostRule;
