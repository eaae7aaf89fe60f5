//! Maintains a link to every other node, and feeds the router its maps, responses and timer ticks.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use hyper::{Method, StatusCode, header};
use tokio::io::AsyncRead;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::heartbeat::{HeartbeatMonitor, PEER_TIMEOUT, create_ticker};
use super::link::Link;
use super::link_streams::{LinkStreams, PeerEndpoint};
use super::peer_client::{LINK_PROTOCOL, PeerClient};
use super::router::Router;
use super::view::ClusterView;
use super::wire;
use crate::backend::Node;
use crate::common::ids::NodeId;

const RECONNECT_DELAY: Duration = Duration::from_millis(100);
const FLUSH_INTERVAL: Duration = Duration::from_millis(50);

/// A node that has crashed leaves the map before this many attempts have failed.
const FAILURES_BEFORE_WARNING: u32 = 40;

#[derive(Clone)]
pub struct LinkConnector {
    view: Arc<ClusterView>,
    router: Arc<Router>,
    client: PeerClient,
    stream_tracker: TaskTracker,
}

impl LinkConnector {
    pub fn new(view: Arc<ClusterView>, router: Arc<Router>, client: PeerClient) -> Self {
        Self {
            view,
            router,
            client,
            stream_tracker: TaskTracker::new(),
        }
    }

    /// Whether this node is relaying a body to or from another node.
    pub fn has_open_streams(&self) -> bool {
        !self.stream_tracker.is_empty()
    }

    pub async fn run(&self) {
        tokio::select! {
            () = self.follow_maps() => {}
            () = self.flush_periodically() => {}
        }
    }

    async fn follow_maps(&self) {
        let mut maps = self.view.subscribe_to_map();
        let mut link_tasks = HashMap::<NodeId, AbortOnDropHandle<()>>::new();
        while maps.changed().await.is_ok() {
            let map = maps.borrow_and_update().clone();
            link_tasks.retain(|_, task| !task.is_finished());
            for node in map
                .nodes
                .iter()
                .filter(|node| node.address != self.view.url())
            {
                link_tasks.entry(node.id).or_insert_with(|| {
                    AbortOnDropHandle::new(tokio::spawn(self.clone().maintain_link(node.clone())))
                });
            }
            self.router.apply_map(map).await;
        }
    }

    async fn flush_periodically(&self) {
        loop {
            sleep(FLUSH_INTERVAL).await;
            self.router.flush();
            if self.router.has_queued_items() {
                self.view.request_refresh();
            }
        }
    }

    /// Reconnects to `node` for as long as it is in the map.
    async fn maintain_link(self, node: Node) {
        let mut failure_count = 0;
        while self
            .view
            .get_map()
            .nodes
            .iter()
            .any(|current| current.id == node.id)
        {
            let result = self.run_link(&node).await;
            let was_connected = self.router.remove_link(node.id);
            failure_count = if was_connected { 0 } else { failure_count + 1 };
            if let Err(cause) = result {
                if was_connected {
                    tracing::info!("the link to node {} has ended: {cause:#}", node.id);
                } else if failure_count == FAILURES_BEFORE_WARNING {
                    tracing::warn!(
                        "cannot reach node {} at {}: {cause:#}",
                        node.id,
                        node.address
                    );
                }
            }
            sleep(RECONNECT_DELAY).await;
        }
    }

    async fn run_link(&self, node: &Node) -> Result<()> {
        let (reader, writer) = tokio::io::split(self.connect(node).await?);
        let (request_sender, request_receiver) = mpsc::unbounded_channel();
        let streams = LinkStreams {
            client: self.client.clone(),
            peer: PeerEndpoint {
                url: node.address.clone(),
                link_closed: CancellationToken::new(),
            },
            tracker: self.stream_tracker.clone(),
        };
        self.router
            .add_link(node.id, Link::new(streams, request_sender));
        tokio::select! {
            result = self.read_responses(node.id, reader) => result,
            result = wire::write_messages(writer, request_receiver) => result,
        }
    }

    async fn connect(&self, node: &Node) -> Result<reqwest::Upgraded> {
        let request = self
            .client
            .create_request(
                Method::GET,
                &node.address,
                &format!("/admin/peer/link/{}", node.id),
            )
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, LINK_PROTOCOL);
        let response = timeout(PEER_TIMEOUT, request.send()).await??;
        ensure!(
            response.status() == StatusCode::SWITCHING_PROTOCOLS,
            "it answered {}; each node needs its own address, and the same DORMOUSE_TOKEN",
            response.status()
        );
        Ok(response.upgrade().await?)
    }

    async fn read_responses(&self, node_id: NodeId, reader: impl AsyncRead) -> Result<()> {
        let monitor = HeartbeatMonitor::default();
        let mut responses = pin!(wire::read_messages(monitor.wrap_reader(reader)));
        let mut ticker = create_ticker();
        loop {
            tokio::select! {
                biased;
                _ = ticker.tick() => {
                    ensure!(
                        monitor.record_tick() < PEER_TIMEOUT,
                        "the node has sent nothing for {PEER_TIMEOUT:?}"
                    );
                    self.router.send_ping(node_id);
                }
                response = responses.next() => {
                    let response = response.context("the node closed the connection")??;
                    self.router.handle_response(node_id, response);
                }
            }
        }
    }
}
