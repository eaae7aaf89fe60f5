//! An outbound request, and how a redirect changes it.

use std::mem;

use hyper::header::{self, HeaderMap, HeaderName};
use hyper::{Method, Response, StatusCode};
use url::Url;

use crate::common::body::Body;

/// The headers that a redirect removes together with the body.
static BODY_HEADERS: [HeaderName; 3] = [
    header::CONTENT_TYPE,
    header::CONTENT_LENGTH,
    header::CONTENT_ENCODING,
];

/// The headers that a cross-origin redirect retains. Any other header may be a credential for the
/// original origin.
static CROSS_ORIGIN_HEADERS: [HeaderName; 4] = [
    header::ACCEPT,
    header::CONTENT_TYPE,
    header::RANGE,
    header::USER_AGENT,
];

pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Body,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RedirectPolicy {
    Follow,
    /// Returns a redirect response to the caller.
    Manual,
}

impl Request {
    /// Returns the request to transmit, and leaves `self` available for a redirect. A buffered body
    /// is shared, and a streamed body is moved out of `self`.
    pub(super) fn prepare_outgoing(&mut self) -> Self {
        let mut headers = self.headers.clone();
        let body = match &self.body {
            Body::Buffered(bytes) => {
                headers.remove(header::CONTENT_LENGTH);
                // Many servers require `Content-Length` with these methods, even for an empty body.
                if [Method::POST, Method::PUT, Method::PATCH].contains(&self.method) {
                    headers.insert(header::CONTENT_LENGTH, bytes.len().into());
                }
                Body::Buffered(bytes.clone())
            }
            Body::Streamed(_) => mem::take(&mut self.body),
        };
        Self {
            method: self.method.clone(),
            url: self.url.clone(),
            headers,
            body,
        }
    }

    /// Rewrites this request for the redirect `response`, as a browser would. Returns `false` if
    /// `response` is not a redirect, or if following it needs a body that cannot be replayed.
    pub(super) fn apply_redirect(
        &mut self,
        response: &Response<Body>,
        is_body_replayable: bool,
    ) -> bool {
        let Some(target_url) = self.resolve_location(response) else {
            return false;
        };
        let changes_to_get = match response.status() {
            StatusCode::SEE_OTHER => self.method != Method::HEAD,
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => self.method == Method::POST,
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => false,
            _ => return false,
        };
        if changes_to_get {
            self.method = Method::GET;
            self.body = Body::default();
            for name in &BODY_HEADERS {
                self.headers.remove(name);
            }
        }
        if target_url.origin() != self.url.origin() {
            let mut original_headers = mem::take(&mut self.headers);
            for name in &CROSS_ORIGIN_HEADERS {
                if let Some(value) = original_headers.remove(name) {
                    self.headers.insert(name, value);
                }
            }
        }
        self.url = target_url;
        changes_to_get || is_body_replayable
    }

    /// Returns the `Location` of `response` as an absolute URL, if it is a valid HTTP URL.
    fn resolve_location(&self, response: &Response<Body>) -> Option<Url> {
        let location = response.headers().get(header::LOCATION)?;
        let location = str::from_utf8(location.as_bytes()).ok()?;
        self.url.join(location).ok().filter(is_http_url)
    }
}

pub fn is_http_url(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}
