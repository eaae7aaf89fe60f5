//! Delivers work to the owner of its partition, in order, and queues it while there is no owner.
//!
//! A node that no longer accepts a partition's work returns it to the sender. The sender forwards nothing
//! to the new owner until the old owner has answered a ping, and so has returned all that it will.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::errors::{create_link_lost_error, create_no_lease_error, create_unreachable_error};
use super::handoff::ClosedPartitions;
use super::link::{Link, LinkEvent, RoutedItem};
use super::link_streams::PeerEndpoint;
use super::partition_table::PartitionTable;
use super::view::ClusterView;
use super::wire::LinkResponse;
use crate::backend::{ClusterMap, compute_partition};
use crate::common::error::CallError;
use crate::common::ids::NodeId;
use crate::object::{Envelope, ObjectRuntime, PartitionState};

/// How long work waits for an owner that cannot be reached.
const UNREACHABLE_OWNER_TIMEOUT: Duration = Duration::from_secs(6);

/// How long work waits for its partition to get a new owner.
const HANDOFF_TIMEOUT: Duration = Duration::from_secs(30);

const MAX_QUEUED_ITEMS: usize = 20_000;

pub struct Router {
    objects: Arc<ObjectRuntime>,
    view: Arc<ClusterView>,
    partitions: Arc<PartitionTable>,
    state: Mutex<RouterState>,
}

#[derive(Default)]
struct RouterState {
    /// Lags behind the view's map until the replaced owners have answered a ping.
    map: Arc<ClusterMap>,
    links: HashMap<NodeId, Link>,
    /// Keyed by partition.
    queues: HashMap<usize, PartitionQueue>,
    queued_count: usize,
    last_sequence: u64,
}

#[derive(Default)]
struct PartitionQueue {
    /// Keyed by sequence number.
    items: BTreeMap<u64, RoutedItem>,
    /// The owners of this epoch and earlier ones accept no more work.
    closed_epoch: i64,
}

impl Router {
    pub fn new(
        objects: Arc<ObjectRuntime>,
        view: Arc<ClusterView>,
        partitions: Arc<PartitionTable>,
    ) -> Self {
        Self {
            objects,
            view,
            partitions,
            state: Mutex::default(),
        }
    }

    pub fn objects(&self) -> &Arc<ObjectRuntime> {
        &self.objects
    }

    pub fn has_queued_items(&self) -> bool {
        self.state.lock().queued_count > 0
    }

