//! An in-process host whose clock and backend the test controls. It runs the probe app by default.
//!
//! Tests use a single-threaded runtime, so objects run only while the test awaits.

use std::time::{Duration, Instant, UNIX_EPOCH};

use dormouse::{App, BackendControl, CallError, Clock, Host, HostBuilder};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{WAIT_TIMEOUT, load_probe_app};

/// The initial time of the manual clock, in Unix milliseconds.
pub const START_TIME_MS: u64 = 1_800_000_000_000;

/// The default `hibernate_after` of a class.
const IDLE_TIMEOUT_MS: u64 = 10_000;

/// Enough yields for any chain of runnable tasks to block.
const YIELD_COUNT: usize = 100;

/// The reply to a queued call. Poll a clone to check whether the reply has been released.
pub type PendingReply = Shared<BoxFuture<'static, Result<Value, CallError>>>;

pub struct TestHost {
    pub host: Host,
    pub clock: Clock,
    pub backend: BackendControl,
    app: App,
    data_directory: TempDir,
}

impl TestHost {
    pub async fn start() -> Self {
        Self::start_with("", |host| host).await
    }

    /// Starts the probe app with `class_settings` in every class of its manifest.
    pub async fn with_class_settings(class_settings: &str) -> Self {
        Self::start_with(class_settings, |host| host).await
    }

    pub async fn start_with(
        class_settings: &str,
        configure: impl FnOnce(HostBuilder) -> HostBuilder,
    ) -> Self {
        Self::with_app(load_probe_app("", class_settings), configure).await
    }

    /// Starts the probe app with `app_settings` at the top level of its manifest.
    pub async fn with_app_settings(app_settings: &str) -> Self {
        Self::with_app(load_probe_app(app_settings, ""), |host| host).await
    }

    pub async fn with_app(app: App, configure: impl FnOnce(HostBuilder) -> HostBuilder) -> Self {
        let clock = Clock::manual(UNIX_EPOCH + Duration::from_millis(START_TIME_MS));
        Self::start_in_directory(app, TempDir::new().unwrap(), clock, configure).await
    }

    async fn start_in_directory(
        app: App,
        data_directory: TempDir,
        clock: Clock,
        configure: impl FnOnce(HostBuilder) -> HostBuilder,
    ) -> Self {
        let backend = BackendControl::default();
        let host = Host::builder(data_directory.path())
            .app(app.clone())
            .max_awake(64);
        let host = configure(host.clock(clock.clone()).backend_control(backend.clone()));
        Self {
            host: host.start().await.unwrap(),
            clock,
            backend,
            app,
            data_directory,
        }
    }

    pub async fn restart_after(self, downtime_ms: u64) -> Self {
        self.host.shutdown().await.unwrap();
        self.clock.advance(Duration::from_millis(downtime_ms));
        Self::start_in_directory(self.app, self.data_directory, self.clock, |host| host).await
    }

    /// Queues a call to `path`, which has the form `Class/name/method`.
    pub fn start_call(&self, path: &str, arguments: Value) -> PendingReply {
        let [class, name, method] = path.split('/').collect::<Vec<_>>()[..] else {
            panic!("{path:?} does not have the form Class/name/method")
        };
        let reply = self
            .host
            .call(class, name, method, arguments.to_string().into());
        let reply = async {
            tokio::time::timeout(WAIT_TIMEOUT, reply)
                .await
                .expect("the call timed out")
        };
        reply
            .map(|reply| reply.map(|json| serde_json::from_slice(&json).unwrap()))
            .boxed()
            .shared()
    }

    pub async fn call(&self, path: &str, arguments: Value) -> Value {
        self.start_call(path, arguments)
            .await
            .unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub async fn call_without_arguments(&self, path: &str) -> Value {
        self.call(path, json!([])).await
    }

    pub async fn call_expecting_error(&self, path: &str, arguments: Value) -> CallError {
        self.start_call(path, arguments).await.expect_err(path)
    }

    /// Advances the clock by `duration_ms`. Runnable tasks run before and after the step.
    pub async fn advance_clock(&self, duration_ms: u64) {
        yield_to_other_tasks().await;
        self.clock.advance(Duration::from_millis(duration_ms));
        yield_to_other_tasks().await;
    }

    /// Advances the clock by the idle timeout, and waits until every object has hibernated.
    pub async fn hibernate_all(&self) {
        self.advance_clock(IDLE_TIMEOUT_MS).await;
        self.wait_until_hibernated().await;
    }

    pub async fn wait_until_hibernated(&self) {
        poll_until(async || self.host.awake_objects() == 0).await;
    }

    /// Runs `statement` in the database of `Tables/a`, and returns its rows.
    pub async fn run_sql(&self, statement: &str) -> Value {
        self.call("Tables/a/query_all", json!([statement])).await
    }

    /// Waits until `query` on the data file returns `expected`.
    pub async fn wait_for_query_result(&self, query: &str, expected: i64) {
        poll_until(async || self.query_integer(query) == expected).await;
    }

    /// Returns the page count of the data file, excluding the pages of deployed code.
    pub fn count_data_pages(&self) -> i64 {
        self.query_integer("PRAGMA page_count")
            - self.query_integer("SELECT sum(length(bytes)) / 4096 FROM contents")
    }

    /// Runs `query` directly on the data file, and returns the integer in its first row.
    pub fn query_integer(&self, query: &str) -> i64 {
        let database =
            rusqlite::Connection::open(self.data_directory.path().join("dormouse.db")).unwrap();
        database.query_row(query, [], |row| row.get(0)).unwrap()
    }
}

/// Runs every task that is not waiting for another thread.
pub async fn yield_to_other_tasks() {
    for _ in 0..YIELD_COUNT {
        tokio::task::yield_now().await;
    }
}

/// Polls `condition` until it is true, and panics after [`WAIT_TIMEOUT`].
pub async fn poll_until(mut condition: impl AsyncFnMut() -> bool) {
    let started_at = Instant::now();
    while !condition().await {
        assert!(
            started_at.elapsed() < WAIT_TIMEOUT,
            "the condition is still false after {WAIT_TIMEOUT:?}"
        );
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
