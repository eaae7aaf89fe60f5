//! Which host runs an object.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::class::Class;
use super::control::Pause;
use super::work::WorkItem;
use crate::common::error::CallError;

/// Decides whether an object may run on this host, and forwards its work if not. No method blocks.
pub trait Ownership: Send + Sync {
    /// Returns `None` for an object that runs on whichever host receives its work.
    fn find_partition(&self, class: &Class, name: &str) -> Option<usize>;

    /// Every object is `Remote` while the lease is invalid.
    fn get_state(&self, partition: Option<usize>) -> PartitionState;

    /// Without a valid lease another host may own any object, so no output may leave this one.
    fn is_lease_valid(&self) -> bool;

    /// Takes a delivery that this host cannot accept now, and routes or rejects it.
    fn forward(&self, envelope: Envelope);

    /// Returns the pause that an object of `partition` joins if it wakes now.
    fn get_pause(&self, _partition: usize) -> Option<Pause> {
        None
    }

    /// Resolves when the objects of `partition` must end responses that have no natural end.
    fn wait_for_final_pause(&self, _partition: usize) -> BoxFuture<'static, ()> {
        std::future::pending().boxed()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionState {
    Remote,
    /// This host has claimed the partition. The work that waited for it goes ahead of new work.
    Acquiring,
    Owned,
}

#[expect(clippy::large_enum_variant, reason = "nearly every delivery is work")]
pub enum Delivery {
    Work(WorkItem),
    /// The backend has sends for the object.
    SendNotification,
    /// An alarm or schedule of the object is due.
    AlarmNotification,
}

impl Delivery {
    /// Has no effect on a notification.
    pub fn reject(self, error: CallError) {
        if let Self::Work(work) = self {
            work.reject(error);
        }
    }
}

/// A delivery with the address of its object.
pub struct Envelope {
    pub class: Arc<Class>,
    pub name: Arc<str>,
    pub delivery: Delivery,
}

/// A host that is not in a cluster. It owns every object.
pub struct SingleHost;

impl Ownership for SingleHost {
    fn find_partition(&self, _: &Class, _: &str) -> Option<usize> {
        None
    }

    fn get_state(&self, _: Option<usize>) -> PartitionState {
        PartitionState::Owned
    }

    fn is_lease_valid(&self) -> bool {
        true
    }

    /// A single host declines a delivery only while it is stopping.
    fn forward(&self, envelope: Envelope) {
        envelope.delivery.reject(CallError::shutting_down());
    }
}
