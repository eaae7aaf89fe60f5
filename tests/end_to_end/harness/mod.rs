//! Shared fixtures: runners for the binary and an embedded host, clients, mock servers and apps.

mod backend;
mod cluster;
mod command;
mod embedded;
mod external_app;
mod http_client;
mod mock;
mod postgres;
mod proxy;
mod server;
mod tcp_proxy;
mod workload;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

pub use backend::Backend;
pub(crate) use backend::test_on_both_backends;
pub use cluster::{Cluster, NODE_COUNT};
pub use command::{Dormouse, Output, ROOT_TOKEN};
pub use embedded::{PendingReply, START_TIME_MS, TestHost, poll_until, yield_to_other_tasks};
pub use external_app::create_external_app;
pub use http_client::{HttpClient, ROOT_AUTHORIZATION};
pub use mock::{MockServer, RawConnection, read_until};
pub use postgres::{Pooler, Postgres};
pub(crate) use proxy::test_in_both_languages;
pub use proxy::{PROXY, PROXY_TS, ProxyHost, SIGNING_KEY};
pub use server::Server;
pub use workload::MixedWorkload;

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub const AGENT: &str = "examples/agent";
pub const BANK: &str = "examples/bank";
pub const PROBE: &str = "tests/probe";
pub const CHAT: &str = "examples/chat";
pub const COUNTER: &str = "examples/counter";
pub const VERSION_ONE: &str = "tests/versions/one";
pub const VERSION_TWO: &str = "tests/versions/two";
pub const OTHER_APP: &str = "tests/versions/other";
pub const JOURNAL: &str = "tests/journal";
pub const LEDGER: &str = "tests/ledger";
pub const HANDOFF: &str = "tests/handoff";
pub const NOTES: &str = "examples/notes";

pub fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn get_target_directory() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

/// Builds and precompiles `app`, a path relative to the repository root, and returns its absolute
/// path. Doing this up front keeps the build out of any wait that has a timeout.
pub fn build_app(app: &str) -> PathBuf {
    static BUILT_APPS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut built_apps = BUILT_APPS.lock().unwrap_or_else(PoisonError::into_inner);
    if !built_apps.iter().any(|built_app| built_app == app) {
        Dormouse::new()
            .run(&[
                "build",
                "--app",
                get_repository_root().join(app).to_str().unwrap(),
            ])
            .expect_success();
        built_apps.push(app.into());
    }
    get_repository_root().join(app)
}

/// Builds `package`, one of the `LD_PRELOAD` libraries in `tests`, and returns the library's path.
pub fn build_preload(package: &str) -> PathBuf {
    let target_directory = get_target_directory();
    let mut build = std::process::Command::new(env!("CARGO"));
    build.args([
        "build",
        "--quiet",
        "--release",
        "--package",
        package,
        "--target-dir",
    ]);
    assert!(build.arg(target_directory).status().unwrap().success());
    target_directory.join(format!("release/lib{package}.so"))
}

#[track_caller]
pub fn assert_contains_all(text: &str, expected_parts: &[&str]) {
    for part in expected_parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Returns a `WITH` clause that defines the table `n` with the values `i` from 1 to `count`. A
/// `count` of -1 makes it infinite.
pub fn create_series_sql(count: i64) -> String {
    format!("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {count})")
}

/// Blocks until `condition` is true, and panics after [`WAIT_TIMEOUT`].
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started_at = Instant::now();
    while !condition() {
        assert!(
            started_at.elapsed() < WAIT_TIMEOUT,
            "the condition is still false after {WAIT_TIMEOUT:?}"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Loads the probe app with `app_settings` at the top level of its manifest and `class_settings` in
/// every class.
pub fn load_probe_app(app_settings: &str, class_settings: &str) -> dormouse::App {
    load_app_with_settings(PROBE, app_settings, class_settings).unwrap()
}

fn load_app_with_settings(
    app: &str,
    app_settings: &str,
    class_settings: &str,
) -> anyhow::Result<dormouse::App> {
    let extend_line = |line: &str| {
        if line.starts_with("name =") {
            format!("{line}\n{app_settings}\n")
        } else if line.starts_with("[classes.") {
            format!("{line}\n{class_settings}\n")
        } else {
            format!("{line}\n")
        }
    };
    load_app_with_manifest(app, |manifest| manifest.lines().map(extend_line).collect())
}

/// Loads `app` with the manifest that `edit_manifest` returns.
pub fn load_app_with_manifest(
    app: &str,
    edit_manifest: impl FnOnce(&str) -> String,
) -> anyhow::Result<dormouse::App> {
    let manifest = std::fs::read_to_string(build_app(app).join("dormouse.toml"))?;
    dormouse::App::load(build_app(app))?.with_manifest(&edit_manifest(&manifest))
}

/// Generates a self-signed certificate for `localhost`.
pub fn generate_certificate() -> rcgen::CertifiedKey<rcgen::KeyPair> {
    rcgen::generate_simple_self_signed(["localhost".into()]).unwrap()
}

/// Returns the iteration count in the environment variable `variable`, or `default` if it is unset.
pub fn read_count_from_env(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |value| value.parse().unwrap())
}

/// Raises this process's soft limit on open files to its hard limit.
pub fn raise_file_descriptor_limit() -> rustix::io::Result<()> {
    let resource = rustix::process::Resource::Nofile;
    let maximum = rustix::process::getrlimit(resource).maximum;
    rustix::process::setrlimit(
        resource,
        rustix::process::Rlimit {
            current: maximum,
            maximum,
        },
    )
}
