//! Cross-origin resource sharing, for the origins that an app's manifest lists under `origins`.

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, StatusCode};

use super::exchange::Exchange;
use super::response::Response;
use crate::common::error::{CallError, ErrorCode};
use crate::object::ObjectRuntime;
use crate::site::{self, Origin};

const PREFLIGHT_MAX_AGE_SECONDS: &str = "7200";

/// How `origins` allows an origin, in increasing order of access.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum OriginMatch {
    /// Matched by `*`, which does not allow credentials.
    Wildcard,
    Listed,
}

/// Returns `None` if the request is not a preflight. A preflight needs no token, and wakes no
/// object.
pub fn handle_preflight(
    exchange: &Exchange,
    objects: &ObjectRuntime,
) -> Option<Result<Response, CallError>> {
    if exchange.head.method != Method::OPTIONS {
        return None;
    }
    let request_headers = &exchange.head.headers;
    let method = request_headers.get(header::ACCESS_CONTROL_REQUEST_METHOD)?;
    if match_origin(exchange, objects).is_none() {
        return Some(Err(create_unlisted_origin_error()));
    }
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    let response_headers = response.headers_mut();
    response_headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, method.clone());
    response_headers.insert(
        header::ACCESS_CONTROL_MAX_AGE,
        HeaderValue::from_static(PREFLIGHT_MAX_AGE_SECONDS),
    );
    for header_names in request_headers.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response_headers.append(header::ACCESS_CONTROL_ALLOW_HEADERS, header_names.clone());
    }
    Some(Ok(response))
}

/// Enforces `origins` on requests that browsers send without a preflight, such as a WebSocket
/// handshake with the user's cookies.
pub fn check_origin(exchange: &Exchange, objects: &ObjectRuntime) -> Result<(), CallError> {
    let is_cross_origin =
        exchange.head.headers.contains_key(header::ORIGIN) && !is_same_origin(exchange);
    if is_cross_origin && match_origin(exchange, objects).is_none() {
        return Err(create_unlisted_origin_error());
    }
    Ok(())
}

pub fn is_same_or_listed_origin(exchange: &Exchange, objects: &ObjectRuntime) -> bool {
    is_same_origin(exchange) || match_origin(exchange, objects) == Some(OriginMatch::Listed)
}

/// Returns whether the request is cross-origin, and only `*` allows its origin.
pub fn is_wildcard_origin(exchange: &Exchange, objects: &ObjectRuntime) -> bool {
    match_origin(exchange, objects) == Some(OriginMatch::Wildcard) && !is_same_origin(exchange)
}

pub fn add_response_headers(exchange: &Exchange, objects: &ObjectRuntime, response: &mut Response) {
    let headers = response.headers_mut();
    if let Some(site) = &exchange.site
        && !site.origins.is_empty()
    {
        headers.append(header::VARY, HeaderValue::from_static("origin"));
    }
    let Some(origin_match) = match_origin(exchange, objects) else {
        return;
    };
    // The names are explicit because browsers treat `*` as a literal name in credentialed requests.
    let exposed_names: Vec<_> = headers
        .keys()
        .map(HeaderName::as_str)
        .filter(|name| *name != "set-cookie" && !name.starts_with("access-control-"))
        .collect();
    if let Ok(value) = HeaderValue::try_from(exposed_names.join(", ")) {
        headers.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, value);
    }
    headers.insert(
        header::ACCESS_CONTROL_ALLOW_ORIGIN,
        exchange.head.headers[header::ORIGIN].clone(),
    );
    if origin_match == OriginMatch::Listed {
        headers.insert(
            header::ACCESS_CONTROL_ALLOW_CREDENTIALS,
            HeaderValue::from_static("true"),
        );
    }
}

fn is_same_origin(exchange: &Exchange) -> bool {
    if let Some(origin) = exchange.get_header(header::ORIGIN)
        && let Some((origin_scheme, origin_authority)) = origin.split_once("://")
        && let Some(authority) = exchange.get_authority()
    {
        authority == origin_authority && (origin_scheme == "https" || !exchange.peer.is_secure)
    } else {
        false
    }
}

/// If `exchange.site` is `None`, as for an unknown class, the origins of every app apply, so that
/// their pages can read the error.
fn match_origin(exchange: &Exchange, objects: &ObjectRuntime) -> Option<OriginMatch> {
    let origin = exchange.get_header(header::ORIGIN)?;
    let path = exchange.head.uri.path();
    let is_app_path =
        !site::is_reserved_path(path) || path.starts_with("/call/") || path.starts_with("/fetch/");
    if !is_app_path {
        return None;
    }
    let class_set = objects.classes().get_snapshot();
    let sites = match &exchange.site {
        Some(site) => std::slice::from_ref(site),
        None => class_set.sites(),
    };
    sites
        .iter()
        .flat_map(|site| &site.origins)
        .filter_map(|allowed_origin| match allowed_origin {
            Origin::Any => Some(OriginMatch::Wildcard),
            Origin::Exact(listed_origin) => {
                (listed_origin == origin).then_some(OriginMatch::Listed)
            }
        })
        .max()
}

fn create_unlisted_origin_error() -> CallError {
    CallError::new(
        ErrorCode::Forbidden,
        "the manifest's `origins` does not list this page's origin",
    )
}
