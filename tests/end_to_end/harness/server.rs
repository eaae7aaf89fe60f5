//! A running `dormouse serve` or `dormouse dev` process, with its log and a blocking HTTP client.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use rustix::process::Signal;
use serde_json::Value;

use super::{ROOT_TOKEN, WAIT_TIMEOUT};

/// Dropping this value kills the process with SIGKILL.
pub struct Server {
    pub url: String,
    pub agent: ureq::Agent,
    process: Child,
    log: Arc<Log>,
}

#[derive(Default)]
struct Log {
    text: Mutex<String>,
    appended: Condvar,
}

impl Server {
    /// Spawns `command`, on a free loopback port unless it has `--listen`, and captures its stderr.
    pub(super) fn spawn(mut command: Command) -> Self {
        if command.get_args().all(|argument| argument != "--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let log = Arc::new(Log::default());
        let writer_log = log.clone();
        let stderr = BufReader::new(process.stderr.take().unwrap());
        thread::spawn(move || {
            for line in stderr.lines().map_while(Result::ok) {
                *writer_log.text.lock().unwrap() += &format!("{line}\n");
                writer_log.appended.notify_all();
            }
        });
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None);
        let agent = config
            .timeout_global(Some(WAIT_TIMEOUT))
            .build()
            .new_agent();
        Self {
            url: String::new(),
            process,
            log,
            agent,
        }
    }

    pub fn wait_until_listening(&mut self) {
        let line = self.wait_for_log_line("listening on ");
        self.url = line
            .split("listening on ")
            .last()
            .unwrap()
            .trim_end_matches(['"', '}'])
            .into();
    }

    /// Calls `path`, which has the form `Class/name/method`. Returns the status and body, or `None`
    /// if the connection fails.
    pub fn try_post(&self, path: &str, body: &str) -> Option<(u16, Value)> {
        Self::send_for_json(self.agent.post(format!("{}/call/{path}", self.url)), body)
    }

    pub fn try_post_for_text(&self, path: &str, body: &str) -> Option<(u16, String)> {
        Self::send_for_text(self.agent.post(format!("{}/call/{path}", self.url)), body)
    }

    pub fn get_metrics(&self) -> String {
        self.request_as_root("GET", "/metrics", "")
    }

    /// Sends a request with the root token, and returns the response body for any status.
    pub fn request_as_root(&self, method: &str, path: &str, body: &str) -> String {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("authorization", format!("Bearer {ROOT_TOKEN}"));
        self.agent
            .run(request.body(body).unwrap())
            .unwrap()
            .body_mut()
            .read_to_string()
            .unwrap()
    }

    /// Opens a WebSocket with no token.
    pub fn open_socket(&self, path: &str) -> tungstenite::WebSocket<TcpStream> {
        let stream = TcpStream::connect(self.address()).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        tungstenite::client(format!("ws://{}{path}", self.address()), stream)
            .unwrap()
            .0
    }

    pub fn evict(&self, object: &str) {
        Self::send_for_text(
            self.agent
                .post(format!("{}/admin/objects/{object}/evict", self.url)),
            "",
        )
        .unwrap();
    }

    /// Like [`Self::try_post`], with the idempotency key `key`.
    pub fn try_post_with_key(&self, path: &str, body: &str, key: &str) -> Option<(u16, Value)> {
        let request = self.agent.post(format!("{}/call/{path}", self.url));
        Self::send_for_json(request.header("idempotency-key", key), body)
    }

    fn send_for_json(
        request: ureq::RequestBuilder<ureq::typestate::WithBody>,
        body: &str,
    ) -> Option<(u16, Value)> {
        Self::send_for_text(request, body).map(|(status, text)| (status, text.parse().unwrap()))
    }

    fn send_for_text(
        request: ureq::RequestBuilder<ureq::typestate::WithBody>,
        body: &str,
    ) -> Option<(u16, String)> {
        let mut reply = request
            .header("authorization", format!("Bearer {ROOT_TOKEN}"))
            .send(body)
            .ok()?;
        Some((
            reply.status().as_u16(),
            String::from_utf8_lossy(&reply.body_mut().read_to_vec().ok()?).into(),
        ))
    }

    pub fn post(&self, path: &str, body: &str) -> (u16, Value) {
        self.try_post(path, body)
            .unwrap_or_else(|| panic!("no reply to {path}:\n{}", self.get_log()))
    }

    #[track_caller]
    pub fn call(&self, path: &str, body: &str) -> Value {
        let (status, json) = self.post(path, body);
        assert_eq!(status, 200, "{json}");
        json
    }

    /// POSTs an empty body to `path`, asserts status 200, and returns the JSON response.
    #[track_caller]
    pub fn post_to_path(&self, path: &str) -> Value {
        let (status, json) =
            Self::send_for_json(self.agent.post(format!("{}/{path}", self.url)), "").unwrap();
        assert_eq!(status, 200, "{json}");
        json
    }

    pub fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    /// Sends a `GET` without a token, and returns the status and body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut response = self
            .agent
            .get(format!("{}{path}", self.url))
            .call()
            .unwrap();
        (
            response.status().as_u16(),
            response.body_mut().read_to_string().unwrap(),
        )
    }

    pub fn get_log(&self) -> String {
        self.log.text.lock().unwrap().clone()
    }

    /// Waits for a log line that contains `part`, and returns it.
    pub fn wait_for_log_line(&self, part: &str) -> String {
        let log = self.log.text.lock().unwrap();
        let wait_result = self
            .log
            .appended
            .wait_timeout_while(log, WAIT_TIMEOUT, |log| !log.contains(part));
        let log = wait_result.unwrap().0.clone();
        let line = log.lines().find(|line| line.contains(part));
        line.unwrap_or_else(|| panic!("{part:?} is not in the log:\n{log}"))
            .to_owned()
    }

    /// Returns the peak resident set size in bytes.
    pub fn get_peak_memory(&self) -> u64 {
        self.get_memory_usage("VmHWM:")
    }

    /// Returns `field` of `/proc/PID/status`, in bytes.
    pub fn get_memory_usage(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let size_kib = status
            .split(field)
            .nth(1)
            .and_then(|suffix| suffix.split_whitespace().next());
        size_kib.unwrap().parse::<u64>().unwrap() << 10
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn send_signal(&self, signal: Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.process), signal)
            .unwrap();
    }

    /// Shuts the server down gracefully, so that the next node does not wait for its lease to
    /// expire.
    pub fn stop(self) {
        self.send_signal(Signal::TERM);
        assert!(self.wait().success());
    }

    pub fn wait(mut self) -> ExitStatus {
        self.process.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
