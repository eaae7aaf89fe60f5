//! The network location of a running host.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::Uri;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::common::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

pub struct Endpoint {
    /// The host and port.
    pub address: String,
    /// The name that the server's certificate must have, or `None` for plain HTTP.
    pub tls_server_name: Option<ServerName<'static>>,
    /// The URL's path, for a host behind a proxy.
    pub path_prefix: String,
}

impl Endpoint {
    /// The scheme of `url` defaults to `http`.
    pub fn parse(url: &str) -> Result<Self> {
        let describe_error = || format!("{url:?} is not a URL such as http://127.0.0.1:8787");
        let absolute_url = if url.contains("://") {
            url.to_owned()
        } else {
            format!("http://{url}")
        };
        let uri: Uri = absolute_url
            .trim()
            .parse()
            .ok()
            .with_context(describe_error)?;
        ensure!(
            matches!(uri.scheme_str(), Some("http" | "https")),
            describe_error()
        );
        let host = uri.host().with_context(describe_error)?;
        let is_secure = uri.scheme_str() == Some("https");
        let default_port = if is_secure { HTTPS_PORT } else { HTTP_PORT };
        let tls_server_name = if is_secure {
            Some(host.trim_matches(['[', ']']).to_owned().try_into()?)
        } else {
            None
        };
        Ok(Self {
            address: format!("{host}:{}", uri.port_u16().unwrap_or(default_port)),
            tls_server_name,
            path_prefix: uri.path().trim_end_matches('/').to_owned(),
        })
    }

    /// `local_url` is the URL that a host has recorded in its data directory.
    pub fn matches_local_url(&self, local_url: &str) -> bool {
        local_url.strip_prefix("http://") == Some(&self.address.replace("localhost:", "127.0.0.1:"))
    }

    pub async fn connect_tcp(&self) -> Result<TcpStream> {
        timeout(CONNECT_TIMEOUT, TcpStream::connect(&self.address))
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .with_context(|| format!("cannot reach a host at {}", self.address))
    }

    pub async fn connect_tls(
        &self,
        server_name: ServerName<'static>,
    ) -> Result<TlsStream<TcpStream>> {
        TlsConnector::from(Arc::new(tls::create_client_config()?))
            .connect(server_name, self.connect_tcp().await?)
            .await
            .with_context(|| format!("the TLS handshake with {} failed", self.address))
    }
}
