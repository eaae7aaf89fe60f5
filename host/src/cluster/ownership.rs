//! The [`Ownership`] of a node: an object runs on the node that owns its partition.

use std::sync::{Arc, Weak};

use futures::future::BoxFuture;

use super::handoff::HandoffCoordinator;
use super::partition_table::PartitionTable;
use super::router::Router;
use crate::backend::{Lease, compute_partition};
use crate::object::{Class, Delivery, Envelope, Ownership, PartitionState, Pause};

pub struct ClusterOwnership {
    pub lease: Arc<Lease>,
    pub partitions: Arc<PartitionTable>,
    pub handoffs: Arc<HandoffCoordinator>,
    /// Weak, since the router holds the object runtime, which holds this.
    pub router: Weak<Router>,
}

impl Ownership for ClusterOwnership {
    fn find_partition(&self, class: &Class, name: &str) -> Option<usize> {
        (!class.settings.stateless).then(|| compute_partition(class.id, name))
    }

    fn get_state(&self, partition: Option<usize>) -> PartitionState {
        match partition {
            Some(partition) => self.partitions.get_state(partition),
            None if self.lease.is_valid() => PartitionState::Owned,
            None => PartitionState::Remote,
        }
    }

    fn is_lease_valid(&self) -> bool {
        self.lease.is_valid()
    }

    fn forward(&self, envelope: Envelope) {
        let delivery = match envelope.delivery {
            Delivery::Work(work) => work.prepare_for_forwarding().map(Delivery::Work),
            notification => Some(notification),
        };
        if let Some(delivery) = delivery
            && let Some(router) = self.router.upgrade()
        {
            router.forward(Envelope {
                delivery,
                ..envelope
            });
        }
    }

    fn get_pause(&self, partition: usize) -> Option<Pause> {
        self.handoffs.get_pause(partition)
    }

    fn wait_for_final_pause(&self, partition: usize) -> BoxFuture<'static, ()> {
        self.handoffs.wait_for_final_pause(partition)
    }
}
