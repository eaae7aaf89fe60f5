//! The rows of deployments, and of the components and static files that they refer to.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{SqlConnection, classes, migration_steps};
use crate::backend::Content;
use crate::backend::columns::HashColumn;
use crate::common::ids::ClassId;
use crate::common::schema_hash::ReplacedSchema;

/// One version of an app.
#[derive(Clone, Debug)]
pub struct Deployment {
    /// `None` for code that is served without being recorded as a deployment.
    pub id: Option<i64>,
    pub app: String,
    /// The text of the app's `dormouse.toml`.
    pub manifest: String,
    /// The app's classes, ordered by name.
    pub classes: Vec<DeployedClass>,
    /// Pairs of a static file's path and its hash, ordered by path.
    pub files: Vec<(String, blake3::Hash)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeployedClass {
    pub id: ClassId,
    /// The name in the deployment's manifest. The class may have been renamed since.
    pub name: String,
    pub component: blake3::Hash,
    /// The class's current list of replaced schemas, even in an earlier deployment.
    pub replaced_schemas: Vec<ReplacedSchema>,
}

/// The summary of a deployment in the deployment history.
#[derive(Serialize, Deserialize)]
pub struct DeploymentSummary {
    pub id: i64,
    pub app: String,
    /// The time of the deployment, in Unix milliseconds.
    pub created: u64,
    pub classes: Vec<String>,
    pub current: bool,
}

#[derive(Deserialize)]
struct DeploymentColumns {
    app: String,
    manifest: String,
}

#[derive(Deserialize)]
struct DeployedClassColumns {
    class: ClassId,
    name: String,
    component: HashColumn,
}

#[derive(Deserialize)]
struct DeployedFileColumns {
    path: String,
    content: HashColumn,
}

#[derive(Deserialize)]
struct VersionColumns {
    id: i64,
    app: String,
    created: u64,
    is_current: bool,
}

pub fn find_deployment(db: &dyn SqlConnection, id: i64) -> Result<Option<Deployment>> {
    let query = "SELECT app, manifest FROM deployments WHERE id = ?1";
    let Some(row) = db.query_optional::<DeploymentColumns>(query, &[&id])? else {
        return Ok(None);
    };
    Ok(Some(Deployment {
        id: Some(id),
        app: row.app,
        manifest: row.manifest,
        classes: list_deployed_classes(db, id)?,
        files: list_deployed_files(db, id)?,
    }))
}

fn list_deployed_classes(db: &dyn SqlConnection, deployment_id: i64) -> Result<Vec<DeployedClass>> {
    let query =
        "SELECT class, name, component FROM deployed_classes WHERE deployment = ?1 ORDER BY name";
    let mut classes = Vec::new();
    for row in db.query_all::<DeployedClassColumns>(query, &[&deployment_id])? {
        classes.push(DeployedClass {
            id: row.class,
            name: row.name,
            component: row.component.into(),
            replaced_schemas: migration_steps::list_replaced_schemas(db, row.class)?,
        });
    }
    Ok(classes)
}

fn list_deployed_files(
    db: &dyn SqlConnection,
    deployment_id: i64,
) -> Result<Vec<(String, blake3::Hash)>> {
    let query = "SELECT path, content FROM deployed_files WHERE deployment = ?1 ORDER BY path";
    let rows: Vec<DeployedFileColumns> = db.query_all(query, &[&deployment_id])?;
    Ok(rows
        .into_iter()
        .map(|row| (row.path, row.content.into()))
        .collect())
}

/// Returns the newest deployment of `app`, with all of the classes that it was deployed with.
pub fn find_latest_deployment(db: &dyn SqlConnection, app: &str) -> Result<Option<Deployment>> {
    let query = "SELECT max(id) FROM deployments WHERE app = ?1";
    match db.query_one(query, &[&app])? {
        Some(id) => find_deployment(db, id),
        None => Ok(None),
    }
}

/// Returns the ids of the deployments of `app`, newest first.
pub fn list_deployment_ids(db: &dyn SqlConnection, app: &str) -> Result<Vec<i64>> {
    let query = "SELECT id FROM deployments WHERE app = ?1 ORDER BY id DESC";
    db.query_all(query, &[&app])
}

/// Returns the newest deployment of each app, with only the classes that the app still owns under the
/// deployed name. Omits a deployment that has no such class.
pub fn list_current_deployments(db: &dyn SqlConnection) -> Result<Vec<Deployment>> {
    let class_rows = classes::list_classes(db)?;
    let mut deployments = Vec::new();
    for id in db.query_all("SELECT max(id) FROM deployments GROUP BY app", &[])? {
        let Some(mut deployment) = find_deployment(db, id)? else {
            continue;
        };
        deployment.classes.retain(|class| {
            class_rows.iter().any(|row| {
                row.id == class.id && row.app == deployment.app && row.name == class.name
            })
        });
        if !deployment.classes.is_empty() {
            deployments.push(deployment);
        }
    }
    Ok(deployments)
}

pub fn list_versions(db: &dyn SqlConnection) -> Result<Vec<DeploymentSummary>> {
    let version_query = "
        SELECT id, app, created, id = max(id) OVER (PARTITION BY app) AS is_current
        FROM deployments ORDER BY id DESC";
    let class_query = "SELECT name FROM deployed_classes WHERE deployment = ?1 ORDER BY name";
    let mut versions = Vec::new();
    for row in db.query_all::<VersionColumns>(version_query, &[])? {
        versions.push(DeploymentSummary {
            id: row.id,
            app: row.app,
            created: row.created,
            classes: db.query_all(class_query, &[&row.id])?,
            current: row.is_current,
        });
    }
    Ok(versions)
}

/// Returns the id of the new row.
pub fn insert_deployment(db: &dyn SqlConnection, deployment: &Deployment) -> Result<i64> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64;
    let id: i64 = db.query_one(
        "INSERT INTO deployments (app, created, manifest) VALUES (?1, ?2, ?3) RETURNING id",
        &[&deployment.app, &now, &deployment.manifest],
    )?;
    for class in &deployment.classes {
        db.execute(
            "INSERT INTO deployed_classes VALUES (?1, ?2, ?3, ?4)",
            &[&id, &class.id, &class.name, &class.component],
        )?;
    }
    for (path, hash) in &deployment.files {
        db.execute(
            "INSERT INTO deployed_files VALUES (?1, ?2, ?3)",
            &[&id, path, hash],
        )?;
    }
    Ok(id)
}

/// Also overwrites a stored copy of `content` that is corrupt.
pub fn store_content(db: &dyn SqlConnection, content: &Content) -> Result<()> {
    let statement = "
        INSERT INTO contents VALUES (?1, ?2)
        ON CONFLICT (hash) DO UPDATE SET bytes = ?2 WHERE contents.bytes <> ?2";
    let bytes: &[u8] = &content.bytes;
    db.execute(statement, &[&content.hash, &bytes])
}

/// Returns the bytes that are stored under `hash`, without verifying them.
pub fn read_content(db: &dyn SqlConnection, hash: blake3::Hash) -> Result<Vec<u8>> {
    let bytes: ByteBuf = db.query_one("SELECT bytes FROM contents WHERE hash = ?1", &[&hash])?;
    Ok(bytes.into_vec())
}

pub fn verify_content(bytes: Vec<u8>, expected_hash: blake3::Hash) -> Result<Content> {
    let content = Content::new(bytes.into());
    ensure!(
        content.hash == expected_hash,
        "the stored component or file {expected_hash} does not match its hash; deploy the app \
         again, or restore a backup"
    );
    Ok(content)
}
