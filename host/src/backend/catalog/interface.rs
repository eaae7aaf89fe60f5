//! The operations of the catalog.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::classes::ClassRow;
use super::{
    ChangedStep, ClassTotals, DeadLetter, Deployment, DeploymentSummary, ListedObject, PageQuery,
    Proposal,
};
use crate::backend::{Alarm, Content};
use crate::common::ids::{Address, ClassId, ObjectId, SendId};

/// Every method blocks. A method that writes does so in one durable transaction.
pub trait Catalog: Send + Sync {
    /// Returns the current deployment of every app, without the classes that have since been deleted,
    /// renamed or transferred.
    fn list_current_deployments(&self) -> Result<Vec<Deployment>>;

    fn find_deployment(&self, id: i64) -> Result<Option<Deployment>>;

    /// Returns a summary of every deployment, newest first.
    fn list_deployment_history(&self) -> Result<Vec<DeploymentSummary>>;

    /// Returns a deployed component or static file. Fails if the stored bytes do not match `hash`.
    fn read_content(&self, hash: blake3::Hash) -> Result<Content>;

    /// Assigns the classes of `proposal` to its app. Fails if that would take a class from another app
    /// or orphan a class's data.
    fn deploy(&self, proposal: &Proposal) -> Result<Deployment>;

    /// If `node` has started with the app of `proposal` before and another deployment has followed,
    /// returns the id of the current deployment, which has to remain current.
    fn find_superseding_deployment(&self, proposal: &Proposal, node: &str) -> Result<Option<i64>>;

    /// Returns the text of the schema migrations that objects of `class` may have applied.
    fn list_migration_steps(&self, class: ClassId) -> Result<Vec<String>>;

    /// Returns the first schema migration that `steps` changes, if objects of `class` have applied it.
    fn find_changed_step(&self, class: ClassId, steps: &[String]) -> Result<Option<ChangedStep>>;

    /// Returns the classes whose schema migrations have not been recorded, as in data of format 1.
    fn list_classes_without_steps(&self) -> Result<Vec<ClassId>>;

    /// Records the `steps` that `class` has in `deployment_id`. If objects have applied a different text of
    /// a step, returns that step and records nothing.
    fn record_deployed_steps(
        &self,
        deployment_id: Option<i64>,
        class: ClassId,
        steps: &[String],
    ) -> Result<Option<ChangedStep>>;

    /// Returns whether an object of `class` may be imported with a schema `version` that the deployed
    /// code lacks. It may if a deployment of that code was forced over `version`, or if `is_forced`.
    fn allow_schema_version(&self, class: ClassId, version: u32, is_forced: bool) -> Result<bool>;

    /// Returns all classes, ordered by name.
    fn list_classes(&self) -> Result<Vec<ClassRow>>;

    /// Returns the names that classes had before they were renamed.
    fn list_former_names(&self) -> Result<Vec<(String, ClassId)>>;

    /// Frees the name of `class` immediately, while later commits reclaim its rows. No object of `class`
    /// may be running.
    fn delete_class(&self, class: ClassId) -> Result<()>;

    /// Returns the number and total size of the objects of `class`. It scans all of their `objects` rows.
    fn compute_totals(&self, class: ClassId) -> Result<ClassTotals>;

    /// Returns one `page` of the objects of `class`, ordered by name.
    fn list_objects(&self, class: ClassId, page: &PageQuery) -> Result<Vec<ListedObject>>;

    /// Returns the `max_count` alarms with the most failures, each with its object's address.
    fn list_failing_alarms(&self, max_count: u32) -> Result<Vec<(Address, Alarm)>>;

    /// Returns up to `max_count` schedules and failing alarms, whose due times the host has computed.
    /// They are ordered by object and schedule name, and start after `after`.
    fn list_computed_alarms(
        &self,
        after: &(ObjectId, Arc<str>),
        max_count: u32,
    ) -> Result<Vec<(ObjectId, Alarm)>>;

    /// Returns up to `max_count` failed or parked sends, ordered by id and starting at `first_id`.
    fn list_dead_letters(&self, first_id: SendId, max_count: u32) -> Result<Vec<DeadLetter>>;

    /// Requeues the send `id` if `should_retry`, and otherwise deletes it. Returns `false`, and changes
    /// nothing, if the send is neither failed nor parked.
    fn resolve_dead_letter(&self, id: SendId, should_retry: bool) -> Result<bool>;

    /// Writes a consistent snapshot of all data to a new SQLite data file at `path`.
    fn write_snapshot(&self, path: &Path) -> Result<()>;
}
