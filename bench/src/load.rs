//! Generates HTTP load with wrk.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::binaries::{TOKEN, run_dormouse};
use crate::server::Server;
use crate::workloads::{Distribution, Workload};

/// The result of one run, in the JSON format that `load.lua` prints.
#[derive(Deserialize)]
pub struct LoadSummary {
    pub reply_count: u64,
    pub failure_count: u64,
    pub duration_micros: u64,
    pub p50_micros: u64,
    pub p99_micros: u64,
}

impl LoadSummary {
    pub fn replies_per_second(&self) -> f64 {
        self.reply_count as f64 * 1e6 / self.duration_micros as f64
    }
}

/// Runs `workload` for `seconds`, and fails if any call fails. Object names are decimal indices,
/// which [`Distribution::Sequential`] starts at `first_object_index`.
pub fn run_wrk(
    server: &Server,
    workload: &Workload,
    first_object_index: u64,
    seconds: u32,
) -> Result<LoadSummary> {
    let config = workload.config;
    let method = workload.expand_template(workload.call.method);
    let body_file = tempfile::NamedTempFile::new()?;
    std::fs::write(&body_file, workload.expand_template(workload.call.body))?;
    let token = if config.uses_signed_token {
        run_dormouse(&[
            "token",
            "ada",
            "--app",
            config.get_app_directory(workload.class),
        ])?
    } else {
        TOKEN.into()
    };
    let distribution = match workload.distribution {
        Distribution::Uniform => "uniform",
        Distribution::Skewed => "skewed",
        Distribution::Sequential => "sequential",
    };
    let output = Command::new("wrk")
        .args(["--threads=1", "--timeout=60s", "--script=bench/load.lua"])
        .arg(format!("--connections={}", workload.connection_count))
        .arg(format!("--duration={seconds}s"))
        .arg(format!("--header=Authorization: Bearer {token}"))
        .args([&server.load_url, "--"])
        .arg(config.path_prefix.to_owned() + &server.format_path("{name}", &method))
        .arg(body_file.path())
        .arg(distribution)
        .arg(workload.object_count.max(1).to_string())
        .arg(first_object_index.to_string())
        .output()
        .context("cannot run wrk")?;
    let last_line = str::from_utf8(&output.stdout)?.lines().last().unwrap_or("");
    let summary: LoadSummary = serde_json::from_str(last_line)
        .with_context(|| format!("wrk failed: {}", String::from_utf8_lossy(&output.stderr)))?;
    ensure!(
        summary.failure_count == 0 && summary.reply_count > 0,
        "{} of {} calls failed",
        summary.failure_count,
        summary.reply_count
    );
    Ok(summary)
}
