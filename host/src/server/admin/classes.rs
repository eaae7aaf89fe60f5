//! The endpoints that list classes and their objects.

use std::collections::HashSet;

use axum::extract::{Path, State};

use super::error::AdminResult;
use super::extract::Query;
use super::path::Segment;
use super::peers::PeerForwarder;
use super::responses::Json;
use super::state::AdminState;
use super::totals::query_stored_classes;
use crate::api::{ListedObject, PageQuery, ServedClass, StoredClass};

/// In a cluster, `awake_count` is the sum over the reachable nodes.
pub async fn list_served_classes(
    State(state): State<AdminState>,
    forwarder: PeerForwarder,
) -> AdminResult<Json<Vec<ServedClass>>> {
    let mut classes = ServedClass::list_all(&state.objects);
    for peer_class in forwarder.collect_items::<ServedClass>().await? {
        for class in &mut classes {
            if class.description.class == peer_class.description.class {
                class.awake_count += peer_class.awake_count;
            }
        }
    }
    Ok(Json(classes))
}

pub async fn list_stored_classes(
    State(state): State<AdminState>,
) -> AdminResult<Json<Vec<StoredClass>>> {
    Ok(Json(query_stored_classes(&state.deployer).await?))
}

pub async fn list_objects(
    State(state): State<AdminState>,
    Path(Segment(class_name)): Path<Segment>,
    Query(page_query): Query<PageQuery>,
    forwarder: PeerForwarder,
) -> AdminResult<Json<Vec<ListedObject>>> {
    let mut page = query_object_page(&state, &class_name, page_query).await?;
    let names_awake_on_peers: HashSet<_> = forwarder
        .collect_items::<ListedObject>()
        .await?
        .into_iter()
        .filter(|object| object.awake)
        .map(|object| object.name)
        .collect();
    for object in &mut page {
        object.awake |= names_awake_on_peers.contains(&object.name);
    }
    Ok(Json(page))
}

/// Sets `awake` only for the objects that are awake on this node.
pub async fn query_object_page(
    state: &AdminState,
    class_name: &str,
    page_query: PageQuery,
) -> AdminResult<Vec<ListedObject>> {
    let class = state.objects.classes().get_by_name(class_name)?;
    let registry = state.objects.registry().get_class(class.id);
    let query = state.deployer.query_catalog(move |catalog| {
        let mut page = catalog.list_objects(class.id, &page_query)?;
        for object in &mut page {
            object.awake = registry.is_awake(&object.name);
        }
        Ok(page)
    });
    Ok(query.await?)
}
