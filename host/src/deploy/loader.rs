//! Loads stored deployments from the catalog.

use std::sync::Arc;

use anyhow::Result;

use super::app::App;
use super::async_catalog::AsyncCatalog;
use super::class_factory::ClassFactory;
use super::compiled_app::CompiledApp;
use super::manifest::Manifest;
use crate::backend::{Catalog, Content, Deployment};
use crate::guest::{Engine, Program};
use crate::object::{Class, HostMode, ObjectRuntime};
use crate::site::StaticFiles;

pub struct DeploymentLoader {
    objects: Arc<ObjectRuntime>,
    catalog: AsyncCatalog,
    engine: Arc<Engine>,
}

struct StoredApp {
    manifest: Manifest,
    /// In the order of the deployment's classes.
    components: Vec<Content>,
    files: StaticFiles,
}

impl DeploymentLoader {
    pub fn new(objects: Arc<ObjectRuntime>, catalog: AsyncCatalog, engine: Arc<Engine>) -> Self {
        Self {
            objects,
            catalog,
            engine,
        }
    }

    /// Loads the classes of `deployment` to serve them. An unusable secret is only logged, because
    /// the operator can supply it without a restart.
    pub async fn load_classes(&self, deployment: &Deployment) -> Result<Vec<Arc<Class>>> {
        let app = self.read_stored_app(deployment).await?;
        let mut programs = Vec::new();
        for component in app.components {
            programs.push(Program::load(&self.engine, component.bytes).await?);
        }
        let factory = ClassFactory::new(&app.manifest, app.files, self.objects.services())?;
        if self.objects.mode() != HostMode::Maintenance
            && let Err(error) = factory.check_secrets()
        {
            tracing::error!("the app {} is not ready: {error:#}", deployment.app);
        }
        factory.create_classes(deployment, programs)
    }

    /// Compiles and validates the app of `deployment`, so that it can be deployed again.
    pub async fn compile_app(&self, deployment: &Deployment) -> Result<CompiledApp> {
        let stored_app = self.read_stored_app(deployment).await?;
        App::from_parts(
            Some(stored_app.manifest),
            stored_app.components,
            stored_app.files,
        )
        .compile(&self.engine)
        .await
    }

    async fn read_stored_app(&self, deployment: &Deployment) -> Result<StoredApp> {
        let deployment = deployment.clone();
        self.catalog
            .run_query(move |catalog| StoredApp::read(catalog, deployment))
            .await
    }
}

impl StoredApp {
    fn read(catalog: &dyn Catalog, deployment: Deployment) -> Result<Self> {
        let manifest = Manifest::parse(deployment.manifest)?;
        let mut components = Vec::new();
        for class in &deployment.classes {
            components.push(catalog.read_content(class.component)?);
        }
        let mut files = StaticFiles::new();
        for (path, hash) in deployment.files {
            files.insert(path, catalog.read_content(hash)?);
        }
        Ok(Self {
            manifest,
            components,
            files,
        })
    }
}
