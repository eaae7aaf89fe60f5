//! A server process under test, which listens on loopback and has a temporary data directory.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::path::Path;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use procfs::process::Process;
use tempfile::TempDir;
use ureq::Agent;

use crate::binaries::{
    TOKEN, create_dormouse_command, find_workerd_binary, get_artifact_path, run_dormouse,
};
use crate::workloads::{Call, GET};

const TYPESCRIPT_APP: &str = "bench/classes/typescript";

/// The concurrency of [`Server::sum_results`].
const CLIENT_THREAD_COUNT: u64 = 8;

/// `/proc/PID/status` reports sizes in KiB.
const BYTES_PER_KIB: u64 = 1024;

pub enum Product {
    Dormouse,
    ClusterNode { store_url: String },
    Workerd,
}

#[derive(Clone, Copy)]
pub struct ServerConfig {
    /// Selects the TypeScript app for Dormouse. workerd always runs that app.
    pub uses_typescript: bool,
    pub uses_slow_disk: bool,
    pub uses_tls: bool,
    /// Makes the load generator send a signed token instead of the root token.
    pub uses_signed_token: bool,
    /// Prepended to each path that the load generator requests.
    pub path_prefix: &'static str,
    /// Extra arguments for `dormouse serve`.
    pub serve_arguments: &'static [&'static str],
}

impl ServerConfig {
    pub const DEFAULT: Self = Self {
        uses_typescript: false,
        uses_slow_disk: false,
        uses_tls: false,
        uses_signed_token: false,
        path_prefix: "",
        serve_arguments: &[],
    };

    pub const TYPESCRIPT: Self = Self {
        uses_typescript: true,
        ..Self::DEFAULT
    };

    pub fn with_serve_arguments(serve_arguments: &'static [&'static str]) -> Self {
        Self {
            serve_arguments,
            ..Self::DEFAULT
        }
    }

    /// Returns the directory of the app that defines `class`.
    pub fn get_app_directory(self, class: &str) -> &'static str {
        if self.uses_typescript {
            return TYPESCRIPT_APP;
        }
        match class {
            "Counter" => "examples/counter",
            "Work" => "bench/classes/rust",
            _ => "tests/probe",
        }
    }
}

pub struct Server {
    /// The plain HTTP base URL, for preparation and verification.
    pub url: String,
    /// The load generator's base URL, which is HTTPS if the configuration uses TLS.
    pub load_url: String,
    pub class: &'static str,
    pub is_cluster_node: bool,
    pub data_directory: TempDir,
    command: Command,
    process: Child,
}

impl Server {
    /// Starts Dormouse with the `Probe` class and the default configuration.
    pub fn start_probe() -> Result<Self> {
        Self::start(&Product::Dormouse, "Probe", ServerConfig::DEFAULT)
    }

    pub fn start(product: &Product, class: &'static str, config: ServerConfig) -> Result<Self> {
        // Avoids /tmp, which may be a tmpfs on which fsync is free.
        std::fs::create_dir_all("target")?;
        let data_directory = TempDir::with_prefix_in("bench-", "target")?;
        let data_path = data_directory.path();
        let addresses = ListenAddresses::allocate()?;
        let load_address = if config.uses_tls {
            &addresses.https
        } else {
            &addresses.http
        };
        let is_workerd = matches!(product, Product::Workerd);

        let mut command = if is_workerd {
            create_workerd_command(&addresses, data_path)?
        } else {
            // Building in a separate process excludes the compiler's memory from the measurements.
            run_dormouse(&["build", "--app", config.get_app_directory(class)])?;
            create_serve_command(class, config, load_address, data_path)?
        };
        if let Product::ClusterNode { store_url } = product {
            command.args(["--store", store_url]);
        }
        if config.uses_slow_disk {
            command.env("LD_PRELOAD", get_artifact_path("libslow_disk.so")?);
        }
        let process = spawn_server(&mut command, data_path, load_address)?;

        let url = if config.uses_tls && !is_workerd {
            wait_for_local_url(data_path)?
        } else {
            format!("http://{}", addresses.http)
        };
        let load_scheme = if config.uses_tls { "https" } else { "http" };
        Ok(Self {
            url,
            load_url: format!("{load_scheme}://{load_address}"),
            class,
            is_cluster_node: matches!(product, Product::ClusterNode { .. }),
            data_directory,
            command,
            process,
        })
    }

