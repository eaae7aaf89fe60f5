//! The query parameters of the admin endpoints.
//!
//! A host rejects unknown parameters, so flags that older hosts lack are serialized only when true.

use std::ops::Not;

use serde::{Deserialize, Serialize};

/// `POST /admin/deployments`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeployOptions {
    #[serde(default)]
    pub force: bool,
}

/// `POST /admin/rollback`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RollbackOptions {
    pub app: String,
    /// `None` selects the app's previous deployment.
    #[serde(rename = "to")]
    pub deployment_id: Option<i64>,
    #[serde(default)]
    pub force: bool,
}

/// `POST /admin/classes/{class}/migrate`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MigrateOptions {
    /// The last object name of the previous page.
    pub after: Option<String>,
    #[serde(default)]
    pub dry_run: bool,
    /// Whether the body is a JSON array of steps to run instead of the deployed steps. Requires
    /// `dry_run`.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_steps: bool,
    /// Allows the steps in the body to differ from steps that objects have already applied.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub force: bool,
}

/// `GET`, `PUT` and `DELETE /admin/objects/{class}/{name}/key`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyOptions {
    pub key: String,
}

/// `POST /admin/objects/{class}/{name}/retry-alarm` and `…/discard-alarm`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AlarmOptions {
    /// `None` selects the object's alarm.
    pub schedule: Option<String>,
}

/// `POST /admin/objects/{class}/{name}/evict`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EvictOptions {
    /// Interrupts the calls in flight instead of draining them.
    #[serde(default)]
    pub now: bool,
}

/// `PUT /admin/objects/{class}/{name}/import`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImportOptions {
    pub schema_version: Option<u32>,
    #[serde(default)]
    pub overwrite: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub force: bool,
}

/// `POST /admin/objects/{class}/{name}/sql`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SqlOptions {
    #[serde(default)]
    pub write: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub create: bool,
}

/// `GET /admin/sends`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SendOptions {
    /// The last send id of the previous page.
    pub after: Option<i64>,
}

/// `GET /admin/logs`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogOptions {
    pub class: Option<String>,
    pub name: Option<String>,
    #[serde(default)]
    pub follow: bool,
}