    /// Whether no item is queued or waiting for its answer.
    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.queued_count == 0 && state.links.values().all(Link::is_idle)
    }

    pub fn find_peer(&self, node_id: NodeId) -> Option<PeerEndpoint> {
        self.state
            .lock()
            .links
            .get(&node_id)
            .map(|link| link.peer().clone())
    }

    /// Sends `envelope` to its owner, or queues it behind the partition's earlier items.
    pub fn forward(&self, envelope: Envelope) {
        let state = &mut *self.state.lock();
        let item = state.create_item(envelope);
        if !item.is_notification() && !self.view.lease().is_valid() {
            return item.reject(create_no_lease_error());
        }
        let has_earlier_items = state
            .queues
            .get(&item.partition)
            .is_some_and(|queue| !queue.items.is_empty());
        let unsent = if has_earlier_items {
            Some(item)
        } else {
            self.try_send(state, item)
        };
        let Some(item) = unsent else { return };
        if state.queued_count >= MAX_QUEUED_ITEMS && !item.is_notification() {
            let message = format!("the limit for calls that wait for a node is {MAX_QUEUED_ITEMS}");
            return item.reject(CallError::node_unavailable(&message).into_retryable());
        }
        state.enqueue(item);
    }

    /// Accepts `envelope`, which a peer sent for the partition's `epoch`. Returns `false` if it must be
    /// returned to the peer.
    pub fn try_accept(&self, epoch: i64, envelope: Envelope) -> bool {
        let partition = compute_partition(envelope.class.id, &envelope.name);
        // The peer may see this node's claim before the claim has returned here, and this node reads no
        // map during a claim. Returning the work would make it wait for a later owner.
        let is_claim_pending =
            epoch > self.view.get_map().partitions[partition].1 && self.view.lease().is_valid();
        if is_claim_pending || self.partitions.get_state(partition) == PartitionState::Acquiring {
            self.forward(envelope);
            return true;
        }
        // The lock orders this delivery with the closing of the partition.
        let _state = self.state.lock();
        self.objects
            .dispatcher()
            .try_deliver_envelope(envelope, None)
            .is_none()
    }

    /// Runs `close`, and queues the unstarted work of the partitions that it closes. Later work waits for
    /// the router's lock, and so stays behind that work.
    pub fn close_partitions(&self, close: impl FnOnce() -> ClosedPartitions) -> Vec<usize> {
        let mut state = self.state.lock();
        let closed = close();
        for envelope in closed.unstarted_work {
            let item = state.create_item(envelope);
            state.enqueue(item);
        }
        closed.partitions
    }

    /// Sends the queued items that now have an owner, rejects those that have timed out, and then opens
    /// the partitions that this node has acquired.
    pub fn flush(&self) {
        let state = &mut *self.state.lock();
        let queues = state
            .queues
            .iter()
            .filter(|(_, queue)| !queue.items.is_empty());
        let waiting_partitions: Vec<_> = queues.map(|(partition, _)| *partition).collect();
        for partition in waiting_partitions {
            self.flush_partition(state, partition);
        }

        let lease = self.view.lease();
        let mut has_opened_partition = false;
        for (partition, assignment) in state.map.partitions.iter().enumerate() {
            let own_assignment = (Some(lease.get_node_id()), lease.get_epoch(partition));
            if *assignment == own_assignment {
                has_opened_partition |= self.partitions.try_mark_owned(partition);
            }
        }
        if has_opened_partition {
            self.objects.wakeup_plan().request_full_scan();
        }
    }

    /// Switches to `map`, once each owner that it replaces has returned the work that it will not run.
    pub async fn apply_map(&self, map: Arc<ClusterMap>) {
        let pongs = self.state.lock().close_replaced_owners(&map);
        futures::future::join_all(pongs).await;
        let old_map = std::mem::replace(&mut self.state.lock().map, map.clone());
        self.flush();
        // A node that has left may have committed sends without notifying their receivers.
        let has_lost_node = old_map
            .nodes
            .iter()
            .any(|old_node| map.nodes.iter().all(|node| node.id != old_node.id));
        if has_lost_node {
            self.objects.wakeup_plan().request_full_scan();
        }
    }

    pub fn add_link(&self, node_id: NodeId, link: Link) {
        self.state.lock().links.insert(node_id, link);
        self.flush();
    }

    pub fn send_ping(&self, node_id: NodeId) {
        if let Some(link) = self.state.lock().links.get_mut(&node_id) {
            drop(link.send_ping());
        }
    }

    pub fn handle_response(&self, node_id: NodeId, response: LinkResponse) {
        let mut state = self.state.lock();
        let link = state.links.get_mut(&node_id);
        match link.and_then(|link| link.handle_response(response)) {
            Some(LinkEvent::Returned(item)) => {
                state.close_epoch(item.partition, item.epoch);
                state.enqueue(item);
            }
            Some(LinkEvent::Replied(sender, reply)) => {
                drop(state);
                sender.send(reply);
            }
            None => {}
        }
    }

    /// Fails the link's unanswered work. Returns whether there was a link to `node_id`.
    pub fn remove_link(&self, node_id: NodeId) -> bool {
        let mut state = self.state.lock();
        let Some(link) = state.links.remove(&node_id) else {
            return false;
        };
        state.close_link(link);
        true
    }

    pub fn remove_all_links(&self) {
        let mut state = self.state.lock();
        for link in std::mem::take(&mut state.links).into_values() {
            state.close_link(link);
        }
    }

    /// Returns `item` if it must wait.
    fn try_send(&self, state: &mut RouterState, mut item: RoutedItem) -> Option<RoutedItem> {
        let (owner, epoch) = state.map.partitions[item.partition];
        if owner == Some(self.view.lease().get_node_id()) {
            let envelope = self
                .objects
                .dispatcher()
                .try_deliver_envelope(item.envelope, None)?;
            return Some(RoutedItem { envelope, ..item });
        }
        let is_open = state
            .queues
            .get(&item.partition)
            .is_none_or(|queue| queue.closed_epoch < epoch);
        match owner.and_then(|owner| state.links.get_mut(&owner)) {
            Some(link) if is_open => {
                item.epoch = epoch;
                link.send(item, self.objects.clock());
                None
            }
            _ => Some(item),
        }
    }

    fn flush_partition(&self, state: &mut RouterState, partition: usize) {
        while let Some(item) = state.dequeue(partition) {
            let Some(item) = self.try_send(state, item) else {
                continue;
            };
            match self.check_may_wait(state, &item) {
                Ok(()) => return state.enqueue(item),
                Err(error) => item.reject(error),
            }
        }
    }

    fn check_may_wait(&self, state: &RouterState, item: &RoutedItem) -> Result<(), CallError> {
        if item.is_notification() {
            return Ok(());
        }
        let lease = self.view.lease();
        if !lease.is_valid() {
            return Err(create_no_lease_error());
        }
        let (owner, _) = state.map.partitions[item.partition];
        let is_unreachable = owner
            .is_some_and(|owner| owner != lease.get_node_id() && !state.links.contains_key(&owner));
        let wait_duration = item.accepted_at.elapsed();
        if is_unreachable && wait_duration > UNREACHABLE_OWNER_TIMEOUT {
            return Err(create_unreachable_error());
        }
        if wait_duration > HANDOFF_TIMEOUT {
            let message = format!(
                "partition {} has no owner after {HANDOFF_TIMEOUT:?}",
                item.partition
            );
            return Err(CallError::node_unavailable(&message).into_retryable());
        }
        Ok(())
    }
}

