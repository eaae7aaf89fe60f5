//! `dormouse restore`.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::host_options::HostOptions;
use super::import::upload_database;
use super::progress;
use crate::api::ImportOptions;
use crate::backend::{Backend, Catalog, Postgres, Sqlite, backup_file};
use crate::common::clock::Clock;
use crate::common::error::describe_unknown_name;
use crate::common::ids::ObjectId;
use crate::common::limits::Limits;
use crate::sql::{DatabaseConfig, Migrations};
use crate::storage::Storage;

const EXTRACTED_FILE_NAME: &str = "backup.db";
const OWNER_ONLY_MODE: u32 = 0o600;

#[derive(clap::Args)]
pub struct RestoreCommand {
    #[command(flatten)]
    host_options: HostOptions,

    /// The backup file
    file: PathBuf,

    /// Restore only this object. The host may be running
    #[arg(
        long,
        num_args = 2,
        value_names = ["CLASS", "NAME"],
        allow_negative_numbers = true,
        action = clap::ArgAction::Set
    )]
    object: Option<Vec<String>>,

    /// Restore the object under this name
    #[arg(long = "as", value_name = "NAME", requires = "object")]
    new_name: Option<String>,

    /// Restore into the PostgreSQL database of a cluster whose nodes are stopped [default:
    /// DORMOUSE_STORE]
    #[arg(long, value_name = "URL", conflicts_with_all = ["object", "url", "data"])]
    store: Option<String>,

    /// Replace existing data
    #[arg(long)]
    overwrite: bool,

    /// Restore the object even if it has applied migration steps that the deployed code lacks or
    /// has changed
    #[arg(long, requires = "object")]
    force: bool,
}

impl RestoreCommand {
    pub async fn run(self) -> Result<()> {
        if let Some([class_name, object_name]) = self.object.as_deref() {
            return self.restore_object(class_name, object_name).await;
        }
        match self
            .store
            .clone()
            .or(self.host_options.find_implied_store())
        {
            Some(store_url) => self.restore_cluster(&store_url).await,
            None => self.restore_data_directory().await,
        }
    }

    async fn restore_data_directory(&self) -> Result<()> {
        ensure!(
            self.host_options.url.is_none(),
            "a running host can restore only one --object; stop the host, and pass --data"
        );
        let data_directory = self.host_options.resolve_data_directory();
        let lock = data_directory.lock_for_host().await?;
        ensure!(
            self.overwrite || !data_directory.get_data_file_path().exists(),
            "{} has data; replace it with --overwrite, or pass another --data",
            data_directory.path().display()
        );
        let staging_directory = lock.create_staging_directory()?;
        let extracted_file = staging_directory.path().join(EXTRACTED_FILE_NAME);
        self.extract_backup(&extracted_file)?.close();
        lock.restore_from(&extracted_file)
    }

    async fn restore_cluster(&self, store_url: &str) -> Result<()> {
        let store = Postgres::open(store_url).await?;
        let work_directory = self.host_options.create_work_directory(&self.file)?;
        let extracted_file = work_directory.path().join(EXTRACTED_FILE_NAME);
        self.extract_backup(&extracted_file)?.close();
        let _spinner = progress::start_spinner("Restoring");
        let overwrite = self.overwrite;
        tokio::task::spawn_blocking(move || store.restore(&extracted_file, overwrite)).await?
    }

    /// Exports the object from the backup, and imports that export into the host.
    async fn restore_object(&self, class_name: &str, object_name: &str) -> Result<()> {
        let work_directory = self.host_options.create_work_directory(&self.file)?;
        let backup = self.extract_backup(&work_directory.path().join(EXTRACTED_FILE_NAME))?;
        let classes = backup.list_classes()?;
        let class = classes
            .iter()
            .find(|class| class.name == class_name)
            .with_context(|| {
                let known_names = classes.iter().map(|class| &*class.name);
                let message = describe_unknown_name("class", class_name, known_names);
                format!("in the backup, {message}")
            })?;
        let object_id = ObjectId {
            class: class.id,
            name: object_name.into(),
        };
        let loaded_object = backup.load_object(object_id.clone()).await?;
        let config = DatabaseConfig {
            migrations: Migrations::default(),
            limits: Limits::default(),
            clock: Clock::system(),
            scratch_directory: work_directory.path().into(),
        };
        let export_path = work_directory.path().join("export");
        let mut storage = Storage::new(Arc::new(backup), object_id, loaded_object, config.into());
        storage
            .export_object(class_name, export_path.clone())
            .await
            .context("cannot export the object from the backup")?;

        let options = ImportOptions {
            schema_version: None,
            overwrite: self.overwrite,
            force: self.force,
        };
        upload_database(
            &self.host_options,
            class_name,
            self.new_name.as_deref().unwrap_or(object_name),
            File::open(export_path)?,
            options,
        )
        .await
    }

    /// Copies the backup's data file to `target_path`, verifies its checksum, and opens it in the
    /// latest storage format.
    fn extract_backup(&self, target_path: &Path) -> Result<Sqlite> {
        let extract = || {
            let source = File::open(&self.file)?;
            let target = File::options()
                .write(true)
                .create_new(true)
                .mode(OWNER_ONLY_MODE)
                .open(target_path)?;
            let progress_bar =
                progress::start_byte_progress_bar("Verifying", source.metadata()?.len());
            backup_file::extract_data_file(&source, progress_bar.wrap_write(target))?;
            Sqlite::open(target_path)
        };
        extract().with_context(|| format!("cannot restore {}", self.file.display()))
    }
}
