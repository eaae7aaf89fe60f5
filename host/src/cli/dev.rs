//! `dormouse dev`.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::options::DataOptions;
use super::output::print_error;
use super::runtime::create_server_runtime;
use super::startup::RunningServer;
use crate::deploy::{App, Deployer, SourceSnapshot};
use crate::host::{Host, PreparedHost};
use crate::server::{DevMode, ServerOptions, resolve_address};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct DevCommand {
    #[command(flatten)]
    data_options: DataOptions,

    /// The loopback address and port to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8787")]
    listen: String,

    /// Require tokens as `serve` does
    #[arg(long)]
    enforce_access: bool,
}

impl DevCommand {
    pub fn run(self) -> Result<()> {
        create_server_runtime(None)?.block_on(self.run_server())
    }

    async fn run_server(self) -> Result<()> {
        let app_path = self.data_options.app_options.require_path()?;
        let address = resolve_address(&self.listen).await?;
        ensure!(
            address.ip().is_loopback(),
            "`dev` listens only on loopback, since it requires no token; use `serve` for {address}"
        );
        let mut sources = SourceSnapshot::capture(app_path);
        let prepared_host = loop {
            match self.prepare_host(app_path).await {
                Ok(prepared_host) => break prepared_host,
                Err(error) => {
                    print_error(&error);
                    tracing::warn!("waiting for a change");
                }
            }
            sources = wait_for_change(app_path, &sources).await;
        };

        let dev_mode = if self.enforce_access {
            DevMode::TokenRequired
        } else {
            DevMode::TokenOptional
        };
        let configure_server = |default_options| {
            Ok(ServerOptions {
                dev_mode: Some(dev_mode),
                ..default_options
            })
        };
        let server = RunningServer::start(
            prepared_host,
            &self.data_options,
            &self.listen,
            None,
            configure_server,
        )
        .await?;
        log_urls(server.host(), server.url());
        let deployer = server.host().deployer.clone();
        server
            .run_until_stopped(run_reload_loop(&deployer, app_path, sources))
            .await
    }

    async fn prepare_host(&self, app_path: &Path) -> Result<PreparedHost> {
        Host::builder(self.data_options.resolve_data_directory().path())
            .app(load_app(app_path).await?)
            .without_deploying()
            .secrets(self.data_options.secrets.clone())
            .prepare()
            .await
    }
}

/// Never returns. `sources` is the snapshot from which the served app was built.
async fn run_reload_loop(deployer: &Deployer, app_path: &Path, mut sources: SourceSnapshot) {
    loop {
        sources = wait_for_change(app_path, &sources).await;
        let start_time = Instant::now();
        match reload_app(deployer, app_path).await {
            Ok(()) => tracing::info!("reloaded in {:.1?}", start_time.elapsed()),
            Err(error) => {
                print_error(&error);
                tracing::warn!("the last good code is still serving; save a file to retry");
            }
        }
    }
}

async fn reload_app(deployer: &Deployer, app_path: &Path) -> Result<()> {
    deployer.serve_undeployed(load_app(app_path).await?).await
}

async fn load_app(app_path: &Path) -> Result<App> {
    let app_path = app_path.to_owned();
    tokio::task::spawn_blocking(|| App::load(app_path))
        .await
        .context("the build task panicked")?
}

/// Returns a snapshot that differs from `baseline` and is equal in two consecutive polls, so that
/// an editor has finished saving.
async fn wait_for_change(app_path: &Path, baseline: &SourceSnapshot) -> SourceSnapshot {
    let mut previous_snapshot = None;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let snapshot = SourceSnapshot::capture(app_path);
        if snapshot.differs_from(baseline)
            && let Some(previous_snapshot) = &previous_snapshot
            && !snapshot.differs_from(previous_snapshot)
        {
            return snapshot;
        }
        previous_snapshot = Some(snapshot);
    }
}

fn log_urls(host: &Host, base_url: &str) {
    let class_set = host.objects.classes().get_snapshot();
    for route in class_set.sites().iter().flat_map(|site| &site.routes) {
        tracing::info!("the app is at {base_url}{}/", route.path);
    }
    tracing::info!("the inspector is at {base_url}/admin");
    tracing::info!("call a method with POST {base_url}/call/CLASS/NAME/METHOD");
}
