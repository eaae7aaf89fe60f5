//! The inspector: a static page that prompts for the root token, and then calls the admin API.

use anyhow::Result;
use hyper::{StatusCode, header};

use super::response::Response;
use crate::common::body::Body;
use crate::common::random;

const NONCE_BYTES: usize = 16;

const SCRIPT: &str = concat!(
    include_str!("components.js"),
    include_str!("overview.js"),
    include_str!("object.js"),
    include_str!("views.js")
);

/// `status` is 401 for an unauthenticated request. A browser cannot attach the token to a
/// navigation, and renders the body of a 401 like any other page.
pub fn render_page(status: StatusCode) -> Result<Response> {
    let nonce = random::generate_hex::<NONCE_BYTES>()?;
    let html = format!(
        include_str!("page.html"),
        nonce = nonce,
        style = include_str!("style.css"),
        script = SCRIPT
    );
    let security_policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"
    );
    Ok(hyper::Response::builder()
        .status(status)
        .header(header::WWW_AUTHENTICATE, "Bearer")
        .header(header::CONTENT_TYPE, "text/html; charset=utf-8")
        .header(header::CONTENT_SECURITY_POLICY, security_policy)
        .header(header::CACHE_CONTROL, "no-store")
        // An app's page may have the same origin, and must not get a reference to this window.
        .header("cross-origin-opener-policy", "same-origin")
        .body(Body::Buffered(html.into()))?)
}
