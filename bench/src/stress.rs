//! Stress tests of Dormouse only: CPU-bound guests, overload, and a soak test.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::{try_join, try_join_all};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::binaries::TOKEN;
use crate::report::{BYTES_PER_MB, compute_percentile, report_result, to_megabytes};
use crate::server::Server;
use crate::sockets::{create_single_thread_runtime, open_sockets};

const STATUS_OK: u16 = 200;
const STATUS_INTERNAL_ERROR: u16 = 500;

/// A minimal HTTP/1.1 client with one connection.
struct HttpClient(BufReader<TcpStream>);

impl HttpClient {
    const READ_BUFFER_BYTES: usize = 512;

    async fn connect(server: &Server) -> Result<Self> {
        let stream = TcpStream::connect(server.address()).await?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::with_capacity(
            Self::READ_BUFFER_BYTES,
            stream,
        )))
    }

    /// Writes a POST request without reading the response.
    async fn write_request(&mut self, path: &str, body: &str) -> Result<()> {
        let request = format!(
            "POST {path} HTTP/1.1\r\n\
             host: localhost\r\n\
             authorization: Bearer {TOKEN}\r\n\
             content-length: {}\r\n\r\n{body}",
            body.len()
        );
        Ok(self.0.write_all(request.as_bytes()).await?)
    }

    /// Sends a POST request, discards the response body, and returns the status code.
    async fn send_request(&mut self, path: &str, body: &str) -> Result<u16> {
        self.write_request(path, body).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let byte_count = self.0.read_line(&mut head).await?;
            ensure!(byte_count > 0, "the server closed the connection");
        }
        let content_length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "))
            .context("the response has no content-length")?;
        self.0
            .read_exact(&mut vec![0; content_length.parse()?])
            .await?;
        let status = head
            .split(' ')
            .nth(1)
            .context("the response has no status code")?;
        Ok(status.parse()?)
    }

    /// Makes a call that takes 500 µs of CPU time, and returns whether it succeeded.
    async fn send_cpu_bound_call(&mut self) -> Result<bool> {
        Ok(self.send_request("/call/Probe/busy/work", "[500]").await? == STATUS_OK)
    }
}

/// Measures the write latency of one object while two objects per core run infinite loops.
pub fn measure_latency_with_spinners(_seconds: u32) -> Result<()> {
    const MAX_P99_LATENCY: Duration = Duration::from_millis(20);
    const DURATION: Duration = Duration::from_secs(10);
    const MIN_CPU_TIME: Duration = Duration::from_secs(8);
    const MAX_JITTER_MILLIS: u64 = 5;
    let server = &Server::start_probe()?;
    let spinner_count = 2 * thread::available_parallelism()?.get();
    let mut latencies = create_single_thread_runtime()?.block_on(async {
        for index in 0..spinner_count {
            let mut client = HttpClient::connect(server).await?;
            client
                .write_request(&format!("/call/Probe/{index}/spin"), "")
                .await?;
        }
        let mut client = HttpClient::connect(server).await?;
        let mut latencies = Vec::new();
        let start_time = Instant::now();
        while start_time.elapsed() < DURATION {
            sleep(Duration::from_millis(fastrand::u64(..MAX_JITTER_MILLIS))).await;
            let request_time = Instant::now();
            let status = client.send_request("/call/Probe/quiet/add", "[1]").await?;
            ensure!(status == STATUS_OK, "the write returned status {status}");
            latencies.push(request_time.elapsed());
        }
        Ok(latencies)
    })?;
    let cpu_time = server.read_cpu_time()?;
    ensure!(
        cpu_time > MIN_CPU_TIME,
        "the spinning objects used {cpu_time:?} of CPU time, expected over {MIN_CPU_TIME:?}"
    );
    let p99 = compute_percentile(&mut latencies, 99);
    report_result(
        format!("A durable write beside {spinner_count} spinning objects has a p99 of {p99:.1?}"),
        format!("≤ {MAX_P99_LATENCY:?}"),
        p99 <= MAX_P99_LATENCY,
    );
    Ok(())
}

const OVERLOAD_FACTOR: f64 = 5.0;
const OVERLOAD_SAMPLE_COUNT: usize = 4;
const OVERLOAD_SAMPLE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
struct ResponseCounters {
    served: AtomicU64,
    rejected: AtomicU64,
}

struct OverloadSample {
    served_count: u64,
    rejected_count: u64,
    memory_mb: f64,
}

