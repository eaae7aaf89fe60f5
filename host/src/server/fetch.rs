//! Forwards requests to fetch handlers, and their responses to clients.

use std::sync::Arc;

use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{Method, Request};

use super::authenticator::Authenticator;
use super::body::reserve_response_memory;
use super::cors;
use super::exchange::Exchange;
use super::headers::is_websocket_upgrade;
use super::path::{create_unknown_route_error, decode_segment};
use super::response::Response;
use super::revocation::{Credential, RevocationMonitor};
use super::shutdown::ShutdownSignal;
use super::websocket::{Handshake, SocketAcceptor};
use crate::common::body::{Body, end_event_stream_when, is_event_stream, remove_framing_headers};
use crate::common::clock::MonotonicTime;
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits;
use crate::common::principal::{Caller, Principal};
use crate::guest::{CallContext, Client, Fetch};
use crate::object::{Class, ObjectRuntime, PendingUpgrade};
use crate::site::FETCH_METHOD_NAME;

pub struct FetchGateway {
    objects: Arc<ObjectRuntime>,
    authenticator: Arc<Authenticator>,
    revocation_monitor: Arc<RevocationMonitor>,
    sockets: SocketAcceptor,
    shutdown: ShutdownSignal,
}

impl FetchGateway {
    pub fn new(
        objects: &Arc<ObjectRuntime>,
        authenticator: &Arc<Authenticator>,
        sockets: SocketAcceptor,
        shutdown: &ShutdownSignal,
    ) -> Self {
        Self {
            objects: objects.clone(),
            authenticator: authenticator.clone(),
            revocation_monitor: RevocationMonitor::new(objects.clone()),
            sockets,
            shutdown: shutdown.clone(),
        }
    }

    /// Handles `/fetch/{class}/{name}/{path…}`. `target` is the request's path after `/fetch/`.
    pub async fn handle_request(
        &self,
        target: &str,
        exchange: &mut Exchange,
    ) -> Result<Response, CallError> {
        let (class_segment, remainder) = target
            .split_once('/')
            .ok_or_else(create_unknown_route_error)?;
        let (name_segment, relative_path) = remainder.split_once('/').unwrap_or((remainder, ""));
        let class_lookup = exchange.resolve_class(&self.objects, &decode_segment(class_segment)?);
        let object_name = decode_segment(name_segment)?;
        if let Some(result) = cors::handle_preflight(exchange, &self.objects) {
            return result;
        }
        let (class, caller) = self
            .authenticator
            .authorize(class_lookup, &object_name, FETCH_METHOD_NAME, exchange)
            .await?;
        let guest_path = format!("/{relative_path}");
        self.forward_request(&class, &object_name, &guest_path, caller, exchange)
            .await
    }

    /// Forwards an authorized request to the fetch handler, with `guest_path` as the URL's path.
    pub async fn forward_request(
        &self,
        class: &Arc<Class>,
        object_name: &str,
        guest_path: &str,
        caller: Caller,
        exchange: &mut Exchange,
    ) -> Result<Response, CallError> {
        let handshake = Handshake::parse(&mut exchange.head)?;
        if handshake.is_some() {
            cors::check_origin(exchange, &self.objects)?;
        }
        let url = self.build_guest_url(guest_path, &caller, exchange)?;
        let credential = exchange
            .signed_token
            .clone()
            .map(|token| self.revocation_monitor.track_token(class, token));
        let body = exchange.body.take_for_forwarding().await?;
        let body = fail_on_revocation(body, credential.clone());
        let request = self.build_guest_request(url, body, exchange)?;

        let (pending_upgrade, upgrade) = handshake
            .is_some()
            .then(|| PendingUpgrade::new(self.objects.dispatcher()))
            .unzip();
        let fetch = Fetch {
            request,
            client: Client { caller, upgrade },
            call_context: CallContext::default(),
        };
        let pending_socket = handshake.zip(pending_upgrade);
        let result = self
            .dispatch_fetch(class, object_name, fetch, pending_socket, credential)
            .await;
        result.map_err(|error| {
            if exchange.is_root {
                error.propagate_dependency_failure()
            } else {
                error.into_public_fetch_error(self.authenticator.is_exempt_in_dev_mode(exchange))
            }
        })
    }

