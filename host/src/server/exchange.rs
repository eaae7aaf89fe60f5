//! One HTTP request, with the state that routing and authentication attach to it.

use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{self, AsHeaderName};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request};

use super::headers::{get_header, join_cookies};
use super::peer::Peer;
use super::request_body::RequestBody;
use crate::common::error::CallError;
use crate::object::{Class, ObjectRuntime};
use crate::site::Site;

pub struct Exchange {
    pub head: Parts,
    pub body: RequestBody,
    pub peer: Peer,
    /// The site of the target app, set by routing. Its token and CORS settings apply to the
    /// request.
    pub site: Option<Arc<Site>>,
    /// Whether authentication has found the root token.
    pub is_root: bool,
    /// The signed token that authentication has verified.
    pub signed_token: Option<Arc<str>>,
}

impl Exchange {
    pub fn new(request: Request<Incoming>, peer: Peer, body_idle_timeout: Duration) -> Self {
        let (mut head, body) = request.into_parts();
        join_cookies(&mut head.headers);
        Self {
            head,
            body: RequestBody::new(body, body_idle_timeout),
            peer,
            site: None,
            is_root: false,
            signed_token: None,
        }
    }

    /// Looks up the class `class_name`, and sets `site` to that of its app.
    pub fn resolve_class(
        &mut self,
        objects: &ObjectRuntime,
        class_name: &str,
    ) -> Result<Arc<Class>, CallError> {
        let class = objects.classes().get_by_name(class_name)?;
        self.site = Some(class.site.clone());
        Ok(class)
    }

    pub fn get_header(&self, name: impl AsHeaderName) -> Option<&str> {
        get_header(&self.head.headers, name)
    }

    pub fn is_get_or_head(&self) -> bool {
        matches!(self.head.method, Method::GET | Method::HEAD)
    }

    /// Returns the host and port from the URI, or otherwise from the `Host` header.
    pub fn get_authority(&self) -> Option<Authority> {
        self.head
            .uri
            .authority()
            .cloned()
            .or_else(|| self.get_header(header::HOST)?.parse().ok())
    }
}
