//! The endpoints under `/admin/objects/{class}/{name}/`.

use std::fs::File;

use anyhow::{Context, Result};
use axum::Extension;
use axum::response::Response;
use tokio::task::spawn_blocking;

use super::error::{AdminError, AdminResult};
use super::extract::{Query, SharedBody};
use super::object_target::ObjectTarget;
use super::responses::{Json, RawJson, create_database_response};
use crate::api::{AlarmOptions, EvictOptions, KeyOptions, PageQuery, SqlOptions};
use crate::common::error::ErrorCode;
use crate::common::limits;
use crate::common::temporary::TemporaryDirectory;
use crate::object::{DrainMode, Operation};
use crate::storage::readable;

const BYTE_ORDER_MARK: char = '\u{feff}';

pub async fn show_object(Extension(target): Extension<ObjectTarget>) -> AdminResult<RawJson> {
    target.run_operation(Operation::Show).await
}

pub async fn delete_object(Extension(target): Extension<ObjectTarget>) -> AdminResult<RawJson> {
    target.run_operation(Operation::DeleteObject).await
}

/// Returns whether the object was awake.
pub async fn evict_object(
    Extension(target): Extension<ObjectTarget>,
    Query(options): Query<EvictOptions>,
) -> Json<bool> {
    let mode = if options.now {
        DrainMode::Immediate
    } else {
        DrainMode::Graceful
    };
    let was_awake = target
        .objects
        .evict_object(&target.class, &target.name, mode);
    Json(was_awake)
}

pub async fn export_object(Extension(target): Extension<ObjectTarget>) -> AdminResult<Response> {
    let directory = TemporaryDirectory::create_in(&target.class.database_config.scratch_directory)?;
    let path = directory.path().join("export");
    target
        .run_operation(Operation::Export(path.clone()))
        .await?;
    create_database_response(File::open(path)?)
}

pub async fn list_keys(
    Extension(target): Extension<ObjectTarget>,
    Query(page_query): Query<PageQuery>,
) -> AdminResult<RawJson> {
    target.run_operation(Operation::ListKeys(page_query)).await
}

pub async fn get_key(
    Extension(target): Extension<ObjectTarget>,
    Query(options): Query<KeyOptions>,
) -> AdminResult<RawJson> {
    target.run_operation(Operation::GetKey(options.key)).await
}

pub async fn put_key(
    Extension(target): Extension<ObjectTarget>,
    Query(options): Query<KeyOptions>,
    Extension(body): Extension<SharedBody>,
) -> AdminResult<RawJson> {
    let json = body.read_to_end(limits::ARGUMENTS_SIZE).await?;
    let value = spawn_blocking(move || encode_value(&json))
        .await?
        .map_err(|cause| {
            AdminError::new(ErrorCode::BadRequest, format!("invalid value: {cause:#}"))
        })?;
    let operation = Operation::PutKey(options.key, value.into());
    target.run_operation(operation).await
}

pub async fn delete_key(
    Extension(target): Extension<ObjectTarget>,
    Query(options): Query<KeyOptions>,
) -> AdminResult<RawJson> {
    let operation = Operation::DeleteKey(options.key);
    target.run_operation(operation).await
}

pub async fn run_sql(
    Extension(target): Extension<ObjectTarget>,
    Query(options): Query<SqlOptions>,
    Extension(body): Extension<SharedBody>,
) -> AdminResult<RawJson> {
    let bytes = body.read_to_end(limits::ARGUMENTS_SIZE).await?;
    let text = String::from_utf8(bytes.into())
        .map_err(|_| AdminError::new(ErrorCode::BadRequest, "the SQL is not UTF-8"))?;
    let operation = Operation::Sql {
        text,
        write: options.write,
        create: options.create,
    };
    target.run_operation(operation).await
}

pub async fn retry_alarm(
    Extension(target): Extension<ObjectTarget>,
    Query(options): Query<AlarmOptions>,
) -> AdminResult<RawJson> {
    let operation = Operation::RetryAlarm(options.schedule);
    target.run_operation(operation).await
}

pub async fn discard_alarm(
    Extension(target): Extension<ObjectTarget>,
    Query(options): Query<AlarmOptions>,
) -> AdminResult<RawJson> {
    let operation = Operation::DiscardAlarm(options.schedule);
    target.run_operation(operation).await
}

/// Converts `json` to the storage encoding of values.
fn encode_value(json: &[u8]) -> Result<Vec<u8>> {
    let json = str::from_utf8(json).context("the body is not JSON")?;
    readable::from_json(json.trim_start_matches(BYTE_ORDER_MARK))
}
