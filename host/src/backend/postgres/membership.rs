//! The nodes of a cluster, their leases, and the owner of each partition. Every method has to run on the
//! runtime of the connection pools.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::format::LATEST_FORMAT;
use super::pool::{Parameters, Pool, run_with_timeout};
use crate::backend::decode::{decode_first_row, decode_row, decode_rows};
use crate::backend::lease::get_uptime;
use crate::backend::messages::INTERRUPTED_SEND_ERROR;
use crate::backend::{Lease, PARTITION_COUNT, compute_partition};
use crate::common::ids::{ClassId, NodeId, SendId};

/// The time after its last renewal at which the database considers a node's lease expired.
pub const LEASE_DURATION: Duration = Duration::from_millis(2500);

/// A node measures its lease from before it sent the request, and subtracts this margin in case its clock
/// runs slower than the database's.
const CLOCK_DRIFT_MARGIN: Duration = Duration::from_millis(100);

/// A snapshot of the cluster's state.
#[derive(Clone, PartialEq)]
pub struct ClusterMap {
    pub nodes: Vec<Node>,
    /// The owner and the epoch of each partition.
    pub partitions: Vec<(Option<NodeId>, i64)>,
    /// Increases with each change of the deployments or classes.
    pub catalog_version: i64,
}

impl Default for ClusterMap {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            partitions: vec![(None, 0); PARTITION_COUNT],
            catalog_version: 0,
        }
    }
}

/// A row of the table `nodes`.
#[derive(Clone, PartialEq, Deserialize)]
pub struct Node {
    pub id: NodeId,
    /// The URL that the node advertises.
    pub address: String,
    /// Whether another node has opened a link to this node.
    pub is_reached: bool,
    pub is_leaving: bool,
}

#[derive(Deserialize)]
struct PartitionColumns {
    owner: Option<NodeId>,
    epoch: i64,
}

#[derive(Deserialize)]
struct ClaimColumns {
    id: usize,
    epoch: i64,
}

#[derive(Deserialize)]
struct StartedSendColumns<'a> {
    id: SendId,
    to_class_id: ClassId,
    to_name: &'a str,
}

#[derive(Clone)]
pub struct MembershipStore {
    /// Used only to join, renew and leave, so that no other statement can delay a renewal.
    lease_pool: Pool,
    shared_pool: Pool,
    lease: Arc<Lease>,
}

impl MembershipStore {
    pub(super) fn new(lease_pool: Pool, shared_pool: Pool, lease: Arc<Lease>) -> Self {
        Self {
            lease_pool,
            shared_pool,
            lease,
        }
    }

    /// Releases the partitions of the previous lease, and begins a lease under a new node id. Fails if a
    /// live node has the same `address`.
    pub async fn join(&self, address: &str) -> Result<()> {
        self.leave().await?;
        let statement = "
            INSERT INTO nodes (address, expires, format)
            SELECT $1, clock_timestamp() + make_interval(secs => $2), $3
            WHERE check_durability()
            AND NOT EXISTS (SELECT FROM nodes WHERE address = $1 AND expires > clock_timestamp())
            RETURNING id";
        let parameters: Parameters = &[
            &address,
            &LEASE_DURATION.as_secs_f64(),
            &(LATEST_FORMAT as i64),
        ];
        let deadline = compute_lease_deadline();
        let rows =
            run_with_timeout(LEASE_DURATION, self.lease_pool.query(statement, parameters)).await?;
        let Some(row) = rows.first() else {
            bail!(
                "another node has the address {address}; unless that node has just stopped, pass \
                 a distinct --advertise to this node"
            );
        };
        self.lease.begin(decode_row(row)?, deadline);
        Ok(())
    }

    /// Extends the lease, or ends it if it has already expired in the database.
    pub async fn renew_lease(&self) -> Result<()> {
        let statement = "
            UPDATE nodes SET expires = clock_timestamp() + make_interval(secs => $2)
            WHERE id = $1 AND expires > clock_timestamp() RETURNING id";
        let parameters: Parameters = &[&self.lease.get_node_id(), &LEASE_DURATION.as_secs_f64()];
        let deadline = compute_lease_deadline();
        let renewal = self.lease_pool.query(statement, parameters);
        if run_with_timeout(LEASE_DURATION / 2, renewal)
            .await?
            .is_empty()
        {
            self.lease.end();
        } else {
            self.lease.extend(deadline);
        }
        Ok(())
    }

    /// Stores the `is_reached` and `is_leaving` of `node`.
    pub async fn update_node(&self, node: &Node) -> Result<()> {
        let statement = "UPDATE nodes SET is_reached = $2, is_leaving = $3 WHERE id = $1";
        let parameters: Parameters = &[&node.id, &node.is_reached, &node.is_leaving];
        self.shared_pool.query(statement, parameters).await?;
        Ok(())
    }

