//! Sends admin requests on to the other nodes of a cluster.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use hyper::http::request::Parts;
use hyper::{Method, Uri};
use serde::de::DeserializeOwned;

use super::error::{AdminError, AdminResult};
use super::extract::{OriginalUri, SharedBody};
use super::state::AdminState;
use crate::cluster::{Cluster, LOCAL_HEADER, stream_response_body};
use crate::common::body::remove_framing_headers;
use crate::common::error::CallError;
use crate::object::Class;
use crate::server::response::Response;

const PEER_RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes the encoding of an empty object name a nonempty path segment.
const HEX_NAME_PREFIX: char = 'x';

/// An extractor that repeats the current request on other nodes.
pub struct PeerForwarder {
    /// `None` on a single host, and for a request that another node has forwarded.
    cluster: Option<Arc<Cluster>>,
    method: Method,
    uri: Uri,
}

impl FromRequestParts<AdminState> for PeerForwarder {
    type Rejection = AdminError;

    async fn from_request_parts(head: &mut Parts, state: &AdminState) -> AdminResult<Self> {
        let OriginalUri(uri) = head.extensions.get().ok_or_else(CallError::internal)?;
        let cluster = if head.headers.contains_key(LOCAL_HEADER) {
            None
        } else {
            state.cluster.clone()
        };
        Ok(Self {
            cluster,
            method: head.method.clone(),
            uri: uri.clone(),
        })
    }
}

impl PeerForwarder {
    /// Sends the request to every reachable peer as a `GET`, and returns the successful responses.
    pub async fn broadcast_request(&self) -> Vec<reqwest::Response> {
        let Some(cluster) = &self.cluster else {
            return Vec::new();
        };
        let path_and_query = self.uri.path_and_query().map_or("", |path| path.as_str());
        cluster
            .query_peers(Method::GET, path_and_query, PEER_RESPONSE_TIMEOUT)
            .await
    }

    /// Broadcasts the request, and concatenates the JSON arrays in the responses.
    pub async fn collect_items<T: DeserializeOwned>(&self) -> AdminResult<Vec<T>> {
        let mut items = Vec::new();
        for response in self.broadcast_request().await {
            let json = response.bytes().await.map_err(AdminError::internal)?;
            items.extend(serde_json::from_slice::<Vec<T>>(&json).map_err(AdminError::internal)?);
        }
        Ok(items)
    }

    /// Returns the response of the node that owns the object, or `None` if this node must respond.
    pub async fn forward_to_owner(
        &self,
        class: &Class,
        object_name: &str,
        body: &SharedBody,
    ) -> AdminResult<Option<Response>> {
        let Some(cluster) = &self.cluster else {
            return Ok(None);
        };
        let Some(owner) = cluster.find_remote_owner(class.id, object_name)? else {
            return Ok(None);
        };
        let path_and_query = format!(
            "/admin/peer/objects/{}/{}/{action}?{query}",
            class.name,
            encode_object_name(object_name),
            action = self.uri.path().rsplit('/').next().unwrap_or_default(),
            query = self.uri.query().unwrap_or_default(),
        );
        let body = body.lock().await.take_for_forwarding().await?;
        let request = cluster
            .client()
            .create_request(self.method.clone(), &owner.url, &path_and_query)
            .body(body);
        let result = owner.link_closed.run_until_cancelled(request.send()).await;
        let Some(Ok(owner_response)) = result else {
            let message = "the connection to the node that owns the object was lost";
            return Err(CallError::node_unavailable(message).into());
        };

        let status = owner_response.status();
        let mut headers = owner_response.headers().clone();
        let mut response = Response::new(stream_response_body(owner_response, owner.link_closed));
        remove_framing_headers(&mut headers, response.body());
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(Some(response))
    }
}

/// Uses hex, because URL normalization would remove a segment such as `..` even if percent-encoded.
fn encode_object_name(object_name: &str) -> String {
    format!("{HEX_NAME_PREFIX}{}", hex::encode(object_name))
}

/// The inverse of [`encode_object_name`].
pub fn decode_object_name(segment: &str) -> AdminResult<String> {
    let digits = segment
        .strip_prefix(HEX_NAME_PREFIX)
        .ok_or_else(AdminError::unknown_route)?;
    let bytes = hex::decode(digits).map_err(AdminError::internal)?;
    String::from_utf8(bytes).map_err(AdminError::internal)
}
