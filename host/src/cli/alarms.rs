//! `dormouse alarms`.

use anyhow::Result;
use hyper::Method;

use super::admin_request::AdminRequest;
use super::listing::{ListOptions, format_address, format_optional, format_time};
use super::object_options::ObjectOptions;
use crate::api::{AlarmOptions, FailingAlarm};

#[derive(clap::Subcommand)]
pub enum AlarmsCommand {
    /// List the 1,000 alarms and schedules that have failed most often
    #[command(after_help = "Example:\n  dormouse alarms list")]
    List(ListOptions),
    /// Retry a failing alarm now
    #[command(after_help = "Example:\n  dormouse alarms retry ChatRoom lobby")]
    Retry(AlarmSelector),
    /// Discard an alarm's run. A repeating schedule continues with its next run
    #[command(after_help = "Example:\n  dormouse alarms discard Queue mail --schedule nightly")]
    Discard(AlarmSelector),
}

#[derive(clap::Args)]
pub struct AlarmSelector {
    #[command(flatten)]
    object: ObjectOptions,

    /// Select this schedule instead of the object's alarm
    #[arg(long, value_name = "NAME")]
    schedule: Option<String>,
}

impl AlarmsCommand {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List(options) => list_failing_alarms(&options).await,
            Self::Retry(selector) => apply_action(selector, "retry-alarm").await,
            Self::Discard(selector) => apply_action(selector, "discard-alarm").await,
        }
    }
}

async fn list_failing_alarms(options: &ListOptions) -> Result<()> {
    let request = AdminRequest::get(["alarms"]);
    let alarms: Vec<FailingAlarm> = options.host_options.query_json(request).await?;
    let headings = ["object", "schedule", "failures", "next try", "error"];
    options
        .format_options
        .print_list(&alarms, headings, |FailingAlarm { object, alarm }| {
            [
                format_address(object),
                format_optional(alarm.schedule.as_ref()),
                alarm.failures.to_string(),
                format_time(alarm.due),
                format_optional(alarm.error.as_ref()),
            ]
        })
}

/// `action` is the last segment of the endpoint's path.
async fn apply_action(selector: AlarmSelector, action: &str) -> Result<()> {
    let AlarmSelector { object, schedule } = selector;
    let request = object
        .create_request(Method::POST, action)
        .with_query(AlarmOptions { schedule });
    object.request_json(request).await
}
