//! `POST /call/{class}/{name}/{method}`.

use std::borrow::Cow;
use std::sync::Arc;

use hyper::header::HeaderName;
use hyper::{HeaderMap, Method};

use super::authenticator::Authenticator;
use super::body::reserve_response_memory;
use super::cors;
use super::exchange::Exchange;
use super::path::{create_unknown_route_error, decode_segment};
use super::response::{Response, create_json_response, create_method_not_allowed_response};
use crate::backend::Key;
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits;
use crate::object::{Invocation, ObjectRuntime};

static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

pub struct CallHandler {
    objects: Arc<ObjectRuntime>,
    authenticator: Arc<Authenticator>,
}

impl CallHandler {
    pub fn new(objects: &Arc<ObjectRuntime>, authenticator: &Arc<Authenticator>) -> Self {
        Self {
            objects: objects.clone(),
            authenticator: authenticator.clone(),
        }
    }

    /// `target` is the request's path after `/call/`.
    pub async fn handle_request(
        &self,
        target: &str,
        exchange: &mut Exchange,
    ) -> Result<Response, CallError> {
        let [class_name, object_name, method] = parse_target(target)?;
        let class_lookup = exchange.resolve_class(&self.objects, &class_name);
        if let Some(result) = cors::handle_preflight(exchange, &self.objects) {
            return result;
        }
        let (class, caller) = self
            .authenticator
            .authorize(class_lookup, &object_name, &method, exchange)
            .await?;
        if exchange.head.method != Method::POST {
            return Ok(create_method_not_allowed_response("POST"));
        }

        let idempotency_key = parse_idempotency_key(&exchange.head.headers)?;
        let capacity = self.objects.capacity();
        let arguments = exchange
            .body
            .read_to_end(limits::ARGUMENTS_SIZE, Some(capacity))
            .await?;
        let invocation = Invocation {
            arguments,
            caller,
            idempotency_key,
            ..Invocation::default()
        };
        let json = self
            .objects
            .dispatcher()
            .call(&class, &object_name, &method, invocation)
            .await?;
        reserve_response_memory(json, capacity).map(create_json_response)
    }
}

/// Returns the decoded class, object and method names.
fn parse_target(target: &str) -> Result<[Cow<'_, str>; 3], CallError> {
    let mut segments = target.split('/');
    let [Some(class_name), Some(object_name), Some(method), None] =
        std::array::from_fn(|_| segments.next())
    else {
        return Err(create_unknown_route_error());
    };
    Ok([
        decode_segment(class_name)?,
        decode_segment(object_name)?,
        decode_segment(method)?,
    ])
}

/// Strips optional quotes, which the header's draft standard requires and most clients omit.
fn parse_idempotency_key(headers: &HeaderMap) -> Result<Option<Key>, CallError> {
    let mut keys = headers
        .get_all(&IDEMPOTENCY_KEY)
        .iter()
        .map(|value| match value.as_bytes() {
            [b'"', key @ .., b'"'] | key => key,
        });
    match (keys.next(), keys.next()) {
        (Some([]), _) | (_, Some(_)) => Err(CallError::new(
            ErrorCode::BadRequest,
            "the Idempotency-Key header must appear once and must not be empty",
        )),
        (key, None) => Ok(key.map(Key::from)),
    }
}
