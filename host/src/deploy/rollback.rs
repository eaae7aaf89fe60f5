//! Reconstructs an earlier version of an app, so that it can be deployed again.

use anyhow::{Context, Result, ensure};

use super::async_catalog::AsyncCatalog;
use super::compiled_app::CompiledApp;
use super::loader::DeploymentLoader;
use crate::backend::Deployment;
use crate::common::error::describe_unknown_name;

/// Returns the app `app_name` as of the deployment `target_id`, which defaults to the deployment
/// before the current one.
pub async fn prepare_rollback(
    catalog: &AsyncCatalog,
    loader: &DeploymentLoader,
    app_name: &str,
    target_id: Option<i64>,
) -> Result<CompiledApp> {
    let target = find_target(catalog, app_name, target_id).await?;
    let mut app = loader.compile_app(&target).await?;

    // A rollback reverts the rename of a class, but not its transfer to another app.
    let current_classes = catalog.run_query(|catalog| catalog.list_classes()).await?;
    for (settings, deployed) in app.manifest.classes.values_mut().zip(&target.classes) {
        settings.renamed_from = current_classes
            .iter()
            .find(|class| class.id == deployed.id && class.name != deployed.name)
            .map(|class| class.name.clone());
    }
    Ok(app)
}

async fn find_target(
    catalog: &AsyncCatalog,
    app_name: &str,
    target_id: Option<i64>,
) -> Result<Deployment> {
    let history = catalog
        .run_query(|catalog| catalog.list_deployment_history())
        .await?;
    // The history is ordered newest first.
    let deployment_ids: Vec<_> = history
        .iter()
        .filter(|version| version.app == app_name)
        .map(|version| version.id)
        .collect();
    let known_apps = history.iter().map(|version| &*version.app);
    ensure!(
        !deployment_ids.is_empty(),
        describe_unknown_name("app", app_name, known_apps)
    );
    let id = target_id
        .or(deployment_ids.get(1).copied())
        .with_context(|| format!("`{app_name}` has no earlier deployment"))?;
    ensure!(
        deployment_ids.contains(&id),
        "`{app_name}` has no deployment {id}"
    );
    catalog
        .run_query(move |catalog| catalog.find_deployment(id))
        .await?
        .with_context(|| format!("deployment {id} no longer exists"))
}
