//! `dormouse logs`.

use std::io::{self, Write};

use anyhow::{Result, bail};
use futures::TryStreamExt;
use http_body_util::BodyExt;
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;

use super::admin_request::AdminRequest;
use super::host_options::HostOptions;
use super::listing::FormatOptions;
use super::output::escape_json;
use crate::api::{LogOptions, LogRecord};
use crate::common::printable::Printable;

#[derive(clap::Args)]
pub struct LogsCommand {
    #[command(flatten)]
    host_options: HostOptions,

    /// Show only the entries of this class
    class: Option<String>,

    /// Show only the entries of the object with this name
    #[arg(allow_negative_numbers = true)]
    name: Option<String>,

    /// Print the recent entries, and exit
    #[arg(long)]
    no_follow: bool,

    #[command(flatten)]
    format_options: FormatOptions,
}

impl LogsCommand {
    pub async fn run(self) -> Result<()> {
        let Some(client) = self.host_options.find_running_host()? else {
            bail!(
                "no host is running on {}; pass --data or --url",
                self.host_options.resolve_data_directory().path().display()
            );
        };
        let request = AdminRequest::get(["logs"]).with_query(LogOptions {
            class: self.class,
            name: self.name,
            follow: !self.no_follow,
        });
        let body = client.request_stream(request).await?;
        let chunks = body.into_data_stream().map_err(io::Error::other);
        let mut json_lines = StreamReader::new(chunks).lines();
        while let Some(json) = json_lines.next_line().await? {
            let line = if self.format_options.json {
                escape_json(&json)
            } else {
                format_record(&serde_json::from_str(&json)?)
            };
            // A closed pipe, as after `| head`, ends the command successfully.
            if io::stdout().write_all((line + "\n").as_bytes()).is_err() {
                break;
            }
        }
        Ok(())
    }
}

fn format_record(record: &LogRecord) -> String {
    let mut line = format!("{} {:5} ", record.time, record.level.to_uppercase());
    if let Some(class_name) = &record.class
        && let Some(object_name) = &record.name
    {
        line += &format!("{class_name} {object_name:?}: ");
    }
    line += &record.message;
    if let Some(request_id) = &record.request {
        line += &format!(" [{request_id}]");
    }
    Printable(&line).to_string()
}
