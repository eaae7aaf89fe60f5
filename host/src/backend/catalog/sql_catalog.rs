//! Implements the catalog for any store, by running each operation in a transaction.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::classes::{self, ClassRow};
use super::{
    Catalog, CatalogStore, ChangedStep, ClassTotals, DeadLetter, Deployment, DeploymentSummary,
    ListedObject, PageQuery, Proposal, alarms, dead_letters, deploy, deployments, migration_steps,
    objects, startup,
};
use crate::backend::{Alarm, Content};
use crate::common::ids::{Address, ClassId, ObjectId, SendId};

impl<S: CatalogStore> Catalog for S {
    fn list_current_deployments(&self) -> Result<Vec<Deployment>> {
        self.run_read_transaction(deployments::list_current_deployments)
    }

    fn find_deployment(&self, id: i64) -> Result<Option<Deployment>> {
        self.run_read_transaction(move |db| deployments::find_deployment(db, id))
    }

    fn list_deployment_history(&self) -> Result<Vec<DeploymentSummary>> {
        self.run_read_transaction(deployments::list_versions)
    }

    fn read_content(&self, hash: blake3::Hash) -> Result<Content> {
        // Hashing a large component inside the transaction would occupy a connection.
        let bytes = self.run_read_transaction(move |db| deployments::read_content(db, hash))?;
        deployments::verify_content(bytes, hash)
    }

    fn deploy(&self, proposal: &Proposal) -> Result<Deployment> {
        self.run_write_transaction(|db| deploy::apply_proposal(db, proposal))
    }

    fn find_superseding_deployment(&self, proposal: &Proposal, node: &str) -> Result<Option<i64>> {
        self.run_write_transaction(|db| {
            let Some(current) = startup::find_superseding_deployment(db, proposal, node)? else {
                return Ok(None);
            };
            startup::record_startup(db, proposal, node)?;
            Ok(current.id)
        })
    }

    fn list_migration_steps(&self, class: ClassId) -> Result<Vec<String>> {
        self.run_read_transaction(move |db| migration_steps::list_steps(db, class))
    }

    fn find_changed_step(&self, class: ClassId, steps: &[String]) -> Result<Option<ChangedStep>> {
        let steps = steps.to_vec();
        self.run_read_transaction(move |db| migration_steps::find_changed_step(db, class, &steps))
    }

    fn list_classes_without_steps(&self) -> Result<Vec<ClassId>> {
        self.run_read_transaction(migration_steps::list_classes_without_steps)
    }

    fn record_deployed_steps(
        &self,
        deployment_id: Option<i64>,
        class: ClassId,
        steps: &[String],
    ) -> Result<Option<ChangedStep>> {
        self.run_write_transaction(|db| {
            migration_steps::record_deployed_steps(db, deployment_id, class, steps)
        })
    }

    fn allow_schema_version(&self, class: ClassId, version: u32, is_forced: bool) -> Result<bool> {
        self.run_write_transaction(|db| {
            if is_forced {
                classes::raise_max_schema_version(db, class, version)?;
            }
            classes::is_schema_version_allowed(db, class, version)
        })
    }

    fn list_classes(&self) -> Result<Vec<ClassRow>> {
        self.run_read_transaction(classes::list_classes)
    }

    fn list_former_names(&self) -> Result<Vec<(String, ClassId)>> {
        self.run_read_transaction(classes::list_former_names)
    }

    fn delete_class(&self, class: ClassId) -> Result<()> {
        self.run_write_transaction(|db| classes::delete_class(db, class))
    }

    fn compute_totals(&self, class: ClassId) -> Result<ClassTotals> {
        self.run_read_transaction(move |db| objects::compute_totals(db, class))
    }

    fn list_objects(&self, class: ClassId, page: &PageQuery) -> Result<Vec<ListedObject>> {
        let page = page.clone();
        self.run_read_transaction(move |db| objects::list_objects(db, class, &page))
    }

    fn list_failing_alarms(&self, max_count: u32) -> Result<Vec<(Address, Alarm)>> {
        self.run_read_transaction(move |db| alarms::list_failing_alarms(db, max_count))
    }

    fn list_computed_alarms(
        &self,
        after: &(ObjectId, Arc<str>),
        max_count: u32,
    ) -> Result<Vec<(ObjectId, Alarm)>> {
        let (object, schedule) = after.clone();
        self.run_read_transaction(move |db| {
            alarms::list_computed_alarms(db, &object, &schedule, max_count)
        })
    }

    fn list_dead_letters(&self, first_id: SendId, max_count: u32) -> Result<Vec<DeadLetter>> {
        self.run_read_transaction(move |db| {
            dead_letters::list_dead_letters(db, first_id, max_count)
        })
    }

    fn resolve_dead_letter(&self, id: SendId, should_retry: bool) -> Result<bool> {
        self.run_write_transaction(|db| {
            if should_retry {
                dead_letters::requeue_dead_letter(db, id)
            } else {
                dead_letters::delete_dead_letter(db, id)
            }
        })
    }

    fn write_snapshot(&self, path: &Path) -> Result<()> {
        self.export_data_file(path)
    }
}
