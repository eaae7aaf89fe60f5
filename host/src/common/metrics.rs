//! The host's Prometheus metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::common::error::ErrorCode;

type Label = (&'static str, String);
type ByClass<M> = Family<[Label; 1], M>;

pub struct Metrics {
    registry: Registry,
    calls: ByClass<Counter>,
    errors: Family<[Label; 2], Counter>,
    latency: ByClass<Histogram>,
    alarm_lag: ByClass<Histogram>,
    gb_seconds: ByClass<Counter<f64, AtomicU64>>,
    sockets: ByClass<Gauge>,
    // The next four gauges are recomputed for each scrape.
    pub awake_objects: ByClass<Gauge>,
    pub mailbox_events: ByClass<Gauge>,
    pub stored_objects: ByClass<Gauge>,
    pub stored_bytes: ByClass<Gauge>,
    pub commit_seconds: Histogram,
    pub commit_objects: Histogram,
    pub commit_bytes: Histogram,
}

/// The series of one class, resolved in advance so that recording a call needs no label lookup.
pub struct ClassMetrics {
    class_label: Label,
    calls: Counter,
    errors: Family<[Label; 2], Counter>,
    latency: Histogram,
    pub alarm_lag: Histogram,
    pub gb_seconds: Counter<f64, AtomicU64>,
    pub sockets: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let count_buckets = exponential_buckets(1.0, 2.0, 14);
        let byte_buckets = exponential_buckets(256.0, 4.0, 11);
        let mut registry = Registry::with_prefix("dormouse");
        Self {
            calls: register_metric(
                &mut registry,
                "calls",
                "Completed calls and requests",
                Family::default(),
            ),
            errors: register_metric(
                &mut registry,
                "errors",
                "Calls and requests that returned an error",
                Family::default(),
            ),
            latency: register_metric(
                &mut registry,
                "call_seconds",
                "Time from a call's arrival to its reply",
                Family::new_with_constructor(create_duration_histogram),
            ),
            alarm_lag: register_metric(
                &mut registry,
                "alarm_lag_seconds",
                "Time from an alarm's due time to its start",
                Family::new_with_constructor(create_duration_histogram),
            ),
            gb_seconds: register_metric(
                &mut registry,
                "awake_gb_seconds",
                "Memory size multiplied by the time that objects are not idle",
                Family::default(),
            ),
            sockets: register_metric(
                &mut registry,
                "sockets",
                "Open WebSockets",
                Family::default(),
            ),
            awake_objects: register_metric(
                &mut registry,
                "awake_objects",
                "Objects in memory",
                Family::default(),
            ),
            mailbox_events: register_metric(
                &mut registry,
                "mailbox_events",
                "Events waiting in mailboxes",
                Family::default(),
            ),
            stored_objects: register_metric(
                &mut registry,
                "stored_objects",
                "Objects that have data",
                Family::default(),
            ),
            stored_bytes: register_metric(
                &mut registry,
                "stored_bytes",
                "Total size of the objects' keys and databases",
                Family::default(),
            ),
            commit_seconds: register_metric(
                &mut registry,
                "commit_seconds",
                "Duration of one group commit",
                create_duration_histogram(),
            ),
            commit_objects: register_metric(
                &mut registry,
                "commit_objects",
                "Number of objects in one group commit",
                Histogram::new(count_buckets),
            ),
            commit_bytes: register_metric(
                &mut registry,
                "commit_bytes",
                "Size of one group commit",
                Histogram::new(byte_buckets),
            ),
            registry,
        }
    }
}

impl Metrics {
    pub fn get_class_metrics(&self, class_name: &str) -> Arc<ClassMetrics> {
        let labels = create_class_labels(class_name);
        Arc::new(ClassMetrics {
            calls: self.calls.get_or_create_owned(&labels),
            errors: self.errors.clone(),
            latency: self.latency.get_or_create_owned(&labels),
            alarm_lag: self.alarm_lag.get_or_create_owned(&labels),
            gb_seconds: self.gb_seconds.get_or_create_owned(&labels),
            sockets: self.sockets.get_or_create_owned(&labels),
            class_label: labels[0].clone(),
        })
    }

    pub fn to_text(&self) -> String {
        let mut text = String::new();
        _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

/// Registers `metric`, and returns a handle that shares its state.
fn register_metric<M: Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn create_duration_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.000_125, 2.0, 20))
}

pub fn create_class_labels(class_name: &str) -> [Label; 1] {
    [("class", class_name.to_owned())]
}

impl ClassMetrics {
    pub fn record_reply(&self, latency_seconds: f64, error: Option<ErrorCode>) {
        self.calls.inc();
        self.latency.observe(latency_seconds);
        if let Some(code) = error {
            self.errors
                .get_or_create(&[self.class_label.clone(), ("code", code.to_json_name())])
                .inc();
        }
    }
}
