//! The origins that may make cross-origin requests.

use serde::Deserialize;

/// An entry of the manifest's `origins`, normalized to the form of an `Origin` header.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub enum Origin {
    Any,
    Exact(String),
}

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self::Any);
        }
        normalize_origin(&text).map(Self::Exact).ok_or_else(|| {
            format!("{text:?} is not an origin such as \"https://example.com\", or \"*\"")
        })
    }
}

/// Returns `None` unless `text` is a URL that has a host without a wildcard, and no path.
fn normalize_origin(text: &str) -> Option<String> {
    let url = url::Url::parse(text).ok()?;
    let host = url.host_str()?;
    if host.contains('*') || !matches!(url.path(), "" | "/") {
        return None;
    }
    let scheme = url.scheme();
    Some(match url.port() {
        Some(port) => format!("{scheme}://{host}:{port}"),
        None => format!("{scheme}://{host}"),
    })
}
