//! Creates the runtime classes of one version of an app.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::manifest::Manifest;
use super::readiness;
use crate::backend::Deployment;
use crate::guest::{Grants, Program};
use crate::object::{Class, HostServices};
use crate::site::{Site, StaticFiles};

/// Holds the configuration that all classes of an app share.
pub struct ClassFactory<'a> {
    manifest: &'a Manifest,
    services: &'a HostServices,
    grants: Arc<Grants>,
    site: Arc<Site>,
}

impl<'a> ClassFactory<'a> {
    /// Fails if the `[tokens]` table of `manifest` is invalid.
    pub fn new(
        manifest: &'a Manifest,
        files: StaticFiles,
        services: &'a HostServices,
    ) -> Result<Self> {
        let tokens = manifest.create_token_authority(
            &services.secrets_directory,
            services.outbound.clone(),
            services.clock.clone(),
        )?;
        let site = Site {
            app: manifest.name.0.clone(),
            origins: manifest.origins.clone(),
            tokens,
            routes: manifest.routes.clone(),
            files,
        };
        Ok(Self {
            manifest,
            services,
            grants: Arc::new(manifest.create_grants(&services.secrets_directory)),
            site: Arc::new(site),
        })
    }

    pub fn check_secrets(&self) -> Result<()> {
        readiness::check_secrets(&self.grants, &self.site)
    }

    /// `programs` must be in the order of `deployment.classes`.
    pub fn create_classes(
        &self,
        deployment: &Deployment,
        programs: impl IntoIterator<Item = Program>,
    ) -> Result<Vec<Arc<Class>>> {
        let mut classes = Vec::new();
        for (deployed, program) in deployment.classes.iter().zip(programs) {
            let (_, settings) = self
                .manifest
                .classes
                .iter()
                .find(|(name, _)| name.0 == deployed.name)
                .with_context(|| format!("the manifest has no class `{}`", deployed.name))?;
            classes.push(Arc::new(Class::new(
                deployment,
                deployed,
                program,
                settings.clone(),
                self.grants.clone(),
                self.site.clone(),
                self.services,
            )));
        }
        Ok(classes)
    }
}
