//! The request policy of `dormouse dev`.
//!
//! Dev mode requires no token by default, so it must reject the cross-site requests that the
//! developer's browser would send to a loopback address.

use std::net::IpAddr;
use std::time::Duration;

use hyper::header;

use super::cors;
use super::exchange::Exchange;
use super::response::Response;
use crate::common::error::{CallError, ErrorCode};
use crate::common::printable::Printable;
use crate::object::ObjectRuntime;

#[derive(Clone, Copy, PartialEq)]
pub enum DevMode {
    /// The developer's own requests have root access without a token.
    TokenOptional,
    /// Tokens are required as in `dormouse serve`.
    TokenRequired,
}

/// Prevents DNS rebinding, in which another site resolves its own host name to 127.0.0.1.
pub fn check_authority(exchange: &Exchange) -> Result<(), CallError> {
    match exchange.get_authority() {
        Some(authority) if is_loopback_host(authority.host()) => Ok(()),
        _ => Err(CallError::new(
            ErrorCode::Forbidden,
            "`dormouse dev` accepts only requests to localhost and loopback addresses",
        )),
    }
}

/// Returns false for a cross-site request, unless the manifest lists its origin explicitly.
pub fn is_from_developer(exchange: &Exchange, objects: &ObjectRuntime) -> bool {
    if exchange.head.headers.contains_key(header::ORIGIN) {
        return cors::is_same_or_listed_origin(exchange, objects);
    }
    exchange
        .get_header("sec-fetch-site")
        .is_none_or(|fetch_site| matches!(fetch_site, "none" | "same-origin"))
}

/// Skips the admin API and `/metrics`, which the inspector polls.
pub fn log_request(exchange: &Exchange, result: &Result<Response, CallError>, duration: Duration) {
    let path = exchange.head.uri.path();
    if path.starts_with("/admin") || path == "/metrics" {
        return;
    }
    let method = &exchange.head.method;
    let outcome = match result {
        Ok(response) => response.status().to_string(),
        Err(error) => format!("{}: {error}", error.code.to_json_name()),
    };
    tracing::info!("{method} {path} in {duration:.1?}: {}", Printable(&outcome));
}

fn is_loopback_host(host: &str) -> bool {
    let host = host.to_ascii_lowercase();
    host.rsplit('.').next() == Some("localhost")
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}