/// Measures goodput and memory while CPU-bound calls arrive at five times the peak rate.
pub fn measure_overload(_seconds: u32) -> Result<()> {
    let server = &Server::start_probe()?;
    let runtime = create_single_thread_runtime()?;
    let peak_rate = runtime.block_on(measure_peak_rate(server))?;
    let samples = runtime.block_on(run_open_loop(server, OVERLOAD_FACTOR * peak_rate))?;

    let first = &samples[0];
    let last = &samples[OVERLOAD_SAMPLE_COUNT - 1];
    let window_seconds =
        OVERLOAD_SAMPLE_INTERVAL.as_secs_f64() * (OVERLOAD_SAMPLE_COUNT - 1) as f64;
    let served_rate = (last.served_count - first.served_count) as f64 / window_seconds;
    let rejected_rate = (last.rejected_count - first.rejected_count) as f64 / window_seconds;
    let sustains_goodput = served_rate >= 0.8 * peak_rate;
    let responds_to_all = served_rate + rejected_rate >= 4.9 * peak_rate;
    let has_bounded_memory = last.memory_mb <= 1.1 * first.memory_mb;
    report_result(
        format!(
            "Offered five times its peak of {peak_rate:.0} calls/s, it serves {:.0}% of that \
             and refuses {rejected_rate:.0}/s, in {:.0} to {:.0} MB",
            100.0 * served_rate / peak_rate,
            first.memory_mb,
            last.memory_mb,
        ),
        "≥ 80% and flat",
        sustains_goodput && responds_to_all && has_bounded_memory,
    );
    Ok(())
}

/// Returns the calls per second that closed-loop clients achieve.
async fn measure_peak_rate(server: &Server) -> Result<f64> {
    const CONNECTION_COUNT: usize = 64;
    const DURATION: Duration = Duration::from_secs(5);
    let start_time = Instant::now();
    let clients = (0..CONNECTION_COUNT).map(async |_| {
        let mut client = HttpClient::connect(server).await?;
        let mut served_count = 0_u64;
        while start_time.elapsed() < DURATION && client.send_cpu_bound_call().await? {
            served_count += 1;
        }
        anyhow::Ok(served_count)
    });
    let served_count: u64 = try_join_all(clients).await?.iter().sum();
    Ok(served_count as f64 / start_time.elapsed().as_secs_f64())
}

/// Starts `request_rate` calls per second regardless of responses, and samples the cumulative
/// counts.
async fn run_open_loop(server: &Server, request_rate: f64) -> Result<Vec<OverloadSample>> {
    /// Exceeds the mailbox capacity, so that a call never waits for a connection.
    const CONNECTION_COUNT: usize = 11_000;
    const TICK_INTERVAL: Duration = Duration::from_millis(1);
    let (pool_sender, mut idle_clients) = tokio::sync::mpsc::unbounded_channel();
    for _ in 0..CONNECTION_COUNT {
        _ = pool_sender.send(HttpClient::connect(server).await?);
    }
    let counters = Arc::new(ResponseCounters::default());
    let mut started_count = 0;
    let mut samples = Vec::new();
    let start_time = Instant::now();
    let mut next_sample_time = start_time + OVERLOAD_SAMPLE_INTERVAL;
    while samples.len() < OVERLOAD_SAMPLE_COUNT {
        sleep(TICK_INTERVAL).await;
        let due_count = request_rate * start_time.elapsed().as_secs_f64();
        while f64::from(started_count) < due_count
            && let Ok(mut client) = idle_clients.try_recv()
        {
            let pool_sender = pool_sender.clone();
            let counters = counters.clone();
            started_count += 1;
            tokio::spawn(async move {
                if client.send_cpu_bound_call().await? {
                    counters.served.fetch_add(1, Relaxed);
                } else {
                    counters.rejected.fetch_add(1, Relaxed);
                }
                _ = pool_sender.send(client);
                anyhow::Ok(())
            });
        }
        if Instant::now() >= next_sample_time {
            next_sample_time += OVERLOAD_SAMPLE_INTERVAL;
            samples.push(OverloadSample {
                served_count: counters.served.load(Relaxed),
                rejected_count: counters.rejected.load(Relaxed),
                memory_mb: to_megabytes(server.read_memory_bytes()?),
            });
        }
    }
    Ok(samples)
}

const SOAK_DURATION: Duration = Duration::from_mins(15);

/// Memory in MB, file descriptors and memory mappings, in the order that the report prints them.
type ResourceUsage = [u64; 3];

#[derive(Default)]
struct SoakState {
    is_finished: AtomicBool,
    action_count: AtomicU64,
    unexpected_status_count: AtomicU64,
}

struct SoakRequest {
    path: String,
    body: &'static str,
    expected_status: u16,
}

