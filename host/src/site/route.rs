//! Routes, which map a host name and a path prefix to static files or a route handler.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer, de};

/// One of the manifest's `[[routes]]`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// In lower case, with an optional `*.` prefix. `None` matches every host.
    #[serde(default, deserialize_with = "deserialize_host")]
    pub host: Option<String>,
    /// Percent-decoded and without a trailing slash, so the root path is empty.
    #[serde(default, deserialize_with = "deserialize_path")]
    pub path: String,
    #[serde(rename = "static")]
    pub static_directory: Option<String>,
    pub handler: Option<String>,
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}{}/",
            self.host.as_deref().unwrap_or_default(),
            self.path
        )
    }
}

/// Ranks the routes that match a request. The derived order compares `host` first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Specificity {
    host: HostMatch,
    path_length: usize,
}

/// The variants are in ascending order of specificity.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum HostMatch {
    Any,
    Wildcard { suffix_length: usize },
    Exact,
}

impl Route {
    pub fn has_same_host_and_path(&self, other: &Self) -> bool {
        self.host == other.host && self.path == other.path
    }

    /// Returns `None` if this route does not match the request's `host` and decoded `path`.
    pub fn match_request(&self, host: &str, path: &str) -> Option<Specificity> {
        let remainder = path.strip_prefix(&self.path)?;
        if !remainder.is_empty() && !remainder.starts_with('/') {
            return None;
        }
        Some(Specificity {
            host: self.match_host(host)?,
            path_length: self.path.len(),
        })
    }

    fn match_host(&self, host: &str) -> Option<HostMatch> {
        let Some(pattern) = self.host.as_deref() else {
            return Some(HostMatch::Any);
        };
        if pattern == host {
            return Some(HostMatch::Exact);
        }
        let suffix = pattern.strip_prefix('*')?;
        host.ends_with(suffix).then_some(HostMatch::Wildcard {
            suffix_length: suffix.len(),
        })
    }
}

/// Whether `path` belongs to the host's own API, which no route can override.
pub fn is_reserved_path(path: &str) -> bool {
    let first_segment = path.split('/').nth(1).unwrap_or_default();
    matches!(
        first_segment,
        "call" | "fetch" | "admin" | "healthz" | "metrics"
    )
}

fn deserialize_host<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let text = text.trim();
    let wildcard_prefix = if text.starts_with("*.") { "*." } else { "" };
    let name = &text[wildcard_prefix.len()..];
    match url::Host::parse(name.trim_end_matches('.')) {
        Ok(host) if !name.contains('*') => Ok(Some(format!("{wildcard_prefix}{host}"))),
        _ => Err(de::Error::custom(
            "expected a host with no port, such as \"example.com\" or \"*.example.com\"",
        )),
    }
}

fn deserialize_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?;
    let path = format!("/{}", text.trim().trim_end_matches("/*").trim_matches('/'));
    if is_reserved_path(&path) {
        return Err(de::Error::custom(format!(
            "the path {path:?} is reserved for the host's API"
        )));
    }
    if path.contains(|character: char| character.is_control() || "*?#:{}\\".contains(character)) {
        return Err(de::Error::custom(
            "expected a URL path prefix, such as \"/shop\"",
        ));
    }
    let decoded_path = percent_decode_str(&path).decode_utf8_lossy();
    Ok(decoded_path.trim_end_matches('/').into())
}
