//! Serves the static files of a deployment.

use hyper::{StatusCode, header};

use super::exchange::Exchange;
use super::response::Response;
use crate::backend::Content;
use crate::common::body::Body;
use crate::site::{Route, Site};

const INDEX_FILE_NAME: &str = "index.html";

/// Returns `None` if `decoded_path` matches no file. The lookup is in the deployment's map of files
/// and not in a file system, so path traversal is impossible.
pub fn serve_static_file(
    site: &Site,
    route: &Route,
    decoded_path: &str,
    exchange: &Exchange,
) -> Option<Response> {
    let directory = route.static_directory.as_ref()?;
    let mut file_name = format!("{directory}{}", &decoded_path[route.path.len()..]);
    if decoded_path.ends_with('/') {
        file_name += INDEX_FILE_NAME;
    }
    if let Some(content) = site.files.get(&file_name) {
        return create_file_response(&file_name, content, exchange);
    }
    let index_file_name = file_name + "/" + INDEX_FILE_NAME;
    if site.files.contains_key(&index_file_name) {
        return create_directory_redirect(exchange);
    }
    None
}

/// Appends a slash to the path, so that the relative links of the index page resolve correctly.
fn create_directory_redirect(exchange: &Exchange) -> Option<Response> {
    let uri = &exchange.head.uri;
    let location = match uri.query() {
        Some(query) => format!("{}/?{query}", uri.path()),
        None => format!("{}/", uri.path()),
    };
    hyper::Response::builder()
        .status(StatusCode::TEMPORARY_REDIRECT)
        .header(header::LOCATION, location)
        .body(Body::default())
        .ok()
}

fn create_file_response(
    file_name: &str,
    content: &Content,
    exchange: &Exchange,
) -> Option<Response> {
    let media_type = mime_guess::from_path(file_name).first_or_octet_stream();
    let charset = if media_type.type_() == "text" {
        "; charset=utf-8"
    } else {
        ""
    };
    let etag = format!("\"{:.32}\"", content.hash.to_hex());
    let builder = hyper::Response::builder()
        .header(header::CONTENT_TYPE, format!("{media_type}{charset}"))
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        // Browsers cache the file but revalidate it on each use, so a deploy takes effect at once.
        .header(header::CACHE_CONTROL, "no-cache")
        .header(header::ETAG, &etag);
    let is_cached = exchange
        .get_header(header::IF_NONE_MATCH)
        .is_some_and(|cached_etags| cached_etags.contains(&etag));
    let result = if is_cached {
        builder
            .status(StatusCode::NOT_MODIFIED)
            .body(Body::default())
    } else {
        builder.body(Body::Buffered(content.bytes.clone()))
    };
    result.ok()
}
