//! Joins the cluster, renews the lease, and joins again whenever the lease ends.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use hyper::{Method, StatusCode};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::balancer::Balancer;
use super::peer_client::PeerClient;
use super::view::ClusterView;
use crate::backend::{ClusterMap, MembershipStore, Postgres, RUNTIME};

const RENEWAL_INTERVAL: Duration = Duration::from_millis(400);
const RENEWAL_RETRY_DELAY: Duration = Duration::from_millis(40);
const JOIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const TOKEN_CHECK_TIMEOUT: Duration = Duration::from_millis(500);

/// A node logs a warning if no other node has opened a link to it after this long.
const UNREACHED_WARNING_DELAY: Duration = Duration::from_secs(4);

pub struct Membership {
    pub view: Arc<ClusterView>,
    pub store: Arc<Postgres>,
    pub client: PeerClient,
    pub balancer: Balancer,
}

impl Membership {
    /// Never returns.
    pub async fn run(&self) {
        let lease = self.view.lease();
        loop {
            self.join_with_retries().await;
            tracing::info!("joined the cluster as node {}", lease.get_node_id());
            let renewal =
                AbortOnDropHandle::new(RUNTIME.spawn(renew_lease(self.store.membership.clone())));
            tokio::select! {
                () = lease.wait_until_ended() => {
                    tracing::error!("this node has lost its lease or a commit, and drops its objects");
                }
                _ = async { tokio::join!(self.balancer.run(), self.warn_if_unreached()) } => {}
            }
            drop(renewal);
            self.end_lease().await;
        }
    }

    /// Drops every object, and resets the connections that may still carry a commit under this lease.
    pub async fn end_lease(&self) {
        self.view.lease().end();
        self.balancer.abandon_partitions().await;
        self.store.close_idle_connections();
    }

    async fn join_with_retries(&self) {
        let mut last_message = String::new();
        while let Err(cause) = self.join().await {
            let message = format!("{cause:#}");
            if message != last_message {
                tracing::error!("cannot join the cluster, and will retry: {message}");
                last_message = message;
            }
            sleep(JOIN_RETRY_DELAY).await;
        }
    }

    async fn join(&self) -> Result<()> {
        if self.view.get_map().nodes.is_empty() {
            self.check_root_token().await?;
        }
        let url = self.view.url().to_owned();
        self.view
            .query_store(async move |store| store.join(&url).await)
            .await
    }

    /// With another token, this node would own objects that the other nodes could not reach.
    async fn check_root_token(&self) -> Result<()> {
        let map = self.view.read_map().await?;
        let peers = map
            .nodes
            .iter()
            .filter(|node| node.address != self.view.url());
        let requests = peers.map(|node| {
            let request = self
                .client
                .create_request(Method::GET, &node.address, "/admin/cluster");
            request.timeout(TOKEN_CHECK_TIMEOUT).send()
        });
        for response in futures::future::join_all(requests)
            .await
            .into_iter()
            .flatten()
        {
            ensure!(
                response.status() != StatusCode::UNAUTHORIZED,
                "its nodes have another DORMOUSE_TOKEN"
            );
        }
        Ok(())
    }

    async fn warn_if_unreached(&self) {
        let is_unreached = |map: &Arc<ClusterMap>| {
            self.view
                .find_own_node(map)
                .is_some_and(|node| !node.is_reached)
                && map.nodes.iter().any(|node| node.is_reached)
        };
        while self
            .view
            .subscribe_to_map()
            .wait_for(is_unreached)
            .await
            .is_ok()
        {
            sleep(UNREACHED_WARNING_DELAY).await;
            if is_unreached(&self.view.get_map()) {
                return tracing::warn!(
                    "no other node has reached this one at {}, so it takes no objects; check --advertise",
                    self.view.url()
                );
            }
        }
    }
}

async fn renew_lease(store: MembershipStore) {
    loop {
        match store.renew_lease().await {
            Ok(()) => sleep(RENEWAL_INTERVAL).await,
            Err(cause) => {
                tracing::debug!("cannot renew the lease: {cause:#}");
                sleep(RENEWAL_RETRY_DELAY).await;
            }
        }
    }
}
