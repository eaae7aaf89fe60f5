//! The response types of the admin handlers.

use std::fs::File;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hyper::header;
use serde::Serialize;

use super::error::{AdminError, AdminResult};
use crate::server::body::stream_file;
use crate::server::response::create_json_response;

pub struct Json<T>(pub T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        serde_json::to_vec(&self.0)
            .map(|json| RawJson(json.into()))
            .map_err(AdminError::internal)
            .into_response()
    }
}

/// JSON that is already serialized.
pub struct RawJson(pub Bytes);

impl IntoResponse for RawJson {
    fn into_response(self) -> Response {
        create_json_response(self.0).into_response()
    }
}

/// Streams the SQLite database in `file`.
pub fn create_database_response(file: File) -> AdminResult<Response> {
    let response = hyper::Response::builder()
        .header(header::CONTENT_TYPE, "application/vnd.sqlite3")
        .header(header::CONTENT_LENGTH, file.metadata()?.len())
        .body(stream_file(file.into()))
        .map_err(AdminError::internal)?;
    Ok(response.into_response())
}
