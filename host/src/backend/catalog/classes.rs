//! The rows of classes and their former names. Objects are stored under a class's id, so no statement
//! here writes an object's rows.

use anyhow::Result;
use serde::Deserialize;

use super::SqlConnection;
use crate::common::ids::ClassId;

/// An SQL expression over a row of `classes`: whether the class has an object or an undelivered send.
const HAS_DATA: &str = "(EXISTS (SELECT 1 FROM objects WHERE class = classes.id)
    OR EXISTS (SELECT 1 FROM sends
        WHERE state IN ('waiting', 'parked') AND to_class = classes.name))";

/// The predicates of the two partial indexes on `sends`, which together cover every send.
const SEND_INDEX_PREDICATES: [&str; 2] = ["state IN ('waiting', 'parked')", "state <> 'waiting'"];

#[derive(Deserialize)]
pub struct ClassRow {
    pub id: ClassId,
    pub name: String,
    pub app: String,
    pub has_data: bool,
}

/// The stored state of a class that determines whether a deployment may claim it.
#[derive(Deserialize)]
pub struct ExistingClass {
    pub id: ClassId,
    pub app: String,
    /// The highest schema version that an object of the class can have.
    pub max_schema_version: u32,
    pub has_data: bool,
    /// Whether the class is in the current deployment of `app`.
    pub is_deployed: bool,
}

#[derive(Deserialize)]
struct FormerNameColumns {
    name: String,
    class: ClassId,
}

pub fn list_classes(db: &dyn SqlConnection) -> Result<Vec<ClassRow>> {
    let query = format!("SELECT id, name, app, {HAS_DATA} AS has_data FROM classes ORDER BY name");
    db.query_all(&query, &[])
}

/// Returns the names of the classes of `app` that have data.
pub fn list_names_with_data(db: &dyn SqlConnection, app: &str) -> Result<Vec<String>> {
    let query = format!("SELECT name FROM classes WHERE app = ?1 AND {HAS_DATA}");
    db.query_all(&query, &[&app])
}

pub fn find_class(db: &dyn SqlConnection, name: &str) -> Result<Option<ExistingClass>> {
    let query = format!(
        "SELECT id, app, migrations AS max_schema_version, {HAS_DATA} AS has_data,
             EXISTS (SELECT 1 FROM deployed_classes WHERE class = classes.id
                 AND deployment = (SELECT max(id) FROM deployments WHERE app = classes.app))
                 AS is_deployed
         FROM classes WHERE name = ?1"
    );
    db.query_optional(&query, &[&name])
}

pub fn insert_class(
    db: &dyn SqlConnection,
    name: &str,
    app: &str,
    max_schema_version: u32,
) -> Result<ClassId> {
    let statement = "INSERT INTO classes (name, app, migrations) VALUES (?1, ?2, ?3) RETURNING id";
    db.query_one(statement, &[&name, &app, &max_schema_version])
}

pub fn update_class(
    db: &dyn SqlConnection,
    class: ClassId,
    app: &str,
    max_schema_version: u32,
) -> Result<()> {
    let statement = "UPDATE classes SET app = ?1, migrations = ?2 WHERE id = ?3";
    db.execute(statement, &[&app, &max_schema_version, &class])
}

/// Also records `old_name` as a former name, and readdresses the sends to it.
pub fn rename_class(
    db: &dyn SqlConnection,
    class: ClassId,
    old_name: &str,
    new_name: &str,
) -> Result<()> {
    db.execute(
        "UPDATE classes SET name = ?1 WHERE id = ?2",
        &[&new_name, &class],
    )?;
    db.execute(
        "INSERT INTO former_names VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET class = ?2",
        &[&old_name, &class],
    )?;
    for predicate in SEND_INDEX_PREDICATES {
        let statement =
            format!("UPDATE sends SET to_class = ?1 WHERE to_class = ?2 AND {predicate}");
        db.execute(&statement, &[&new_name, &old_name])?;
    }
    Ok(())
}

/// Deletes the sends to `class`. The sends from its objects are still delivered.
pub fn delete_class(db: &dyn SqlConnection, class: ClassId) -> Result<()> {
    for predicate in SEND_INDEX_PREDICATES {
        let statement = format!(
            "DELETE FROM sends
             WHERE to_class = (SELECT name FROM classes WHERE id = ?1) AND {predicate}"
        );
        db.execute(&statement, &[&class])?;
    }
    for statement in [
        "DELETE FROM former_names WHERE class = ?1",
        "DELETE FROM migration_steps WHERE class = ?1",
        "DELETE FROM replaced_schemas WHERE class = ?1",
        "DELETE FROM classes WHERE id = ?1",
        "INSERT INTO deleted_classes VALUES (?1) ON CONFLICT DO NOTHING",
    ] {
        db.execute(statement, &[&class])?;
    }
    Ok(())
}

pub fn list_former_names(db: &dyn SqlConnection) -> Result<Vec<(String, ClassId)>> {
    let rows: Vec<FormerNameColumns> = db.query_all("SELECT name, class FROM former_names", &[])?;
    Ok(rows.into_iter().map(|row| (row.name, row.class)).collect())
}

/// Returns the current name of the class that was called `former_name`.
pub fn resolve_former_name(db: &dyn SqlConnection, former_name: &str) -> Result<Option<String>> {
    let query = "
        SELECT classes.name FROM former_names JOIN classes ON id = class
        WHERE former_names.name = ?1";
    db.query_optional(query, &[&former_name])
}

pub fn delete_former_name(db: &dyn SqlConnection, name: &str) -> Result<()> {
    db.execute("DELETE FROM former_names WHERE name = ?1", &[&name])
}

/// Returns the highest schema version of any stored object of `class`.
pub fn get_applied_schema_version(db: &dyn SqlConnection, class: ClassId) -> Result<u32> {
    let query = "SELECT coalesce(max(schema_version), 0) FROM objects WHERE class = ?1";
    db.query_one(query, &[&class])
}

pub fn raise_max_schema_version(
    db: &dyn SqlConnection,
    class: ClassId,
    version: u32,
) -> Result<()> {
    let statement = "UPDATE classes SET migrations = ?2 WHERE id = ?1 AND migrations < ?2";
    db.execute(statement, &[&class, &version])
}

pub fn is_schema_version_allowed(
    db: &dyn SqlConnection,
    class: ClassId,
    version: u32,
) -> Result<bool> {
    let query = "SELECT migrations >= ?2 FROM classes WHERE id = ?1";
    db.query_one(query, &[&class, &version])
}
