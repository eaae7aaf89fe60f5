//! The settings of a host, and the steps that start it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use bytesize::ByteSize;

use super::handle::Host;
use super::open::OpenHost;
#[cfg(feature = "fault-injection")]
use crate::backend::BackendControl;
use crate::backend::{Backend, Catalog, Committer, Postgres, Sqlite};
use crate::cluster::{Cluster, NodeSettings};
use crate::common::clock::Clock;
use crate::common::data_directory::{DataDirectory, DirectoryLock};
use crate::deploy::{App, CompiledApp, Deployer};
use crate::guest::Engine;
use crate::guest::outbound::{MockTransport, OutboundClient};
use crate::object::{Capacity, HostMode, HostServices, ObjectRuntime, SingleHost};

/// The settings of a [`Host`].
#[must_use]
pub struct HostBuilder {
    data_directory: DataDirectory,
    app: Option<App>,
    secrets_directory: Option<PathBuf>,
    clock: Clock,
    max_awake: Option<u32>,
    max_memory: Option<ByteSize>,
    #[cfg(feature = "fault-injection")]
    backend_control: Option<BackendControl>,
    outbound: OutboundClient,
    /// Whether `app` is recorded as a deployment.
    should_deploy: bool,
}

impl Host {
    /// Returns a builder for a host on `data_directory`, which is created if it is missing.
    pub fn builder(data_directory: impl Into<PathBuf>) -> HostBuilder {
        HostBuilder {
            data_directory: DataDirectory::new(data_directory),
            app: None,
            secrets_directory: None,
            clock: Clock::system(),
            max_awake: None,
            max_memory: None,
            #[cfg(feature = "fault-injection")]
            backend_control: None,
            outbound: OutboundClient::default(),
            should_deploy: true,
        }
    }
}

impl HostBuilder {
    /// Deploys `app` as the host starts, unless it is unchanged since the last start and a later
    /// deployment has replaced it. Apps that were deployed earlier are served too.
    pub fn app(mut self, app: impl Into<Option<App>>) -> Self {
        self.app = app.into();
        self
    }

    /// Sets the maximum number of awake objects, within the machine's limits. The default is 16,000.
    pub fn max_awake(mut self, object_count: impl Into<Option<u32>>) -> Self {
        self.max_awake = object_count.into();
        self
    }

    /// Sets the size of the process above which idle objects hibernate early. The default is three
    /// quarters of the machine's memory, or of its container's.
    pub fn max_memory(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.max_memory = bytes.into().map(ByteSize);
        self
    }

    /// Sets the directory in which the file `APP/NAME` holds a secret. The default is `secrets` in the
    /// data directory.
    pub fn secrets(mut self, directory: impl Into<Option<PathBuf>>) -> Self {
        self.secrets_directory = directory.into();
        self
    }

    /// Replaces the system clock.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = clock;
        self
    }

    /// Lets a test block or fail the host's reads and commits. Requires the feature `fault-injection`.
    #[cfg(feature = "fault-injection")]
    pub fn backend_control(mut self, control: BackendControl) -> Self {
        self.backend_control = Some(control);
        self
    }

    /// Serves the app without changing the data directory's deployments.
    pub(crate) fn without_deploying(mut self) -> Self {
        self.should_deploy = false;
        self
    }

    pub(crate) fn with_mock_transport(mut self, transport: MockTransport) -> Self {
        self.outbound = OutboundClient::with_mock_transport(transport);
        self
    }

    /// Starts the host. Fails if another host is running on the data directory.
    pub async fn start(self) -> Result<Host> {
        let prepared = self.prepare().await?;
        let lock = prepared.settings.data_directory.lock_for_host().await?;
        prepared.start(lock).await
    }

    /// Creates the engine and compiles the app, neither of which needs the data directory's lock.
    pub(crate) async fn prepare(mut self) -> Result<PreparedHost> {
        let capacity = Capacity::new(self.max_awake, self.max_memory);
        let engine = Engine::new(capacity.max_instances())?;
        let app = match self.app.take() {
            Some(app) => Some(app.compile(&engine).await?),
            None => None,
        };
        Ok(PreparedHost {
            settings: self,
            capacity,
            engine,
            app,
            node: None,
        })
    }
}

pub struct PreparedHost {
    settings: HostBuilder,
    capacity: Capacity,
    engine: Arc<Engine>,
    app: Option<CompiledApp>,
    node: Option<(Arc<Postgres>, NodeSettings)>,
}

impl PreparedHost {
    /// Makes the host a node of a cluster. Its data directory then holds only temporary files.
    pub async fn with_cluster(mut self, store_url: &str, settings: NodeSettings) -> Result<Self> {
        self.node = Some((Arc::new(Postgres::open(store_url).await?), settings));
        Ok(self)
    }

    pub async fn start(self, lock: DirectoryLock) -> Result<Host> {
        let open_host = self.open(Arc::new(lock), HostMode::Serve).await?;
        Ok(Host::start(open_host).await)
    }

    pub async fn open(self, lock: Arc<DirectoryLock>, mode: HostMode) -> Result<OpenHost> {
        let settings = self.settings;
        let mut sqlite = None;
        let (backend, catalog): (Arc<dyn Backend>, Arc<dyn Catalog>) = match &self.node {
            Some((store, _)) => (store.clone(), store.clone()),
            None => {
                let store = sqlite.insert(Arc::new(Sqlite::open(
                    &lock.directory.get_data_file_path(),
                )?));
                (store.clone(), store.clone())
            }
        };
        #[cfg(feature = "fault-injection")]
        let backend = match settings.backend_control {
            Some(control) => control.wrap_backend(backend),
            None => backend,
        };
        let services = HostServices {
            clock: settings.clock,
            scratch_directory: lock.directory.get_scratch_directory(),
            secrets_directory: lock
                .directory
                .get_secrets_directory(settings.secrets_directory),
            outbound: Arc::new(settings.outbound),
            metrics: Arc::default(),
        };
        let committer = Committer::start(backend.clone(), services.metrics.clone())?;
        let create_objects = |ownership| {
            ObjectRuntime::new(backend, committer, ownership, services, self.capacity, mode)
        };

        let node_url = self.node.as_ref().map(|(_, node)| node.url.clone());
        let starting_node = settings.should_deploy.then(|| node_url.unwrap_or_default());
        let (objects, cluster) = match self.node {
            Some((store, node)) => {
                let cluster = Cluster::new(store, node, create_objects)?;
                (cluster.objects().clone(), Some(cluster))
            }
            None => (create_objects(Arc::new(SingleHost)), None),
        };
        match Deployer::start(
            objects.clone(),
            catalog,
            self.engine,
            self.app,
            starting_node,
        )
        .await
        {
            Ok(deployer) => Ok(OpenHost {
                objects,
                deployer,
                cluster,
                sqlite,
                lock,
            }),
            Err(error) => {
                objects.stop().await?;
                if let Some(sqlite) = sqlite {
                    sqlite.close();
                }
                Err(error)
            }
        }
    }
}
