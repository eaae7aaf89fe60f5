//! Replaces the set of classes that a host serves.

use std::sync::Arc;

use anyhow::Result;

use super::async_catalog::AsyncCatalog;
use super::class_factory::ClassFactory;
use super::compiled_app::CompiledApp;
use super::proposal::{InstallMode, create_proposal};
use super::{checks, migration_steps};
use crate::backend::{DeployedClass, Deployment};
use crate::object::{Class, ClassSet, ObjectRuntime};

/// The caller must serialize calls to the methods that change the served classes.
#[derive(Clone)]
pub struct Installer {
    objects: Arc<ObjectRuntime>,
    catalog: AsyncCatalog,
}

impl Installer {
    pub fn new(objects: Arc<ObjectRuntime>, catalog: AsyncCatalog) -> Self {
        Self { objects, catalog }
    }

    /// Validates `app` against the host, commits it to the catalog, and serves it in place of its
    /// previous version. A failed validation changes nothing.
    pub async fn install_app(&self, app: CompiledApp, mode: InstallMode) -> Result<Deployment> {
        let proposal = create_proposal(&app, mode);
        let previous_classes = self.objects.classes().get_snapshot();
        let other_apps_classes: Vec<_> = previous_classes
            .iter()
            .filter(|class| class.site.app != app.manifest.name.0)
            .collect();
        for class in &other_apps_classes {
            if !app.manifest.transfers_class(&class.site.app, &class.name) {
                checks::check_app_conflicts(&app.manifest, &class.site)?;
            }
        }
        let factory = ClassFactory::new(&app.manifest, app.files, self.objects.services())?;
        factory.check_secrets()?;
        migration_steps::check_busy_objects(&self.objects, &proposal)?;

        let is_recorded = proposal.is_recorded;
        let deployment = self
            .catalog
            .run_query(move |catalog| catalog.deploy(&proposal))
            .await?;
        if deployment.id.is_some() && find_served_classes(&previous_classes, &deployment).is_some()
        {
            return Ok(deployment);
        }

        let programs = app.classes.into_iter().map(|(_, program)| program);
        let mut classes = factory.create_classes(&deployment, programs)?;
        for class in other_apps_classes {
            let is_transferred = deployment
                .classes
                .iter()
                .any(|deployed| deployed.id == class.id);
            if !is_transferred {
                classes.push(class.clone());
            }
        }
        self.serve_classes(classes).await?;
        self.monitor_removed_classes(&previous_classes);
        if is_recorded && let Some(id) = deployment.id {
            tracing::info!("the app {} is at deployment {id}", deployment.app);
        }
        Ok(deployment)
    }

    /// Atomically replaces the classes of all apps with `classes`.
    pub async fn serve_classes(&self, classes: Vec<Arc<Class>>) -> Result<()> {
        let former_names = self
            .catalog
            .run_query(|catalog| catalog.list_former_names())
            .await?;
        self.objects
            .install_classes(ClassSet::new(classes, former_names));
        Ok(())
    }

    /// Logs a warning for each class that has stored objects but is not served.
    pub async fn warn_about_unserved_data(&self) -> Result<()> {
        for class in self
            .catalog
            .run_query(|catalog| catalog.list_classes())
            .await?
        {
            if class.has_data && self.objects.classes().get_by_id(class.id).is_none() {
                tracing::warn!(
                    "the class `{}` has objects, but no deployed app lists it; their data is \
                     retained and their alarms are suspended until an app does",
                    class.name
                );
            }
        }
        Ok(())
    }

    /// Checks for unserved data once the removed classes have drained, because an object can make
    /// its class's first write after the deploy that removed the class.
    fn monitor_removed_classes(&self, previous_classes: &ClassSet) {
        let removed_ids: Vec<_> = previous_classes
            .iter()
            .map(|class| class.id)
            .filter(|id| self.objects.classes().get_by_id(*id).is_none())
            .collect();
        if removed_ids.is_empty() {
            return;
        }
        let installer = self.clone();
        tokio::spawn(async move {
            let registry = installer.objects.registry();
            registry.wait_until_hibernated(&removed_ids).await;
            installer.warn_about_unserved_data().await
        });
    }
}

/// Returns the classes of `deployment`, or `None` unless `served_classes` contains all of them at
/// that deployment.
pub fn find_served_classes(
    served_classes: &ClassSet,
    deployment: &Deployment,
) -> Option<Vec<Arc<Class>>> {
    let find_class = |deployed: &DeployedClass| {
        served_classes
            .get_by_id(deployed.id)
            .filter(|class| class.deployment_id == deployment.id)
            .cloned()
    };
    deployment.classes.iter().map(find_class).collect()
}
