//! Generates WebSocket load, which wrk does not support.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use futures::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use crate::binaries::TOKEN;
use crate::load::LoadSummary;
use crate::report::{BYTES_PER_KB, compute_percentile, report_result};
use crate::server::Server;
use crate::workloads::{Call, GET};

const READ_BUFFER_BYTES: usize = 8 << 10;

/// Each sender broadcasts this message to end a run.
const END_MARKER: &str = "goodbye";

type Socket = WebSocketStream<TcpStream>;

/// Sockets distributed evenly over rooms. A room is an object that broadcasts each message it
/// receives.
pub struct SocketLoad {
    runtime: Runtime,
    sockets: Vec<Socket>,
    room_count: u64,
    senders_per_room: u64,
}

#[derive(Default)]
struct ClientStatistics {
    received_count: u64,
    round_trip_micros: Vec<u64>,
}

impl SocketLoad {
    pub fn connect(
        server: &Server,
        room_count: u64,
        socket_count: u64,
        senders_per_room: u64,
    ) -> Result<Self> {
        let runtime = create_single_thread_runtime()?;
        let sockets = runtime.block_on(open_sockets(server, room_count, socket_count))?;
        Ok(Self {
            runtime,
            sockets,
            room_count,
            senders_per_room,
        })
    }

    /// Runs a closed loop for `seconds`: each sender sends a message after receiving its previous
    /// one. The summary counts every delivery as a reply.
    pub fn exchange_messages(&mut self, seconds: u32) -> Result<LoadSummary> {
        let sockets_per_room = self.sockets.len() as u64 / self.room_count;
        let sender_count = self.senders_per_room * self.room_count;
        let start_time = Instant::now();
        let deadline = start_time + Duration::from_secs(seconds.into());
        let clients = (0..).zip(&mut self.sockets).map(|(index, socket)| {
            let sender_id = (index < sender_count).then_some(index);
            run_client(socket, sender_id, self.senders_per_room, deadline)
        });
        let results = self
            .runtime
            .block_on(tokio::task::unconstrained(try_join_all(clients)))?;
        let duration_micros = start_time.elapsed().as_micros() as u64;

        let mut delivery_count = 0;
        let mut round_trip_micros = Vec::new();
        for statistics in results {
            delivery_count += statistics.received_count;
            round_trip_micros.extend(statistics.round_trip_micros);
        }
        let sent_count = round_trip_micros.len() as u64;
        let expected_count = sent_count * sockets_per_room;
        ensure!(
            delivery_count == expected_count,
            "{sent_count} messages caused {delivery_count} deliveries, expected {expected_count}"
        );
        Ok(LoadSummary {
            reply_count: delivery_count,
            failure_count: 0,
            duration_micros,
            p50_micros: compute_percentile(&mut round_trip_micros, 50),
            p99_micros: compute_percentile(&mut round_trip_micros, 99),
        })
    }
}

/// Reads `socket` until every sender in its room has sent [`END_MARKER`]. If `sender_id` is `Some`,
/// also sends messages until `deadline`.
async fn run_client(
    socket: &mut Socket,
    sender_id: Option<u64>,
    senders_per_room: u64,
    deadline: Instant,
) -> Result<ClientStatistics> {
    let own_message = format!("{sender_id:8?} says something of about the length of a line.");
    let mut statistics = ClientStatistics::default();
    let mut end_marker_count = 0;
    let mut send_time = Instant::now();
    if sender_id.is_some() {
        socket.send(own_message.as_str().into()).await?;
    }
    while end_marker_count < senders_per_room {
        let frame = socket
            .next()
            .await
            .context("a socket closed during the run")??;
        let message = frame.into_text()?;
        if message == END_MARKER {
            end_marker_count += 1;
            continue;
        }
        statistics.received_count += 1;
        if message == own_message.as_str() {
            let now = Instant::now();
            let round_trip_time = now - send_time;
            statistics
                .round_trip_micros
                .push(round_trip_time.as_micros() as u64);
            send_time = now;
            let next_message = if now < deadline {
                &own_message
            } else {
                END_MARKER
            };
            socket.send(next_message.into()).await?;
        }
    }
    Ok(statistics)
}

/// Measures the memory and CPU time of idle sockets whose objects are hibernating.
pub fn measure_idle_sockets(_seconds: u32) -> Result<()> {
    const SOCKET_COUNT: u64 = 10_000;
    const OBJECT_COUNT: u64 = 1000;
    /// Exceeds the default idle time after which an object hibernates.
    const HIBERNATION_DELAY: Duration = Duration::from_secs(13);
    /// Long enough for the host to ping every socket.
    const MEASUREMENT_DURATION: Duration = Duration::from_mins(1);
    let server = &Server::start_probe()?;
    create_single_thread_runtime()?.block_on(async {
        server.sum_results(0..OBJECT_COUNT, GET)?;
        tokio::time::sleep(HIBERNATION_DELAY).await;
        let initial_bytes = server.read_memory_bytes()?;
        for mut socket in open_sockets(server, OBJECT_COUNT, SOCKET_COUNT).await? {
            tokio::spawn(async move { while let Some(Ok(_)) = socket.next().await {} });
        }
        tokio::time::sleep(HIBERNATION_DELAY).await;
        let initial_cpu_time = server.read_cpu_time()?;
        tokio::time::sleep(MEASUREMENT_DURATION).await;
        let cpu_time = server.read_cpu_time()? - initial_cpu_time;
        let growth_bytes = server.read_memory_bytes()?.saturating_sub(initial_bytes);

        let awake_count = server.count_awake_objects()?;
        ensure!(awake_count == 0, "{awake_count} objects did not hibernate");
        let open_count = server.sum_results(0..OBJECT_COUNT, Call::new("sockets", ""))?;
        ensure!(
            open_count == SOCKET_COUNT,
            "{open_count} sockets are open, expected {SOCKET_COUNT}"
        );

        let kb_per_socket = growth_bytes as f64 / BYTES_PER_KB as f64 / SOCKET_COUNT as f64;
        let cpu_percent = 100.0 * cpu_time.div_duration_f64(MEASUREMENT_DURATION);
        report_result(
            format!(
                "An idle socket takes {kb_per_socket:.1} KB, \
                 and 10,000 take {cpu_percent:.2}% of a core"
            ),
            "≤ 10 KB",
            kb_per_socket <= 10.0,
        );
        Ok(())
    })
}

/// Opens `socket_count` sockets, assigned round-robin to the first `room_count` `Probe` objects.
pub async fn open_sockets(
    server: &Server,
    room_count: u64,
    socket_count: u64,
) -> Result<Vec<Socket>> {
    let address = server.address();
    let mut sockets = Vec::new();
    for index in 0..socket_count {
        let room_index = index % room_count;
        let mut request =
            format!("ws://{address}/fetch/Probe/{room_index}/").into_client_request()?;
        request
            .headers_mut()
            .insert("authorization", format!("Bearer {TOKEN}").parse()?);
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER_BYTES);
        let (socket, _response) = client_async_with_config(request, stream, Some(config))
            .await
            .with_context(|| format!("the handshake of socket {index} failed"))?;
        sockets.push(socket);
    }
    Ok(sockets)
}

pub fn create_single_thread_runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}
