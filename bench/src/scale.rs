//! Measures how memory and throughput scale with the numbers of objects and threads.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::load::run_wrk;
use crate::measurement::measure_workload;
use crate::report::{BYTES_PER_KB, BYTES_PER_MB, compute_percentile, report_result, to_megabytes};
use crate::server::{Product, Server, ServerConfig};
use crate::workloads::{ADD, Call, GET, READ, Verification, WORK, WRITE, Workload};

/// The default idle time after which an object hibernates.
const HIBERNATION_TIMEOUT: Duration = Duration::from_secs(10);

/// Inserts objects directly into the data file, which takes seconds. Calling them would take
/// minutes.
const INSERT_MILLION_OBJECTS: &str = include_str!("../million.sql");

pub fn measure_object_memory(_seconds: u32) -> Result<()> {
    let rust_kb = measure_kb_per_object(Product::Dormouse, "Counter", ServerConfig::DEFAULT)?;
    let workerd_kb = measure_kb_per_object(Product::Workerd, "Probe", ServerConfig::DEFAULT)?;
    let typescript_kb =
        measure_kb_per_object(Product::Dormouse, "Probe", ServerConfig::TYPESCRIPT)?;
    report_result(
        format!(
            "An awake counter that has written takes {rust_kb:.1} KB, \
             {typescript_kb:.0} KB in TypeScript, and {workerd_kb:.1} KB in workerd"
        ),
        "≤ 1/6",
        rust_kb <= workerd_kb / 6.0,
    );
    Ok(())
}

/// Returns the process's memory growth for each object that writes once and stays awake.
fn measure_kb_per_object(
    product: Product,
    class: &'static str,
    config: ServerConfig,
) -> Result<f64> {
    const WARM_UP_COUNT: u64 = 100;
    const OBJECT_COUNT: u64 = 1500;
    let server = Server::start(&product, class, config)?;
    let start_time = Instant::now();
    server.sum_results(0..WARM_UP_COUNT, ADD)?;
    let initial_bytes = server.read_memory_bytes()?;
    let sum = server.sum_results(WARM_UP_COUNT..WARM_UP_COUNT + OBJECT_COUNT, ADD)?;
    let growth_bytes = server.read_memory_bytes()?.saturating_sub(initial_bytes);
    ensure!(
        sum == OBJECT_COUNT,
        "the sum of the new counters is {sum}, expected {OBJECT_COUNT}"
    );
    ensure!(
        start_time.elapsed() < HIBERNATION_TIMEOUT,
        "the measurement exceeded {HIBERNATION_TIMEOUT:?}, so some objects hibernated"
    );
    Ok(growth_bytes as f64 / BYTES_PER_KB as f64 / OBJECT_COUNT as f64)
}

/// The performance of calls that each wake a hibernated object.
struct ColdCallMeasurement {
    median_read_latency: Duration,
    writes_per_second: f64,
}

pub fn measure_wake(seconds: u32) -> Result<()> {
    let rust = measure_cold_calls(Product::Dormouse, ServerConfig::DEFAULT)?;
    let workerd = measure_cold_calls(Product::Workerd, ServerConfig::DEFAULT)?;
    let typescript = measure_cold_calls(Product::Dormouse, ServerConfig::TYPESCRIPT)?;
    report_result(
        format!(
            "A read that wakes its object takes {:.2?}, and {:.2?} in workerd",
            rust.median_read_latency, workerd.median_read_latency
        ),
        "≤ 1/2",
        rust.median_read_latency <= workerd.median_read_latency / 2,
    );
    report_result(
        format!(
            "In TypeScript it takes {:.2?}",
            typescript.median_read_latency
        ),
        "< 2 ms",
        typescript.median_read_latency < Duration::from_millis(2),
    );
    measure_million_objects(seconds, workerd.writes_per_second)
}

fn measure_cold_calls(product: Product, config: ServerConfig) -> Result<ColdCallMeasurement> {
    /// The first group of this many objects is read, and the second is written.
    const GROUP_SIZE: u64 = 1500;
    let mut server = Server::start(&product, "Probe", config)?;
    server.sum_results(0..2 * GROUP_SIZE, ADD)?;
    server.restart()?;

    let mut read_latencies = Vec::new();
    for object_index in 0..GROUP_SIZE {
        let start_time = Instant::now();
        ensure!(server.call_object(object_index, GET)? == "1");
        read_latencies.push(start_time.elapsed());
    }
    let median_read_latency = compute_percentile(&mut read_latencies, 50);

    let start_time = Instant::now();
    ensure!(server.sum_results(GROUP_SIZE..2 * GROUP_SIZE, ADD)? == 2 * GROUP_SIZE);
    Ok(ColdCallMeasurement {
        median_read_latency,
        writes_per_second: GROUP_SIZE as f64 / start_time.elapsed().as_secs_f64(),
    })
}