    /// Ends the lease and deletes this node's row, which releases its partitions.
    pub async fn leave(&self) -> Result<()> {
        self.lease.end();
        let parameters: Parameters = &[&self.lease.get_node_id()];
        let deletion = self
            .lease_pool
            .query("DELETE FROM nodes WHERE id = $1", parameters);
        run_with_timeout(LEASE_DURATION, deletion).await?;
        Ok(())
    }

    /// Also deletes the nodes whose leases have expired, and discards the storage ids that deleted nodes
    /// had staged.
    pub async fn read_map(&self) -> Result<ClusterMap> {
        let cleanup_statement = "
            WITH expired AS (DELETE FROM nodes WHERE id IN (
                     SELECT id FROM nodes WHERE expires <= clock_timestamp() FOR UPDATE SKIP LOCKED)),
                 abandoned AS (DELETE FROM staged WHERE node IS NULL RETURNING storage)
            INSERT INTO discarded SELECT storage, 0 FROM abandoned ON CONFLICT DO NOTHING";
        let partition_query = "SELECT owner, epoch FROM partitions ORDER BY id";
        let node_query = "SELECT id, address, is_reached, is_leaving FROM nodes ORDER BY id";
        let db = self.shared_pool.acquire_connection().await?;
        let (_, partition_rows, node_rows, version_rows) = tokio::try_join!(
            biased;
            db.query(cleanup_statement, &[]),
            db.query(partition_query, &[]),
            db.query(node_query, &[]),
            db.query("SELECT catalog FROM about", &[]),
        )?;
        db.release();
        let partitions: Vec<PartitionColumns> = decode_rows(&partition_rows)?;
        ensure!(
            partitions.len() == PARTITION_COUNT,
            "the table `partitions` is corrupt: it has {} rows instead of {PARTITION_COUNT}",
            partitions.len()
        );
        Ok(ClusterMap {
            nodes: decode_rows(&node_rows)?,
            partitions: partitions
                .into_iter()
                .map(|partition| (partition.owner, partition.epoch))
                .collect(),
            catalog_version: decode_first_row(&version_rows)?,
        })
    }

    /// Acquires those of `partitions` that have no owner, and returns them.
    pub async fn claim_partitions(&self, partitions: &[usize]) -> Result<Vec<usize>> {
        let statement = "
            UPDATE partitions SET owner = $1, epoch = epoch + 1
            WHERE id = ANY ($2) AND owner IS NULL RETURNING id, epoch";
        let parameters: Parameters = &[&self.lease.get_node_id(), &to_partition_ids(partitions)];
        let rows = self.shared_pool.query(statement, parameters).await?;
        let mut claimed_partitions = Vec::new();
        for claim in decode_rows::<ClaimColumns>(&rows)? {
            self.lease.set_epoch(claim.id, claim.epoch);
            claimed_partitions.push(claim.id);
        }
        self.fail_interrupted_sends(&claimed_partitions).await?;
        Ok(claimed_partitions)
    }

    /// Marks as failed the sends whose methods the previous owner of `partitions` was still running.
    async fn fail_interrupted_sends(&self, partitions: &[usize]) -> Result<()> {
        // The redundant first condition selects the partial index.
        let query = "
            SELECT sends.id AS id, classes.id AS to_class_id, to_name
            FROM sends JOIN classes ON name = to_class
            WHERE state <> 'waiting' AND state = 'started'";
        let rows = self.shared_pool.query(query, &[]).await?;
        let mut send_ids = Vec::new();
        for send in decode_rows::<StartedSendColumns>(&rows)? {
            if partitions.contains(&compute_partition(send.to_class_id, send.to_name)) {
                send_ids.push(send.id.0);
            }
        }
        let statement = "
            UPDATE sends SET state = 'failed', error = $2
            WHERE id = ANY ($1) AND state = 'started'";
        let parameters: Parameters = &[&send_ids, &INTERRUPTED_SEND_ERROR];
        self.shared_pool.query(statement, parameters).await?;
        Ok(())
    }

    /// No object in `partitions` may be awake.
    pub async fn release_partitions(&self, partitions: &[usize]) -> Result<()> {
        let statement = "UPDATE partitions SET owner = NULL WHERE id = ANY ($2) AND owner = $1";
        let parameters: Parameters = &[&self.lease.get_node_id(), &to_partition_ids(partitions)];
        self.shared_pool.query(statement, parameters).await?;
        Ok(())
    }
}

/// Returns the uptime until which a lease is valid if the database grants it after this call.
fn compute_lease_deadline() -> Duration {
    get_uptime() + LEASE_DURATION - CLOCK_DRIFT_MARGIN
}

fn to_partition_ids(partitions: &[usize]) -> Vec<i64> {
    partitions
        .iter()
        .map(|partition| *partition as i64)
        .collect()
}
