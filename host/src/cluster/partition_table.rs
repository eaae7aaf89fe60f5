//! The state of each partition on this node.

use std::sync::Arc;

use crossbeam_utils::atomic::AtomicCell;

use crate::backend::{Lease, PARTITION_COUNT, compute_partition};
use crate::guest::socket::CloseStatus;
use crate::object::{ObjectRuntime, PartitionState};

pub struct PartitionTable {
    lease: Arc<Lease>,
    states: [AtomicCell<PartitionState>; PARTITION_COUNT],
}

impl PartitionTable {
    pub fn new(lease: Arc<Lease>) -> Self {
        Self {
            lease,
            states: [const { AtomicCell::new(PartitionState::Remote) }; _],
        }
    }

    /// Every partition is `Remote` while the lease is invalid.
    pub fn get_state(&self, partition: usize) -> PartitionState {
        if self.lease.is_valid() {
            self.states[partition].load()
        } else {
            PartitionState::Remote
        }
    }

    pub fn mark_acquiring(&self, partition: usize) {
        self.states[partition].store(PartitionState::Acquiring);
    }

    /// Returns false, and changes nothing, unless the partition was `Acquiring`.
    pub fn try_mark_owned(&self, partition: usize) -> bool {
        self.states[partition]
            .compare_exchange(PartitionState::Acquiring, PartitionState::Owned)
            .is_ok()
    }

    pub fn mark_remote(&self, partition: usize) {
        self.states[partition].store(PartitionState::Remote);
    }

    /// Closes the sockets of the hibernated objects in partitions that this node does not own.
    pub fn close_remote_sockets(&self, objects: &ObjectRuntime) {
        objects.registry().close_sockets_if(
            |class_id, name| {
                self.get_state(compute_partition(class_id, name)) != PartitionState::Owned
            },
            &CloseStatus::object_moved(),
        );
    }
}
