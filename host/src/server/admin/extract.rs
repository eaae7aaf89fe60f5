//! The extractors and request extensions of the admin handlers.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use bytes::Bytes;
use hyper::Uri;
use hyper::http::request::Parts;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, MutexGuard};

use super::error::{AdminError, AdminResult};
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits::SizeLimit;
use crate::server::request_body::RequestBody;

/// Deserializes the query string. Unlike axum's `Query`, it rejects a request with a JSON error.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = AdminError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> AdminResult<Self> {
        serde_urlencoded::from_str(head.uri.query().unwrap_or_default())
            .map(Self)
            .map_err(|error| {
                AdminError::new(ErrorCode::BadRequest, format!("invalid query: {error}"))
            })
    }
}

/// An extension with the request's URI before normalization, for forwarding to other nodes.
#[derive(Clone)]
pub struct OriginalUri(pub Uri);

/// An extension with the request's body. The body bypasses axum so that the server can still drain
/// it if the handler does not read it.
#[derive(Clone)]
pub struct SharedBody(Arc<Mutex<RequestBody>>);

impl SharedBody {
    pub fn new(body: RequestBody) -> Self {
        Self(Arc::new(Mutex::new(body)))
    }

    pub async fn lock(&self) -> MutexGuard<'_, RequestBody> {
        self.0.lock().await
    }

    pub async fn read_to_end(&self, limit: SizeLimit) -> Result<Bytes, CallError> {
        self.lock().await.read_to_end(limit, None).await
    }
}
