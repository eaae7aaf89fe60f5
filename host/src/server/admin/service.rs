//! Authenticates admin requests, and adapts them to and from the axum router.

use std::sync::Arc;
use std::{io, mem};

use axum::Router;
use axum::extract::Request;
use futures::StreamExt;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::{StatusCode, header};
use tower::ServiceExt;

use super::error::{AdminError, AdminResult};
use super::extract::{OriginalUri, SharedBody};
use super::path::normalize_uri;
use super::routes::create_router;
use super::state::AdminState;
use crate::common::body::Body;
use crate::common::error::CallError;
use crate::server::authenticator::Authenticator;
use crate::server::exchange::Exchange;
use crate::server::inspector;
use crate::server::response::Response;

pub struct AdminApi {
    authenticator: Arc<Authenticator>,
    router: Router,
}

impl AdminApi {
    pub fn new(state: AdminState, authenticator: &Arc<Authenticator>) -> Self {
        Self {
            authenticator: authenticator.clone(),
            router: create_router(state),
        }
    }

    /// Checks the root token before routing, so that an unknown route is also a 401 without it.
    pub async fn handle_request(&self, exchange: &mut Exchange) -> Result<Response, CallError> {
        let authorization = self.authenticator.require_root(exchange).await;
        if matches!(exchange.head.uri.path(), "/admin" | "/admin/") && exchange.is_get_or_head() {
            let status = match authorization {
                Ok(()) => StatusCode::OK,
                Err(_) => StatusCode::UNAUTHORIZED,
            };
            return Ok(inspector::render_page(status).map_err(AdminError::internal)?);
        }
        authorization?;

        let mut request = create_axum_request(exchange)?;
        let body = SharedBody::new(exchange.body.take());
        request.extensions_mut().insert(body.clone());
        let Ok(response) = self.router.clone().oneshot(request).await;
        exchange.body = body.lock().await.take();
        Ok(convert_axum_response(response).await?)
    }
}

/// Moves the extensions out of `exchange`, since they include hyper's handle for an upgrade.
fn create_axum_request(exchange: &mut Exchange) -> Result<Request, CallError> {
    let head = &mut exchange.head;
    let mut request = Request::default();
    *request.method_mut() = head.method.clone();
    *request.uri_mut() = normalize_uri(&head.uri)?;
    *request.headers_mut() = head.headers.clone();
    *request.extensions_mut() = mem::take(&mut head.extensions);
    request
        .extensions_mut()
        .insert(OriginalUri(head.uri.clone()));
    Ok(request)
}

async fn convert_axum_response(response: axum::response::Response) -> AdminResult<Response> {
    let (mut head, body) = response.into_parts();
    if let Some(error) = head.extensions.remove::<CallError>() {
        return Err(error.into());
    }
    // Axum adds `Allow` for an unsupported method, but the API reports that as an unknown route.
    head.headers.remove(header::ALLOW);
    // Axum adds `Content-Length: 0` to a 101, where HTTP forbids the header.
    if head.status.is_informational() {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    let body = if body.size_hint().exact().is_some() {
        let frames = body.collect().await.map_err(AdminError::internal)?;
        Body::Buffered(frames.to_bytes())
    } else {
        let chunks = body.into_data_stream();
        Body::streamed(chunks.map(|result| result.map_err(io::Error::other)))
    };
    Ok(Response::from_parts(head, body))
}
