//! Measures the latency of `Host::call`, which bypasses HTTP.

use anyhow::{Result, ensure};
use bytes::Bytes;

use crate::harness::{Harness, Report, compute_median, time_future};

struct Case {
    description: &'static str,
    class: &'static str,
    method: &'static str,
    arguments: Bytes,
    call_count: usize,
}

impl Case {
    /// Calls a method that returns its argument, which is a string of `byte_count` bytes.
    fn new_echo(description: &'static str, byte_count: usize, call_count: usize) -> Self {
        Self {
            description,
            class: "Types",
            method: "any",
            arguments: format!(r#"["{}"]"#, "x".repeat(byte_count)).into(),
            call_count,
        }
    }
}

pub async fn measure_sequential_calls(report: &mut Report) -> Result<()> {
    let harness = Harness::start().await?;
    let cases = [
        Case {
            description: "A read",
            class: "Probe",
            method: "get",
            arguments: Bytes::new(),
            call_count: 20_000,
        },
        Case {
            description: "A durable write",
            class: "Probe",
            method: "add",
            arguments: "[1]".into(),
            call_count: 2000,
        },
        Case::new_echo("1 MB there and back", 1_000_000, 100),
        Case::new_echo("10 MB there and back", 10_000_000, 10),
    ];
    for case in cases {
        let mut latencies = Vec::new();
        for _ in 0..case.call_count {
            let call = async {
                let arguments = case.arguments.clone();
                Ok(harness
                    .host
                    .call(case.class, "a", case.method, arguments)
                    .await?)
            };
            let (reply, latency) = time_future(call).await?;
            ensure!(reply.len() + "[]".len() >= case.arguments.len());
            latencies.push(latency);
        }
        report.print_row(case.description, compute_median(latencies));
    }
    Ok(())
}
