//! A running host, as an embedding program sees it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::open::OpenHost;
use crate::backend::Key;
use crate::cluster::Cluster;
use crate::common::data_directory::DirectoryLock;
use crate::common::error::CallError;
use crate::common::principal::Principal;
use crate::deploy::{App, Deployer};
use crate::object::{Invocation, ObjectRuntime};

/// A node that takes longer to join starts anyway, and answers 503 until it has joined.
const JOIN_TIMEOUT: Duration = Duration::from_secs(4);

/// Runs the objects of a data directory. Dropping it shuts it down in the background.
pub struct Host {
    pub(crate) objects: Arc<ObjectRuntime>,
    pub(crate) deployer: Arc<Deployer>,
    pub(crate) cluster: Option<Arc<Cluster>>,
    pub(crate) lock: Arc<DirectoryLock>,
    stop_sender: oneshot::Sender<()>,
    serving_task: JoinHandle<Result<()>>,
}

impl Host {
    pub(super) async fn start(open_host: OpenHost) -> Self {
        let maps = open_host
            .cluster
            .as_ref()
            .map(|cluster| cluster.subscribe_to_map());
        let (stop_sender, stop_receiver) = oneshot::channel();
        let host = Self {
            objects: open_host.objects.clone(),
            deployer: open_host.deployer.clone(),
            cluster: open_host.cluster.clone(),
            lock: open_host.lock.clone(),
            stop_sender,
            serving_task: tokio::spawn(open_host.serve_until(stop_receiver)),
        };
        if let Some(mut maps) = maps {
            _ = tokio::time::timeout(JOIN_TIMEOUT, maps.changed()).await;
        }
        host
    }

    /// Calls a method with JSON arguments, and returns its result as JSON.
    ///
    /// The call is queued before this function returns, so calls start in the order in which they are
    /// made. It runs to completion even if the future is dropped.
    pub fn call(
        &self,
        class: &str,
        name: &str,
        method: &str,
        arguments: Bytes,
    ) -> impl Future<Output = Result<Bytes, CallError>> + Send + use<> {
        self.enqueue_call(None, class, name, method, arguments)
    }

    /// Like [`Self::call`], with the idempotency key `key`. For 24 hours, a retry returns the first call's reply.
    pub fn call_once(
        &self,
        key: &str,
        class: &str,
        name: &str,
        method: &str,
        arguments: Bytes,
    ) -> impl Future<Output = Result<Bytes, CallError>> + Send + use<> {
        self.enqueue_call(Some(key.as_bytes().into()), class, name, method, arguments)
    }

    fn enqueue_call(
        &self,
        idempotency_key: Option<Key>,
        class: &str,
        name: &str,
        method: &str,
        arguments: Bytes,
    ) -> impl Future<Output = Result<Bytes, CallError>> + Send + use<> {
        let invocation = Invocation {
            arguments,
            caller: Principal::Root.into(),
            idempotency_key,
            ..Invocation::default()
        };
        let class = self.objects.classes().get_by_name(class);
        let reply = class.map(|class| {
            self.objects
                .dispatcher()
                .call(&class, name, method, invocation)
        });
        async move { reply?.await }
    }

    /// Returns the number of objects in memory.
    pub fn awake_objects(&self) -> usize {
        self.objects.registry().count_awake()
    }

    /// Makes `app` the current version, and returns the deployment's id. Each awake object switches once
    /// it has drained. After an error, the previous version is still served.
    pub async fn deploy(&self, app: App) -> Result<i64> {
        let deployer = self.deployer.clone();
        tokio::spawn(async move { deployer.deploy(app, false).await }).await?
    }

    /// Drains every object, commits, and unlocks the data directory.
    pub async fn shutdown(self) -> Result<()> {
        drop(self.stop_sender);
        self.serving_task.await?
    }
}
