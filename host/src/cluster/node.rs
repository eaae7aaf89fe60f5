//! Assembles the components of a node, and is the cluster's interface to the host and the server.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use hyper::Method;
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, watch};
use tokio::time::{sleep, timeout};

use super::balancer::Balancer;
use super::errors::{create_no_lease_error, create_unreachable_error};
use super::handoff::HandoffCoordinator;
use super::link_connector::LinkConnector;
use super::link_server::LinkServer;
use super::link_streams::PeerEndpoint;
use super::membership::Membership;
use super::ownership::ClusterOwnership;
use super::partition_table::PartitionTable;
use super::peer_client::PeerClient;
use super::router::Router;
use super::view::ClusterView;
use crate::backend::{ClusterMap, Node, PARTITION_COUNT, Postgres, compute_partition};
use crate::common::error::{CallError, ErrorCode};
use crate::common::ids::{ClassId, NodeId};
use crate::object::{ObjectRuntime, Ownership};

/// A node that has released its partitions keeps answering for this long, until every peer has read the map.
const LINGER_DURATION: Duration = Duration::from_millis(600);

const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(40);

pub struct Cluster {
    view: Arc<ClusterView>,
    client: PeerClient,
    router: Arc<Router>,
    membership: Membership,
    connector: LinkConnector,
    link_server: LinkServer,
    partitions_released: OnceCell<()>,
}

pub struct NodeSettings {
    /// The URL at which the other nodes reach this one.
    pub url: String,
    /// The `Authorization` header with the root token, which all nodes share.
    pub authorization: String,
}

/// An entry of `GET /admin/cluster`.
#[derive(Serialize, Deserialize)]
pub struct NodeSummary {
    pub id: NodeId,
    pub address: String,
    pub partitions: Vec<usize>,
    /// Whether any other node has opened a link to this node.
    pub reached: bool,
    pub leaving: bool,
    /// Whether the node that produced the summary can reach this node.
    pub reachable: bool,
}

impl Cluster {
    /// `create_objects` builds the node's object runtime on the cluster's [`Ownership`]. The node claims
    /// no partition until [`Self::run`] is polled.
    pub fn new(
        store: Arc<Postgres>,
        settings: NodeSettings,
        create_objects: impl FnOnce(Arc<dyn Ownership>) -> Arc<ObjectRuntime>,
    ) -> Result<Arc<Self>> {
        let client = PeerClient::new(settings.authorization)?;
        let view = Arc::new(ClusterView::new(
            settings.url,
            store.lease.clone(),
            store.membership.clone(),
        ));
        let partitions = Arc::new(PartitionTable::new(store.lease.clone()));
        let handoffs = Arc::new(HandoffCoordinator::new());
        let router = Arc::new_cyclic(|router: &Weak<Router>| {
            let objects = create_objects(Arc::new(ClusterOwnership {
                lease: store.lease.clone(),
                partitions: partitions.clone(),
                handoffs: handoffs.clone(),
                router: router.clone(),
            }));
            Router::new(objects, view.clone(), partitions.clone())
        });
        let balancer = Balancer {
            view: view.clone(),
            partitions,
            handoffs,
            router: router.clone(),
        };
        Ok(Arc::new(Self {
            membership: Membership {
                view: view.clone(),
                store,
                client: client.clone(),
                balancer,
            },
            connector: LinkConnector::new(view.clone(), router.clone(), client.clone()),
            link_server: LinkServer::new(router.clone()),
            partitions_released: OnceCell::new(),
            view,
            client,
            router,
        }))
    }

    pub fn objects(&self) -> &Arc<ObjectRuntime> {
        self.router.objects()
    }

    pub fn client(&self) -> &PeerClient {
        &self.client
    }

    pub fn link_server(&self) -> &LinkServer {
        &self.link_server
    }

    /// The map also changes whenever the deployments may have changed.
    pub fn subscribe_to_map(&self) -> watch::Receiver<Arc<ClusterMap>> {
        self.view.subscribe_to_map()
    }

    /// The node takes part in the cluster for as long as this is polled.
    pub async fn run(&self) {
        tokio::join!(self.membership.run(), self.connector.run());
    }

    pub fn check_lease(&self) -> Result<(), CallError> {
        if self.view.lease().is_valid() {
            Ok(())
        } else {
            Err(create_no_lease_error())
        }
    }

