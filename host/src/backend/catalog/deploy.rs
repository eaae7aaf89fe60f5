//! Applies a proposal: decides which app owns each class and under which name, and records the deployment.

use anyhow::{Result, bail, ensure};

use super::classes::{self, ExistingClass};
use super::{
    DeployedClass, Deployment, Proposal, ProposedClass, SqlConnection, deployments,
    migration_steps, startup,
};
use crate::common::ids::ClassId;

/// Returns the deployment to serve. A proposal that equals the app's latest deployment reuses its id.
pub fn apply_proposal(db: &dyn SqlConnection, proposal: &Proposal) -> Result<Deployment> {
    let previous = deployments::find_latest_deployment(db, &proposal.app)?;
    let context = DeployContext {
        db,
        proposal,
        previous_classes: previous.as_ref().map_or(&[], |previous| &previous.classes),
    };
    context.apply_renames()?;
    let mut classes = Vec::new();
    for class in &proposal.classes {
        classes.push(context.deploy_class(class)?);
    }
    context.check_no_orphaned_data()?;

    let files = proposal
        .files
        .iter()
        .map(|(path, content)| (path.clone(), content.hash))
        .collect();
    let mut deployment = Deployment {
        id: None,
        app: proposal.app.clone(),
        manifest: proposal.manifest.clone(),
        classes,
        files,
    };
    if let Some(previous) = previous
        && previous.manifest == deployment.manifest
        && previous.classes == deployment.classes
        && previous.files == deployment.files
    {
        deployment.id = previous.id;
    } else if proposal.is_recorded {
        deployment.id = Some(deployments::insert_deployment(db, &deployment)?);
    }

    if proposal.is_recorded {
        for class in &proposal.classes {
            deployments::store_content(db, &class.component)?;
        }
        for (_, content) in &proposal.files {
            deployments::store_content(db, content)?;
        }
    }
    if let Some(node) = &proposal.starting_node {
        startup::record_startup(db, proposal, node)?;
    }
    Ok(deployment)
}

struct DeployContext<'a> {
    db: &'a dyn SqlConnection,
    proposal: &'a Proposal,
    /// The classes of the app's latest deployment.
    previous_classes: &'a [DeployedClass],
}

