//! The backend of a cluster. PostgreSQL stores the rows, and records which node owns each partition.

mod commit;
mod composite_types;
mod connect;
mod format;
mod membership;
mod pool;
mod read;
mod store;
#[cfg(test)]
mod tests;
mod transaction;
mod transfer;
mod values;

pub use self::membership::{ClusterMap, LEASE_DURATION, MembershipStore, Node};
pub use self::pool::RUNTIME;
pub use self::store::Postgres;