    pub fn check_ready(&self) -> Result<(), CallError> {
        if self.view.is_leaving() {
            return Err(
                CallError::node_unavailable("this node is leaving the cluster").into_retryable(),
            );
        }
        self.check_lease()
    }

    /// Records that a peer has reached this node. Fails if the peer meant to reach another node, which
    /// has advertised this node's address.
    pub fn accept_link(&self, intended_node: NodeId) -> Result<(), CallError> {
        if intended_node != self.view.lease().get_node_id() {
            let message = format!("this address does not belong to node {intended_node}");
            return Err(CallError::new(ErrorCode::NotFound, message));
        }
        self.view.mark_reached(intended_node);
        Ok(())
    }

    pub fn list_nodes(&self) -> Vec<NodeSummary> {
        let map = self.view.get_map();
        let summarize_node = |node: &Node| NodeSummary {
            id: node.id,
            address: node.address.clone(),
            partitions: (0..PARTITION_COUNT)
                .filter(|partition| map.partitions[*partition].0 == Some(node.id))
                .collect(),
            reached: node.is_reached,
            leaving: node.is_leaving,
            reachable: node.id == self.view.lease().get_node_id()
                || self.router.find_peer(node.id).is_some(),
        };
        map.nodes.iter().map(summarize_node).collect()
    }

    /// Returns `None` if the object's partition has no owner or is owned by this node.
    pub fn find_remote_owner(
        &self,
        class: ClassId,
        name: &str,
    ) -> Result<Option<PeerEndpoint>, CallError> {
        let (owner, _) = self.view.get_map().partitions[compute_partition(class, name)];
        match owner.filter(|owner| *owner != self.view.lease().get_node_id()) {
            Some(owner) => self
                .router
                .find_peer(owner)
                .map(Some)
                .ok_or_else(create_unreachable_error),
            None => Ok(None),
        }
    }

    /// Sends a request to every reachable peer. Returns the successful responses that start within
    /// `response_timeout`.
    pub async fn query_peers(
        &self,
        method: Method,
        path: &str,
        response_timeout: Duration,
    ) -> Vec<reqwest::Response> {
        let own_id = self.view.lease().get_node_id();
        let mut requests = Vec::new();
        for node in self.list_nodes() {
            if node.reachable && node.id != own_id {
                let request = self
                    .client
                    .create_request(method.clone(), &node.address, path);
                requests.push(timeout(response_timeout, request.send()));
            }
        }
        let results = futures::future::join_all(requests).await;
        let responses = results.into_iter().flatten().flatten();
        responses
            .filter(|response| response.status().is_success())
            .collect()
    }

    /// Hands off every partition. The node continues to forward work.
    pub async fn release_partitions(&self) {
        let has_released_all = |map: &Arc<ClusterMap>| {
            self.view.find_own_node(map).is_some_and(|node| {
                node.is_leaving
                    && map
                        .partitions
                        .iter()
                        .all(|(owner, _)| *owner != Some(node.id))
            })
        };
        let release = async || {
            self.view.mark_leaving();
            let mut maps = self.subscribe_to_map();
            tokio::select! {
                _ = async { maps.wait_for(has_released_all).await.is_ok() } => {}
                () = self.view.lease().wait_until_ended() => {}
            }
            sleep(LINGER_DURATION).await;
        };
        self.partitions_released.get_or_init(release).await;
    }

    /// Waits for the stateless instances, and for forwarded work while any node remains to answer it.
    pub async fn wait_until_idle(&self) {
        let is_forwarding = || {
            let has_remaining_node = self
                .view
                .get_map()
                .nodes
                .iter()
                .any(|node| !node.is_leaving);
            (has_remaining_node && !self.router.is_idle()) || self.connector.has_open_streams()
        };
        let idle = async {
            self.objects().drain().await;
            while is_forwarding() {
                sleep(IDLE_POLL_INTERVAL).await;
            }
        };
        _ = timeout(self.objects().classes().get_max_drain_timeout(), idle).await;
    }

    /// Call it after the future of [`Self::run`] has been dropped.
    pub async fn leave(&self) {
        self.membership.end_lease().await;
        self.router.remove_all_links();
        self.router.flush();
        _ = self
            .view
            .query_store(async |store| store.leave().await)
            .await;
    }
}
