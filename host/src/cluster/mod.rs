//! One node of a cluster. PostgreSQL records which partitions the node owns, and the node forwards
//! work for the other partitions to their owners.

mod balancer;
mod errors;
mod handoff;
mod heartbeat;
mod link;
mod link_connector;
mod link_server;
mod link_streams;
mod membership;
mod node;
mod ownership;
mod partition_table;
mod peer_client;
mod peer_fetch;
mod router;
mod tickets;
mod view;
mod wire;

pub use self::link_streams::stream_response_body;
pub use self::node::{Cluster, NodeSettings, NodeSummary};
pub use self::peer_client::{LINK_PROTOCOL, LOCAL_HEADER};
pub use self::tickets::Ticket;
