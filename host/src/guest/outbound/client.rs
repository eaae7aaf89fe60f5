//! The HTTP client that enforces the outbound rules.

use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, mem};

use futures::TryStreamExt;
use futures::future::BoxFuture;
use hyper::header;
use hyper::{Method, Response, StatusCode};
use reqwest::Client;

use super::errors::{convert_transport_error, create_forbidden_error, describe_root_cause};
use super::request::{RedirectPolicy, Request, is_http_url};
use super::resolver::PublicAddressResolver;
use super::rules::{AddressScope, HostRule, find_allowed_scope};
use crate::common::body::{Body, remove_framing_headers};
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 10;

/// Handles requests instead of the network.
pub type MockTransport =
    Box<dyn Fn(Request) -> BoxFuture<'static, Result<Response<Body>, CallError>> + Send + Sync>;

/// A host's connection pools. Each [`AddressScope`] has its own, so that a request under a wildcard
/// rule never reuses a connection to a private address.
#[derive(Default)]
pub struct OutboundClient {
    public_client: OnceLock<Result<Client, String>>,
    unrestricted_client: OnceLock<Result<Client, String>>,
    mock_transport: Option<MockTransport>,
}

impl OutboundClient {
    pub fn with_mock_transport(mock_transport: MockTransport) -> Self {
        Self {
            mock_transport: Some(mock_transport),
            ..Self::default()
        }
    }

    /// Sends `request`. Its URL and the target of each redirect must be allowed by `rules`.
    pub async fn fetch(
        &self,
        rules: &[HostRule],
        mut request: Request,
        redirects: RedirectPolicy,
    ) -> Result<Response<Body>, CallError> {
        remove_framing_headers(&mut request.headers, &request.body);
        request.headers.remove(header::HOST);
        for redirect_count in 0..=MAX_REDIRECTS {
            let is_body_replayable = matches!(request.body, Body::Buffered(_));
            let result = self.send_request(rules, &mut request).await;
            // After a redirect, a server has received the request, so it may have taken effect.
            let response = result.map_err(|error| CallError {
                retryable: error.retryable && redirect_count == 0,
                ..error
            })?;
            if redirects == RedirectPolicy::Manual
                || !request.apply_redirect(&response, is_body_replayable)
            {
                return Ok(response);
            }
        }
        Err(CallError::too_large(format!(
            "the limit for redirects is {MAX_REDIRECTS}"
        )))
    }

    /// Sends `request` once. A streamed body is moved out of `request`.
    async fn send_request(
        &self,
        rules: &[HostRule],
        request: &mut Request,
    ) -> Result<Response<Body>, CallError> {
        let scope = match find_allowed_scope(rules, &request.url) {
            Some(scope) if is_http_url(&request.url) => scope,
            _ => return Err(create_forbidden_error(&request.url)),
        };
        let outgoing = request.prepare_outgoing();
        if let Some(mock_transport) = &self.mock_transport {
            return mock_transport(outgoing).await;
        }
        let host = request.url.host_str().unwrap_or_default();
        let response = self
            .get_client(scope)?
            .request(outgoing.method, outgoing.url)
            .headers(outgoing.headers)
            .body(outgoing.body)
            .send()
            .await
            .map_err(|error| convert_transport_error(host, error))?;
        convert_response(host, &request.method, response)
    }

    fn get_client(&self, scope: AddressScope) -> Result<&Client, CallError> {
        let client = match scope {
            AddressScope::Public => &self.public_client,
            AddressScope::Unrestricted => &self.unrestricted_client,
        };
        let result = client.get_or_init(|| build_client(scope).map_err(describe_root_cause));
        result.as_ref().map_err(|cause| {
            CallError::new(
                ErrorCode::Disconnected,
                format!("the host cannot create an HTTP client: {cause}"),
            )
        })
    }
}

fn build_client(scope: AddressScope) -> reqwest::Result<Client> {
    let mut builder = Client::builder()
        // A proxy would resolve host names itself, bypassing the check of their addresses.
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent("dormouse")
        .http1_max_headers(limits::MAX_HEADER_COUNT)
        .http2_max_header_list_size(limits::MAX_HEADER_LIST_BYTES);
    if scope == AddressScope::Public {
        builder = builder.dns_resolver(Arc::new(PublicAddressResolver));
    }
    builder.build()
}

/// `host` and `method` are those of the request. Fails if the response headers exceed a limit.
fn convert_response(
    host: &str,
    method: &Method,
    mut upstream_response: reqwest::Response,
) -> Result<Response<Body>, CallError> {
    let status = upstream_response.status();
    let headers = mem::take(upstream_response.headers_mut());
    limits::check_headers(&headers)
        .map_err(|message| CallError::too_large(format!("{host} responded, but {message}")))?;
    // These responses have no body, although they may have a `Content-Length`.
    let body = if *method == Method::HEAD || status == StatusCode::NOT_MODIFIED {
        Body::default()
    } else {
        let chunks = upstream_response.bytes_stream();
        Body::streamed(chunks.map_err(|error| io::Error::other(describe_root_cause(error))))
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Ok(response)
}
