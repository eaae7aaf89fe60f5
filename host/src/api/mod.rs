//! The requests and responses of the admin API, which `server` and `cli` share.
//!
//! `docs/http.md` lists the endpoints. Field names are part of the HTTP API.

mod requests;
mod responses;

pub use self::requests::{
    AlarmOptions, DeployOptions, EvictOptions, ImportOptions, KeyOptions, LogOptions,
    MigrateOptions, RollbackOptions, SendOptions, SqlOptions,
};
pub use self::responses::{FailingAlarm, MigrationReport, ServedClass, StoredClass};
pub use crate::backend::{DeadLetter, DeploymentSummary, ListedObject, PageQuery};
pub use crate::cluster::NodeSummary;
pub use crate::common::ids::Address;
pub use crate::common::logs::LogRecord;
pub use crate::object::{KeySummary, ObjectSummary};
pub use crate::storage::operator_sql::Table;
