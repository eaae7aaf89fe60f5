//! Benchmarks the host as a library, on one worker thread. workerd has no equivalent API.
//!
//! `cargo bench --bench embedded [-- NAME…]` exits with 1 if a target is missed.

mod alarms;
mod calls;
mod harness;
mod listing;
mod sql;

use std::process::ExitCode;

use anyhow::Result;

use crate::harness::Report;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let names: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let is_selected =
        |name: &str| names.is_empty() || names.iter().any(|argument| argument == name);
    let mut report = Report::start();
    runtime.block_on(async {
        if is_selected("calls") {
            calls::measure_sequential_calls(&mut report).await?;
        }
        if is_selected("neighbours") {
            sql::measure_isolation(&mut report).await?;
        }
        if is_selected("bulk") {
            sql::measure_bulk_insert_and_scan(&mut report).await?;
        }
        if is_selected("large") {
            sql::measure_large_object(&mut report).await?;
        }
        if is_selected("alarms") {
            alarms::measure_simultaneous_alarms(&mut report).await?;
        }
        if is_selected("listing") {
            listing::measure_page_latency(&mut report).await?;
        }
        anyhow::Ok(())
    })?;
    if report.has_missed_target {
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}
