//! Starts and stops the host and the server of `dormouse serve` and `dormouse dev`.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use url::Url;

use super::options::DataOptions;
use super::root_token::{TOKEN_VARIABLE, parse_token_file, read_token_variable};
use crate::api::ServedClass;
use crate::cluster::NodeSettings;
use crate::guest::outbound::is_http_url;
use crate::host::{Host, PreparedHost};
use crate::server::{Server, ServerOptions, bind_listener};

pub struct ClusterOptions {
    pub store_url: String,
    /// `None` advertises the listen address.
    pub advertised_address: Option<String>,
}

pub struct RunningServer {
    host: Host,
    server: Server,
    stop_signal: oneshot::Receiver<()>,
}

impl RunningServer {
    /// Starting `prepared_host` deploys its app, so every other check runs before that.
    /// `configure_server` receives the default options with the root token.
    pub async fn start(
        mut prepared_host: PreparedHost,
        data_options: &DataOptions,
        listen_address: &str,
        cluster_options: Option<ClusterOptions>,
        configure_server: impl FnOnce(ServerOptions) -> Result<ServerOptions>,
    ) -> Result<Self> {
        let data_directory = data_options.resolve_data_directory();
        let environment_token = read_token_variable()?;
        ensure!(
            environment_token.is_some() || cluster_options.is_none(),
            "the nodes of a cluster share their root token, so set {TOKEN_VARIABLE}"
        );
        let lock = data_directory.lock_for_host().await?;
        let listener = bind_listener(listen_address).await?;
        let token_source = match environment_token {
            Some(_) => TOKEN_VARIABLE.into(),
            None => data_directory.path().join("token"),
        };
        let root_token = match environment_token {
            Some(root_token) => root_token,
            None => parse_token_file(&lock.get_or_create_root_token()?)?,
        };
        let options = configure_server(ServerOptions::with_root_token(root_token))?;
        let stop_signal = install_signal_handler()?;
        if let Some(cluster_options) = cluster_options {
            let scheme = if options.tls.is_some() {
                "https"
            } else {
                "http"
            };
            let advertised_address = cluster_options.advertised_address;
            let settings = NodeSettings {
                url: build_node_url(advertised_address, listener.local_addr()?, scheme)?,
                authorization: options.root_token.to_authorization_header(),
            };
            prepared_host = prepared_host
                .with_cluster(&cluster_options.store_url, settings)
                .await?;
        }
        let host = prepared_host.start(lock).await?;

        log_served_classes(&host);
        tracing::info!("the capacity is {}", host.objects.capacity());
        tracing::info!("the root token is in {}", token_source.display());
        let server = Server::start(&host, listener, options).await?;
        tracing::info!("listening on {}", server.url());
        Ok(Self {
            host,
            server,
            stop_signal,
        })
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn url(&self) -> &str {
        self.server.url()
    }

    /// Runs `background_task` until it completes or a stop signal arrives, and then shuts down.
    pub async fn run_until_stopped(self, background_task: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            _ = self.stop_signal => {}
            () = background_task => {}
        }
        tracing::info!("shutting down: finishing the calls in flight");
        self.server.shutdown(self.host).await
    }
}

fn log_served_classes(host: &Host) {
    let classes = ServedClass::list_all(&host.objects);
    if classes.is_empty() {
        tracing::warn!("nothing is deployed; use `dormouse deploy`");
    }
    for class in classes {
        tracing::info!(
            "serving {} of the app {}",
            class.description.class,
            class.app
        );
    }
}

/// Completes `advertised_address` with `default_scheme` and the port of `listen_address`.
fn build_node_url(
    advertised_address: Option<String>,
    listen_address: SocketAddr,
    default_scheme: &str,
) -> Result<String> {
    let address = match advertised_address {
        Some(address) => address.trim().to_owned(),
        None => listen_address.to_string(),
    };
    let has_port = address.contains(':') && !address.ends_with(']');
    let url = if address.contains("://") {
        address
    } else if has_port {
        format!("{default_scheme}://{address}")
    } else {
        format!("{default_scheme}://{address}:{}", listen_address.port())
    };
    let url = Url::parse(&url)
        .ok()
        .filter(is_http_url)
        .context("--advertise requires an address such as 10.0.0.7:8787")?;
    ensure!(
        !matches!(url.host_str(), Some("0.0.0.0" | "[::]")),
        "other nodes cannot reach {}; set this node's address with --advertise",
        url.authority()
    );
    Ok(url.as_str().trim_end_matches('/').into())
}

/// The receiver resolves at the first SIGTERM or SIGINT. A second signal exits the process
/// immediately, which loses no acknowledged write.
fn install_signal_handler() -> Result<oneshot::Receiver<()>> {
    let mut sigterm = signal(SignalKind::terminate())?;
    let mut sigint = signal(SignalKind::interrupt())?;
    let (stop_sender, stop_receiver) = oneshot::channel();
    tokio::spawn(async move {
        wait_for_signal(&mut sigterm, &mut sigint).await;
        drop(stop_sender);
        wait_for_signal(&mut sigterm, &mut sigint).await;
        tracing::warn!("stopping immediately");
        std::process::exit(1);
    });
    Ok(stop_receiver)
}

async fn wait_for_signal(sigterm: &mut Signal, sigint: &mut Signal) {
    tokio::select! {
        _ = sigterm.recv() => {}
        _ = sigint.recv() => {}
    }
}