/// Checks for resource leaks under writes, panics, evictions, sockets and client disconnects.
pub fn run_soak_test(_seconds: u32) -> Result<()> {
    const CLIENT_COUNT: usize = 8;
    let server = &Server::start_probe()?;
    let state = SoakState::default();
    let monitor = monitor_resource_usage(server, &state);
    let clients = try_join_all((0..CLIENT_COUNT).map(|_| run_soak_client(server, &state)));
    let (peaks, _) = create_single_thread_runtime()?.block_on(try_join(monitor, clients))?;

    // The first period is warm-up. Each `final_peak` may exceed its `middle_peak` by 5% plus 10 MB,
    // descriptors or mappings.
    let [_, middle_peaks, final_peaks] = peaks;
    let is_flat = final_peaks
        .into_iter()
        .zip(middle_peaks)
        .all(|(final_peak, middle_peak)| final_peak <= middle_peak * 105 / 100 + 10);
    let action_count = state.action_count.load(Relaxed);
    report_result(
        format!(
            "In {action_count} actions over {SOAK_DURATION:?}, \
             each third's most MB, descriptors and mappings are {peaks:?}"
        ),
        "flat",
        is_flat,
    );
    Ok(())
}

/// Returns the peak usage in each third of [`SOAK_DURATION`], and then sets `state.is_finished`.
async fn monitor_resource_usage(server: &Server, state: &SoakState) -> Result<[ResourceUsage; 3]> {
    const SAMPLES_PER_PERIOD: u32 = 30;
    let mut peaks = [ResourceUsage::default(); 3];
    let sample_interval = SOAK_DURATION / peaks.len() as u32 / SAMPLES_PER_PERIOD;
    for period_peaks in &mut peaks {
        for _ in 0..SAMPLES_PER_PERIOD {
            sleep(sample_interval).await;
            let usage = [
                server.read_memory_bytes()? / BYTES_PER_MB,
                server.count_file_descriptors()?,
                server.count_memory_mappings()?,
            ];
            for (peak, value) in period_peaks.iter_mut().zip(usage) {
                *peak = value.max(*peak);
            }
        }
    }
    state.is_finished.store(true, Relaxed);
    Ok(peaks)
}

async fn run_soak_client(server: &Server, state: &SoakState) -> Result<()> {
    const ACTION_INTERVAL: Duration = Duration::from_millis(15);
    let mut client = HttpClient::connect(server).await?;
    while !state.is_finished.load(Relaxed) {
        let SoakRequest {
            path,
            body,
            expected_status,
        } = prepare_random_action(server).await?;
        let status = client.send_request(&path, body).await?;
        // Another client's panic can reset the object during this call, so about 1% may return 500.
        let is_unexpected = status != expected_status;
        let unexpected_count = state
            .unexpected_status_count
            .fetch_add(u64::from(is_unexpected), Relaxed);
        let max_unexpected_count = 100 + state.action_count.load(Relaxed) / 100;
        ensure!(
            !is_unexpected || status == STATUS_INTERNAL_ERROR,
            "{path} returned status {status}, expected {expected_status}"
        );
        ensure!(
            unexpected_count < max_unexpected_count,
            "{unexpected_count} responses had an unexpected status"
        );
        state.action_count.fetch_add(1, Relaxed);
        sleep(ACTION_INTERVAL).await;
    }
    Ok(())
}

/// Selects a random action and returns its request. Two of the actions first open and drop a
/// connection.
async fn prepare_random_action(server: &Server) -> Result<SoakRequest> {
    /// Large enough that objects hibernate between their calls.
    const OBJECT_COUNT: u32 = 5000;
    const ACTION_KIND_COUNT: u8 = 8;
    const WRITE_SQL: &str =
        r#"["CREATE TABLE IF NOT EXISTS t (a PRIMARY KEY); REPLACE INTO t VALUES (1)"]"#;
    let object_index = fastrand::u32(..OBJECT_COUNT);
    let create_call = |method, body| SoakRequest {
        path: format!("/call/Probe/{object_index}/{method}"),
        body,
        expected_status: STATUS_OK,
    };
    Ok(match fastrand::u8(..ACTION_KIND_COUNT) {
        0 => SoakRequest {
            expected_status: STATUS_INTERNAL_ERROR,
            ..create_call("add_then_panic", "")
        },
        1 => SoakRequest {
            path: format!("/admin/objects/Probe/{object_index}/evict"),
            body: "",
            expected_status: STATUS_OK,
        },
        2 => create_call("sql", WRITE_SQL),
        3 => create_call("add_in", "[20]"),
        4 => create_call("send_add", r#"["0"]"#),
        5 => {
            let abandoned_call = create_call("racy_add", "[5]");
            let mut client = HttpClient::connect(server).await?;
            client
                .write_request(&abandoned_call.path, abandoned_call.body)
                .await?;
            create_call("get", "")
        }
        6 => {
            drop(open_sockets(server, 1, 1).await?);
            create_call("get", "")
        }
        _ => create_call("add", "[1]"),
    })
}