    pub fn restart(&mut self) -> Result<()> {
        self.restart_with(|_| Ok(()))?;
        Ok(())
    }

    /// Kills the process, calls `modify_data` with the data directory, and starts a new process.
    /// Returns the time from that start to the first reply.
    pub fn restart_with(
        &mut self,
        modify_data: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Duration> {
        self.process.kill()?;
        self.process.wait()?;
        modify_data(self.data_directory.path())?;
        let start_time = Instant::now();
        let address = self.address().to_owned();
        self.process = spawn_server(&mut self.command, self.data_directory.path(), &address)?;
        self.call_object(0, GET)?;
        Ok(start_time.elapsed())
    }

    /// Returns the fetch route if `method` starts with `/`, and the call route otherwise.
    pub fn format_path(&self, object_name: &str, method: &str) -> String {
        let class = self.class;
        if method.starts_with('/') {
            format!("/fetch/{class}/{object_name}{method}")
        } else {
            format!("/call/{class}/{object_name}/{method}")
        }
    }

    pub fn call_object(&self, object_index: u64, call: Call<'_>) -> Result<String> {
        thread_local!(static AGENT: Agent = create_agent());
        let path = self.format_path(&object_index.to_string(), call.method);
        let mut response = AGENT
            .with(|agent| agent.post(format!("{}{path}", self.url)))
            .header("authorization", format!("Bearer {TOKEN}"))
            .send(call.body)?;
        Ok(response.body_mut().with_config().read_to_string()?)
    }

    /// Makes `call` on each object in `object_indices`, and returns the sum of the integer results.
    pub fn sum_results(&self, object_indices: Range<u64>, call: Call<'_>) -> Result<u64> {
        let sum_shard = |shard_index: u64| -> Result<u64> {
            object_indices
                .clone()
                .filter(|index| index % CLIENT_THREAD_COUNT == shard_index)
                .map(|index| Ok(self.call_object(index, call)?.parse::<u64>()?))
                .sum()
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..CLIENT_THREAD_COUNT)
                .map(|shard_index| scope.spawn(move || sum_shard(shard_index)))
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a client thread panicked"))
                .sum()
        })
    }

    /// Queries the admin API, which only Dormouse has.
    pub fn count_awake_objects(&self) -> Result<u64> {
        let mut response = create_agent()
            .get(format!("{}/admin/classes", self.url))
            .header("authorization", format!("Bearer {TOKEN}"))
            .call()?;
        let classes: Vec<serde_json::Value> =
            serde_json::from_str(&response.body_mut().read_to_string()?)?;
        classes
            .iter()
            .map(|class| {
                class["awake"]
                    .as_u64()
                    .context("a class has no `awake` count")
            })
            .sum()
    }

    /// Returns the user and system time of all threads.
    pub fn read_cpu_time(&self) -> Result<Duration> {
        let stat = self.open_procfs()?.stat()?;
        Ok(convert_clock_ticks(stat.utime + stat.stime))
    }

    /// Returns the proportional set size, which counts a shared page once, plus the page tables.
    pub fn read_memory_bytes(&self) -> Result<u64> {
        let process = self.open_procfs()?;
        let rollup = process.smaps_rollup()?.memory_map_rollup;
        let pss_bytes = rollup
            .iter()
            .find_map(|mapping| mapping.extension.map.get("Pss"))
            .context("smaps_rollup has no Pss")?;
        let page_table_kib = process.status()?.vmpte.context("status has no VmPTE")?;
        Ok(pss_bytes + page_table_kib * BYTES_PER_KIB)
    }

    /// Returns the peak resident set size without shared memory, which the kernel counts once per
    /// object that maps it.
    pub fn read_peak_memory_bytes(&self) -> Result<u64> {
        let status = self.open_procfs()?.status()?;
        let peak_kib = status.vmhwm.context("status has no VmHWM")?;
        let shared_kib = status.rssshmem.context("status has no RssShmem")?;
        Ok((peak_kib - shared_kib) * BYTES_PER_KIB)
    }

    pub fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    pub fn count_file_descriptors(&self) -> Result<u64> {
        Ok(self.open_procfs()?.fd_count()? as u64)
    }

    pub fn count_memory_mappings(&self) -> Result<u64> {
        Ok(self.open_procfs()?.maps()?.len() as u64)
    }

    fn open_procfs(&self) -> Result<Process> {
        Ok(Process::new(self.process.id() as i32)?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

pub fn convert_clock_ticks(ticks: u64) -> Duration {
    Duration::from_secs(ticks) / procfs::ticks_per_second() as u32
}

struct ListenAddresses {
    http: String,
    https: String,
}

impl ListenAddresses {
    /// Finds two distinct unused loopback ports.
    fn allocate() -> Result<Self> {
        let http_listener = TcpListener::bind("127.0.0.1:0")?;
        let https_listener = TcpListener::bind("127.0.0.1:0")?;
        Ok(Self {
            http: http_listener.local_addr()?.to_string(),
            https: https_listener.local_addr()?.to_string(),
        })
    }
}

fn create_workerd_command(addresses: &ListenAddresses, data_directory: &Path) -> Result<Command> {
    let mut command = Command::new(find_workerd_binary()?);
    command
        .args(["serve", &format!("{TYPESCRIPT_APP}/workerd.capnp")])
        .arg(format!("--socket-addr=http={}", addresses.http))
        .arg(format!("--socket-addr=https={}", addresses.https))
        .arg(format!(
            "--directory-path=data={}",
            data_directory.display()
        ))
        .env("DORMOUSE_TOKEN", TOKEN);
    Ok(command)
}

fn create_serve_command(
    class: &str,
    config: ServerConfig,
    address: &str,
    data_directory: &Path,
) -> Result<Command> {
    let mut command = create_dormouse_command()?;
    command
        .args(["serve", "--app", config.get_app_directory(class)])
        .args(["--listen", address])
        .args(config.serve_arguments)
        .arg("--data")
        .arg(data_directory);
    if config.uses_tls {
        command.args([
            format!("--tls-cert={TYPESCRIPT_APP}/target/certificate.pem"),
            format!("--tls-key={TYPESCRIPT_APP}/target/key.pem"),
        ]);
    }
    Ok(command)
}

fn create_agent() -> Agent {
    Agent::config_builder().proxy(None).build().new_agent()
}

/// Spawns `command`, and waits until it accepts connections on `address`.
fn spawn_server(command: &mut Command, data_directory: &Path, address: &str) -> Result<Child> {
    const POLL_INTERVAL: Duration = Duration::from_millis(5);
    let log_path = data_directory.join("log");
    let mut process = command.stderr(File::create(&log_path)?).spawn()?;
    while TcpStream::connect(address).is_err() {
        if process.try_wait()?.is_some() {
            let log = std::fs::read_to_string(log_path)?;
            bail!("the server exited during startup:\n{log}");
        }
        thread::sleep(POLL_INTERVAL);
    }
    Ok(process)
}

/// Returns the plain HTTP URL that a host with TLS writes to `host.json` for local commands.
fn wait_for_local_url(data_directory: &Path) -> Result<String> {
    const POLL_INTERVAL: Duration = Duration::from_millis(10);
    const MAX_POLL_COUNT: u32 = 1000;
    for _ in 0..MAX_POLL_COUNT {
        let json = std::fs::read_to_string(data_directory.join("host.json")).unwrap_or_default();
        if let Some(url) = json.split('"').find(|text| text.starts_with("http://")) {
            return Ok(url.into());
        }
        thread::sleep(POLL_INTERVAL);
    }
    bail!(
        "host.json has no http:// URL after {:?}",
        POLL_INTERVAL * MAX_POLL_COUNT
    )
}
