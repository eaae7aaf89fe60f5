//! A node's local record of its lease: its node id, the deadline, and the epoch of each partition.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Notify;

use super::PARTITION_COUNT;
use crate::common::ids::NodeId;

/// The value of `deadline_millis` while the node has no lease.
const NO_DEADLINE: u64 = 0;

/// Returns the time since boot. Unlike `Instant`, it advances while the machine is suspended.
pub fn get_uptime() -> Duration {
    clock_gettime(ClockId::Boottime)
        .try_into()
        .unwrap_or_default()
}

pub struct Lease {
    node_id: AtomicI64,
    /// The uptime at which the lease expires. The first thread that observes the expiry stores
    /// [`NO_DEADLINE`], so that a late renewal cannot make the lease valid again.
    deadline_millis: AtomicU64,
    epochs: [AtomicI64; PARTITION_COUNT],
    end_notify: Notify,
}

impl Default for Lease {
    fn default() -> Self {
        Self {
            node_id: 0.into(),
            deadline_millis: NO_DEADLINE.into(),
            epochs: [const { AtomicI64::new(0) }; _],
            end_notify: Notify::new(),
        }
    }
}

impl Lease {
    /// Starts a lease that expires at the uptime `deadline`. No work of the previous lease may be running.
    pub(super) fn begin(&self, node_id: NodeId, deadline: Duration) {
        for epoch in &self.epochs {
            epoch.store(0, SeqCst);
        }
        self.node_id.store(node_id, SeqCst);
        self.deadline_millis
            .store(deadline.as_millis() as u64, SeqCst);
    }

    /// Moves the expiry to the uptime `deadline`, unless the lease has already ended.
    pub(super) fn extend(&self, deadline: Duration) {
        if self.is_valid() {
            _ = self
                .deadline_millis
                .try_update(SeqCst, SeqCst, |old_deadline| {
                    (old_deadline != NO_DEADLINE).then_some(deadline.as_millis() as u64)
                });
        }
    }

    pub fn end(&self) {
        self.deadline_millis.store(NO_DEADLINE, SeqCst);
        self.end_notify.notify_waiters();
    }

    /// Also ends the lease if its deadline has passed.
    pub fn is_valid(&self) -> bool {
        let deadline_millis = self.deadline_millis.load(SeqCst);
        let is_valid = (get_uptime().as_millis() as u64) < deadline_millis;
        if !is_valid && deadline_millis != NO_DEADLINE {
            self.end();
        }
        is_valid
    }

    pub async fn wait_until_ended(&self) {
        loop {
            let notified = self.end_notify.notified();
            if !self.is_valid() {
                return;
            }
            let deadline = Duration::from_millis(self.deadline_millis.load(SeqCst));
            let remaining_time = deadline.saturating_sub(get_uptime());
            _ = tokio::time::timeout(remaining_time, notified).await;
        }
    }

    pub fn get_node_id(&self) -> NodeId {
        self.node_id.load(SeqCst)
    }

    pub fn get_epoch(&self, partition: usize) -> i64 {
        self.epochs[partition].load(SeqCst)
    }

    pub(super) fn set_epoch(&self, partition: usize, epoch: i64) {
        self.epochs[partition].store(epoch, SeqCst);
    }
}
