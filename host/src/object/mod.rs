//! Objects as actors.
//!
//! The `Dispatcher` puts a call in its object's [`Mailbox`]. The object's actor admits it through
//! the input gate and runs its turn. The reply waits in the output gate until the turn has committed.

mod actor;
mod admission;
mod alarm_scheduler;
mod capacity;
mod class;
mod class_table;
mod clock_monitor;
mod control;
mod dispatcher;
mod environment;
mod input_gate;
mod instance_limiter;
mod instance_state;
mod lifecycle;
mod mailbox;
mod operation;
mod output_gate;
mod ownership;
mod pending_upgrade;
mod process_memory;
mod quiescence;
mod registry;
mod reply;
mod runtime;
mod services;
mod settings;
#[cfg(test)]
mod simulation;
mod stateless_pool;
mod summaries;
mod wakeup_plan;
mod work;

pub use self::capacity::Capacity;
pub use self::class::Class;
pub use self::class_table::ClassSet;
pub use self::control::{ControlSignal, DrainMode, DrainWindow, Pause};
pub use self::environment::HostMode;
pub use self::mailbox::Mailbox;
pub use self::operation::Operation;
pub use self::ownership::{Delivery, Envelope, Ownership, PartitionState, SingleHost};
pub use self::pending_upgrade::PendingUpgrade;
pub use self::quiescence::QuiescenceDetector;
pub use self::reply::{PeerReply, Recipient, Reply, ReplySender};
pub use self::runtime::ObjectRuntime;
pub use self::services::HostServices;
pub use self::settings::ClassSettings;
pub use self::summaries::{AlarmSummary, KeySummary, ObjectSummary};
pub use self::work::{Callee, Invocation, WorkItem};
