//! The components that all objects of a host share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::capacity::Capacity;
use super::class_table::ClassTable;
use super::instance_limiter::InstanceLimiter;
use super::ownership::Ownership;
use super::registry::ObjectRegistry;
use super::wakeup_plan::WakeupPlan;
use crate::backend::{Backend, Committer};
use crate::common::clock::Clock;

#[derive(Clone, Copy, PartialEq)]
pub enum HostMode {
    /// Calls, alarms and sends all wake objects.
    Serve,
    /// For `dormouse call`. Only calls wake objects.
    SingleCall,
    /// For an operator's command. No guest code runs, even for an alarm or a send that is due.
    Maintenance,
}

/// Has no logic of its own. Each component owns its state.
pub struct Environment {
    pub mode: HostMode,
    pub clock: Clock,
    pub backend: Arc<dyn Backend>,
    pub committer: Committer,
    pub ownership: Arc<dyn Ownership>,
    pub capacity: Arc<Capacity>,
    pub classes: ClassTable,
    pub registry: Arc<ObjectRegistry>,
    pub limiter: InstanceLimiter,
    pub wakeup_plan: WakeupPlan,
    /// Under a manual clock, the number of times that any actor has started to wait.
    pub wait_count: AtomicU64,
}
