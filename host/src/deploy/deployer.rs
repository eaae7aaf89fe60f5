//! The commands that change which apps and classes a host serves.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::Mutex;

use super::app::App;
use super::async_catalog::AsyncCatalog;
use super::compiled_app::CompiledApp;
use super::installer::{Installer, find_served_classes};
use super::loader::DeploymentLoader;
use super::proposal::InstallMode;
use super::startup::Startup;
use super::{migration_steps, readiness, rollback};
use crate::backend::Catalog;
use crate::common::error::{CallError, ErrorCode, describe_unknown_name};
use crate::common::ids::ClassId;
use crate::guest::Engine;
use crate::object::ObjectRuntime;

pub struct Deployer {
    pub objects: Arc<ObjectRuntime>,
    catalog: AsyncCatalog,
    engine: Arc<Engine>,
    loader: DeploymentLoader,
    installer: Installer,
    /// Serializes the commands, each of which reads and then replaces the set of served classes.
    command_lock: Mutex<()>,
}

impl Deployer {
    /// Makes `objects` serve the deployed apps, with `app` in place of its deployed version.
    ///
    /// With `starting_node`, `app` is deployed, unless that would revert a later deployment.
    /// Otherwise `app` is served without recording a deployment.
    pub async fn start(
        objects: Arc<ObjectRuntime>,
        catalog: Arc<dyn Catalog>,
        engine: Arc<Engine>,
        app: Option<CompiledApp>,
        starting_node: Option<String>,
    ) -> Result<Arc<Self>> {
        let catalog = AsyncCatalog::new(catalog);
        migration_steps::record_missing_steps(&catalog, &engine).await?;
        let loader = DeploymentLoader::new(objects.clone(), catalog.clone(), engine.clone());
        let installer = Installer::new(objects.clone(), catalog.clone());
        let mode = match starting_node {
            Some(node_name) => InstallMode::Startup { node_name },
            None => InstallMode::Unrecorded,
        };
        let startup = Startup {
            catalog: &catalog,
            loader: &loader,
            installer: &installer,
            host_mode: objects.mode(),
        };
        startup.serve_apps(app, mode).await?;
        Ok(Arc::new(Self {
            objects,
            catalog,
            engine,
            loader,
            installer,
            command_lock: Mutex::default(),
        }))
    }

    pub fn get_catalog(&self) -> Arc<dyn Catalog> {
        self.catalog.to_blocking()
    }

    /// Runs `query` on the blocking thread pool.
    pub async fn query_catalog<T: Send + 'static>(
        &self,
        query: impl FnOnce(&dyn Catalog) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.catalog.run_query(query).await
    }

    /// Returns the id of the deployment. With `is_forced`, a class may omit or change migration
    /// steps that its objects have applied.
    pub async fn deploy(&self, app: App, is_forced: bool) -> Result<i64> {
        let _guard = self.command_lock.lock().await;
        let app = app.compile(&self.engine).await?;
        self.install_recorded(app, InstallMode::Deploy { is_forced })
            .await
    }

    /// Redeploys the deployment `target_id`, which defaults to the one before the current
    /// deployment. Returns the id of the resulting deployment.
    pub async fn roll_back(
        &self,
        app_name: &str,
        target_id: Option<i64>,
        is_forced: bool,
    ) -> Result<i64> {
        let _guard = self.command_lock.lock().await;
        let app =
            rollback::prepare_rollback(&self.catalog, &self.loader, app_name, target_id).await?;
        self.install_recorded(app, InstallMode::Rollback { is_forced })
            .await
    }

    /// Serves `app` without recording a deployment.
    pub async fn serve_undeployed(&self, app: App) -> Result<()> {
        let _guard = self.command_lock.lock().await;
        let app = app.compile(&self.engine).await?;
        self.installer
            .install_app(app, InstallMode::Unrecorded)
            .await?;
        Ok(())
    }

    /// Applies the deployments and class deletions that other nodes have committed to the catalog.
    pub async fn reload_deployments(&self) -> Result<()> {
        let _guard = self.command_lock.lock().await;
        let previous_classes = self.objects.classes().get_snapshot();
        let mut classes = Vec::new();
        for deployment in self
            .query_catalog(|catalog| catalog.list_current_deployments())
            .await?
        {
            match find_served_classes(&previous_classes, &deployment) {
                Some(served_classes) => classes.extend(served_classes),
                None => classes.extend(self.loader.load_classes(&deployment).await?),
            }
        }
        self.installer.serve_classes(classes).await?;

        let stored_classes = self.query_catalog(|catalog| catalog.list_classes()).await?;
        let deleted_ids: Vec<_> = previous_classes
            .iter()
            .map(|class| class.id)
            .filter(|id| stored_classes.iter().all(|class| class.id != *id))
            .collect();
        for id in deleted_ids {
            self.objects.abort_class(id).await;
        }
        Ok(())
    }

    /// Aborts the objects of the class `name`, and then deletes the class with its data. If the
    /// deletion fails, the class is served again.
    pub async fn delete_class(&self, name: &str) -> Result<()> {
        let _guard = self.command_lock.lock().await;
        let id = self.find_class_id(name).await?;
        let previous_classes =
            Vec::from_iter(self.objects.classes().get_snapshot().iter().cloned());
        let mut remaining_classes = previous_classes.clone();
        remaining_classes.retain(|class| class.id != id);
        self.installer
            .serve_classes(remaining_classes.clone())
            .await?;
        self.objects.abort_class(id).await;

        let result = self
            .query_catalog(move |catalog| catalog.delete_class(id))
            .await;
        self.objects.committer().collect_garbage();
        let classes = if result.is_ok() {
            remaining_classes
        } else {
            previous_classes
        };
        self.installer.serve_classes(classes).await?;
        result
    }

    /// Fails while a served app has an unusable secret. The error is safe to show to any client.
    pub fn check_ready(&self) -> Result<(), CallError> {
        readiness::check_apps_ready(&self.objects.classes().get_snapshot())
    }

    /// Returns the id of the deployment that `mode` records.
    async fn install_recorded(&self, app: CompiledApp, mode: InstallMode) -> Result<i64> {
        let deployment = self.installer.install_app(app, mode).await?;
        deployment.id.context("the deployment was not recorded")
    }

    async fn find_class_id(&self, name: &str) -> Result<ClassId> {
        let classes = self.query_catalog(|catalog| catalog.list_classes()).await?;
        let Some(class) = classes.iter().find(|class| class.name == name) else {
            let known_names = classes.iter().map(|class| &*class.name);
            let message = describe_unknown_name("class", name, known_names);
            return Err(CallError::new(ErrorCode::UnknownClass, message).into());
        };
        Ok(class.id)
    }
}
