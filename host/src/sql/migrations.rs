//! A class's schema migrations.

use crate::common::schema_hash::{ReplacedSchema, SchemaHash};

#[derive(Clone)]
pub struct MigrationStep {
    /// The schema version that the step produces, from 1.
    pub version: u32,
    pub script: String,
    /// The hash of this step and all earlier steps.
    pub hash: SchemaHash,
}

#[derive(Default)]
pub struct Migrations {
    steps: Vec<MigrationStep>,
    replaced_schemas: Vec<ReplacedSchema>,
}

impl Migrations {
    pub fn new(scripts: &[String], replaced_schemas: Vec<ReplacedSchema>) -> Self {
        let steps = (1..).zip(scripts).zip(SchemaHash::list_prefixes(scripts));
        let steps = steps.map(|((version, script), hash)| MigrationStep {
            version,
            script: script.clone(),
            hash,
        });
        Self {
            steps: steps.collect(),
            replaced_schemas,
        }
    }

    pub fn steps(&self) -> &[MigrationStep] {
        &self.steps
    }

    /// Whether a deployment has changed a step without `--force`, because it found no object that had
    /// applied the step.
    pub fn has_unaccepted_changes(&self) -> bool {
        self.replaced_schemas
            .iter()
            .any(|schema| !schema.is_accepted)
    }

    /// Whether a database with `hash` has applied a step that such a deployment changed.
    pub fn is_outdated(&self, hash: SchemaHash) -> bool {
        self.replaced_schemas.contains(&ReplacedSchema {
            hash,
            is_accepted: false,
        }) && !self.is_compatible(hash)
    }

    /// Whether a database with `hash` has applied these steps, or ones that are declared equivalent.
    pub fn is_compatible(&self, hash: SchemaHash) -> bool {
        self.steps.iter().any(|step| step.hash == hash)
            || self.replaced_schemas.contains(&ReplacedSchema {
                hash,
                is_accepted: true,
            })
    }
}