fn measure_million_objects(seconds: u32, workerd_rate: f64) -> Result<()> {
    /// Long enough to reach the limit of awake objects, after which each wake evicts another
    /// object.
    const WARM_UP_SECONDS: u32 = 3;
    let mut server = Server::start_probe()?;
    server.restart()?;
    let empty_mb = to_megabytes(server.read_memory_bytes()?);
    let startup_time = server.restart_with(|data_directory| {
        let connection = rusqlite::Connection::open(data_directory.join("dormouse.db"))?;
        Ok(connection.execute_batch(INSERT_MILLION_OBJECTS)?)
    })?;
    let populated_mb = to_megabytes(server.read_memory_bytes()?);
    report_result(
        format!("With 1,000,000 objects the host answers {startup_time:.2?} after it starts"),
        "≤ 1 s",
        startup_time <= Duration::from_secs(1),
    );
    report_result(
        format!("It takes {populated_mb:.1} MB, and {empty_mb:.1} MB with none"),
        "the same",
        populated_mb <= 1.1 * empty_mb,
    );

    let workload = WRITE.with_objects(1_000_000);
    run_wrk(&server, &workload, 0, WARM_UP_SECONDS)?;
    let rate = run_wrk(&server, &workload, 0, seconds)?.replies_per_second();
    report_result(
        format!(
            "Random writes over them all run at {rate:.0}/s, \
             and workerd wakes and writes {workerd_rate:.0}/s: {:.1}×",
            rate / workerd_rate
        ),
        "≥ 10×",
        rate >= 10.0 * workerd_rate,
    );
    Ok(())
}

pub fn measure_10_000_awake(_seconds: u32) -> Result<()> {
    measure_awake_objects(10_000, &[])
}

/// Requires `sysctl vm.max_map_count=1048576`.
pub fn measure_100_000_awake(_seconds: u32) -> Result<()> {
    measure_awake_objects(100_000, &["--max-awake=100000"])
}

fn measure_awake_objects(
    object_count: u64,
    serve_arguments: &'static [&'static str],
) -> Result<()> {
    let config = ServerConfig::with_serve_arguments(serve_arguments);
    let server = Server::start(&Product::Dormouse, WORK.class, config)?;
    ensure!(server.sum_results(0..object_count, WORK.setup_call)? == object_count);
    let awake_count = server.count_awake_objects()?;
    let megabytes = server.read_memory_bytes()? / BYTES_PER_MB;
    report_result(
        format!("{awake_count} objects are awake at once, in {megabytes} MB"),
        object_count,
        awake_count == object_count,
    );
    Ok(())
}

pub fn measure_thread_scaling(seconds: u32) -> Result<()> {
    const CPU_BOUND: Workload = Workload {
        call: Call::new("compute", "[2000000]"),
        verification: Verification::Counters {
            read_call: GET,
            increment: 0,
        },
        object_count: 64,
        connection_count: 16,
        ..WORK
    };
    let read_speedup = measure_two_thread_speedup(&READ, seconds)?;
    report_result(
        format!("Two worker threads answer {read_speedup:.2}× as many reads as one"),
        "≥ 0.85×",
        read_speedup >= 0.85,
    );
    let compute_speedup = measure_two_thread_speedup(&CPU_BOUND, seconds)?;
    report_result(
        format!("They answer {compute_speedup:.2}× as many calls that compute"),
        "≥ 1.8×",
        compute_speedup >= 1.8,
    );
    Ok(())
}

fn measure_two_thread_speedup(workload: &Workload, seconds: u32) -> Result<f64> {
    let measure_rate = |serve_arguments| -> Result<f64> {
        let config = ServerConfig::with_serve_arguments(serve_arguments);
        let mut server = Server::start(&Product::Dormouse, workload.class, config)?;
        Ok(measure_workload(workload, &mut server, seconds)?.rate)
    };
    Ok(measure_rate(&["--threads=2"])? / measure_rate(&["--threads=1"])?)
}