impl DeployContext<'_> {
    /// Applies the renames to unused names first, since each rename may free the target of another.
    fn apply_renames(&self) -> Result<()> {
        let mut renames: Vec<_> = self
            .proposal
            .classes
            .iter()
            .filter_map(|class| Some((class.renamed_from.as_ref()?, class)))
            .collect();
        let is_name_unused = |name: &str| matches!(classes::find_class(self.db, name), Ok(None));
        while !renames.is_empty() {
            let index = renames
                .iter()
                .position(|(_, class)| is_name_unused(&class.name));
            let (old_name, class) = renames.remove(index.unwrap_or(0));
            self.apply_rename(old_name, class)?;
        }
        Ok(())
    }

    /// Does nothing once the class has its new name, so `renamed_from` can remain in the manifest.
    fn apply_rename(&self, old_name: &str, class: &ProposedClass) -> Result<()> {
        let proposal = self.proposal;
        let new_name = &class.name;
        let Some(source) = classes::find_class(self.db, old_name)? else {
            return Ok(());
        };
        let is_old_name_reused = proposal.has_class(old_name);
        let is_new_name_deployed = self
            .previous_classes
            .iter()
            .any(|previous| previous.name == *new_name);
        if is_old_name_reused && is_new_name_deployed {
            return Ok(());
        }
        if let Some(target) = classes::find_class(self.db, new_name)? {
            let is_source_foreign = source.app != proposal.app && class.transferred_from.is_none();
            let is_target_foreign = target.app != proposal.app;
            if is_old_name_reused || is_source_foreign || is_target_foreign || !source.has_data {
                return Ok(());
            }
            // A deployed class that has no data could be about to write.
            ensure!(
                !target.has_data && !target.is_deployed,
                "`{old_name}` cannot be renamed to `{new_name}`, which exists; first run \
                 `dormouse classes delete {new_name}`"
            );
            classes::delete_class(self.db, target.id)?;
        }
        self.check_ownership(&source, old_name, class)?;
        ensure!(
            proposal.is_recorded || !source.is_deployed,
            "`{old_name}` is deployed, so rename it to `{new_name}` with `dormouse deploy`"
        );
        classes::rename_class(self.db, source.id, old_name, new_name)
    }

    fn deploy_class(&self, class: &ProposedClass) -> Result<DeployedClass> {
        let id = match classes::find_class(self.db, &class.name)? {
            Some(existing) => self.claim_existing_class(&existing, class)?,
            None => self.create_class(class)?,
        };
        if !self.proposal.is_forced
            && let Some(step) = migration_steps::find_changed_step(self.db, id, &class.migrations)?
        {
            return Err(step.into_error(&class.name, &self.describe_override(&class.name)));
        }
        migration_steps::record_steps(self.db, id, &class.migrations, self.proposal.is_forced)?;
        Ok(DeployedClass {
            id,
            name: class.name.clone(),
            component: class.component.hash,
            replaced_schemas: migration_steps::list_replaced_schemas(self.db, id)?,
        })
    }

    fn create_class(&self, class: &ProposedClass) -> Result<ClassId> {
        let name = &class.name;
        if let Some(new_name) = classes::resolve_former_name(self.db, name)? {
            ensure!(
                self.proposal.has_class(&new_name),
                "`{name}` has been renamed to `{new_name}`, and the old name still resolves to \
                 that class; use the new name, or undo the rename with \
                 `renamed_from = \"{new_name}\"`"
            );
            classes::delete_former_name(self.db, name)?;
        }
        let migration_count = class.migrations.len() as u32;
        classes::insert_class(self.db, name, &self.proposal.app, migration_count)
    }

    fn claim_existing_class(
        &self,
        existing: &ExistingClass,
        class: &ProposedClass,
    ) -> Result<ClassId> {
        let name = &class.name;
        self.check_ownership(existing, name, class)?;
        ensure!(
            !class.is_stateless || !existing.has_data,
            "`{name}` has data, so it cannot become stateless"
        );
        let max_schema_version = self.compute_max_schema_version(existing, class)?;
        classes::delete_former_name(self.db, name)?;
        classes::update_class(self.db, existing.id, &self.proposal.app, max_schema_version)?;
        Ok(existing.id)
    }

    /// Fails if objects have applied more migrations than `class` has, unless the proposal is forced or
    /// the same component is already deployed.
    fn compute_max_schema_version(
        &self,
        existing: &ExistingClass,
        class: &ProposedClass,
    ) -> Result<u32> {
        let migration_count = class.migrations.len() as u32;
        if migration_count >= existing.max_schema_version {
            return Ok(migration_count);
        }
        let is_component_deployed = self
            .previous_classes
            .iter()
            .any(|previous| previous.component == class.component.hash);
        if self.proposal.is_forced || is_component_deployed {
            // Code that is forced over a schema version also runs on objects that are restored with it.
            return Ok(existing.max_schema_version);
        }
        let applied_count = classes::get_applied_schema_version(self.db, existing.id)?;
        ensure!(
            applied_count <= migration_count,
            "objects of `{}` have applied {applied_count} schema migrations, and this code has \
             only {migration_count}; deploy or roll back with --force if the code is compatible \
             with their tables",
            class.name
        );
        Ok(migration_count)
    }

    /// Fails if another app owns `existing`, which is called `name`, and `class` does not transfer it. An
    /// app owns a class for as long as it deploys the class or the class has data.
    fn check_ownership(
        &self,
        existing: &ExistingClass,
        name: &str,
        class: &ProposedClass,
    ) -> Result<()> {
        let owner = &existing.app;
        let app = &self.proposal.app;
        let is_in_use = existing.has_data || existing.is_deployed;
        if owner == app || !is_in_use {
            return Ok(());
        }
        ensure!(
            !self.proposal.is_rollback,
            "`{name}` now belongs to the app `{owner}`, and a rollback does not undo a transfer; \
             deploy with `transferred_from = \"{owner}\"`"
        );
        ensure!(
            class.transferred_from.as_ref() == Some(owner),
            "the class `{name}` belongs to the app `{owner}` in this data directory, so the app \
             `{app}` cannot declare it; pass the directory of `{owner}` to --app, rename the \
             class, use another --data, or transfer the class with \
             `transferred_from = \"{owner}\"` in its table"
        );
        ensure!(
            self.proposal.is_recorded || !existing.is_deployed,
            "`{name}` is deployed, so transfer it with `dormouse deploy`"
        );
        Ok(())
    }

    /// Fails if the app owns a class that has data and that the proposal omits.
    fn check_no_orphaned_data(&self) -> Result<()> {
        let app = &self.proposal.app;
        let names = classes::list_names_with_data(self.db, app)?;
        let Some(name) = names.iter().find(|name| !self.proposal.has_class(name)) else {
            return Ok(());
        };
        if self.proposal.is_rollback {
            bail!("the class `{name}` has data, and the target deployment lacks that class");
        }
        bail!(
            "the class `{name}` has data, and the manifest no longer lists it. Do one of these:\n\
             - list it again, as [classes.{name}]\n\
             - if it has a new name, put `renamed_from = \"{name}\"` in that class's table\n\
             - to transfer it, first deploy the other app with `transferred_from = \"{app}\"`\n\
             - delete its data with `dormouse classes delete {name}`"
        )
    }

    /// Returns instructions for deploying the proposal although it changes an applied step of `class_name`.
    fn describe_override(&self, class_name: &str) -> String {
        let command = if self.proposal.is_rollback {
            "rollback"
        } else {
            "deploy"
        };
        let force_hint =
            format!("if the new text gives the same schema, run `dormouse {command} --force`");
        if self.proposal.is_recorded {
            return force_hint;
        }
        format!(
            "{force_hint}\n- if the data is only for development, run \
             `dormouse classes delete {class_name} --yes`"
        )
    }
}
