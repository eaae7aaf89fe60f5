//! Runs the same workloads against Dormouse and workerd, alternately. Start it with `bench/run`.

mod binaries;
mod cluster;
mod commands;
mod comparison;
mod load;
mod measurement;
mod report;
mod scale;
mod server;
mod sockets;
mod stress;
mod workloads;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::workloads::WORKLOADS;

const TARGET_MISSED_EXIT_CODE: u8 = 3;

/// The name that selects every workload of the comparison table.
const TABLE_NAME: &str = "table";

/// A benchmark outside the comparison table. The parameter is the `--seconds` option.
type Scenario = fn(u32) -> Result<()>;

const SCENARIOS: &[(&str, Scenario)] = &[
    ("memory", scale::measure_object_memory),
    ("wake", scale::measure_wake),
    ("awake", scale::measure_10_000_awake),
    ("threads", scale::measure_thread_scaling),
    ("commands", commands::measure_commands),
    ("idle-sockets", sockets::measure_idle_sockets),
    ("spinners", stress::measure_latency_with_spinners),
    ("overload", stress::measure_overload),
    ("cluster", cluster::measure_cluster),
    ("saturation", cluster::measure_saturation),
];

/// Scenarios that run only if the command line names them.
const OPT_IN_SCENARIOS: &[(&str, Scenario)] = &[
    ("soak", stress::run_soak_test),
    ("awake-100000", scale::measure_100_000_awake),
];

/// Compares Dormouse with workerd. Exits with 1 if a call fails or a count is incorrect,
/// and with 3 if a target is missed.
#[derive(Parser)]
#[command(name = "bench/run")]
struct Options {
    /// Benchmarks to run, as named in docs/performance.md. `table` selects every workload of its
    /// table
    names: Vec<String>,

    /// Runs of each workload on each server. The run with the median rate is reported
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// Duration of each measured run, in seconds
    #[arg(long, default_value_t = 3)]
    seconds: u32,

    /// Multiplies each workload's size by this factor, and runs it on Dormouse only
    #[arg(long, default_value_t = 1)]
    scale: u64,
}

impl Options {
    fn validate_names(&self) -> Result<()> {
        let workload_names = WORKLOADS.iter().map(|workload| workload.name);
        let scenario_names = SCENARIOS
            .iter()
            .chain(OPT_IN_SCENARIOS)
            .map(|(name, _)| *name);
        let valid_names: Vec<_> = workload_names
            .chain(scenario_names)
            .chain([TABLE_NAME])
            .collect();
        for name in &self.names {
            ensure!(
                valid_names.contains(&name.as_str()),
                "unknown benchmark {name:?}; expected one of {}",
                valid_names.join(", ")
            );
        }
        Ok(())
    }

    fn has_name(&self, name: &str) -> bool {
        self.names.iter().any(|argument| argument == name)
    }

    fn is_selected(&self, name: &str) -> bool {
        self.names.is_empty() || self.has_name(name)
    }
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    options.validate_names()?;

    let workloads: Vec<_> = WORKLOADS
        .iter()
        .filter(|workload| options.has_name(TABLE_NAME) || options.is_selected(workload.name))
        .filter_map(|workload| workload.scale_by(options.scale))
        .collect();
    if !workloads.is_empty() {
        comparison::print_table_header();
    }
    for workload in &workloads {
        comparison::compare_workload(workload, &options).context(workload.name)?;
    }

    let scenarios = SCENARIOS
        .iter()
        .filter(|(name, _)| options.is_selected(name));
    let opt_in_scenarios = OPT_IN_SCENARIOS
        .iter()
        .filter(|(name, _)| options.has_name(name));
    for (name, run_scenario) in scenarios.chain(opt_in_scenarios) {
        run_scenario(options.seconds).context(*name)?;
    }

    if report::has_missed_target() {
        return Ok(ExitCode::from(TARGET_MISSED_EXIT_CODE));
    }
    Ok(ExitCode::SUCCESS)
}
