//! Reads and normalizes request headers.

use hyper::HeaderMap;
use hyper::header::{self, AsHeaderName, HeaderValue};

/// Returns the first value of the header `name`, unless that value is not visible ASCII.
pub fn get_header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Returns whether the comma-separated header `name` contains `token`, ignoring case.
pub fn has_header_token(headers: &HeaderMap, name: impl AsHeaderName, token: &str) -> bool {
    headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','))
        .any(|item| item.trim().eq_ignore_ascii_case(token))
}

/// The server may ignore any other upgrade, such as curl's to `h2c`.
pub fn is_websocket_upgrade(headers: &HeaderMap) -> bool {
    has_header_token(headers, header::UPGRADE, "websocket")
}

/// HTTP/2 sends each cookie as a separate header. Unless they are joined, a handler reads only the
/// first cookie, and the header limits apply differently than in HTTP/1.1.
pub fn join_cookies(headers: &mut HeaderMap) {
    let cookies = headers.get_all(header::COOKIE);
    if cookies.iter().nth(1).is_some() {
        let cookies: Vec<_> = cookies.iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined_cookies) = HeaderValue::from_bytes(&cookies.join(&b"; "[..])) {
            headers.insert(header::COOKIE, joined_cookies);
        }
    }
}