    fn build_guest_url(
        &self,
        guest_path: &str,
        caller: &Caller,
        exchange: &Exchange,
    ) -> Result<String, CallError> {
        let scheme = if exchange.peer.is_secure {
            "https"
        } else {
            "http"
        };
        let authority = exchange.get_authority();
        let authority = authority.as_ref().map_or("localhost", Authority::as_str);
        let query = self.authenticator.redact_query(exchange, caller);
        let url = format!("{scheme}://{authority}{guest_path}{query}");
        limits::URL_SIZE
            .check(url.len() as u64)
            .map_err(CallError::too_large)?;
        Ok(url)
    }

    fn build_guest_request(
        &self,
        url: String,
        body: Body,
        exchange: &Exchange,
    ) -> Result<Request<Body>, CallError> {
        let mut request = Request::builder()
            .method(exchange.head.method.clone())
            .uri(url)
            .body(body)
            .map_err(|error| CallError::new(ErrorCode::BadRequest, error.to_string()))?;
        let headers = request.headers_mut();
        *headers = exchange.head.headers.clone();
        if headers.contains_key(header::UPGRADE) && !is_websocket_upgrade(headers) {
            headers.remove(header::UPGRADE);
            headers.remove(header::CONNECTION);
            headers.remove("http2-settings");
        }
        if cors::is_wildcard_origin(exchange, &self.objects) {
            headers.remove(header::COOKIE);
        }
        Ok(request)
    }

    async fn dispatch_fetch(
        &self,
        class: &Arc<Class>,
        object_name: &str,
        fetch: Fetch,
        pending_socket: Option<(Handshake, PendingUpgrade)>,
        credential: Option<Credential>,
    ) -> Result<Response, CallError> {
        let clock = self.objects.clock();
        let is_head_request = fetch.request.method() == Method::HEAD;
        let token_expiry = match &fetch.client.caller.principal {
            Principal::Token(claims) => clock.to_monotonic_time(claims.expires_at, clock.now()),
            _ => MonotonicTime::NEVER,
        };
        let (mut head, body) = self
            .objects
            .dispatcher()
            .fetch(class, object_name, fetch)
            .await?
            .into_parts();
        let body = match body {
            Body::Buffered(bytes) => {
                Body::Buffered(reserve_response_memory(bytes, self.objects.capacity())?)
            }
            streamed_body => streamed_body,
        };
        remove_framing_headers(&mut head.headers, &body);
        head.headers
            .entry(header::X_CONTENT_TYPE_OPTIONS)
            .or_insert(HeaderValue::from_static("nosniff"));
        if head.status.is_informational() {
            return self
                .sockets
                .complete_handshake(pending_socket, head.headers, credential);
        }
        if matches!(body, Body::Buffered(_)) && !is_head_request {
            head.headers.remove(header::CONTENT_LENGTH);
        }
        let response = Response::from_parts(head, body);
        Ok(self.limit_stream_lifetime(response, token_expiry, credential))
    }

    /// Ends an event stream cleanly on shutdown, at `token_expiry` or on revocation, so that its
    /// client reconnects. Any other streamed body fails if `credential` is revoked.
    fn limit_stream_lifetime(
        &self,
        response: Response,
        token_expiry: MonotonicTime,
        credential: Option<Credential>,
    ) -> Response {
        if !is_event_stream(&response) {
            return response.map(|body| fail_on_revocation(body, credential));
        }
        end_event_stream_when(response, || {
            let mut shutdown = self.shutdown.subscribe();
            let expiry_timer = self.objects.clock().sleep_until(token_expiry);
            async move {
                tokio::select! {
                    () = shutdown.wait_until_triggered() => {}
                    () = expiry_timer => {}
                    () = Credential::wait_until_revoked(credential) => {}
                }
            }
        })
    }
}

fn fail_on_revocation(body: Body, credential: Option<Credential>) -> Body {
    if credential.is_none() {
        return body;
    }
    body.fail_when(
        Credential::wait_until_revoked(credential),
        "the token no longer verifies",
    )
}
