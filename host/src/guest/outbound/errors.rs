//! The errors of outbound requests.

use url::Url;

use super::resolver::NoPublicAddress;
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits;

/// Returns the error for a `url` that no rule allows.
pub fn create_forbidden_error(url: &Url) -> CallError {
    let host = url.host_str().unwrap_or_default();
    let authority = match url.port() {
        Some(port) => format!("{host}:{port}"),
        None => host.to_owned(),
    };
    let message = format!("the manifest's `outbound` does not list \"{authority}\"");
    CallError::new(ErrorCode::Forbidden, message)
}

/// The result is retryable only if no connection to `host` was established.
pub fn convert_transport_error(host: &str, error: reqwest::Error) -> CallError {
    if anyhow::Chain::new(&error).any(|cause| cause.is::<NoPublicAddress>()) {
        return CallError::new(
            ErrorCode::Forbidden,
            format!("{host} is not allowed: {NoPublicAddress}"),
        );
    }
    let is_too_large = |cause: &(dyn std::error::Error + 'static)| {
        cause
            .downcast_ref()
            .is_some_and(hyper::Error::is_parse_too_large)
    };
    if anyhow::Chain::new(&error).any(is_too_large) {
        return CallError::too_large(format!(
            "{host} responded, but {}, in {} headers",
            limits::HEADERS_SIZE,
            limits::MAX_HEADER_COUNT
        ));
    }
    let code = if error.is_timeout() {
        ErrorCode::TimedOut
    } else {
        ErrorCode::Disconnected
    };
    let retryable = error.is_connect();
    let cause = describe_root_cause(error);
    CallError {
        retryable,
        ..CallError::new(code, format!("the request to {host} failed: {cause}"))
    }
}

/// Omits the URL, which may contain a secret.
pub fn describe_root_cause(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url())
        .root_cause()
        .to_string()
}
