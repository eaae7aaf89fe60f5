//! `GET /metrics`.

use axum::extract::State;
use axum::response::IntoResponse;
use hyper::header::CONTENT_TYPE;

use super::error::AdminResult;
use super::state::AdminState;
use crate::api::StoredClass;
use crate::common::metrics::create_class_labels;
use crate::object::ObjectRuntime;

const OPENMETRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn get_metrics(State(state): State<AdminState>) -> AdminResult<impl IntoResponse> {
    // The guard also prevents a concurrent scrape from clearing the gauges before they are encoded.
    let stored_classes = state.totals_cache.lock_totals(&state.deployer).await?;
    update_class_gauges(&state.objects, &stored_classes);
    let text = state.objects.services().metrics.to_text();
    Ok(([(CONTENT_TYPE, OPENMETRICS_CONTENT_TYPE)], text))
}

fn update_class_gauges(objects: &ObjectRuntime, stored_classes: &[StoredClass]) {
    let metrics = &objects.services().metrics;
    // Clearing removes the series of deleted classes.
    metrics.awake_objects.clear();
    metrics.mailbox_events.clear();
    metrics.stored_objects.clear();
    metrics.stored_bytes.clear();
    for StoredClass { class, totals, .. } in stored_classes {
        let labels = create_class_labels(class);
        metrics
            .stored_objects
            .get_or_create(&labels)
            .set(totals.objects as i64);
        metrics
            .stored_bytes
            .get_or_create(&labels)
            .set(totals.bytes as i64);
    }
    for class in objects.classes().get_snapshot().iter() {
        let labels = create_class_labels(&class.name);
        let registry = objects.registry().get_class(class.id);
        metrics
            .awake_objects
            .get_or_create(&labels)
            .set(registry.count_awake() as i64);
        metrics
            .mailbox_events
            .get_or_create(&labels)
            .set(registry.count_queued_items() as i64);
    }
}
