//! `dormouse backup`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::admin_request::AdminRequest;
use super::download::Download;
use super::host_options::HostOptions;
use super::progress;
use crate::backend::{backup_file, copy_data_file};
use crate::common::data_directory::LockOutcome;

#[derive(clap::Args)]
pub struct BackupCommand {
    #[command(flatten)]
    host_options: HostOptions,

    /// The output file
    file: PathBuf,

    /// Replace the file if it exists
    #[arg(long)]
    overwrite: bool,
}

impl BackupCommand {
    pub async fn run(self) -> Result<()> {
        let data_directory = self.host_options.resolve_data_directory();
        let data_file = data_directory.get_data_file_path();
        ensure!(
            self.host_options.has_data_source(),
            "there is nothing to back up: {} does not exist",
            data_file.display()
        );
        let is_data_file = self
            .file
            .canonicalize()
            .is_ok_and(|output_file| Some(output_file) == data_file.canonicalize().ok());
        ensure!(
            !is_data_file,
            "{} is the data file itself",
            self.file.display()
        );
        let download = Download::new(&self.file, self.overwrite)?;

        // Opening a host would upgrade the storage format, and the release that wrote the data
        // could then open neither the data file nor the backup.
        if self.host_options.url.is_none()
            && self.host_options.find_implied_store().is_none()
            && let LockOutcome::Locked(lock) =
                data_directory.lock_or_find_host(|host| host.url).await?
        {
            let staging_directory = lock.create_staging_directory()?;
            let staged_file = staging_directory.path().join("backup");
            let _spinner = progress::start_spinner("Copying");
            copy_data_file(&data_file, &staged_file)
                .with_context(|| format!("cannot back up {}", data_file.display()))?;
            backup_file::append_trailer(&staged_file)?;
            return download.copy_from(&staged_file);
        }
        let request = AdminRequest::get(["backup"]);
        self.host_options
            .run_with_client(async |client| download.save_response(client, request).await)
            .await
    }
}
