//! The server's configuration.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use ipnet::IpNet;
use tokio_rustls::TlsAcceptor;

use super::dev_mode::DevMode;
use super::root_token::RootToken;
use super::tls;

const DEFAULT_CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

/// Below the 60 s idle timeout of many proxies.
const DEFAULT_PING_INTERVAL: Duration = Duration::from_secs(55);

/// The settings of a [`Server`](crate::Server).
pub struct ServerOptions {
    pub(crate) root_token: RootToken,
    pub(crate) tls: Option<TlsAcceptor>,
    pub(crate) trusted_proxies: Vec<IpNet>,
    pub(crate) client_timeout: Duration,
    pub(crate) dev_mode: Option<DevMode>,
    /// The idle time after which the server pings a WebSocket. `None` disables pings.
    pub(crate) ping_interval: Option<Duration>,
}

impl ServerOptions {
    /// Returns the options for plain HTTP, with `root_token` as the root token.
    pub fn new(root_token: &str) -> Result<Self> {
        RootToken::new(root_token, "the root token").map(Self::with_root_token)
    }

    pub(crate) fn with_root_token(root_token: RootToken) -> Self {
        Self {
            root_token,
            tls: None,
            trusted_proxies: Vec::new(),
            client_timeout: DEFAULT_CLIENT_TIMEOUT,
            dev_mode: None,
            ping_interval: Some(DEFAULT_PING_INTERVAL),
        }
    }

    /// Enables TLS. `certificate` and `key` are the PEM files of the certificate chain and its
    /// private key.
    pub fn tls(self, certificate: PathBuf, key: PathBuf) -> Result<Self> {
        Ok(Self {
            tls: Some(tls::create_acceptor(certificate, key)?),
            ..self
        })
    }
}
