//! A host whose data is open and whose classes are loaded.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::oneshot;

use crate::backend::Sqlite;
use crate::cluster::Cluster;
use crate::common::data_directory::DirectoryLock;
use crate::deploy::Deployer;
use crate::object::ObjectRuntime;

const REFRESH_RETRY_DELAY: Duration = Duration::from_secs(4);

/// Until [`Self::serve_until`] runs, only calls wake objects.
pub struct OpenHost {
    pub objects: Arc<ObjectRuntime>,
    pub deployer: Arc<Deployer>,
    pub(super) cluster: Option<Arc<Cluster>>,
    /// `None` on a node of a cluster.
    pub(super) sqlite: Option<Arc<Sqlite>>,
    pub(super) lock: Arc<DirectoryLock>,
}

impl OpenHost {
    /// Runs the background tasks until the sender of `stop` is dropped, and then shuts down.
    pub(super) async fn serve_until(self, stop: oneshot::Receiver<()>) -> Result<()> {
        let serve = async {
            match &self.cluster {
                Some(cluster) => self.run_node_until(cluster, stop).await,
                None => _ = stop.await,
            }
        };
        tokio::select! {
            () = serve => {}
            () = self.objects.run_background_tasks(self.deployer.get_catalog()) => {}
        }
        self.objects.stop().await?;
        self.close();
        Ok(())
    }

    async fn run_node_until(&self, cluster: &Cluster, stop: oneshot::Receiver<()>) {
        let drain_on_stop = async {
            _ = stop.await;
            cluster.release_partitions().await;
            cluster.wait_until_idle().await;
        };
        tokio::select! {
            () = drain_on_stop => {}
            _ = async { tokio::join!(cluster.run(), self.follow_deployments(cluster)) } => {}
        }
        cluster.leave().await;
    }

    /// Loads the deployments that other nodes make.
    async fn follow_deployments(&self, cluster: &Cluster) {
        let mut maps = cluster.subscribe_to_map();
        let mut loaded_version = None;
        while let Ok(version) = maps
            .wait_for(|map| Some(map.catalog_version) != loaded_version)
            .await
            .map(|map| map.catalog_version)
        {
            match self.deployer.reload_deployments().await {
                Ok(()) => loaded_version = Some(version),
                Err(cause) => {
                    tracing::error!("cannot load the cluster's deployments: {cause:#}");
                    tokio::time::sleep(REFRESH_RETRY_DELAY).await;
                }
            }
        }
    }

    /// Closes the data file, and then releases the lock. The objects must have stopped.
    pub fn close(self) {
        if let Some(sqlite) = &self.sqlite {
            sqlite.close();
        }
    }
}
