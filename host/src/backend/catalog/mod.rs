//! Apps, classes and deployments, and the queries over all objects that an operator needs.
//!
//! The SQL in this module is written once, and is valid in both SQLite and PostgreSQL.

mod alarms;
mod classes;
mod dead_letters;
mod deploy;
mod deployments;
mod interface;
mod migration_steps;
mod objects;
mod proposal;
mod sql_catalog;
mod startup;
mod store;

pub use self::dead_letters::DeadLetter;
pub use self::deployments::{DeployedClass, Deployment, DeploymentSummary};
pub use self::interface::Catalog;
pub use self::migration_steps::{ChangedStep, find_first_difference};
pub use self::objects::{ClassTotals, ListedObject, PageQuery};
pub use self::proposal::{Proposal, ProposedClass};
pub use self::store::{CatalogStore, RowVisitor, SqlConnection};
