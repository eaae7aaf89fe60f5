//! The endpoints that list and change deployments.

use std::time::Duration;

use anyhow::Result;
use axum::Extension;
use axum::extract::{Path, State};
use hyper::Method;
use tokio::task::spawn_blocking;

use super::error::{AdminError, AdminResult};
use super::extract::{Query, SharedBody};
use super::path::Segment;
use super::responses::Json;
use super::state::AdminState;
use crate::api::{DeployOptions, DeploymentSummary, RollbackOptions};
use crate::common::error::ErrorCode;
use crate::common::limits;
use crate::deploy::App;

/// Long, because a peer compiles the new classes before it responds.
const PEER_REFRESH_TIMEOUT: Duration = Duration::from_mins(2);

pub async fn list_deployments(
    State(state): State<AdminState>,
) -> AdminResult<Json<Vec<DeploymentSummary>>> {
    let query = state
        .deployer
        .query_catalog(|catalog| catalog.list_deployment_history());
    Ok(Json(query.await?))
}

/// Returns the id of the new deployment.
pub async fn deploy_app(
    State(state): State<AdminState>,
    Query(options): Query<DeployOptions>,
    Extension(body): Extension<SharedBody>,
) -> AdminResult<Json<i64>> {
    let bundle = body.read_to_end(limits::BUNDLE_SIZE).await?;
    let parse_result = spawn_blocking(move || App::from_bundle(&bundle[..])).await?;
    let deployer = state.deployer.clone();
    let change = async move { deployer.deploy(parse_result?, options.force).await };
    apply_catalog_change(&state, change).await
}

/// Returns the id of the new deployment.
pub async fn roll_back_app(
    State(state): State<AdminState>,
    Query(options): Query<RollbackOptions>,
) -> AdminResult<Json<i64>> {
    let deployer = state.deployer.clone();
    let change = async move {
        deployer
            .roll_back(&options.app, options.deployment_id, options.force)
            .await
    };
    apply_catalog_change(&state, change).await
}

pub async fn delete_class(
    State(state): State<AdminState>,
    Path(Segment(class_name)): Path<Segment>,
) -> AdminResult<Json<()>> {
    let deployer = state.deployer.clone();
    let change = async move { deployer.delete_class(&class_name).await };
    apply_catalog_change(&state, change).await
}

/// Runs `change` in its own task, so that a client's disconnect cannot cancel it halfway. Then
/// waits for the reachable peers to load the change. The other peers detect it from the catalog
/// version.
async fn apply_catalog_change<T: Send + 'static>(
    state: &AdminState,
    change: impl Future<Output = Result<T>> + Send + 'static,
) -> AdminResult<Json<T>> {
    let output = tokio::spawn(change)
        .await?
        .map_err(|cause| AdminError::new(ErrorCode::Refused, format!("{cause:#}")))?;
    if let Some(cluster) = &state.cluster {
        cluster
            .query_peers(Method::POST, "/admin/peer/refresh", PEER_REFRESH_TIMEOUT)
            .await;
    }
    Ok(Json(output))
}
