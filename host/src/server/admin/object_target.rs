//! Middleware that resolves the object in a path, and forwards the request if another node owns it.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Path, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

use super::error::AdminResult;
use super::extract::SharedBody;
use super::path::Segment;
use super::peers::{PeerForwarder, decode_object_name};
use super::responses::RawJson;
use super::state::AdminState;
use crate::object::{Class, ObjectRuntime, Operation};

#[derive(Deserialize)]
pub struct ObjectPath {
    class: Segment,
    name: Segment,
}

/// An extension with the object that a request addresses.
#[derive(Clone)]
pub struct ObjectTarget {
    pub objects: Arc<ObjectRuntime>,
    pub class: Arc<Class>,
    pub name: String,
}

impl ObjectTarget {
    pub async fn run_operation(&self, operation: Operation) -> AdminResult<RawJson> {
        let json = self
            .objects
            .dispatcher()
            .run_operation(&self.class, &self.name, operation)
            .await?;
        Ok(RawJson(json))
    }
}

/// Runs `next` with an [`ObjectTarget`], unless the object's owner is another node.
pub async fn resolve_object(
    State(state): State<AdminState>,
    Path(path): Path<ObjectPath>,
    forwarder: PeerForwarder,
    Extension(body): Extension<SharedBody>,
    mut request: Request,
    next: Next,
) -> AdminResult<Response> {
    let Segment(class_name) = path.class;
    let Segment(name) = path.name;
    let class = state.objects.classes().get_by_name(&class_name)?;
    class.check_has_objects()?;
    if let Some(response) = forwarder.forward_to_owner(&class, &name, &body).await? {
        return Ok(response.into_response());
    }
    request.extensions_mut().insert(ObjectTarget {
        objects: state.objects,
        class,
        name,
    });
    Ok(next.run(request).await)
}

/// Like [`resolve_object`], for the hex-encoded name in a request from another node.
pub async fn resolve_forwarded_object(
    state: State<AdminState>,
    Path(mut path): Path<ObjectPath>,
    forwarder: PeerForwarder,
    body: Extension<SharedBody>,
    request: Request,
    next: Next,
) -> AdminResult<Response> {
    let Segment(encoded_name) = &path.name;
    path.name = Segment(decode_object_name(encoded_name)?);
    resolve_object(state, Path(path), forwarder, body, request, next).await
}
