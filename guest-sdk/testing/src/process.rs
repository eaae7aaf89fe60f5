//! The `dormouse test-host` child process.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{self, Child, ChildStdin, ChildStdout, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use serde::Serialize;

use crate::http::{Request, Response};
use crate::protocol::{Command, Event, HostConfig, HttpContent};

type RequestHandler = Box<dyn FnMut(Request<Vec<u8>>) -> Response<Vec<u8>> + Send>;

/// The handler of outbound requests, shared by every host process of one test.
pub type MockServer = Arc<Mutex<Option<RequestHandler>>>;

pub struct HostProcess {
    child: Child,
    stdin: Arc<Mutex<ChildStdin>>,
    events: Receiver<Event>,
    log_thread: Option<JoinHandle<()>>,
    pub address: String,
    pub token: String,
    pub now: SystemTime,
    /// The result or error JSON by call ID. The value is `None` while the call is in flight.
    pub replies: HashMap<u64, Option<Result<String, String>>>,
}

impl HostProcess {
    pub fn start(config: &HostConfig, mock_server: MockServer) -> Self {
        let binary = find_binary();
        let mut child = process::Command::new(&binary)
            .args(["test-host", env!("CARGO_PKG_VERSION")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| {
                panic!("cannot run {binary:?}: {error}; install it, or set DORMOUSE to its path")
            });
        let stdin = Arc::new(Mutex::new(child.stdin.take().unwrap()));
        let stdout = child.stdout.take().unwrap();
        let stderr = child.stderr.take().unwrap();
        // The test harness captures `eprintln!`, so the log is shown only if the test fails.
        let log_thread = thread::spawn(|| {
            for line in read_lines(stderr) {
                eprintln!("{line}");
            }
        });
        let events = spawn_event_reader(stdout, stdin.clone(), mock_server);
        write_message(&stdin, config);
        let mut process = Self {
            child,
            stdin,
            events,
            log_thread: Some(log_thread),
            address: String::new(),
            token: String::new(),
            now: config.start_time,
            replies: HashMap::new(),
        };
        process.wait_until_quiescent();
        process
    }

    pub fn execute_command(&mut self, command: &Command) {
        write_message(&self.stdin, command);
        self.wait_until_quiescent();
    }

    fn wait_until_quiescent(&mut self) {
        loop {
            match self.events.recv() {
                Ok(Event::Started { address, token }) => {
                    self.address = address;
                    self.token = token;
                }
                Ok(Event::Reply(id, reply)) => {
                    self.replies.insert(id, Some(reply));
                }
                Ok(Event::Quiescent(now)) => {
                    self.now = now;
                    return;
                }
                Ok(Event::Request { .. }) | Err(_) => {
                    self.kill();
                    panic!(
                        "the host exited or the `on_request` handler panicked; see the log above"
                    );
                }
            }
        }
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if let Some(log_thread) = self.log_thread.take() {
            _ = log_thread.join();
        }
    }
}

impl Drop for HostProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Returns the value of `DORMOUSE` if it is set, and otherwise `dormouse`, which `PATH` resolves.
fn find_binary() -> PathBuf {
    std::env::var_os("DORMOUSE").map_or_else(|| "dormouse".into(), PathBuf::from)
}

/// Spawns a thread that responds to outbound requests with `mock_server`, and forwards every other
/// event to the returned channel.
fn spawn_event_reader(
    stdout: ChildStdout,
    stdin: Arc<Mutex<ChildStdin>>,
    mock_server: MockServer,
) -> Receiver<Event> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        for event in read_lines(stdout).map_while(|line| serde_json::from_str(&line).ok()) {
            if let Event::Request {
                id,
                method,
                url,
                content,
            } = event
            {
                let response = handle_request(&mock_server, &method, &url, content);
                write_message(&stdin, &Command::Respond(id, response));
            } else {
                _ = sender.send(event);
            }
        }
    });
    receiver
}

/// Returns the response's status and content, or `None` if `mock_server` has no handler.
fn handle_request(
    mock_server: &MockServer,
    method: &str,
    url: &str,
    content: HttpContent,
) -> Option<(u16, HttpContent)> {
    let mut builder = Request::builder().method(method).uri(url);
    for (name, value) in content.headers {
        builder = builder.header(name, value);
    }
    let request = builder.body(content.body).unwrap();
    let mut handler = mock_server.lock().unwrap();
    let (head, body) = handler.as_mut()?(request).into_parts();
    let headers = head
        .headers
        .iter()
        .map(|(name, value)| (name.to_string(), value.as_bytes().into()))
        .collect();
    Some((head.status.as_u16(), HttpContent { headers, body }))
}

fn read_lines(reader: impl Read) -> impl Iterator<Item = String> {
    BufReader::new(reader).lines().map_while(Result::ok)
}

/// Ignores write errors, because the next read reports that the host has exited.
fn write_message(stdin: &Mutex<ChildStdin>, message: &impl Serialize) {
    let line = serde_json::to_string(message).unwrap() + "\n";
    _ = stdin.lock().unwrap().write_all(line.as_bytes());
}
