//! Builds requests to the admin API.

use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::common::body::Body;

pub struct AdminRequest {
    pub method: Method,
    pub path_and_query: String,
    pub body: Body,
}

impl AdminRequest {
    /// `segments` is the unencoded path after `/admin/`.
    pub fn new<const N: usize>(method: Method, segments: [&str; N]) -> Self {
        Self {
            method,
            path_and_query: format!("/admin/{}", encode_path(segments)),
            body: Body::default(),
        }
    }

    pub fn get<const N: usize>(segments: [&str; N]) -> Self {
        Self::new(Method::GET, segments)
    }

    pub fn post<const N: usize>(segments: [&str; N]) -> Self {
        Self::new(Method::POST, segments)
    }

    pub fn with_query(self, options: impl Serialize) -> Self {
        let query = serde_urlencoded::to_string(options).expect("`options` is a flat struct");
        Self {
            path_and_query: format!("{}?{query}", self.path_and_query),
            ..self
        }
    }

    pub fn with_body(self, body: Body) -> Self {
        Self { body, ..self }
    }
}

pub fn encode_path<const N: usize>(segments: [&str; N]) -> String {
    segments
        .map(|segment| utf8_percent_encode(segment, NON_ALPHANUMERIC).to_string())
        .join("/")
}
