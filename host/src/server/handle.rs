//! Starts and stops a server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::DuplexStream;
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::connection::ConnectionHandler;
use super::listener::{bind_listener, to_connectable_address};
use super::options::ServerOptions;
use super::root_token::RootToken;
use super::router::RequestRouter;
use super::shutdown::ShutdownSignal;
use crate::deploy::Deployer;
use crate::host::Host;

/// How long a shutdown waits for incoming requests to reach their objects.
const REQUEST_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// How long a shutdown waits for the final responses to reach their clients.
const RESPONSE_GRACE_PERIOD: Duration = Duration::from_secs(5);

const IN_PROCESS_BUFFER_BYTES: usize = 1 << 20;

/// Serves a host over HTTP. Dropping the server closes its connections, and leaves the host
/// running.
pub struct Server {
    shutdown: ShutdownSignal,
    url: String,
}

impl Server {
    /// Starts accepting connections on `listener`, and records its address in the data directory of
    /// `host`, where commands look it up.
    pub async fn start(host: &Host, listener: TcpListener, options: ServerOptions) -> Result<Self> {
        let mut address = listener.local_addr()?;
        let scheme = if options.tls.is_some() {
            "https"
        } else {
            "http"
        };
        let url = format!("{scheme}://{address}");
        let shutdown = ShutdownSignal::default();
        let router = RequestRouter::new(&host.deployer, host.cluster.clone(), &options, &shutdown);
        let connections = ConnectionHandler::new(router, &shutdown, options.client_timeout);

        // Local commands do not know the certificate's host name, so they get a plaintext listener.
        if options.tls.is_some() {
            let loopback_listener = bind_listener("127.0.0.1:0").await?;
            address = loopback_listener.local_addr()?;
            tokio::spawn(connections.clone().run_accept_loop(loopback_listener, None));
        }
        // As a spawned task, the accept loop runs on the worker threads and wakes no other thread.
        tokio::spawn(connections.run_accept_loop(listener, options.tls));

        // If `publish_host_info` fails, dropping `server` stops the accept loops.
        let server = Self { shutdown, url };
        let local_url = format!("http://{}", to_connectable_address(address));
        host.lock.publish_host_info(Some(local_url))?;
        Ok(server)
    }

    /// Returns the base URL, such as `http://127.0.0.1:8787`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Closes the WebSockets, finishes the requests in flight, and shuts `host` down.
    pub async fn shutdown(self, host: Host) -> Result<()> {
        // If a full disk makes this fail, commands get a connection error instead of waiting.
        _ = host.lock.publish_host_info(None);
        if let Some(cluster) = &host.cluster {
            cluster.release_partitions().await;
        }
        self.shutdown.trigger();
        _ = timeout(REQUEST_GRACE_PERIOD, self.shutdown.wait_for_listeners()).await;
        let result = host.shutdown().await;
        _ = timeout(RESPONSE_GRACE_PERIOD, self.shutdown.wait_for_listeners()).await;
        result
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shutdown.trigger();
    }
}

/// Returns an in-memory HTTP connection, for a command that has opened the data directory itself.
pub fn connect_in_process(deployer: &Arc<Deployer>, root_token: RootToken) -> DuplexStream {
    let (client_stream, server_stream) = tokio::io::duplex(IN_PROCESS_BUFFER_BYTES);
    let options = ServerOptions::with_root_token(root_token);
    let shutdown = ShutdownSignal::default();
    let router = RequestRouter::new(deployer, None, &options, &shutdown);
    let connections = ConnectionHandler::new(router, &shutdown, options.client_timeout);
    tokio::spawn(connections.serve_in_process(server_stream));
    client_stream
}
