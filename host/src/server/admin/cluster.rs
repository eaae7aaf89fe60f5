//! `GET /admin/cluster`, and the endpoints under `/admin/peer/` that other nodes call.

use std::io;

use axum::Extension;
use axum::extract::{Path, Request, State};
use futures::TryStreamExt;
use http_body_util::BodyDataStream;
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::sync::oneshot;

use super::error::{AdminError, AdminResult};
use super::extract::SharedBody;
use super::path::Segment;
use super::responses::Json;
use super::state::AdminState;
use crate::api::NodeSummary;
use crate::cluster::{LINK_PROTOCOL, Ticket};
use crate::common::body::Body;
use crate::server::headers::get_header;
use crate::server::response::Response;
use crate::server::websocket::Handshake;

pub async fn list_nodes(State(state): State<AdminState>) -> AdminResult<Json<Vec<NodeSummary>>> {
    let cluster = state.require_cluster()?;
    cluster.check_lease()?;
    Ok(Json(cluster.list_nodes()))
}

/// Loads the catalog changes that another node has made.
pub async fn refresh_deployments(State(state): State<AdminState>) -> AdminResult<Json<()>> {
    if state.cluster.is_none() {
        return Err(AdminError::unknown_route());
    }
    // Spawned so that the peer's disconnect cannot cancel the refresh halfway.
    tokio::spawn(async move { state.deployer.reload_deployments().await }).await??;
    Ok(Json(()))
}

/// Upgrades the connection to a link. `node_id` is the node that the peer expects at this address.
pub async fn accept_link(
    State(state): State<AdminState>,
    Path(Segment(node_id)): Path<Segment>,
    mut request: Request,
) -> AdminResult<Response> {
    let node_id = node_id.parse().map_err(AdminError::internal)?;
    let cluster = state.require_cluster()?.clone();
    if get_header(request.headers(), header::UPGRADE) != Some(LINK_PROTOCOL) {
        return Err(AdminError::unknown_route());
    }
    let on_upgrade = request
        .extensions_mut()
        .remove::<OnUpgrade>()
        .ok_or_else(AdminError::unknown_route)?;
    cluster.accept_link(node_id)?;
    tokio::spawn(async move {
        if let Ok(stream) = on_upgrade.await {
            cluster.link_server().serve(TokioIo::new(stream)).await;
        }
    });
    hyper::Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(header::CONNECTION, "upgrade")
        .header(header::UPGRADE, LINK_PROTOCOL)
        .body(Body::default())
        .map_err(AdminError::internal)
}

/// Attaches this request to the stream or WebSocket for which `ticket_id` was issued.
pub async fn redeem_ticket(
    State(state): State<AdminState>,
    Path(Segment(ticket_id)): Path<Segment>,
    Extension(body): Extension<SharedBody>,
    request: Request,
) -> AdminResult<Response> {
    let ticket_id = ticket_id.parse().map_err(AdminError::internal)?;
    let link_server = state.require_cluster()?.link_server();
    match link_server.redeem_ticket(ticket_id)? {
        Ticket::Download(response_body) => Ok(Response::new(response_body)),
        Ticket::Upload(body_sender) => relay_upload(&body, body_sender).await,
        Ticket::Socket(pending_upgrade) => {
            let (mut head, _) = request.into_parts();
            let pending_socket = Handshake::parse(&mut head)?.zip(Some(pending_upgrade));
            let response =
                state
                    .sockets
                    .complete_handshake(pending_socket, HeaderMap::new(), None)?;
            Ok(response)
        }
    }
}

/// Streams `body` to a fetch handler, and responds once the handler has dropped the stream. The
/// node that the client is connected to enforces the idle timeout.
async fn relay_upload(
    body: &SharedBody,
    body_sender: oneshot::Sender<Body>,
) -> AdminResult<Response> {
    let incoming = body.lock().await.take_incoming();
    let incoming = incoming.ok_or_else(AdminError::unknown_route)?;
    let chunks = BodyDataStream::new(incoming).map_err(io::Error::other);
    let (drop_guard, stream_dropped) = oneshot::channel::<()>();
    _ = body_sender.send(Body::streamed(chunks).with_guard(drop_guard));
    _ = stream_dropped.await;
    Ok(Response::default())
}
