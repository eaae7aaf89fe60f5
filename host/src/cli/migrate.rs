//! `dormouse objects migrate`.

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::admin_request::AdminRequest;
use super::client::Client;
use super::host_options::HostOptions;
use super::output::print_line;
use super::progress;
use crate::api::{MigrateOptions, MigrationReport};
use crate::common::body::Body;
use crate::common::printable::Printable;
use crate::guest::Description;

#[derive(clap::Args)]
pub struct MigrateCommand {
    #[command(flatten)]
    host_options: HostOptions,

    /// The class
    class: String,

    /// Run the steps on each object, and discard the result. With an app, use the steps in its
    /// sources
    #[arg(long)]
    dry_run: bool,

    /// Allow the dry run to change a step that some objects have applied
    #[arg(long, requires = "dry_run")]
    force: bool,
}

impl MigrateCommand {
    pub async fn run(self) -> Result<()> {
        let mut local_class = None;
        if self.dry_run {
            local_class = self.find_local_class().await?;
            self.print_step_source_note(local_class.as_ref());
        }
        let migrate =
            async |client: &Client| self.migrate_all_pages(client, local_class.as_ref()).await;
        let report = self
            .host_options
            .run_with_class(&self.class, migrate)
            .await?;
        let verb = if self.dry_run {
            "would migrate"
        } else {
            "migrated"
        };
        print_line(format!(
            "{verb} {} of {} objects",
            report.migrated_count, report.object_count
        ))?;
        for (object_name, message) in &report.failures {
            eprintln!("{object_name:?}: {}", Printable(message));
        }
        ensure!(
            report.failures.is_empty(),
            "a migration fails on {} of the objects",
            report.failures.len()
        );
        Ok(())
    }

    /// Builds the app, if there is one, and returns its class whose current or former name is
    /// `class`.
    async fn find_local_class(&self) -> Result<Option<Description>> {
        let app_options = self.host_options.app_options();
        if app_options.find_path().is_none() {
            return Ok(None);
        }
        let compiled_app = app_options.compile_app().await?;
        Ok(compiled_app.find_class(&self.class).cloned())
    }

    fn print_step_source_note(&self, local_class: Option<&Description>) {
        match local_class {
            Some(class) => eprintln!(
                "note: testing the {} steps of the app's sources",
                class.migrations.len()
            ),
            None => eprintln!(
                "note: testing the deployed steps, since no local app has the class `{}`",
                self.class
            ),
        }
    }

    /// Returns the sum of the pages' reports. The steps of `local_class` replace the deployed
    /// steps.
    async fn migrate_all_pages(
        &self,
        client: &Client,
        local_class: Option<&Description>,
    ) -> Result<MigrationReport> {
        let steps_json = match local_class {
            Some(class) => Bytes::from(serde_json::to_vec(&class.migrations)?),
            None => Bytes::new(),
        };
        let total_count = client
            .list_stored_classes()
            .await?
            .iter()
            .find(|stored_class| stored_class.class == self.class)
            .map_or(0, |stored_class| stored_class.totals.objects);
        let progress_bar = progress::start_count_bar("Migrating", total_count);
        let mut report = MigrationReport::default();
        loop {
            let request = AdminRequest::post(["classes", &self.class, "migrate"])
                .with_query(MigrateOptions {
                    after: report.last_name,
                    dry_run: self.dry_run,
                    has_steps: local_class.is_some(),
                    force: self.force,
                })
                .with_body(Body::Buffered(steps_json.clone()));
            let page_report: MigrationReport = client.request_json(request).await?;
            progress_bar.inc(page_report.object_count);
            report.last_name = page_report.last_name;
            report.object_count += page_report.object_count;
            report.migrated_count += page_report.migrated_count;
            report.failures.extend(page_report.failures);
            if report.last_name.is_none() {
                return Ok(report);
            }
        }
    }
}
