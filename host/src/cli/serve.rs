//! `dormouse serve`.

use std::net::IpAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use ipnet::IpNet;

use super::host_options::STORE_VARIABLE;
use super::options::DataOptions;
use super::runtime::create_server_runtime;
use super::startup::{ClusterOptions, RunningServer};
use crate::common::limits;
use crate::common::temporary::TemporaryDirectory;
use crate::host::Host;
use crate::server::ServerOptions;

#[derive(clap::Args)]
pub struct ServeCommand {
    #[command(flatten)]
    data_options: DataOptions,

    /// The address and port to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8787")]
    listen: String,

    /// Run as a node of the cluster that stores its data in this PostgreSQL database
    #[arg(long, value_name = "URL", env = STORE_VARIABLE, hide_env_values = true)]
    store: Option<String>,

    /// The address at which other nodes reach this node [default: --listen]
    #[arg(long, value_name = "URL", requires = "store")]
    advertise: Option<String>,

    /// Enable TLS with this certificate chain, in PEM. The file is reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Trust X-Forwarded-For and X-Forwarded-Proto from this address or range, such as 10.0.0.0/8
    #[arg(
        long,
        value_name = "RANGE",
        value_delimiter = ',',
        value_parser = parse_address_range
    )]
    trusted_proxy: Vec<IpNet>,

    /// The timeout for a client's request headers, and for each chunk of its body
    #[arg(
        long,
        value_name = "TIME",
        default_value = "30s",
        value_parser = humantime::parse_duration
    )]
    client_timeout: Duration,

    /// The number of threads that run objects and HTTP [default: the number of cores minus one]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,

    /// The maximum number of awake objects, subject to the machine's limits [default: 16000]
    #[arg(long, value_name = "N")]
    max_awake: Option<NonZeroU32>,

    /// The process size above which idle objects hibernate early [default: 3/4 of memory]
    #[arg(long, value_name = "SIZE", value_parser = limits::parse_size)]
    max_memory: Option<ByteSize>,
}

impl ServeCommand {
    pub fn run(self) -> Result<()> {
        create_server_runtime(self.threads)?.block_on(self.run_server())
    }

    async fn run_server(mut self) -> Result<()> {
        let _temporary_directory = self.redirect_node_data()?;
        let prepared_host = Host::builder(self.data_options.resolve_data_directory().path())
            .app(self.data_options.app_options.load_app()?)
            .secrets(self.data_options.secrets.clone())
            .max_awake(self.max_awake.map(NonZeroU32::get))
            .max_memory(self.max_memory.map(|size| size.0))
            .prepare()
            .await?;
        let cluster_options = self.store.map(|store_url| ClusterOptions {
            store_url,
            advertised_address: self.advertise,
        });
        let configure_server = |default_options| {
            let options = ServerOptions {
                trusted_proxies: self.trusted_proxy,
                client_timeout: self.client_timeout,
                ..default_options
            };
            match self.tls_cert.zip(self.tls_key) {
                Some((certificate_path, key_path)) => options.tls(certificate_path, key_path),
                None => Ok(options),
            }
        };
        let server = RunningServer::start(
            prepared_host,
            &self.data_options,
            &self.listen,
            cluster_options,
            configure_server,
        )
        .await?;
        server.run_until_stopped(std::future::pending()).await
    }

    /// A node stores no data locally, so its data directory defaults to a temporary directory.
    /// Several nodes can then start in one working directory. Secrets keep their usual default
    /// location.
    fn redirect_node_data(&mut self) -> Result<Option<TemporaryDirectory>> {
        if self.store.is_none() || self.data_options.data.is_some() {
            return Ok(None);
        }
        let directory = TemporaryDirectory::create_in(&std::env::temp_dir())?;
        self.data_options.secrets = Some(self.data_options.resolve_secrets_directory());
        self.data_options.data = Some(directory.path().join("data"));
        Ok(Some(directory))
    }
}

/// Accepts a CIDR range or a single IP address.
fn parse_address_range(text: &str) -> Result<IpNet, ipnet::AddrParseError> {
    let text = text.trim();
    match text.parse::<IpAddr>() {
        Ok(address) => Ok(address.into()),
        Err(_) => text.parse(),
    }
}
