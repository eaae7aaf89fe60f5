//! The Markdown table that compares Dormouse with workerd, with one row per workload.

use anyhow::{Context, Result};

use crate::Options;
use crate::measurement::{Measurement, measure_workload};
use crate::report::{BYTES_PER_MB, record_verdict};
use crate::server::{Product, Server};
use crate::workloads::{Target, Workload};

/// The target of `write-alone`: the maximum ratio of Dormouse's median latency to workerd's.
const MAX_SINGLE_CONNECTION_P50_RATIO: f64 = 0.45;
/// The maximum ratio of Dormouse's p99 latency to workerd's under concurrent load.
const MAX_P99_RATIO: f64 = 0.25;

/// The table cells that relate both products. They are empty if workerd did not run.
#[derive(Default)]
struct RatioCells {
    rate_ratio: String,
    target: String,
    p99_ratio: String,
}

pub fn print_table_header() {
    println!(
        "| Workload | Calls/s | workerd | Ratio | Target | CPU µs | workerd \
         | p50 µs | workerd | p99 µs | workerd | p99 ratio | Peak MB |"
    );
    println!("|---|--:|--:|--:|---|--:|--:|--:|--:|--:|--:|---|--:|");
}

/// Measures `workload` on each product, and prints its table row.
pub fn compare_workload(workload: &Workload, options: &Options) -> Result<()> {
    let includes_workerd = workload.target != Target::DormouseOnly && options.scale == 1;
    let measure_product = |product| {
        let mut server = Server::start(&product, workload.class, workload.config)?;
        measure_workload(workload, &mut server, options.seconds)
    };
    let mut dormouse_runs = Vec::new();
    let mut workerd_runs = Vec::new();
    for _ in 0..options.rounds {
        dormouse_runs.push(measure_product(Product::Dormouse)?);
        if includes_workerd {
            workerd_runs.push(measure_product(Product::Workerd)?);
        }
    }
    let dormouse = select_median_run(&mut dormouse_runs).context("--rounds must be at least 1")?;
    print_table_row(workload, dormouse, select_median_run(&mut workerd_runs));
    Ok(())
}

fn select_median_run(runs: &mut [Measurement]) -> Option<&Measurement> {
    runs.sort_by(|left, right| left.rate.total_cmp(&right.rate));
    runs.get(runs.len() / 2)
}

fn print_table_row(workload: &Workload, dormouse: &Measurement, workerd: Option<&Measurement>) {
    let format_cell_pair = |get_metric: fn(&Measurement) -> f64| {
        let dormouse_cell = format_metric(get_metric(dormouse));
        let workerd_cell = workerd
            .map(get_metric)
            .map(format_metric)
            .unwrap_or_default();
        format!("{dormouse_cell} | {workerd_cell}")
    };
    let RatioCells {
        rate_ratio,
        target,
        p99_ratio,
    } = workerd
        .map(|workerd| evaluate_targets(workload, dormouse, workerd))
        .unwrap_or_default();
    println!(
        "| `{}` | {} | {rate_ratio} | {target} | {} | {} | {} | {p99_ratio} | {} |",
        workload.name,
        format_cell_pair(|run| run.rate),
        format_cell_pair(|run| run.cpu_time_per_call.as_secs_f64() * 1e6),
        format_cell_pair(|run| run.p50_micros as f64),
        format_cell_pair(|run| run.p99_micros as f64),
        dormouse.peak_memory_bytes / BYTES_PER_MB,
    );
}

fn format_metric(value: f64) -> String {
    if value < 100.0 {
        format!("{value:.1}")
    } else {
        format!("{value:.0}")
    }
}

fn evaluate_targets(
    workload: &Workload,
    dormouse: &Measurement,
    workerd: &Measurement,
) -> RatioCells {
    let rate_ratio = dormouse.rate / workerd.rate;
    let p50_ratio = dormouse.p50_micros as f64 / workerd.p50_micros as f64;
    let p99_ratio = dormouse.p99_micros as f64 / workerd.p99_micros as f64;
    let mut cells = RatioCells {
        rate_ratio: format!("{rate_ratio:.1}×"),
        target: String::new(),
        p99_ratio: format!("{p99_ratio:.2}"),
    };
    let Target::MinRateRatio(min_rate_ratio) = workload.target else {
        return cells;
    };
    cells.target = if workload.name == "write-alone" {
        let verdict = record_verdict(p50_ratio <= MAX_SINGLE_CONNECTION_P50_RATIO);
        format!("p50 {p50_ratio:.2} ≤ {MAX_SINGLE_CONNECTION_P50_RATIO}, {verdict}")
    } else {
        let verdict = record_verdict(rate_ratio >= min_rate_ratio);
        format!("{min_rate_ratio}×, {verdict}")
    };
    if workload.connection_count > 1 {
        let verdict = record_verdict(p99_ratio <= MAX_P99_RATIO);
        cells.p99_ratio = format!("{p99_ratio:.2}, {verdict}");
    }
    cells
}