impl RouterState {
    fn create_item(&mut self, envelope: Envelope) -> RoutedItem {
        self.last_sequence += 1;
        RoutedItem {
            sequence: self.last_sequence,
            partition: compute_partition(envelope.class.id, &envelope.name),
            envelope,
            epoch: 0,
            accepted_at: Instant::now(),
        }
    }

    fn enqueue(&mut self, item: RoutedItem) {
        self.queued_count += 1;
        let queue = self.queues.entry(item.partition).or_default();
        queue.items.insert(item.sequence, item);
    }

    fn dequeue(&mut self, partition: usize) -> Option<RoutedItem> {
        let (_, item) = self.queues.get_mut(&partition)?.items.pop_first()?;
        self.queued_count -= 1;
        Some(item)
    }

    fn close_epoch(&mut self, partition: usize, epoch: i64) {
        let queue = self.queues.entry(partition).or_default();
        queue.closed_epoch = queue.closed_epoch.max(epoch);
    }

    /// Stops sending to the owners that `new_map` replaces, and pings each of them.
    fn close_replaced_owners(&mut self, new_map: &ClusterMap) -> Vec<oneshot::Receiver<()>> {
        let old_map = self.map.clone();
        let mut replaced_owners = Vec::new();
        for (partition, &(owner, epoch)) in old_map.partitions.iter().enumerate() {
            if new_map.partitions[partition] != (owner, epoch) {
                self.close_epoch(partition, epoch);
                replaced_owners.extend(owner);
            }
        }
        self.links
            .iter_mut()
            .filter(|(node_id, _)| replaced_owners.contains(node_id))
            .map(|(_, link)| link.send_ping())
            .collect()
    }

    fn close_link(&mut self, link: Link) {
        for item in link.close() {
            if item.is_notification() {
                self.enqueue(item);
            } else {
                item.reject(create_link_lost_error());
            }
        }
    }
}
