//! `dormouse test-host`, which the `dormouse-test` crate controls through standard input and
//! output.

#[path = "../../templates/sdk/testing/src/protocol.rs"]
mod protocol;

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::UNIX_EPOCH;
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use http_body_util::BodyExt;
use hyper::Response;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use self::protocol::{Command, Event, HostConfig, HttpContent};
use super::output::print_line;
use crate::common::body::Body;
use crate::common::clock::{Clock, MonotonicTime};
use crate::common::data_directory::DataDirectory;
use crate::common::error::CallError;
use crate::common::random;
use crate::deploy::{App, Manifest};
use crate::guest::outbound::Request;
use crate::host::Host;
use crate::object::QuiescenceDetector;
use crate::server::{Server, ServerOptions, bind_listener};

const MAX_AWAKE: u32 = 1024;
const TOKEN_BYTES: usize = 16;

#[derive(clap::Args)]
pub struct TestHostCommand {
    /// The version of the dormouse-test crate
    kit_version: String,
}

/// The status and content of a response, or `None` if the test has no request handler.
type MockResponse = Option<(u16, HttpContent)>;

/// Passes the objects' outbound HTTP requests to the test.
#[derive(Default)]
struct MockTransport {
    state: Mutex<MockTransportState>,
}

#[derive(Default)]
struct MockTransportState {
    last_request_id: u64,
    response_senders: HashMap<u64, oneshot::Sender<MockResponse>>,
}

impl TestHostCommand {
    /// Exits when standard input closes, so that the process cannot outlive its test.
    pub async fn run(self) -> Result<()> {
        let kit_version = self.kit_version;
        let host_version = env!("CARGO_PKG_VERSION");
        ensure!(
            kit_version == host_version,
            "the app has dormouse-test {kit_version}, and this is Dormouse {host_version}; \
             run `dormouse sdk` in the app"
        );
        let first_line = io::stdin().lines().next();
        let config: HostConfig =
            serde_json::from_str(&first_line.context("standard input has no configuration")??)?;
        let clock = Clock::manual(config.start_time);
        let transport = Arc::new(MockTransport::default());
        let mut commands = spawn_command_reader(transport.clone());
        let host = start_host(&config, &clock, transport.clone()).await?;
        let _server = start_server(&host).await?;

        let mut target_time = clock.now();
        loop {
            let next_wakeup_time = QuiescenceDetector::new(&host.objects)
                .wait_until_quiescent(|| transport.is_idle())
                .await?;
            if clock.now() < target_time {
                let step_end = next_wakeup_time.min(target_time);
                clock.advance(step_end.0.saturating_sub(clock.now().0));
                continue;
            }
            emit_event(&Event::Quiescent(UNIX_EPOCH + clock.get_time_since_epoch()));
            let Some(command) = commands.recv().await else {
                return Ok(());
            };
            target_time = execute_command(&host, &clock, command).await?;
        }
    }
}

async fn start_host(
    config: &HostConfig,
    clock: &Clock,
    transport: Arc<MockTransport>,
) -> Result<Host> {
    let secrets_directory = DataDirectory::new(&config.data_directory)
        .get_secrets_directory(None)
        .join(Manifest::read(&config.app_directory)?.name.0);
    fs::create_dir_all(&secrets_directory)?;
    for (name, value) in &config.secrets {
        fs::write(secrets_directory.join(name), value)?;
    }
    Host::builder(&config.data_directory)
        .app(App::load(&config.app_directory)?)
        .clock(clock.clone())
        .max_awake(MAX_AWAKE)
        .with_mock_transport(Box::new(move |request| {
            transport.clone().send_request(request).boxed()
        }))
        .start()
        .await
}

