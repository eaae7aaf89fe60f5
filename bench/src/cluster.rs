//! Benchmarks of three nodes and PostgreSQL on one machine, with all load sent to the first node.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::binaries::run_command;
use crate::load::run_wrk;
use crate::measurement::measure_workload;
use crate::report::report_result;
use crate::server::{Product, Server, ServerConfig, convert_clock_ticks};
use crate::workloads::{ADD, GET, INSERT, PUT_10KB, PUT_BATCH, WRITE, WRITE_1000, Workload};

const NODE_COUNT: usize = 3;
/// The time that the nodes get to distribute partitions before load starts.
const STARTUP_DELAY: Duration = Duration::from_secs(3);
/// The median of this many runs is reported.
const ROUND_COUNT: usize = 5;

struct Postgres(TempDir);

impl Postgres {
    fn run_script(&self, subcommand: &str) -> Result<String> {
        let mut command = Command::new("examples/cluster/postgres");
        run_command(command.arg(subcommand).arg(self.0.path()))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = self.run_script("stop");
    }
}

struct Cluster {
    /// Declared first, so that the nodes are killed before PostgreSQL stops.
    nodes: Vec<Server>,
    _postgres: Postgres,
}

impl Cluster {
    fn start(class: &'static str) -> Result<Self> {
        // Avoids /tmp, which may be a tmpfs.
        let postgres = Postgres(TempDir::new_in("/var/tmp")?);
        let product = Product::ClusterNode {
            store_url: postgres.run_script("start")?,
        };
        let nodes = (0..NODE_COUNT)
            .map(|_| Server::start(&product, class, ServerConfig::DEFAULT))
            .collect::<Result<_>>()?;
        std::thread::sleep(STARTUP_DELAY);
        Ok(Self {
            nodes,
            _postgres: postgres,
        })
    }
}

pub fn measure_cluster(seconds: u32) -> Result<()> {
    measure_write_rate(seconds)?;
    measure_failover()
}

fn measure_write_rate(seconds: u32) -> Result<()> {
    let measure_cluster_rate = |workload: Workload| -> Result<f64> {
        let mut cluster = Cluster::start(workload.class)?;
        Ok(measure_workload(&workload, &mut cluster.nodes[0], seconds)?.rate)
    };
    let mut rates_1000 = Vec::new();
    let mut rates_10_000 = Vec::new();
    let mut workerd_rates = Vec::new();
    // Interleaving the runs compensates for drift in the machine's speed.
    for _ in 0..ROUND_COUNT {
        rates_1000.push(measure_cluster_rate(WRITE_1000)?);
        rates_10_000.push(measure_cluster_rate(WRITE_1000.with_objects(10_000))?);
        let mut workerd = Server::start(&Product::Workerd, "Probe", ServerConfig::DEFAULT)?;
        workerd_rates.push(measure_workload(&WRITE_1000, &mut workerd, seconds)?.rate);
    }
    let rate_1000 = compute_median(rates_1000);
    let rate_10_000 = compute_median(rates_10_000);
    let workerd_rate = compute_median(workerd_rates);
    report_result(
        format!(
            "A cluster writes {rate_1000:.0}/s over 1,000 objects, \
             and workerd {workerd_rate:.0}/s: {:.1}×",
            rate_1000 / workerd_rate
        ),
        "≥ 5×",
        rate_1000 >= 5.0 * workerd_rate,
    );
    report_result(
        format!(
            "Over 10,000 objects it writes {rate_10_000:.0}/s: {:.0}%",
            100.0 * rate_10_000 / rate_1000
        ),
        "≥ 70%",
        rate_10_000 >= 0.7 * rate_1000,
    );
    Ok(())
}

fn compute_median(mut rates: Vec<f64>) -> f64 {
    rates.sort_by(f64::total_cmp);
    rates[rates.len() / 2]
}

fn measure_failover() -> Result<()> {
    const OBJECT_COUNT: u64 = 64;
    const FAILOVER_TIMEOUT: Duration = Duration::from_secs(30);
    let mut cluster = Cluster::start("Probe")?;
    let nodes = &mut cluster.nodes;
    nodes[0].sum_results(0..OBJECT_COUNT, ADD)?;
    let kill_time = Instant::now();
    drop(nodes.pop());
    while nodes[0].sum_results(0..OBJECT_COUNT, GET).ok() != Some(OBJECT_COUNT) {
        ensure!(
            kill_time.elapsed() < FAILOVER_TIMEOUT,
            "the killed node's objects are unavailable after {FAILOVER_TIMEOUT:?}"
        );
    }
    let failover_time = kill_time.elapsed();
    report_result(
        format!("After kill -9 of a node, its objects answer in {failover_time:.1?}"),
        "≤ 4 s",
        failover_time <= Duration::from_secs(4),
    );
    Ok(())
}

/// Measures the rate at increasing connection counts. In `put-batch`, PostgreSQL does most of the
/// work.
pub fn measure_saturation(seconds: u32) -> Result<()> {
    println!(
        "| Over 1,000 objects | Connections | Calls/s | p50 ms \
         | PostgreSQL's cores | Its CPU µs a call |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for workload in [WRITE, INSERT, PUT_BATCH, PUT_10KB] {
        let workload = workload.with_objects(1000);
        let mut cluster = Cluster::start(workload.class)?;
        let node = &mut cluster.nodes[0];
        measure_workload(&workload, node, seconds)?;
        for connection_count in [16, 64, 256, 1024] {
            let initial_cpu_time = read_postgres_cpu_time()?;
            let summary = run_wrk(
                node,
                &workload.with_connections(connection_count),
                0,
                2 * seconds,
            )?;
            let cpu_micros = (read_postgres_cpu_time()? - initial_cpu_time).as_micros() as f64;
            println!(
                "| `{}` | {connection_count} | {:.0} | {:.1} | {:.2} | {:.0} |",
                workload.name,
                summary.replies_per_second(),
                summary.p50_micros as f64 / 1000.0,
                cpu_micros / summary.duration_micros as f64,
                cpu_micros / summary.reply_count as f64,
            );
        }
    }
    Ok(())
}

/// Returns the total CPU time of every PostgreSQL process on the machine.
fn read_postgres_cpu_time() -> Result<Duration> {
    let ticks = procfs::process::all_processes()?
        .filter_map(|process| process.ok()?.stat().ok())
        .filter(|stat| stat.comm == "postgres")
        .map(|stat| stat.utime + stat.stime)
        .sum();
    Ok(convert_clock_ticks(ticks))
}
