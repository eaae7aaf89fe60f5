//! The options that select a host: a running one, or one that the command opens in its own process.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use super::admin_request::AdminRequest;
use super::client::Client;
use super::endpoint::Endpoint;
use super::options::{AppOptions, DataOptions};
use super::root_token::{TOKEN_VARIABLE, parse_token_file, read_token_variable};
use crate::common::data_directory::{DataDirectory, LockOutcome};
use crate::common::temporary::TemporaryDirectory;
use crate::deploy::MANIFEST_FILE_NAME;
use crate::host::{Host, OpenHost};
use crate::object::HostMode;

pub const STORE_VARIABLE: &str = "DORMOUSE_STORE";

/// Reserving address space for the default number of instances would take longer than the command.
const MAX_AWAKE_IN_PROCESS: u32 = 256;

#[derive(clap::Args)]
pub struct HostOptions {
    #[command(flatten)]
    pub data_options: DataOptions,

    /// The URL of a running host, such as http://127.0.0.1:8787. DORMOUSE_TOKEN sets its root token
    #[arg(long)]
    pub url: Option<String>,
}

pub enum HostConnection {
    InProcess(OpenHost),
    Remote(Client),
}

impl HostOptions {
    pub fn app_options(&self) -> &AppOptions {
        &self.data_options.app_options
    }

    pub fn resolve_data_directory(&self) -> DataDirectory {
        self.data_options.resolve_data_directory()
    }

    /// Returns a client for `--url`, or otherwise for the host that is running on the data
    /// directory.
    pub fn find_running_host(&self) -> Result<Option<Client>> {
        let data_directory = self.resolve_data_directory();
        self.url
            .clone()
            .or_else(|| data_directory.find_running_host()?.url)
            .map(|url| self.create_remote_client(&url, &data_directory))
            .transpose()
    }

    /// Returns `DORMOUSE_STORE`, unless `--url` or `--data` overrides it.
    pub fn find_implied_store(&self) -> Option<String> {
        if self.url.is_some() || self.data_options.data.is_some() {
            return None;
        }
        std::env::var(STORE_VARIABLE).ok()
    }

    /// Returns whether there is a host or a data file for a read-only command to read.
    pub fn has_data_source(&self) -> bool {
        let data_directory = self.resolve_data_directory();
        self.url.is_some()
            || data_directory.get_data_file_path().exists()
            || data_directory.find_running_host().is_some()
    }

    /// Creates a temporary directory for a copy of the file at `path`. The preferred parent is the
    /// local data directory, where the next start removes it after a crash. The fallbacks are the
    /// parent of `path` and the system's temporary directory.
    pub fn create_work_directory(&self, path: &Path) -> Result<TemporaryDirectory> {
        let mut parents = Vec::new();
        if self.url.is_none() {
            parents.push(self.resolve_data_directory().get_scratch_directory());
        }
        parents.push(std::path::absolute(path)?.with_file_name(""));
        parents.push(std::env::temp_dir());
        parents
            .iter()
            .find_map(|parent| TemporaryDirectory::create_in(parent).ok())
            .with_context(|| {
                format!(
                    "cannot create a temporary directory beside {}",
                    path.display()
                )
            })
    }

    /// Finds the running host or, if there is none, opens the data directory in `mode`.
    pub async fn connect(&self, mode: HostMode) -> Result<HostConnection> {
        if let Some(client) = self.find_running_host()? {
            return Ok(HostConnection::Remote(client));
        }
        ensure!(
            self.find_implied_store().is_none(),
            "{STORE_VARIABLE} is set, so select a node of the cluster with --url, \
             or a data directory with --data"
        );
        let data_directory = self.resolve_data_directory();
        // Maintenance must work even if the sources do not compile or the manifest is invalid.
        let app = if mode == HostMode::Maintenance {
            None
        } else {
            self.app_options().load_app()?
        };
        ensure!(
            self.app_options().find_path().is_some()
                || data_directory.get_data_file_path().exists(),
            "there is no {MANIFEST_FILE_NAME} here and no data in {}; pass --app, --data or --url",
            data_directory.path().display()
        );
        let prepared_host = Host::builder(data_directory.path())
            .app(app)
            .without_deploying()
            .max_awake(MAX_AWAKE_IN_PROCESS)
            .secrets(self.data_options.secrets.clone())
            .prepare()
            .await?;
        match data_directory.lock_or_find_host(|host| host.url).await? {
            LockOutcome::Locked(lock) => {
                let host = prepared_host.open(Arc::new(lock), mode).await?;
                Ok(HostConnection::InProcess(host))
            }
            LockOutcome::HeldByHost(url) => {
                let client = self.create_remote_client(&url, &data_directory)?;
                Ok(HostConnection::Remote(client))
            }
        }
    }

    /// Runs `operation` with a client of the admin API, whether or not a host is running.
    pub async fn run_with_client<T>(
        &self,
        operation: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        self.run_operation(None, operation).await
    }

    /// Like [`Self::run_with_client`]. If no host is running and `class_name` is not deployed, the
    /// class is loaded from the app's sources.
    pub async fn run_with_class<T>(
        &self,
        class_name: &str,
        operation: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        self.run_operation(Some(class_name), operation).await
    }

    /// Sends a read-only `request`. Fails instead of creating an empty data directory.
    pub async fn query_json<T: DeserializeOwned>(&self, request: AdminRequest) -> Result<T> {
        ensure!(
            self.has_data_source(),
            "there is no data in {}; pass --data or --url",
            self.resolve_data_directory().path().display()
        );
        self.run_with_client(async |client| client.request_json(request).await)
            .await
    }

    async fn run_operation<T>(
        &self,
        required_class: Option<&str>,
        operation: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        let host = match self.connect(HostMode::Maintenance).await? {
            HostConnection::Remote(client) => return operation(&client).await,
            HostConnection::InProcess(host) => host,
        };
        let result = async {
            if let Some(class_name) = required_class
                && host.objects.classes().get_by_name(class_name).is_err()
                && let Some(app) = self.app_options().load_app()?
            {
                host.deployer.serve_undeployed(app).await?;
            }
            operation(&Client::in_process(host.deployer.clone())?).await
        }
        .await;
        host.objects.stop().await?;
        host.close();
        result
    }

    fn create_remote_client(&self, url: &str, data_directory: &DataDirectory) -> Result<Client> {
        let endpoint = Endpoint::parse(url)?;
        // Without an explicit `--data`, a data directory's token is sent only to its own host.
        let may_use_token_file = self.data_options.data.is_some()
            || data_directory
                .find_running_host()
                .and_then(|host| host.url)
                .is_some_and(|local_url| endpoint.matches_local_url(&local_url));
        let root_token = match read_token_variable()? {
            Some(root_token) => root_token,
            None if may_use_token_file
                && let Some(contents) = data_directory.read_root_token()? =>
            {
                parse_token_file(&contents)?
            }
            None => bail!("the host at {url} requires its root token: set {TOKEN_VARIABLE}"),
        };
        Ok(Client::remote(endpoint, root_token))
    }
}
