//! Measures the duration of CLI commands on objects of 50 MB and 500 MB.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::binaries::run_dormouse;
use crate::report::{BYTES_PER_MB, compute_percentile, report_result};
use crate::server::{Product, Server, ServerConfig};
use crate::workloads::Call;

const INSERT_5_MB: Call = Call::new("insert_rows", "[46000]");

pub fn measure_commands(_seconds: u32) -> Result<()> {
    println!("| Object | `export` | `import` | `backup` | `deploy` | `call` | Host's peak MB |");
    println!("|--:|--:|--:|--:|--:|--:|--:|");
    for megabytes in [50, 500] {
        measure_commands_with_host(megabytes)?;
    }
    measure_call_without_host()
}

fn measure_commands_with_host(object_megabytes: u64) -> Result<()> {
    let server = Server::start(&Product::Dormouse, "Work", ServerConfig::DEFAULT)?;
    for _ in 0..object_megabytes / 5 {
        server.call_object(0, INSERT_5_MB)?;
    }
    let data_directory = server.data_directory.path();
    let object_path = data_directory.join("object").display().to_string();
    let backup_path = data_directory.join("backup").display().to_string();
    let probe_app = ServerConfig::DEFAULT.get_app_directory("Probe");
    let commands: [&[&str]; 5] = [
        &["objects", "export", "Work", "0", &object_path],
        &["objects", "import", "Work", "copy", &object_path],
        &["backup", &backup_path],
        &["deploy", "--app", probe_app],
        &["call", "Work", "0", "get"],
    ];
    run_dormouse(&["build", "--app", probe_app])?;
    print!("| {object_megabytes} MB |");
    for arguments in commands {
        let duration = time_command(&[arguments, &["--url", &server.url]].concat())?;
        print!(" {duration:.2?} |");
    }
    println!(" {} |", server.read_peak_memory_bytes()? / BYTES_PER_MB);
    Ok(())
}

fn measure_call_without_host() -> Result<()> {
    const SAMPLE_COUNT: usize = 11;
    let data_directory = tempfile::TempDir::with_prefix_in("bench-", "target")?;
    let data_path = data_directory.path().display().to_string();
    let app = ServerConfig::DEFAULT.get_app_directory("Counter");
    let arguments = [
        "call", "--app", app, "--data", &data_path, "Counter", "a", "add", "1",
    ];
    let mut durations = Vec::new();
    for _ in 0..SAMPLE_COUNT {
        durations.push(time_command(&arguments)?);
    }
    let median = compute_percentile(&mut durations, 50);
    report_result(
        format!("`dormouse call` with no host takes {median:.1?}"),
        "< 50 ms",
        median < Duration::from_millis(50),
    );
    Ok(())
}

fn time_command(arguments: &[&str]) -> Result<Duration> {
    let start_time = Instant::now();
    run_dormouse(arguments)?;
    Ok(start_time.elapsed())
}
