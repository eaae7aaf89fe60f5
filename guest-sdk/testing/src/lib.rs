//! Test an app's classes with `cargo test`, on a real host with a manually advanced clock.
//!
//! ```no_run
//! use std::time::Duration;
//! use dormouse_test::Host;
//!
//! let host = Host::start();
//! let visits = host.object("Counter", "visits");
//! assert_eq!(visits.call("add", [5])?, 5);
//! host.advance(Duration::from_secs(60));
//! # Ok::<(), dormouse_test::Error>(())
//! ```
//!
//! Each operation returns once the host is quiescent: every send has been delivered, every due
//! alarm has run, and all remaining work is blocked on the clock. A test therefore never sleeps or
//! polls.

mod process;
mod protocol;
mod socket;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
pub use serde_json::{Value, json};
use tempfile::TempDir;
pub use tungstenite::Message;
pub use ureq::http;

use self::http::{Request, Response};
use self::process::{HostProcess, MockServer};
use self::protocol::{Command, HostConfig};
pub use self::socket::Socket;

/// 2030-01-01T00:00:00Z, as an offset from the Unix epoch.
const INITIAL_UNIX_TIME: Duration = Duration::from_secs(1_893_456_000);

/// The real-time limit for an HTTP response or a WebSocket read.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(45);

/// The result of a call.
pub type Result<T> = std::result::Result<T, Error>;

/// The error of a failed call.
#[derive(Clone, Debug, Deserialize)]
pub struct Error {
    /// The error code, such as `method_error`, `bad_arguments` or `reset`.
    pub code: String,
    /// The human-readable description.
    pub message: String,
    /// The error value that the method returned.
    #[serde(default)]
    pub data: Value,
}

/// A host process that serves the crate's app from a temporary data directory. Its clock starts at
/// 2030-01-01T00:00:00Z.
pub struct Host {
    process: RefCell<HostProcess>,
    config: RefCell<HostConfig>,
    mock_server: MockServer,
    next_call_id: Cell<u64>,
    _data_directory: TempDir,
}

/// A handle for calling one object of a [`Host`].
pub struct Object<'a> {
    host: &'a Host,
    class: String,
    name: String,
}

/// A call that may still be in flight.
pub struct Pending<'a> {
    host: &'a Host,
    id: u64,
}

impl Host {
    /// Builds the app if its sources have changed, and starts a host for it.
    #[track_caller]
    pub fn start() -> Self {
        Self::with_secrets([])
    }

