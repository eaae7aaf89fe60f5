//! A workload of keys, SQL, alarms, sends and sockets, and the check that none of it is lost.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use futures::future::join_all;
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};

use super::http_client::WebSocketClient;
use super::{ROOT_AUTHORIZATION, Server, wait_until};

const OBJECT_COUNT: usize = 6;
const CALLERS_PER_OBJECT: usize = 2;

#[derive(Default)]
pub struct MixedWorkload {
    /// The highest step count that each object has acknowledged.
    acknowledged_counts: [AtomicU64; OBJECT_COUNT],
}

impl MixedWorkload {
    /// Records `reply`, which holds an object's name and its step count.
    pub fn record_acknowledgement(&self, reply: &Value) {
        let index: usize = reply[0].as_str().unwrap().parse().unwrap();
        self.acknowledged_counts[index].fetch_max(reply[1].as_u64().unwrap(), Relaxed);
    }

    /// Runs steps on every object through calls and through a socket, and kills `server` after
    /// `max_replies` replies.
    pub fn run_until_killed(&self, server: Server, max_replies: u64) {
        let reply_count = AtomicU64::new(0);
        let handle_reply = |reply: Value| {
            self.record_acknowledgement(&reply);
            if reply_count.fetch_add(1, Relaxed) == max_replies {
                server.send_signal(rustix::process::Signal::KILL);
            }
        };
        let open_socket = async |name| {
            let path = format!("/fetch/StepCounter/{name}/");
            server
                .create_client()
                .try_open_socket(&path, &[ROOT_AUTHORIZATION])
                .await
                .unwrap()
        };
        let run_socket_client = async |mut socket: WebSocketClient| {
            while socket.stream.send("step".into()).await.is_ok()
                && let Some(Ok(reply)) = socket.stream.next().await
            {
                handle_reply(serde_json::from_slice(&reply.into_data()).unwrap());
            }
        };
        let run_caller = |name: usize| {
            while let Some((status, reply)) =
                server.try_post(&format!("StepCounter/{name}/run_step"), "")
            {
                assert_eq!(status, 200, "{reply}");
                handle_reply(reply);
            }
        };

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let sockets = runtime.block_on(join_all((0..OBJECT_COUNT).map(open_socket)));
        thread::scope(|scope| {
            for name in (0..OBJECT_COUNT)
                .cycle()
                .take(CALLERS_PER_OBJECT * OBJECT_COUNT)
            {
                scope.spawn(move || run_caller(name));
            }
            runtime.block_on(join_all(sockets.into_iter().map(run_socket_client)));
        });
    }

    /// Checks that every acknowledged step is stored atomically, and that its alarm and send ran.
    ///
    /// `server` gets no request until `is_quiescent` returns true, so it must deliver the pending
    /// alarms and sends without one.
    pub fn verify(
        &self,
        server: &Server,
        is_quiescent: impl FnMut() -> bool,
    ) -> Result<(), String> {
        wait_until(is_quiescent);
        let get_audit = |name: &str| server.post(&format!("StepCounter/{name}/audit"), "").1;
        for (index, acknowledged_count) in self.acknowledged_counts.iter().enumerate() {
            let acknowledged_count = acknowledged_count.load(Relaxed);
            let sender = get_audit(&index.to_string());
            let receiver = get_audit(&format!("after%20{index}"));
            let actual = json!([
                sender["row_count"],
                sender["alarm_step_count"],
                receiver["received_count"],
                receiver["out_of_order_count"],
                sender["integrity"],
                sender["has_alarm"]
            ]);
            let step_count = &sender["step_count"];
            let expected = json!([step_count, step_count, step_count, 0, "ok", false]);
            if actual != expected || step_count.as_u64() < Some(acknowledged_count) {
                return Err(format!(
                    "object {index} acknowledged {acknowledged_count} steps, but its audit is \
                     {sender} and that of its receiver is {receiver}"
                ));
            }
        }
        Ok(())
    }
}
