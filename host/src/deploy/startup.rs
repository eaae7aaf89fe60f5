//! Selects and loads the apps that a starting host serves.

use anyhow::{Context, Result};

use super::async_catalog::AsyncCatalog;
use super::compiled_app::CompiledApp;
use super::installer::Installer;
use super::loader::DeploymentLoader;
use super::migration_steps;
use super::proposal::{InstallMode, create_proposal};
use crate::object::HostMode;

pub struct Startup<'a> {
    pub catalog: &'a AsyncCatalog,
    pub loader: &'a DeploymentLoader,
    pub installer: &'a Installer,
    pub host_mode: HostMode,
}

impl Startup<'_> {
    /// Serves the deployed apps, with `app` in place of its deployed version.
    pub async fn serve_apps(&self, app: Option<CompiledApp>, mode: InstallMode) -> Result<()> {
        match app {
            Some(app) if !self.is_superseded(&app, &mode).await? => {
                self.serve_deployments(Some(&app.manifest.name.0)).await?;
                self.installer.install_app(app, mode).await?;
            }
            _ => self.serve_deployments(None).await?,
        }
        if self.host_mode == HostMode::Serve {
            self.installer.warn_about_unserved_data().await?;
        }
        Ok(())
    }

    /// Whether this node has started with the same `app` before, and a later deployment has
    /// replaced it. A restart must not revert that deployment.
    async fn is_superseded(&self, app: &CompiledApp, mode: &InstallMode) -> Result<bool> {
        let InstallMode::Startup { node_name } = mode else {
            return Ok(false);
        };
        let node_name = node_name.clone();
        let proposal = create_proposal(app, InstallMode::Deploy { is_forced: false });
        let superseding_id = self
            .catalog
            .run_query(move |catalog| catalog.find_superseding_deployment(&proposal, &node_name))
            .await?;
        if let Some(id) = superseding_id {
            tracing::warn!(
                "the app {} stays at deployment {id}, which is later than this unchanged --app; \
                 `dormouse deploy` makes these sources current again",
                app.manifest.name.0
            );
        }
        Ok(superseding_id.is_some())
    }

    /// Serves the current deployment of every app except `excluded_app`.
    async fn serve_deployments(&self, excluded_app: Option<&str>) -> Result<()> {
        let deployments = self
            .catalog
            .run_query(|catalog| catalog.list_current_deployments())
            .await?;
        let mut classes = Vec::new();
        for deployment in deployments {
            if excluded_app == Some(&deployment.app) {
                continue;
            }
            let result = self
                .loader
                .load_classes(&deployment)
                .await
                .with_context(|| format!("cannot load the deployed app `{}`", deployment.app));
            match result {
                Ok(loaded_classes) => classes.extend(loaded_classes),
                // The deploy or rollback that repairs the app runs in maintenance mode.
                Err(error) if self.host_mode == HostMode::Maintenance => {
                    tracing::warn!("{error:#}")
                }
                Err(error) => return Err(error),
            }
        }
        for class in &classes {
            migration_steps::record_deployed_steps(self.catalog, class, self.host_mode).await?;
        }
        self.installer.serve_classes(classes).await
    }
}
