//! Measures a workload on a server, and verifies its effects.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use crate::load::{LoadSummary, run_wrk};
use crate::server::Server;
use crate::sockets::SocketLoad;
use crate::workloads::{Call, Distribution, Verification, Workload};

const WARM_UP_SECONDS: u32 = 1;
/// A workload whose sample call takes longer than this skips the warm-up run.
const SLOW_CALL_THRESHOLD: Duration = Duration::from_millis(200);
/// A run is extended to about this multiple of the sample call's latency, so that calls complete.
const MIN_CALLS_PER_RUN: f64 = 4.0;
/// How many times to read the counters of a workload whose sends may still be in flight.
const MAX_ATTEMPTS_WITH_SENDS: u32 = 20;

pub struct Measurement {
    pub reply_count: u64,
    /// Replies per second.
    pub rate: f64,
    pub p50_micros: u64,
    pub p99_micros: u64,
    pub cpu_time_per_call: Duration,
    pub peak_memory_bytes: u64,
}

pub fn measure_workload(
    workload: &Workload,
    server: &mut Server,
    seconds: u32,
) -> Result<Measurement> {
    if let Verification::Deliveries { senders_per_room } = workload.verification {
        let mut load = SocketLoad::connect(
            server,
            workload.object_count,
            workload.connection_count,
            senders_per_room,
        )?;
        load.exchange_messages(WARM_UP_SECONDS)?;
        return measure_load(server, || load.exchange_messages(seconds));
    }

    prepare_objects(workload, server)?;
    let sample_start_time = Instant::now();
    verify_sample_reply(workload, server)?;
    let sample_latency = sample_start_time.elapsed();
    let seconds = seconds.max((sample_latency.as_secs_f64() * MIN_CALLS_PER_RUN) as u32);
    let warm_up_reply_count = if sample_latency > SLOW_CALL_THRESHOLD {
        0
    } else {
        run_wrk(server, workload, 0, WARM_UP_SECONDS)?.reply_count
    };

    // wrk exits with up to one call in flight per connection, and discards its first request.
    let count_used_indices = |reply_count| reply_count + workload.connection_count + 1;
    let first_object_index = count_used_indices(warm_up_reply_count);
    let measurement = measure_load(server, || {
        run_wrk(server, workload, first_object_index, seconds)
    })?;

    let object_count = if workload.distribution == Distribution::Sequential {
        first_object_index + count_used_indices(measurement.reply_count)
    } else {
        workload.object_count
    };
    let reply_count = warm_up_reply_count + measurement.reply_count;
    verify_counters(workload, server, object_count, reply_count)?;
    Ok(measurement)
}

fn measure_load(
    server: &Server,
    run_load: impl FnOnce() -> Result<LoadSummary>,
) -> Result<Measurement> {
    let initial_cpu_time = server.read_cpu_time()?;
    let summary = run_load()?;
    let cpu_time = server.read_cpu_time()? - initial_cpu_time;
    Ok(Measurement {
        reply_count: summary.reply_count,
        rate: summary.replies_per_second(),
        p50_micros: summary.p50_micros,
        p99_micros: summary.p99_micros,
        cpu_time_per_call: cpu_time.div_f64(summary.reply_count as f64),
        peak_memory_bytes: server.read_peak_memory_bytes()?,
    })
}

fn prepare_objects(workload: &Workload, server: &Server) -> Result<()> {
    let method = workload.expand_template(workload.setup_call.method);
    let body = workload.expand_template(workload.setup_call.body);
    for _ in 0..workload.setup_call_count {
        server.sum_results(0..workload.object_count, Call::new(&method, &body))?;
    }
    Ok(())
}

/// For [`Verification::Reply`], makes one call with no timeout and checks its reply.
fn verify_sample_reply(workload: &Workload, server: &Server) -> Result<()> {
    let Verification::Reply(compute_expected) = workload.verification else {
        return Ok(());
    };
    let method = workload.expand_template(workload.call.method);
    let body = workload
        .expand_template(workload.call.body)
        .replace("{other}", "0");
    let reply = server.call_object(0, Call::new(&method, &body))?;
    let actual = reply
        .parse()
        .unwrap_or(reply.trim_matches('"').len() as u64);
    let expected = compute_expected(workload.size);
    ensure!(
        actual == expected,
        "{}: the reply is {actual}, expected {expected}",
        workload.name
    );
    Ok(())
}

/// For [`Verification::Counters`], checks that the first `object_count` objects have stored the
/// writes of `reply_count` calls.
fn verify_counters(
    workload: &Workload,
    server: &mut Server,
    object_count: u64,
    reply_count: u64,
) -> Result<()> {
    let Verification::Counters {
        read_call,
        increment,
    } = workload.verification
    else {
        return Ok(());
    };
    let min_sum = workload.object_count * workload.setup_call_count + increment * reply_count;
    // The warm-up and the measured run each end with up to one unanswered call per connection.
    let expected_range = min_sum..=min_sum + increment * 2 * workload.connection_count;
    // A restart forces reads from disk. In a cluster, it would only move the objects to another
    // node.
    if !server.is_cluster_node {
        server.restart()?;
    }
    let has_sends = increment > 1;
    let max_attempts = if has_sends {
        MAX_ATTEMPTS_WITH_SENDS
    } else {
        1
    };
    for _ in 0..max_attempts {
        if let Ok(sum) = server.sum_results(0..object_count, read_call)
            && expected_range.contains(&sum)
        {
            return Ok(());
        }
    }
    bail!(
        "{}: the sum of the counters is not in {expected_range:?}",
        workload.name
    )
}
