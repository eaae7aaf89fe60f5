//! The routing table of the admin API. Each `get` route also serves `HEAD`.

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::{any, delete, get, post, put};

use super::error::AdminError;
use super::object_target::{resolve_forwarded_object, resolve_object};
use super::state::AdminState;
use super::{
    backup, classes, cluster, deployments, failures, import, logs, metrics, migration, objects,
};

pub fn create_router(state: AdminState) -> Router {
    let object_routes = create_object_routes("/admin/objects/{class}/{name}")
        .route_layer(from_fn_with_state(state.clone(), resolve_object));
    let forwarded_object_routes = create_object_routes("/admin/peer/objects/{class}/{name}")
        .route_layer(from_fn_with_state(state.clone(), resolve_forwarded_object));
    Router::new()
        .route("/metrics", get(metrics::get_metrics))
        .route("/admin/logs", get(logs::stream_logs))
        .route("/admin/backup", get(backup::create_backup))
        .route("/admin/classes", get(classes::list_served_classes))
        .route("/admin/stored", get(classes::list_stored_classes))
        .route("/admin/classes/{class}", delete(deployments::delete_class))
        .route(
            "/admin/classes/{class}/migrate",
            post(migration::migrate_page),
        )
        .route(
            "/admin/deployments",
            get(deployments::list_deployments).post(deployments::deploy_app),
        )
        .route("/admin/rollback", post(deployments::roll_back_app))
        .route("/admin/objects/{class}", get(classes::list_objects))
        .route("/admin/alarms", get(failures::list_failing_alarms))
        .route("/admin/sends", get(failures::list_dead_letters))
        .route("/admin/sends/{id}/retry", post(failures::retry_send))
        .route("/admin/sends/{id}/discard", post(failures::discard_send))
        .route("/admin/cluster", get(cluster::list_nodes))
        .route("/admin/peer/link/{node}", get(cluster::accept_link))
        .route("/admin/peer/tickets/{ticket}", any(cluster::redeem_ticket))
        .route("/admin/peer/refresh", post(cluster::refresh_deployments))
        .merge(object_routes)
        .merge(forwarded_object_routes)
        .method_not_allowed_fallback(reject_unknown_route)
        .fallback(reject_unknown_route)
        .with_state(state)
}

/// Has its own fallbacks, so that the middleware reports an unknown class before an unknown action.
fn create_object_routes(prefix: &str) -> Router<AdminState> {
    let action_routes = [
        ("show", get(objects::show_object)),
        ("keys", get(objects::list_keys)),
        (
            "key",
            get(objects::get_key)
                .put(objects::put_key)
                .delete(objects::delete_key),
        ),
        ("sql", post(objects::run_sql)),
        ("export", get(objects::export_object)),
        ("import", put(import::import_object)),
        ("evict", post(objects::evict_object)),
        ("delete", post(objects::delete_object)),
        ("retry-alarm", post(objects::retry_alarm)),
        ("discard-alarm", post(objects::discard_alarm)),
        ("{unknown_action}", any(reject_unknown_route)),
    ];
    let mut router = Router::new();
    for (action, method_router) in action_routes {
        router = router.route(&format!("{prefix}/{action}"), method_router);
    }
    router.method_not_allowed_fallback(reject_unknown_route)
}

async fn reject_unknown_route() -> AdminError {
    AdminError::unknown_route()
}