async fn start_server(host: &Host) -> Result<Server> {
    let root_token = random::generate_hex::<TOKEN_BYTES>()?;
    let listener = bind_listener("127.0.0.1:0").await?;
    emit_event(&Event::Started {
        address: listener.local_addr()?.to_string(),
        token: root_token.clone(),
    });
    // The manual clock can pass the pong timeout before the test's client has read the ping.
    let options = ServerOptions {
        ping_interval: None,
        ..ServerOptions::new(&root_token)?
    };
    Server::start(host, listener, options).await
}

/// Returns the time to which the caller must advance `clock`.
async fn execute_command(host: &Host, clock: &Clock, command: Command) -> Result<MonotonicTime> {
    match command {
        Command::Call {
            id,
            class,
            name,
            method,
            arguments,
        } => {
            let reply = host.call(&class, &name, &method, arguments.into());
            tokio::spawn(async move {
                let result = reply
                    .await
                    .map(|json| String::from_utf8_lossy(&json).into())
                    .map_err(|error| serde_json::json!(error).to_string());
                emit_event(&Event::Reply(id, result));
            });
        }
        Command::Advance(duration) => return Ok(clock.now() + duration),
        Command::RunNextAlarm => {
            let detector = QuiescenceDetector::new(&host.objects);
            if let Some(due_time) = detector.find_next_alarm().await? {
                return Ok(due_time);
            }
        }
        Command::Hibernate => {
            host.objects.limiter().evict_idle_instances(usize::MAX);
        }
        Command::Respond(..) => {}
    }
    Ok(clock.now())
}

/// Passes each `Respond` directly to `transport`, since the command loop may be waiting for it.
fn spawn_command_reader(transport: Arc<MockTransport>) -> mpsc::UnboundedReceiver<Command> {
    let (sender, receiver) = mpsc::unbounded_channel();
    thread::spawn(move || {
        let commands = io::stdin()
            .lines()
            .map_while(|line| serde_json::from_str(&line.ok()?).ok());
        for command in commands {
            match command {
                Command::Respond(id, response) => transport.complete_request(id, response),
                command => _ = sender.send(command),
            }
        }
        std::process::exit(0);
    });
    receiver
}

impl MockTransport {
    fn is_idle(&self) -> bool {
        self.state.lock().response_senders.is_empty()
    }

    async fn send_request(self: Arc<Self>, request: Request) -> Result<Response<Body>, CallError> {
        let frames = request.body.collect().await;
        let body = frames.map_err(to_disconnected_error)?.to_bytes().into();
        let headers = request
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), value.as_bytes().into()))
            .collect();
        let (response_sender, response_receiver) = oneshot::channel();
        emit_event(&Event::Request {
            id: self.register_request(response_sender),
            method: request.method.to_string(),
            url: request.url.into(),
            content: HttpContent { headers, body },
        });
        let Ok(Some((status, content))) = response_receiver.await else {
            let message = "tests have no network access; mock the response with `Host::on_request`";
            return Err(CallError::disconnected(message).into_retryable());
        };
        let mut builder = Response::builder().status(status);
        for (name, value) in content.headers {
            builder = builder.header(name, value);
        }
        builder
            .body(Body::Buffered(content.body.into()))
            .map_err(to_disconnected_error)
    }

    /// Returns the request's id.
    fn register_request(&self, response_sender: oneshot::Sender<MockResponse>) -> u64 {
        let mut state = self.state.lock();
        state.last_request_id += 1;
        let request_id = state.last_request_id;
        state.response_senders.insert(request_id, response_sender);
        request_id
    }

    /// Sends `response` while holding the lock, so that the transport is not idle before the
    /// requesting task has been woken.
    fn complete_request(&self, request_id: u64, response: MockResponse) {
        let mut state = self.state.lock();
        if let Some(response_sender) = state.response_senders.remove(&request_id) {
            _ = response_sender.send(response);
        }
    }
}

fn to_disconnected_error(cause: impl Error) -> CallError {
    CallError::disconnected(&cause.to_string())
}

fn emit_event(event: &Event) {
    _ = print_line(serde_json::json!(event).to_string());
}
