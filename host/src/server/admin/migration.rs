//! `POST /admin/classes/{class}/migrate`.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Path, State};
use futures::{StreamExt, stream};

use super::classes::query_object_page;
use super::error::{AdminError, AdminResult};
use super::extract::{Query, SharedBody};
use super::path::Segment;
use super::responses::Json;
use super::state::AdminState;
use crate::api::{MigrateOptions, MigrationReport, PageQuery};
use crate::common::error::ErrorCode;
use crate::common::limits;
use crate::deploy::Deployer;
use crate::object::{Class, Operation};

const PAGE_SIZE: u32 = 256;
const MAX_CONCURRENT_MIGRATIONS: usize = 16;

pub async fn migrate_page(
    State(state): State<AdminState>,
    Path(Segment(class_name)): Path<Segment>,
    Query(options): Query<MigrateOptions>,
    Extension(body): Extension<SharedBody>,
) -> AdminResult<Json<MigrationReport>> {
    let page_query = PageQuery {
        after: options.after.clone(),
        limit: Some(PAGE_SIZE),
        ..PageQuery::default()
    };
    let page = query_object_page(&state, &class_name, page_query).await?;
    let class = &state.objects.classes().get_by_name(&class_name)?;
    let steps = if options.has_steps {
        read_dry_run_steps(&state.deployer, class, &options, &body).await?
    } else {
        class.program.description.migrations.clone().into()
    };
    let mut report = MigrationReport {
        last_name: page.last().map(|object| object.name.clone()),
        object_count: page.len() as u64,
        ..MigrationReport::default()
    };

    let dispatcher = state.objects.dispatcher();
    let mut migrations = Vec::new();
    for object in page {
        let has_pending_steps = object
            .schema_version
            .is_some_and(|schema_version| (schema_version as usize) < steps.len());
        if !has_pending_steps {
            continue;
        }
        let operation = if options.dry_run {
            Operation::TryMigrations(steps.clone())
        } else {
            Operation::Migrate
        };
        migrations.push(async move {
            let result = dispatcher
                .run_operation(class, &object.name, operation)
                .await;
            (object.name, result)
        });
    }
    let mut results = stream::iter(migrations).buffered(MAX_CONCURRENT_MIGRATIONS);
    while let Some((object_name, result)) = results.next().await {
        match result {
            Ok(_) => report.migrated_count += 1,
            Err(error) => report.failures.push((object_name, error.message)),
        }
    }
    Ok(Json(report))
}

/// Parses the steps in `body`. The first page also checks that they change no applied step.
async fn read_dry_run_steps(
    deployer: &Deployer,
    class: &Class,
    options: &MigrateOptions,
    body: &SharedBody,
) -> AdminResult<Arc<[String]>> {
    if !options.dry_run {
        let message = "`has_steps` requires `dry_run`";
        return Err(AdminError::new(ErrorCode::BadRequest, message));
    }
    let json = body.read_to_end(limits::ARGUMENTS_SIZE).await?;
    let steps: Arc<[String]> = serde_json::from_slice(&json).map_err(|error| {
        let message = format!("the body is not a JSON array of steps: {error}");
        AdminError::new(ErrorCode::BadRequest, message)
    })?;
    if options.after.is_none() && !options.force {
        check_applied_steps(deployer, class, steps.clone()).await?;
    }
    Ok(steps)
}

/// Fails if `steps` changes a step that an object of `class` has applied.
async fn check_applied_steps(
    deployer: &Deployer,
    class: &Class,
    steps: Arc<[String]>,
) -> AdminResult<()> {
    let class_id = class.id;
    let query = deployer.query_catalog(move |catalog| catalog.find_changed_step(class_id, &steps));
    let Some(changed_step) = query.await? else {
        return Ok(());
    };
    let hint = "pass --force to test the steps on the other objects";
    let error = changed_step.into_error(&class.name, hint);
    Err(AdminError::new(ErrorCode::Refused, error.to_string()))
}
