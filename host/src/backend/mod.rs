//! The durable rows of every object, and the group commit that writes them.
//!
//! [`Sqlite`] and [`Postgres`] each implement [`Backend`], for objects' data, and [`Catalog`], for apps
//! and classes.

pub mod backup_file;
mod catalog;
mod changes;
mod columns;
mod committer;
mod content;
mod decode;
#[cfg(feature = "fault-injection")]
mod fault_injection;
mod interface;
mod key_range;
mod lease;
mod messages;
mod page_encoding;
mod partition;
mod postgres;
mod rows;
mod send_reader;
mod sqlite;
mod value;

pub use self::catalog::{
    Catalog, ClassTotals, DeadLetter, DeployedClass, Deployment, DeploymentSummary, ListedObject,
    PageQuery, Proposal, ProposedClass, find_first_difference,
};
pub use self::changes::{Change, Changes, DatabaseChanges, Slice};
#[cfg(test)]
pub use self::committer::{Batch, JobReceiver};
pub use self::committer::{CommitListener, Committer};
pub use self::content::Content;
#[cfg(feature = "fault-injection")]
pub use self::fault_injection::{BackendControl, Hold};
#[cfg(test)]
pub use self::fault_injection::{InterceptedBackend, Interceptor};
pub use self::interface::{Backend, Garbage, PendingRead};
pub use self::key_range::KeyRange;
pub use self::lease::Lease;
pub use self::messages::{
    IdempotencyRecord, MessageChange, SendQuery, SendRow, SendState, SendStatus, WaitingSends,
};
pub use self::partition::{PARTITION_COUNT, compute_partition};
pub use self::postgres::{ClusterMap, LEASE_DURATION, MembershipStore, Node, Postgres, RUNTIME};
pub use self::rows::{
    Alarm, DatabaseRow, Key, LoadedObject, ObjectRow, PAGE_BYTES, Page, PageNumber, RESERVED_BYTES,
    ScanPage, Wakeup, compute_stored_size,
};
pub use self::sqlite::{Checker, Sqlite, check_data_file, copy_data_file};
