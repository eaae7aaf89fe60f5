//! This node's knowledge of the cluster and of itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use anyhow::Result;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::backend::{ClusterMap, LEASE_DURATION, Lease, MembershipStore, Node, RUNTIME};
use crate::common::ids::NodeId;

pub struct ClusterView {
    /// The URL at which the other nodes reach this one.
    url: String,
    lease: Arc<Lease>,
    store: MembershipStore,
    /// The map that was last read from the store.
    map: watch::Sender<Arc<ClusterMap>>,
    refresh_requested: Notify,
    /// This node's id when another node last opened a link to it.
    reached_id: AtomicI64,
    is_leaving: AtomicBool,
}

impl ClusterView {
    pub fn new(url: String, lease: Arc<Lease>, store: MembershipStore) -> Self {
        Self {
            url,
            lease,
            store,
            map: watch::Sender::default(),
            refresh_requested: Notify::new(),
            reached_id: AtomicI64::default(),
            is_leaving: AtomicBool::new(false),
        }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn get_map(&self) -> Arc<ClusterMap> {
        self.map.borrow().clone()
    }

    pub fn subscribe_to_map(&self) -> watch::Receiver<Arc<ClusterMap>> {
        self.map.subscribe()
    }

    pub fn find_own_node<'a>(&self, map: &'a ClusterMap) -> Option<&'a Node> {
        map.nodes
            .iter()
            .find(|node| node.id == self.lease.get_node_id())
    }

    /// Signals the balancer to read the map before its next interval.
    pub fn request_refresh(&self) {
        self.refresh_requested.notify_one();
    }

    pub async fn wait_for_refresh_request(&self) {
        self.refresh_requested.notified().await;
    }

    pub fn mark_reached(&self, node_id: NodeId) {
        self.reached_id.store(node_id, Relaxed);
        self.request_refresh();
    }

    pub fn mark_leaving(&self) {
        self.is_leaving.store(true, Relaxed);
        self.request_refresh();
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Relaxed)
    }

    /// Returns this node's current state, if the map's record of it is outdated.
    pub fn get_unannounced_state(&self) -> Option<Node> {
        let map = self.get_map();
        let own_record = self.find_own_node(&map)?;
        let current = Node {
            is_reached: self.reached_id.load(Relaxed) == own_record.id,
            is_leaving: self.is_leaving(),
            ..own_record.clone()
        };
        (current != *own_record).then_some(current)
    }

    /// Announces this node's state, and then reads the map and publishes it to the subscribers.
    pub async fn refresh_map(&self) -> Result<Arc<ClusterMap>> {
        if let Some(node) = self.get_unannounced_state() {
            self.query_store(async move |store| store.update_node(&node).await)
                .await?;
        }
        let map = Arc::new(self.read_map().await?);
        self.map
            .send_if_modified(|current| *std::mem::replace(current, map.clone()) != *map);
        Ok(map)
    }

    pub async fn read_map(&self) -> Result<ClusterMap> {
        self.query_store(async |store| {
            tokio::time::timeout(LEASE_DURATION, store.read_map()).await?
        })
        .await
    }

    /// Runs `query` on the store's own runtime, which no guest can delay.
    pub async fn query_store<T, F>(&self, query: impl FnOnce(MembershipStore) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        AbortOnDropHandle::new(RUNTIME.spawn(query(self.store.clone()))).await?
    }
}
