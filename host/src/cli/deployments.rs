//! `dormouse deploy`, `rollback` and `deployments`.

use anyhow::{Context, Result, ensure};

use super::admin_request::AdminRequest;
use super::client::Client;
use super::host_options::HostOptions;
use super::listing::{ListOptions, format_time};
use super::output::print_line;
use super::progress;
use crate::api::{DeployOptions, DeploymentSummary, RollbackOptions};
use crate::common::body::Body;
use crate::deploy::Manifest;

#[derive(clap::Args)]
pub struct DeployCommand {
    #[command(flatten)]
    host_options: HostOptions,

    /// Deploy even if objects have applied migration steps that this code lacks or has changed
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct RollbackCommand {
    #[command(flatten)]
    host_options: HostOptions,

    /// Roll back even if objects have applied migration steps that the earlier code lacks or has
    /// changed
    #[arg(long)]
    force: bool,

    /// The deployment to roll back to [default: the app's previous deployment]
    id: Option<i64>,
}

impl DeployCommand {
    pub async fn run(self) -> Result<()> {
        let app = self.host_options.app_options().require_app()?;
        let request = AdminRequest::post(["deployments"])
            .with_query(DeployOptions { force: self.force })
            .with_body(Body::Buffered(app.to_bundle()?.into()));
        self.host_options
            .run_with_client(async |client| submit_deployment(client, request).await)
            .await
    }
}

impl RollbackCommand {
    pub async fn run(self) -> Result<()> {
        let roll_back = async |client: &Client| {
            let deployments = client
                .request_json(AdminRequest::get(["deployments"]))
                .await?;
            let request = AdminRequest::post(["rollback"]).with_query(RollbackOptions {
                app: self.resolve_app_name(deployments)?,
                deployment_id: self.id,
                force: self.force,
            });
            submit_deployment(client, request).await
        };
        self.host_options.run_with_client(roll_back).await
    }

    /// Returns the app of the deployment `id`, or the local app, or the only deployed app.
    fn resolve_app_name(&self, deployments: Vec<DeploymentSummary>) -> Result<String> {
        if let Some(id) = self.id {
            let deployment = deployments
                .into_iter()
                .find(|deployment| deployment.id == id)
                .with_context(|| {
                    format!("there is no deployment {id}; see `dormouse deployments`")
                })?;
            return Ok(deployment.app);
        }
        if let Some(app_directory) = self.host_options.app_options().find_directory() {
            return Ok(Manifest::read(app_directory)?.name.0);
        }
        let mut current_deployments = deployments
            .into_iter()
            .filter(|deployment| deployment.current);
        let deployment = current_deployments.next().context("nothing is deployed")?;
        ensure!(
            current_deployments.next().is_none(),
            "the host has several apps; pass --app, or an id from `dormouse deployments`"
        );
        Ok(deployment.app)
    }
}

async fn submit_deployment(client: &Client, request: AdminRequest) -> Result<()> {
    let spinner = progress::start_spinner("Deploying");
    let deployment_id: i64 = client.request_json(request).await?;
    drop(spinner);
    if !client.is_remote() {
        eprintln!("note: no host is running on the data directory; `dormouse serve` starts one");
    }
    print_line(format!("deployment {deployment_id} is current"))
}

pub async fn list_deployments(options: &ListOptions) -> Result<()> {
    let request = AdminRequest::get(["deployments"]);
    let deployments: Vec<DeploymentSummary> = options.host_options.query_json(request).await?;
    let headings = ["id", "app", "made", "classes", "state"];
    options
        .format_options
        .print_list(&deployments, headings, |deployment| {
            let state = if deployment.current { "current" } else { "" };
            [
                deployment.id.to_string(),
                deployment.app.clone(),
                format_time(deployment.created),
                deployment.classes.join(", "),
                state.into(),
            ]
        })
}
