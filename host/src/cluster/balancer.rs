//! Claims the partitions that are assigned to this node, and hands off the others.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};

use super::handoff::HandoffCoordinator;
use super::partition_table::PartitionTable;
use super::router::Router;
use super::view::ClusterView;
use crate::backend::{ClusterMap, PARTITION_COUNT};
use crate::common::ids::NodeId;
use crate::object::{ControlSignal, Mailbox, PartitionState};

/// How often the map is read while every partition has its assigned owner.
const BALANCED_POLL_INTERVAL: Duration = Duration::from_millis(250);
const UNBALANCED_POLL_INTERVAL: Duration = Duration::from_millis(40);
const BACKLOG_POLL_INTERVAL: Duration = Duration::from_millis(5);

pub struct Balancer {
    pub view: Arc<ClusterView>,
    pub partitions: Arc<PartitionTable>,
    pub handoffs: Arc<HandoffCoordinator>,
    pub router: Arc<Router>,
}

impl Balancer {
    /// Never returns.
    pub async fn run(&self) {
        loop {
            let is_balanced = self.rebalance().await.unwrap_or_else(|cause| {
                tracing::debug!("cannot read the cluster's state: {cause:#}");
                false
            });
            sleep(UNBALANCED_POLL_INTERVAL).await;
            if is_balanced {
                let remaining = BALANCED_POLL_INTERVAL - UNBALANCED_POLL_INTERVAL;
                _ = timeout(remaining, self.view.wait_for_refresh_request()).await;
            }
        }
    }

    /// Aborts every object without a handoff, and waits until no turn is on its way to the backend.
    pub async fn abandon_partitions(&self) {
        for partition in 0..PARTITION_COUNT {
            self.partitions.mark_remote(partition);
        }
        self.handoffs.cancel_all();
        let objects = self.router.objects();
        let registry = objects.registry();
        for mailbox in registry.list_mailboxes() {
            mailbox.send_signal(ControlSignal::Abort, objects.clock().now());
        }
        registry.wait_until(|| registry.count_awake() == 0).await;
        while objects.committer().get_backlog_bytes() > 0 {
            sleep(BACKLOG_POLL_INTERVAL).await;
        }
        self.partitions.close_remote_sockets(objects);
    }

    /// Returns whether every partition had its assigned owner.
    async fn rebalance(&self) -> Result<bool> {
        let map = self.view.refresh_map().await?;
        let assignees = assign_partitions(&map);
        let own_id = self.view.lease().get_node_id();
        let (assigned, unassigned): (Vec<_>, Vec<_>) =
            (0..PARTITION_COUNT).partition(|partition| assignees[*partition] == Some(own_id));

        let result = async {
            self.claim_unowned(assigned, &map).await?;
            self.hand_off_owned(unassigned).await
        };
        if let Err(cause) = result.await {
            // The node no longer knows which partitions it owns, so it must join again.
            tracing::error!("cannot claim or release partitions: {cause:#}");
            self.view.lease().end();
            return Err(cause);
        }
        let owners = map.partitions.iter().map(|(owner, _)| *owner);
        Ok(owners.eq(assignees) && self.view.get_unannounced_state().is_none())
    }

    async fn claim_unowned(&self, mut partitions: Vec<usize>, map: &ClusterMap) -> Result<()> {
        partitions.retain(|partition| map.partitions[*partition].0.is_none());
        if partitions.is_empty() || self.view.is_leaving() {
            return Ok(());
        }
        let claimed_partitions = self
            .view
            .query_store(async move |store| store.claim_partitions(&partitions).await)
            .await?;
        for partition in claimed_partitions {
            self.partitions.mark_acquiring(partition);
        }
        Ok(())
    }

    /// Advances the handoffs of `partitions`, and releases each partition whose handoff has finished.
    async fn hand_off_owned(&self, mut partitions: Vec<usize>) -> Result<()> {
        partitions
            .retain(|partition| self.partitions.get_state(*partition) == PartitionState::Owned);
        let objects = self.router.objects();
        let closed_partitions = self.router.close_partitions(|| {
            self.handoffs
                .advance(objects, &self.partitions, &partitions)
        });
        if closed_partitions.is_empty() {
            return Ok(());
        }
        let is_in_closed_partition = |mailbox: &Arc<Mailbox>| {
            mailbox
                .partition()
                .is_some_and(|partition| closed_partitions.contains(&partition))
        };
        let registry = objects.registry();
        registry
            .wait_until(|| !registry.list_mailboxes().iter().any(is_in_closed_partition))
            .await;
        self.partitions.close_remote_sockets(objects);
        self.view
            .query_store(async move |store| store.release_partitions(&closed_partitions).await)
            .await
    }
}

/// Assigns each partition by rendezvous hashing. Every node computes the same result, and a node that
/// joins or leaves moves only its own share. A node that no other has reached gets no partition, unless
/// there is no other candidate.
fn assign_partitions(map: &ClusterMap) -> Vec<Option<NodeId>> {
    let assign_partition = |partition: usize| {
        map.nodes
            .iter()
            .filter(|node| !node.is_leaving)
            .max_by_key(|node| {
                (
                    node.is_reached,
                    compute_weight(partition, &node.address),
                    node.id,
                )
            })
            .map(|node| node.id)
    };
    (0..PARTITION_COUNT).map(assign_partition).collect()
}

fn compute_weight(partition: usize, address: &str) -> [u8; blake3::OUT_LEN] {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&[partition as u8]).update(address.as_bytes());
    hasher.finalize().into()
}
