//! `GET /admin/backup`.

use std::fs::File;

use axum::extract::State;
use axum::response::Response;

use super::error::AdminResult;
use super::responses::create_database_response;
use super::state::AdminState;
use crate::backend::backup_file;
use crate::common::temporary::TemporaryDirectory;

pub async fn create_backup(State(state): State<AdminState>) -> AdminResult<Response> {
    let directory = TemporaryDirectory::create_in(&state.objects.services().scratch_directory)?;
    let file = state
        .deployer
        .query_catalog(move |catalog| {
            let path = directory.path().join("backup");
            catalog.write_snapshot(&path)?;
            backup_file::append_trailer(&path)?;
            Ok(File::open(path)?)
        })
        .await?;
    create_database_response(file)
}
