//! `PUT /admin/objects/{class}/{name}/import`.

use anyhow::anyhow;
use axum::Extension;
use axum::extract::State;
use bytesize::ByteSize;
use tokio::fs::File;
use tokio::task::spawn_blocking;

use super::error::AdminResult;
use super::extract::{Query, SharedBody};
use super::object_target::ObjectTarget;
use super::responses::RawJson;
use super::state::AdminState;
use crate::api::ImportOptions;
use crate::common::limits::{self, SizeLimit};
use crate::common::temporary::TemporaryDirectory;
use crate::deploy::Deployer;
use crate::object::{Class, Operation};
use crate::storage::Import;

pub async fn import_object(
    State(state): State<AdminState>,
    Extension(target): Extension<ObjectTarget>,
    Query(options): Query<ImportOptions>,
    Extension(body): Extension<SharedBody>,
) -> AdminResult<RawJson> {
    let former_names = state
        .objects
        .classes()
        .get_snapshot()
        .list_former_names(&target.class);
    let import = receive_file(&target.class, former_names, &options, &body).await?;
    check_schema_version(
        &state.deployer,
        &target.class,
        import.schema_version(),
        &options,
    )
    .await?;
    let operation = Operation::Import {
        import,
        overwrite: options.overwrite,
    };
    target.run_operation(operation).await
}

/// Saves `body` to a temporary file, and validates that file.
async fn receive_file(
    class: &Class,
    former_names: Vec<String>,
    options: &ImportOptions,
    body: &SharedBody,
) -> AdminResult<Import> {
    let config = class.database_config.clone();
    let directory = TemporaryDirectory::create_in(&config.scratch_directory)?;
    let path = directory.path().join("import");
    // The file may exceed the storage limit because of free pages or a larger page size.
    let max_size = ByteSize(limits::get_migration_size_limit(config.limits.storage.0));
    let limit = SizeLimit::new(
        "a file to import, four times the `storage` limit,",
        max_size,
    );
    let file = File::create(&path).await?;
    body.lock().await.save_to(file, limit).await?;

    let class_name = class.name.clone();
    let schema_version = options.schema_version;
    let force = options.force;
    let validate_file = move || {
        Import::validate_file(
            directory,
            &path,
            schema_version,
            force,
            &class_name,
            &former_names,
            &config,
        )
    };
    let result = spawn_blocking(validate_file).await?;
    Ok(result.map_err(|cause| Import::create_rejection_error(&cause))?)
}

/// Rejects a `schema_version` beyond the steps of `class`, unless the catalog allows that version.
async fn check_schema_version(
    deployer: &Deployer,
    class: &Class,
    schema_version: u32,
    options: &ImportOptions,
) -> AdminResult<()> {
    let step_count = class.database_config.get_schema_version();
    if schema_version <= step_count {
        return Ok(());
    }
    let class_id = class.id;
    let force = options.force;
    let is_allowed = deployer
        .query_catalog(move |catalog| catalog.allow_schema_version(class_id, schema_version, force))
        .await?;
    if is_allowed {
        return Ok(());
    }
    let cause = anyhow!(
        "its schema version is {schema_version}, and the class has only {step_count} migrations; \
         pass --force if the class is compatible with its tables"
    );
    Err(Import::create_rejection_error(&cause).into())
}
