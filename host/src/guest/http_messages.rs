//! Converts HTTP requests and responses between hyper's types and the WIT's.

use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Uri};
use url::Url;

use super::bindings::dormouse::class::http;
use super::outbound;
use super::streams::Streams;
use crate::common::body::Body;
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits;

/// The headers and body of a message from the guest.
pub struct GuestMessage {
    /// An error here is for the guest to handle, and is not a trap.
    pub headers: Result<HeaderMap, CallError>,
    pub body: Body,
}

impl GuestMessage {
    /// Takes the reader of a streamed `body` from `streams`, even if `headers` are malformed. Traps if
    /// there is no such reader.
    pub fn new(
        streams: &mut Streams,
        headers: http::Headers,
        body: http::Body,
    ) -> wasmtime::Result<Self> {
        let mut headers = parse_headers(headers);
        let body = match &mut headers {
            Ok(headers) => streams.convert_body_from_guest(body, headers)?,
            Err(_) => streams.convert_body_from_guest(body, &mut HeaderMap::new())?,
        };
        Ok(Self { headers, body })
    }

    /// Creates a request for another server.
    pub fn into_outbound_request(
        self,
        method: &str,
        url: &str,
    ) -> Result<outbound::Request, CallError> {
        Ok(outbound::Request {
            headers: self.headers?,
            method: parse_method(method)?,
            url: parse_absolute_url(url)?,
            body: self.body,
        })
    }

    /// Creates a request for an object's fetch handler, for which `url` may be only a path.
    pub fn into_object_request(
        self,
        method: &str,
        url: &str,
    ) -> Result<hyper::Request<Body>, CallError> {
        let mut request = hyper::Request::new(self.body);
        *request.headers_mut() = self.headers?;
        *request.method_mut() = parse_method(method)?;
        *request.uri_mut() = parse_uri(url)?;
        Ok(request)
    }

    pub fn into_response(
        self,
        status: hyper::StatusCode,
    ) -> Result<hyper::Response<Body>, CallError> {
        let mut response = hyper::Response::new(self.body);
        *response.headers_mut() = self.headers?;
        *response.status_mut() = status;
        Ok(response)
    }
}

pub fn convert_request_for_guest(
    streams: &mut Streams,
    request: hyper::Request<Body>,
) -> wasmtime::Result<http::Request> {
    let (parts, body) = request.into_parts();
    Ok(http::Request {
        method: parts.method.to_string(),
        url: parts.uri.to_string(),
        headers: convert_headers_for_guest(&parts.headers),
        body: streams.convert_body_for_guest(body, &parts.headers)?,
    })
}

pub fn convert_response_for_guest(
    streams: &mut Streams,
    response: hyper::Response<Body>,
) -> wasmtime::Result<http::Response> {
    let (parts, body) = response.into_parts();
    Ok(http::Response {
        status: parts.status.as_u16(),
        headers: convert_headers_for_guest(&parts.headers),
        body: streams.convert_body_for_guest(body, &parts.headers)?,
    })
}

/// Estimates the memory that the host holds for `request`.
pub fn estimate_request_bytes(request: &http::Request) -> usize {
    let header_bytes: usize = request
        .headers
        .iter()
        .map(|(name, value)| name.len() + value.len())
        .sum();
    let body_bytes = match &request.body {
        http::Body::Whole(bytes) => bytes.len(),
        http::Body::Streamed(_) => 0,
    };
    request.url.len() + header_bytes + body_bytes
}

fn convert_headers_for_guest(headers: &HeaderMap) -> http::Headers {
    headers
        .iter()
        .map(|(name, value)| (name.to_string(), value.as_bytes().into()))
        .collect()
}

fn parse_headers(guest_headers: http::Headers) -> Result<HeaderMap, CallError> {
    let mut headers = HeaderMap::new();
    // One more than the limit is enough to fail the check below.
    for (name, value) in guest_headers.into_iter().take(limits::MAX_HEADER_COUNT + 1) {
        let name = HeaderName::try_from(name)
            .map_err(|_| create_bad_request_error("a header's name is malformed"))?;
        let value = HeaderValue::try_from(value).map_err(|_| {
            create_bad_request_error(&format!("the value of the header {name} is malformed"))
        })?;
        headers.append(name, value);
    }
    limits::check_headers(&headers).map_err(CallError::too_large)?;
    Ok(headers)
}

fn parse_method(method: &str) -> Result<Method, CallError> {
    method
        .parse()
        .map_err(|_| create_bad_request_error("the method is malformed"))
}

fn parse_absolute_url(text: &str) -> Result<Url, CallError> {
    let Some(url) = Url::parse(text).ok().filter(outbound::is_http_url) else {
        let message = "a URL begins with http:// or https:// and a host";
        return Err(create_bad_request_error(message));
    };
    limits::URL_SIZE
        .check(url.as_str().len() as u64)
        .map_err(CallError::too_large)?;
    Ok(url)
}

fn parse_uri(text: &str) -> Result<Uri, CallError> {
    limits::URL_SIZE
        .check(text.len() as u64)
        .map_err(CallError::too_large)?;
    text.parse()
        .map_err(|error| create_bad_request_error(&format!("the URL is malformed: {error}")))
}

fn create_bad_request_error(message: &str) -> CallError {
    CallError::new(ErrorCode::BadRequest, message)
}