    /// Like [`start`](Self::start), with `secrets` as the names and values of the manifest's
    /// secrets.
    #[track_caller]
    pub fn with_secrets<'a>(secrets: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let data_directory = TempDir::new().unwrap();
        let mock_server = MockServer::default();
        let config = HostConfig {
            app_directory: std::env::var_os("CARGO_MANIFEST_DIR")
                .unwrap_or(".".into())
                .into(),
            data_directory: data_directory.path().into(),
            start_time: UNIX_EPOCH + INITIAL_UNIX_TIME,
            secrets: secrets
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        };
        let process = HostProcess::start(&config, mock_server.clone()).into();
        Self {
            process,
            config: config.into(),
            mock_server,
            next_call_id: Cell::new(0),
            _data_directory: data_directory,
        }
    }

    /// Returns a handle to the object `name` of `class`.
    pub fn object(&self, class: &str, name: &str) -> Object<'_> {
        Object {
            host: self,
            class: class.into(),
            name: name.into(),
        }
    }

    /// Returns the current time of the host's clock.
    pub fn now(&self) -> SystemTime {
        self.process.borrow().now
    }

    /// Advances the clock by `duration`. Alarms, schedules, sleeps and hibernation trigger at their
    /// due times within that interval.
    pub fn advance(&self, duration: Duration) {
        self.execute_command(Command::Advance(duration));
    }

    /// Advances the clock to the next alarm or schedule of any object. Returns whether one existed.
    pub fn run_next_alarm(&self) -> bool {
        let previous_time = self.now();
        self.execute_command(Command::RunNextAlarm);
        self.now() > previous_time
    }

    /// Hibernates every idle object. Sockets stay open.
    pub fn hibernate(&self) {
        self.execute_command(Command::Hibernate);
    }

    /// Kills the host to simulate a crash, and starts a new process on the same data directory.
    pub fn restart(&self) {
        let mut process = self.process.borrow_mut();
        let mut config = self.config.borrow_mut();
        process.kill();
        config.start_time = process.now;
        let mut replies = std::mem::take(&mut process.replies);
        let disconnected_error =
            json!({"code": "disconnected", "message": "the host was restarted"}).to_string();
        for reply in replies.values_mut().filter(|reply| reply.is_none()) {
            *reply = Some(Err(disconnected_error.clone()));
        }
        *process = HostProcess::start(&config, self.mock_server.clone());
        process.replies = replies;
    }

    /// Sets `handler` as the mock for outbound HTTP requests, which never reach the network and
    /// fail until a handler is set. The manifest's `outbound` still applies.
    pub fn on_request<B: Into<Vec<u8>>>(
        &self,
        mut handler: impl FnMut(Request<Vec<u8>>) -> Response<B> + Send + 'static,
    ) {
        *self.mock_server.lock().unwrap() =
            Some(Box::new(move |request| handler(request).map(Into::into)));
    }

    /// Sends `request` as an external client. Its URI is a path, such as `/fetch/Room/lobby/`. The
    /// manifest's `access` applies, unless `request` has the [root token](Self::root_token).
    #[track_caller]
    pub fn fetch(&self, mut request: Request<impl Into<Vec<u8>>>) -> Response<Vec<u8>> {
        *request.uri_mut() = format!("http://{}{}", self.address(), request.uri())
            .parse()
            .expect("the path is malformed");
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_global(Some(RESPONSE_TIMEOUT))
            .build()
            .new_agent();
        let response = agent.run(request.map(Into::into)).and_then(|response| {
            let (head, mut body) = response.into_parts();
            Ok(Response::from_parts(
                head,
                body.with_config().read_to_vec()?,
            ))
        });
        self.wait_until_quiescent();
        response.expect("no complete response arrived; the clock does not advance during a request")
    }

    /// Opens a WebSocket to `path` with the root token.
    #[track_caller]
    pub fn socket(&self, path: &str) -> Socket<'_> {
        let request = Request::get(path)
            .header("authorization", format!("Bearer {}", self.root_token()))
            .body(())
            .expect("the path is malformed");
        self.try_socket(request)
            .unwrap_or_else(|status| panic!("the upgrade of {path} failed with status {status}"))
    }

    /// Opens a WebSocket as an external client. If the upgrade is rejected, returns the HTTP
    /// status.
    pub fn try_socket(&self, request: Request<()>) -> std::result::Result<Socket<'_>, u16> {
        Socket::open(self, request)
    }

    /// Returns the host's listen address, such as `127.0.0.1:40123`. A restart changes it.
    pub fn address(&self) -> String {
        self.process.borrow().address.clone()
    }

    /// Returns the root token, which bypasses the manifest's `access` rules.
    pub fn root_token(&self) -> String {
        self.process.borrow().token.clone()
    }

    fn wait_until_quiescent(&self) {
        self.advance(Duration::ZERO);
    }

    fn execute_command(&self, command: Command) {
        self.process.borrow_mut().execute_command(&command);
    }
}

impl<'a> Object<'a> {
    /// Calls `method`, and returns its result. `arguments` is `()`, a tuple, an array, or a map
    /// keyed by parameter name.
    #[track_caller]
    pub fn call(&self, method: &str, arguments: impl Serialize) -> Result<Value> {
        self.start(method, arguments).result()
    }

    /// Starts a call without requiring it to complete, for a `method` that waits for the clock or
    /// for another call.
    #[track_caller]
    pub fn start(&self, method: &str, arguments: impl Serialize) -> Pending<'a> {
        let json =
            serde_json::to_string(&arguments).expect("`arguments` cannot be serialized as JSON");
        let arguments = if json == "null" { String::new() } else { json };
        let id = self.host.next_call_id.get();
        self.host.next_call_id.set(id + 1);
        self.host.process.borrow_mut().replies.insert(id, None);
        self.host.execute_command(Command::Call {
            id,
            class: self.class.clone(),
            name: self.name.clone(),
            method: method.into(),
            arguments,
        });
        Pending {
            host: self.host,
            id,
        }
    }
}

impl Pending<'_> {
    /// Returns whether the call has completed.
    pub fn is_done(&self) -> bool {
        self.host.process.borrow().replies[&self.id].is_some()
    }

    /// Returns the call's result.
    ///
    /// # Panics
    /// If the call has not completed.
    #[track_caller]
    pub fn result(self) -> Result<Value> {
        let reply = self.host.process.borrow_mut().replies.remove(&self.id);
        let Some(reply) = reply.flatten() else {
            panic!(
                "the call has not completed; `start` it, and `advance` the clock before `result`"
            );
        };
        match reply {
            Ok(json) => Ok(serde_json::from_str(&json).expect("the result is not JSON")),
            Err(json) => Err(serde_json::from_str(&json).unwrap()),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
