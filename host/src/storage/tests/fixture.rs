//! The setup that the property tests share.

use std::sync::Arc;

use bytesize::ByteSize;

use crate::backend::{Backend, Changes, Garbage, Sqlite};
use crate::common::clock::Clock;
use crate::common::ids::{ClassId, ObjectId};
use crate::common::limits::Limits;
use crate::sql::{DatabaseConfig, Migrations};
use crate::storage::{Storage, StorageSettings};

pub fn create_config(quota_bytes: u64, migrations: &[&str]) -> DatabaseConfig {
    let scripts: Vec<_> = migrations.iter().map(ToString::to_string).collect();
    DatabaseConfig {
        migrations: Migrations::new(&scripts, Vec::new()),
        limits: Limits {
            storage: ByteSize(quota_bytes),
            ..Limits::default()
        },
        clock: Clock::system(),
        scratch_directory: std::env::temp_dir(),
    }
}

pub async fn load_storage(backend: &Arc<Sqlite>, name: &str, config: DatabaseConfig) -> Storage {
    let object = ObjectId {
        class: ClassId(1),
        name: name.into(),
    };
    let loaded = backend.load_object(object.clone()).await.unwrap();
    let settings = StorageSettings::MINIMAL;
    Storage::with_settings(backend.clone(), object, loaded, Arc::new(config), settings)
}

/// Merges `turns` into one commit, as the committer does, and reclaims all garbage.
pub fn commit_merged_turns(backend: &Sqlite, turns: impl Iterator<Item = Changes>) {
    let mut merged = turns.reduce(|mut earlier, later| {
        earlier.append(later);
        earlier
    });
    if let Some(changes) = &mut merged {
        changes.deduplicate_writes();
    }
    while backend.commit(merged.take().as_slice()).unwrap() == Garbage::Remains {}
}
