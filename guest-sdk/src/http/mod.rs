//! HTTP, with the types of the [`http`] crate.
//!
//! ```no_run
//! # use dormouse_sdk::http::{self, Body, Request};
//! # async fn example() -> dormouse_sdk::Result<()> {
//! let page = http::get("https://example.com/").await?.into_body().text().await?;
//!
//! let request = Request::post("https://api.example.com/ask").body(Body::from_json(&["why"])?)?;
//! let mut body = http::fetch(request).await?.into_body();
//! while let Some(line) = body.line().await? {
//!     println!("{line}");
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Only the hosts in the manifest's `outbound` list are reachable. A request is sent once the
//! object's earlier writes are durable. Every HTTP status is returned as `Ok`, including 4xx and
//! 5xx.

mod body;
mod events;
mod writer;

use std::sync::Arc;

pub use ::http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, header,
};
use futures::FutureExt;

pub use self::body::Body;
pub use self::events::{Events, events};
pub use self::writer::BodyWriter;
use crate::runtime::Class;
use crate::runtime::host::http as host;
use crate::runtime::io::{Completion, PendingIo};
use crate::{Error, ErrorKind, Result};

/// The redirect policy of [`fetch`]. Set it as a request extension.
///
/// ```no_run
/// # use dormouse_sdk::http::{self, Redirect, Request};
/// let request = Request::get("https://example.com/").extension(Redirect::Manual).body(())?;
/// let response = http::fetch(request);
/// # dormouse_sdk::Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Redirect {
    /// Follows redirects. This is the default for a request that the class builds.
    Follow,
    /// Returns the redirect response. Incoming requests have this policy, so a proxy forwards
    /// redirects.
    Manual,
}

/// The compression policy of a response that has `Content-Encoding: gzip` or `br`. Set it as a
/// response extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EncodeBody {
    /// The host compresses the body. This is the default.
    Automatic,
    /// The body is already compressed.
    Manual,
}

/// Starts `request`, and resolves when the response headers arrive. Dropping the future cancels the
/// request.
pub fn fetch<B: Into<Body>>(
    request: Request<B>,
) -> impl Future<Output = Result<Response<Body>>> + use<B> {
    let start_fetch = match request.extensions().get() {
        Some(Redirect::Manual) => host::fetch_once,
        Some(Redirect::Follow) | None => host::fetch,
    };
    receive_response(PendingIo::start(|section| {
        start_fetch(convert_request_to_host(request.map(Into::into)), section)
    }))
}

/// Starts a `GET` request to `url`.
pub fn get(url: &str) -> impl Future<Output = Result<Response<Body>>> + use<> {
    match Request::get(url).body(()) {
        Ok(request) => fetch(request).left_future(),
        Err(error) => std::future::ready(Err(error.into())).right_future(),
    }
}

/// Forwards `request`, including its unread body and any WebSocket upgrade, to the `#[fetch]`
/// handler of the object `name`. That handler's caller is the original client, or the current
/// object if it constructed `request`.
pub fn forward<C: Class>(
    name: impl AsRef<str>,
    request: Request<Body>,
) -> impl Future<Output = Result<Response<Body>>> {
    forward_by_name(C::NAME, name.as_ref(), request)
}

/// Like [`forward`], for a `class` that is defined outside this crate.
pub fn forward_by_name(
    class: &str,
    name: &str,
    mut request: Request<Body>,
) -> impl Future<Output = Result<Response<Body>>> + use<> {
    let client_extension = request.extensions_mut().remove::<ClientExtension>();
    let client = client_extension.as_ref().map(|extension| &*extension.0);
    let request = convert_request_to_host(request);
    receive_response(PendingIo::start(|section| {
        host::forward(class, name, request, client, section)
    }))
}

/// The request extension that identifies the client of an incoming request.
#[derive(Clone)]
pub(crate) struct ClientExtension(pub Arc<host::Client>);

pub(crate) fn convert_request_from_host(
    request: host::Request,
    client: host::Client,
) -> Result<Request<Body>> {
    let builder = Request::builder()
        .method(&*request.method)
        .uri(request.url)
        .extension(Redirect::Manual)
        .extension(ClientExtension(Arc::new(client)));
    let mut guest_request = builder.body(Body::from_host(request.body))?;
    *guest_request.headers_mut() = convert_headers_from_host(request.headers);
    Ok(guest_request)
}

pub(crate) fn convert_response_to_host(response: Response<Body>) -> host::Response {
    let (head, body) = response.into_parts();
    let headers = convert_headers_to_host(&head.headers, &body);
    let mut body = body.into_host();
    if head.extensions.get() != Some(&EncodeBody::Manual)
        && let Some(encoding) = get_content_encoding(&head.headers)
    {
        body = host::encode(body, encoding);
    }
    host::Response {
        status: head.status.as_u16(),
        headers,
        body,
    }
}

async fn receive_response(io: PendingIo) -> Result<Response<Body>> {
    let host_response = match io.await {
        Completion::Response(response) => response,
        failure => return Err(failure.into_error()),
    };
    let headers = convert_headers_from_host(host_response.headers);
    let mut body = host_response.body;
    if let Some(encoding) = get_content_encoding(&headers) {
        body = host::decode(body, encoding);
    }
    let mut response = Response::builder()
        .status(host_response.status)
        .body(Body::from_host(body))?;
    *response.headers_mut() = headers;
    Ok(response)
}

/// Returns `None` if `Content-Encoding` is repeated, because the host does not transcode such
/// bodies.
fn get_content_encoding(headers: &HeaderMap) -> Option<&[u8]> {
    let mut values = headers.get_all(header::CONTENT_ENCODING).iter();
    let encoding = values.next()?;
    if values.next().is_some() {
        return None;
    }
    Some(encoding.as_bytes())
}

fn convert_request_to_host(request: Request<Body>) -> host::Request {
    let (head, body) = request.into_parts();
    host::Request {
        method: head.method.to_string(),
        url: head.uri.to_string(),
        headers: convert_headers_to_host(&head.headers, &body),
        body: body.into_host(),
    }
}

fn convert_headers_to_host(headers: &HeaderMap, body: &Body) -> host::Headers {
    let default_content_type = body
        .content_type()
        .filter(|_| !headers.contains_key(header::CONTENT_TYPE))
        .map(|value| (header::CONTENT_TYPE.to_string(), value.into()));
    headers
        .iter()
        .map(|(name, value)| (name.to_string(), value.as_bytes().to_vec()))
        .chain(default_content_type)
        .collect()
}

/// Skips headers whose name or value is invalid.
fn convert_headers_from_host(headers: host::Headers) -> HeaderMap {
    headers
        .into_iter()
        .filter_map(|(name, value)| {
            let name = HeaderName::try_from(name).ok()?;
            let value = HeaderValue::try_from(value).ok()?;
            Some((name, value))
        })
        .collect()
}

impl From<::http::Error> for Error {
    fn from(error: ::http::Error) -> Self {
        Self::with_kind(
            ErrorKind::BadRequest,
            format!("the URL, method, status or a header is malformed: {error}"),
        )
    }
}
