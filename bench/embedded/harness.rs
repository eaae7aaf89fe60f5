//! An embedded host that serves the probe app, and timing helpers.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use dormouse::{App, BackendControl, Host};
use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::TempDir;

/// The pause between the writes of [`Harness::measure_bystander_p99`].
const BYSTANDER_WRITE_INTERVAL: Duration = Duration::from_millis(1);

pub struct Harness {
    pub host: Host,
    pub backend: BackendControl,
    pub data_directory: TempDir,
}

impl Harness {
    pub async fn start() -> Result<Self> {
        // Avoids /tmp, which may be a tmpfs on which fsync is free.
        Self::start_in(TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?).await
    }

    async fn start_in(data_directory: TempDir) -> Result<Self> {
        let app = App::load(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/probe"))?;
        let backend = BackendControl::default();
        let builder = Host::builder(data_directory.path())
            .app(app)
            .backend_control(backend.clone());
        Ok(Self {
            host: builder.start().await?,
            backend,
            data_directory,
        })
    }

    /// Restarts the host, which unloads every object and empties the backend's caches.
    pub async fn restart(self) -> Result<Self> {
        self.host.shutdown().await?;
        let harness = Self::start_in(self.data_directory).await?;
        harness
            .call("Probe", "warm-up", "sql", json!(["SELECT 1"]))
            .await?;
        Ok(harness)
    }

    pub fn call(
        &self,
        class: &str,
        name: &str,
        method: &str,
        arguments: Value,
    ) -> impl Future<Output = Result<Value>> + use<> {
        let reply = self
            .host
            .call(class, name, method, arguments.to_string().into());
        async { Ok(serde_json::from_slice(&reply.await?)?) }
    }

    pub fn get_data_file_path(&self) -> PathBuf {
        self.data_directory.path().join("dormouse.db")
    }

    pub fn open_data_file(&self) -> Result<Connection> {
        Ok(Connection::open(self.get_data_file_path())?)
    }

    /// Makes sequential durable writes to an unrelated object until `future` completes. Returns the
    /// output of `future` and the p99 latency of those writes.
    pub async fn measure_bystander_p99<T>(
        &self,
        future: impl Future<Output = Result<T>>,
    ) -> Result<(T, Duration)> {
        let mut future = std::pin::pin!(future);
        let mut latencies = Vec::new();
        let output = loop {
            let (_, latency) = time_future(self.call("Probe", "quiet", "add", json!([1]))).await?;
            latencies.push(latency);
            tokio::select! {
                result = &mut future => break result?,
                () = tokio::time::sleep(BYSTANDER_WRITE_INTERVAL) => {}
            }
        };
        Ok((output, compute_percentile(latencies, 99)))
    }
}

pub async fn time_future<T>(future: impl Future<Output = Result<T>>) -> Result<(T, Duration)> {
    let start_time = Instant::now();
    let output = future.await?;
    Ok((output, start_time.elapsed()))
}

pub fn compute_percentile(mut durations: Vec<Duration>, percent: usize) -> Duration {
    durations.sort();
    durations[durations.len() * percent / 100]
}

pub fn compute_median(durations: Vec<Duration>) -> Duration {
    compute_percentile(durations, 50)
}

/// Prints the results as a Markdown table.
pub struct Report {
    pub has_missed_target: bool,
}

impl Report {
    pub fn start() -> Self {
        println!("| Measure | Time | Target |\n|---|--:|---|");
        Self {
            has_missed_target: false,
        }
    }

    pub fn print_row(&mut self, description: &str, duration: Duration) {
        println!("| {description} | {duration:.2?} | |");
    }

    pub fn print_row_with_target(
        &mut self,
        description: &str,
        duration: Duration,
        max_duration: Duration,
    ) {
        let is_met = duration <= max_duration;
        self.has_missed_target |= !is_met;
        let verdict = if is_met { "met" } else { "MISSED" };
        println!("| {description} | {duration:.2?} | ≤ {max_duration:.2?}, {verdict} |");
    }
}
