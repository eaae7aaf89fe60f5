//! `dormouse sends`.

use anyhow::Result;

use super::admin_request::AdminRequest;
use super::client::Client;
use super::host_options::HostOptions;
use super::listing::{ListOptions, format_address, format_optional};
use crate::api::{DeadLetter, SendOptions};

const MAX_ARGUMENT_CHARACTERS: usize = 200;

#[derive(clap::Subcommand)]
pub enum SendsCommand {
    /// List up to 1,000 failed and parked sends
    #[command(after_help = "Example:\n  dormouse sends list")]
    List {
        #[command(flatten)]
        options: ListOptions,
        /// Start after this id
        #[arg(long, value_name = "ID")]
        after: Option<i64>,
    },
    /// Deliver sends again
    #[command(after_help = "Example:\n  dormouse sends retry 1042")]
    Retry(SendSelector),
    /// Delete sends permanently
    #[command(after_help = "Example:\n  dormouse sends discard 1042 1043")]
    Discard(SendSelector),
}

#[derive(clap::Args)]
pub struct SendSelector {
    #[command(flatten)]
    host_options: HostOptions,

    /// The ids that `dormouse sends list` shows
    #[arg(value_name = "ID", required = true)]
    ids: Vec<i64>,
}

impl SendsCommand {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List { options, after } => list_dead_letters(&options, after).await,
            Self::Retry(selector) => apply_action(&selector, "retry").await,
            Self::Discard(selector) => apply_action(&selector, "discard").await,
        }
    }
}

async fn list_dead_letters(options: &ListOptions, after: Option<i64>) -> Result<()> {
    let request = AdminRequest::get(["sends"]).with_query(SendOptions { after });
    let sends: Vec<DeadLetter> = options.host_options.query_json(request).await?;
    let headings = ["id", "state", "from", "to", "call", "error"];
    options.format_options.print_list(&sends, headings, |send| {
        [
            send.id.to_string(),
            send.state.clone(),
            format_address(&send.from),
            format_address(&send.to),
            format!(
                "{} {:.MAX_ARGUMENT_CHARACTERS$}",
                send.method, send.arguments
            ),
            format_optional(send.error.as_ref()),
        ]
    })
}

/// `action` is the last segment of the endpoint's path. Stops at the first send that fails.
async fn apply_action(selector: &SendSelector, action: &str) -> Result<()> {
    let send_requests = async |client: &Client| {
        for id in &selector.ids {
            let request = AdminRequest::post(["sends", &id.to_string(), action]);
            client.request_json::<()>(request).await?;
        }
        Ok(())
    };
    selector.host_options.run_with_client(send_requests).await
}
