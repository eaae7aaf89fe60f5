//! `dormouse classes`.

use anyhow::{Context, Result, ensure};
use hyper::Method;

use super::admin_request::AdminRequest;
use super::client::Client;
use super::host_options::HostOptions;
use super::listing::{ListOptions, format_size};
use super::output::print_line;
use crate::api::StoredClass;
use crate::common::error::describe_unknown_name;

#[derive(clap::Subcommand)]
pub enum ClassesCommand {
    /// List the classes, with their object counts and sizes
    #[command(after_help = "Example:\n  dormouse classes list")]
    List(ListOptions),
    /// Delete a class and all of its objects
    #[command(after_help = "Example:\n  dormouse classes delete OldRoom --yes")]
    Delete(DeleteClassCommand),
}

#[derive(clap::Args)]
pub struct DeleteClassCommand {
    #[command(flatten)]
    host_options: HostOptions,

    /// The class
    class: String,

    /// Confirm the deletion. Without this flag, the command only reports what it would delete
    #[arg(long)]
    yes: bool,
}

impl ClassesCommand {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List(options) => list_classes(&options).await,
            Self::Delete(command) => {
                command
                    .host_options
                    .run_with_client(async |client| command.delete_class(client).await)
                    .await
            }
        }
    }
}

impl DeleteClassCommand {
    async fn delete_class(&self, client: &Client) -> Result<()> {
        let class_name = &self.class;
        let stored_classes = client.list_stored_classes().await?;
        let totals = stored_classes
            .iter()
            .find(|stored_class| stored_class.class == *class_name)
            .with_context(|| {
                let known_names = stored_classes
                    .iter()
                    .map(|stored_class| &*stored_class.class);
                describe_unknown_name("class", class_name, known_names)
            })?
            .totals;
        let plural_suffix = if totals.objects == 1 { "" } else { "s" };
        let summary = format!(
            "`{class_name}` and its {} object{plural_suffix} ({})",
            totals.objects,
            format_size(totals.bytes)
        );
        ensure!(
            self.yes,
            "this would permanently destroy {summary}; confirm with --yes"
        );
        let request = AdminRequest::new(Method::DELETE, ["classes", class_name]);
        client.request_json::<()>(request).await?;
        print_line(format!("destroyed {summary}"))
    }
}

async fn list_classes(options: &ListOptions) -> Result<()> {
    let request = AdminRequest::get(["stored"]);
    let stored_classes: Vec<StoredClass> = options.host_options.query_json(request).await?;
    let headings = ["class", "app", "objects", "size", "state"];
    options
        .format_options
        .print_list(&stored_classes, headings, |stored_class| {
            let state = if stored_class.is_served {
                "deployed"
            } else {
                "not deployed"
            };
            [
                stored_class.class.clone(),
                stored_class.app.clone(),
                stored_class.totals.objects.to_string(),
                format_size(stored_class.totals.bytes),
                state.into(),
            ]
        })
}
