//! `dormouse call`.

use anyhow::{Result, bail};
use bytes::Bytes;

use super::arguments::encode_arguments;
use super::client::Client;
use super::describe::find_description;
use super::host_options::{HostConnection, HostOptions};
use super::output::{escape_lines, print_json};
use crate::api::ServedClass;
use crate::common::error::CallError;
use crate::common::principal::Principal;
use crate::common::printable::Printable;
use crate::guest::Description;
use crate::object::{HostMode, Invocation, ObjectRuntime};

/// The maximum number of receivers for which the command reports pending sends.
const MAX_REPORTED_RECEIVERS: usize = 3;

#[derive(clap::Args)]
pub struct CallCommand {
    #[command(flatten)]
    host_options: HostOptions,

    /// The object's class
    class: String,

    /// The object's name
    #[arg(allow_negative_numbers = true)]
    name: String,

    /// The method to call
    method: String,

    /// The method's arguments: strings and numbers literally, structures as JSON. Put -- before any
    /// argument that starts with a dash
    #[arg(value_name = "ARG", allow_negative_numbers = true)]
    arguments: Vec<String>,
}

impl CallCommand {
    pub async fn run(self) -> Result<()> {
        let result = match self.host_options.connect(HostMode::SingleCall).await? {
            HostConnection::Remote(client) => self.call_remote(&client).await,
            HostConnection::InProcess(host) => {
                let result = self.call_in_process(&host.objects).await;
                host.objects.stop().await?;
                self.print_pending_alarm_note(&host.objects).await;
                print_pending_send_notes(&host.objects).await;
                // Closed before printing, so that a slow reader of the output cannot hold the lock.
                host.close();
                result
            }
        };
        print_result(result)
    }

    async fn call_in_process(&self, objects: &ObjectRuntime) -> Result<Bytes> {
        let class = objects.classes().get_by_name(&self.class)?;
        let invocation = Invocation {
            arguments: self.build_arguments(&class.program.description)?,
            caller: Principal::Root.into(),
            ..Invocation::default()
        };
        Ok(objects
            .dispatcher()
            .call(&class, &self.name, &self.method, invocation)
            .await?)
    }

    async fn call_remote(&self, client: &Client) -> Result<Bytes> {
        let served_classes = client.list_served_classes().await?;
        self.print_source_mismatch_note(&served_classes);
        let current_class_name = served_classes
            .iter()
            .find(|class| class.former_names.contains(&self.class))
            .map_or(&self.class, |class| &class.description.class);
        let descriptions = served_classes.iter().map(|class| &class.description);
        let arguments =
            self.build_arguments(find_description(descriptions, current_class_name)?)?;
        client
            .call_method(&self.class, &self.name, &self.method, arguments)
            .await
    }

    fn build_arguments(&self, description: &Description) -> Result<Bytes> {
        let method_index = description
            .find_method(&self.method)
            .map_err(anyhow::Error::msg)?;
        Ok(encode_arguments(&description.methods[method_index], &self.arguments)?.into())
    }

    fn print_source_mismatch_note(&self, served_classes: &[ServedClass]) {
        let served_hashes = served_classes
            .iter()
            .map(|class| (&*class.component_hash, &*class.manifest_hash));
        let detail = match self.host_options.app_options().load_app() {
            Ok(Some(app)) if !app.is_served_by(served_hashes) => {
                "`dormouse deploy` deploys them".to_owned()
            }
            Ok(_) => return,
            Err(error) => escape_lines(&format!("{error:#}")),
        };
        eprintln!(
            "note: the host runs its deployed code, and the sources differ from that; {detail}"
        );
    }

    async fn print_pending_alarm_note(&self, objects: &ObjectRuntime) {
        let alarms = objects
            .load_alarms(&self.class, &self.name)
            .await
            .unwrap_or_default();
        let Some(alarm) = alarms.into_iter().min_by_key(|alarm| alarm.due) else {
            return;
        };
        let alarm_label = match alarm.rule {
            Some(_) => format!("the schedule {:?}", alarm.name),
            None => "an alarm".to_owned(),
        };
        let failure_suffix = alarm
            .last_error
            .map(|error| format!(" after failing ({})", Printable(&error)))
            .unwrap_or_default();
        eprintln!(
            "note: {} {:?} has {alarm_label} pending for {}{failure_suffix}; \
             it runs under `dormouse serve`, or before the next call after that time",
            self.class, self.name, alarm.due
        );
    }
}

async fn print_pending_send_notes(objects: &ObjectRuntime) {
    let receivers = objects
        .list_send_receivers(MAX_REPORTED_RECEIVERS)
        .await
        .unwrap_or_default();
    for receiver in receivers {
        let class_name = Printable(&receiver.address.class);
        let object_name = &receiver.address.name;
        if receiver.is_blocked {
            eprintln!(
                "note: a send to {class_name} {object_name:?} is parked; see `dormouse sends list`"
            );
        } else {
            eprintln!(
                "note: sends are pending for {class_name} {object_name:?}; \
                 they run under `dormouse serve`, or before the next call to that object"
            );
        }
    }
}

/// Appends the method's error value, if there is one, to the message of an error.
fn print_result(result: Result<Bytes>) -> Result<()> {
    let error = match result {
        Ok(json) => return print_json(&String::from_utf8_lossy(&json)),
        Err(error) => error,
    };
    if let Some(call_error) = error.downcast_ref::<CallError>()
        && let Some(data) = &call_error.data
    {
        bail!("{error}\ndata: {data}");
    }
    Err(error)
}
