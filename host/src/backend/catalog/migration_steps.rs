//! The schema migrations that a class's objects may have applied.
//!
//! An object counts the steps that it has applied, so it would never run a step that changes
//! afterwards. The catalog stores the text of each step to reject such a change. An object may still
//! apply the old text while the deployment is in progress, so the catalog also stores the old hashes.

use anyhow::{Result, anyhow};
use serde::Deserialize;

use super::SqlConnection;
use crate::backend::decode::decode_row;
use crate::common::ids::ClassId;
use crate::common::schema_hash::{ReplacedSchema, SchemaHash};
use crate::common::sql_tokens::is_equivalent;

/// An error message quotes at most this many characters of a step.
const MAX_QUOTED_CHARACTERS: usize = 2000;

/// A step whose text differs from the text that objects have applied.
pub struct ChangedStep {
    /// Step numbers start at 1.
    pub number: u32,
    pub object_count: u64,
    pub applied_text: String,
}

impl ChangedStep {
    /// Returns the error that rejects the change. `override_hint` is the last remedy that it lists.
    pub fn into_error(self, class_name: &str, override_hint: &str) -> anyhow::Error {
        let Self {
            number,
            object_count,
            applied_text,
        } = self;
        let subject = if object_count == 1 {
            "object has"
        } else {
            "objects have"
        };
        anyhow!(
            "migration {number} of `{class_name}` has changed, and {object_count} {subject} already \
             applied it and would never run the new text. Do one of these:\n\
             - restore the step, and put the change in a new step at the end\n\
             - restore the step and, if it fails for some objects, repair their data with \
             `dormouse objects sql --write`\n\
             - {override_hint}\n\
             The step that was applied is:\n{:.MAX_QUOTED_CHARACTERS$}",
            applied_text.trim()
        )
    }
}

#[derive(Deserialize)]
struct ReplacedSchemaColumns {
    hash: i32,
    is_accepted: bool,
}

/// Returns the index of the first step that both lists have and that differs between them.
pub fn find_first_difference(old_steps: &[String], new_steps: &[String]) -> Option<usize> {
    old_steps
        .iter()
        .zip(new_steps)
        .position(|(old_step, new_step)| !is_equivalent(old_step, new_step))
}

pub fn list_steps(db: &dyn SqlConnection, class: ClassId) -> Result<Vec<String>> {
    let query = "SELECT script FROM migration_steps WHERE class = ?1 ORDER BY number";
    db.query_all(query, &[&class])
}

/// Returns the first recorded step that `steps` changes, if any object of `class` has applied it.
pub fn find_changed_step(
    db: &dyn SqlConnection,
    class: ClassId,
    steps: &[String],
) -> Result<Option<ChangedStep>> {
    let mut recorded_steps = list_steps(db, class)?;
    let Some(index) = find_first_difference(&recorded_steps, steps) else {
        return Ok(None);
    };
    let number = index as u32 + 1;
    let query = "SELECT count(*) FROM objects WHERE class = ?1 AND schema_version >= ?2";
    let object_count: u64 = db.query_one(query, &[&class, &number])?;
    if object_count == 0 {
        return Ok(None);
    }
    Ok(Some(ChangedStep {
        number,
        object_count,
        applied_text: recorded_steps.swap_remove(index),
    }))
}

/// Records the `steps` of `deployment_id` again, since `dormouse call` and `dormouse dev` record the steps of
/// undeployed sources. If objects have applied a step from such sources, returns it and records nothing.
pub fn record_deployed_steps(
    db: &dyn SqlConnection,
    deployment_id: Option<i64>,
    class: ClassId,
    steps: &[String],
) -> Result<Option<ChangedStep>> {
    // Another node may have deployed since `deployment_id` was read.
    let query = "SELECT max(deployment) = ?2 FROM deployed_classes WHERE class = ?1";
    let is_current: Option<bool> = db.query_one(query, &[&class, &deployment_id])?;
    if is_current != Some(true) {
        return Ok(None);
    }
    let changed_step = find_changed_step(db, class, steps)?;
    if changed_step.is_none() {
        record_steps(db, class, steps, false)?;
    }
    Ok(changed_step)
}

/// Retains the recorded steps beyond the end of `steps`, since objects may have applied them.
///
/// `is_forced` declares each step that changes now equivalent to its previous text.
pub fn record_steps(
    db: &dyn SqlConnection,
    class: ClassId,
    steps: &[String],
    is_forced: bool,
) -> Result<()> {
    let recorded_steps = list_steps(db, class)?;
    if let Some(index) = find_first_difference(&recorded_steps, steps) {
        if !is_forced {
            // A text that was equivalent to the previous one need not be equivalent to the new one.
            db.execute(
                "UPDATE replaced_schemas SET is_accepted = 0 WHERE class = ?1 AND version > ?2",
                &[&class, &(index as u32)],
            )?;
        }
        let hashes = (1_u32..).zip(SchemaHash::list_prefixes(&recorded_steps));
        for (version, hash) in hashes.skip(index) {
            db.execute(
                "INSERT INTO replaced_schemas VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT (class, hash) DO UPDATE SET is_accepted = ?4",
                &[&class, &i64::from(hash.0), &version, &u32::from(is_forced)],
            )?;
        }
    }
    for (number, script) in (1_u32..).zip(steps) {
        db.execute(
            "INSERT INTO migration_steps VALUES (?1, ?2, ?3) ON CONFLICT (class, number)
             DO UPDATE SET script = ?3 WHERE migration_steps.script <> ?3",
            &[&class, &number, &script.as_bytes()],
        )?;
    }
    Ok(())
}

pub fn list_replaced_schemas(
    db: &dyn SqlConnection,
    class: ClassId,
) -> Result<Vec<ReplacedSchema>> {
    let query = "SELECT hash, is_accepted FROM replaced_schemas WHERE class = ?1 ORDER BY hash";
    db.query_map(query, &[&class], |row| {
        let columns: ReplacedSchemaColumns = decode_row(row)?;
        Ok(ReplacedSchema {
            hash: SchemaHash(columns.hash),
            is_accepted: columns.is_accepted,
        })
    })
}

/// Returns the classes that have migrations but no recorded steps, as in data of format 1.
pub fn list_classes_without_steps(db: &dyn SqlConnection) -> Result<Vec<ClassId>> {
    let query = "
        SELECT id FROM classes WHERE migrations > 0
        AND NOT EXISTS (SELECT 1 FROM migration_steps WHERE class = classes.id)";
    db.query_all(query, &[])
}
