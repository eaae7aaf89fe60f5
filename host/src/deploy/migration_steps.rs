//! Keeps the catalog's record of migration steps consistent with the code that a host serves.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::async_catalog::AsyncCatalog;
use crate::backend::{Proposal, find_first_difference};
use crate::guest::{Engine, Program};
use crate::object::{Class, HostMode, ObjectRuntime};

/// Completes the upgrade from storage format 1, in which only the components contained the text of
/// the steps.
pub async fn record_missing_steps(catalog: &AsyncCatalog, engine: &Arc<Engine>) -> Result<()> {
    let unrecorded_classes = catalog
        .run_query(|catalog| catalog.list_classes_without_steps())
        .await?;
    if unrecorded_classes.is_empty() {
        return Ok(());
    }
    for deployment in catalog
        .run_query(|catalog| catalog.list_current_deployments())
        .await?
    {
        for class in deployment.classes {
            if !unrecorded_classes.contains(&class.id) {
                continue;
            }
            let component = catalog
                .run_query(move |catalog| catalog.read_content(class.component))
                .await;
            // A corrupt component is reported later, when its app is loaded.
            let Ok(component) = component else {
                continue;
            };
            let program = Program::load(engine, component.bytes).await?;
            let steps = program.description.migrations;
            catalog
                .run_query(move |catalog| {
                    catalog.record_deployed_steps(deployment.id, class.id, &steps)
                })
                .await?;
        }
    }
    Ok(())
}

/// Records the steps of the deployed `class`, replacing any that `dormouse call` or `dormouse dev`
/// recorded for undeployed sources. Fails if objects have applied one of those other steps.
pub async fn record_deployed_steps(
    catalog: &AsyncCatalog,
    class: &Class,
    mode: HostMode,
) -> Result<()> {
    let class_id = class.id;
    let recorded_steps = catalog
        .run_query(move |catalog| catalog.list_migration_steps(class_id))
        .await?;
    let steps = class.program.description.migrations.clone();
    if find_first_difference(&recorded_steps, &steps).is_none() {
        return Ok(());
    }
    let deployment_id = class.deployment_id;
    let changed_step = catalog
        .run_query(move |catalog| catalog.record_deployed_steps(deployment_id, class_id, &steps))
        .await?;
    if let Some(step) = changed_step {
        let message = format!(
            "the deployed migration {} of `{}` differs from the text that {} of its objects \
             applied under `dormouse call` or `dev`; deploy those sources",
            step.number, class.name, step.object_count
        );
        // The deploy that resolves the conflict runs in maintenance mode.
        ensure!(mode == HostMode::Maintenance, message);
        tracing::warn!("{message}");
    }
    Ok(())
}

/// Fails if `proposal` changes a step of a class that has busy objects. A busy object keeps running
/// the old code, so it could still commit the old text of that step.
pub fn check_busy_objects(objects: &ObjectRuntime, proposal: &Proposal) -> Result<()> {
    if proposal.is_forced {
        return Ok(());
    }
    for class in &proposal.classes {
        // The current name has priority, because another class may have reused the former name.
        let served_class = std::iter::once(&class.name)
            .chain(&class.renamed_from)
            .find_map(|name| objects.classes().get_by_name(name).ok());
        let Some(served_class) = served_class else {
            continue;
        };
        let served_steps = &served_class.program.description.migrations;
        if let Some(index) = find_first_difference(served_steps, &class.migrations) {
            let busy_count = objects.registry().get_class(served_class.id).count_busy();
            ensure!(
                busy_count == 0,
                "migration {} of `{}` has changed, and {busy_count} of its objects are \
                 running with the old text; try again when they are idle, or put the change in a \
                 new step",
                index + 1,
                class.name
            );
        }
    }
    Ok(())
}
