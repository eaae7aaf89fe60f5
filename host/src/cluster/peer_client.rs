//! Makes authenticated HTTP requests to the other nodes.

use std::time::Duration;

use anyhow::{Context, Result};
use hyper::Method;
use hyper::header::AUTHORIZATION;

/// Marks a request from another node. The receiver answers it for itself, and asks no other node.
pub const LOCAL_HEADER: &str = "dormouse-local";

/// The `Upgrade` token of a link between two nodes.
pub const LINK_PROTOCOL: &str = "dormouse-link-1";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Shorter than the time after which a node closes an idle connection.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct PeerClient {
    client: reqwest::Client,
    authorization: String,
}

impl PeerClient {
    /// `authorization` is the header value with the root token.
    pub fn new(authorization: String) -> Result<Self> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .http1_only()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .build()
            .context("cannot create the HTTP client for other nodes")?;
        Ok(Self {
            client,
            authorization,
        })
    }

    pub fn create_request(
        &self,
        method: Method,
        node_url: &str,
        path: &str,
    ) -> reqwest::RequestBuilder {
        self.client
            .request(method, format!("{node_url}{path}"))
            .header(AUTHORIZATION, &self.authorization)
            .header(LOCAL_HEADER, "1")
    }
}
