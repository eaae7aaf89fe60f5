//! `dormouse objects import`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hyper::Method;
use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

use super::admin_request::AdminRequest;
use super::client::Client;
use super::download::{WAL_SUFFIX, append_suffix};
use super::host_options::HostOptions;
use super::object_options::ObjectOptions;
use super::{dump, progress};
use crate::api::ImportOptions;
use crate::common::temporary::TemporaryDirectory;
use crate::server::stream_file;
use crate::storage::Import;

const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";

/// The page count that makes one step of SQLite's backup API copy the entire database.
const ALL_PAGES: i32 = -1;

#[derive(clap::Args)]
pub struct ImportCommand {
    #[command(flatten)]
    object: ObjectOptions,

    /// The input file
    file: PathBuf,

    /// The number of the class's migration steps that the file has applied [default: the number
    /// recorded in an export]
    #[arg(long, value_name = "N")]
    schema_version: Option<u32>,

    /// Replace the object's existing data
    #[arg(long)]
    overwrite: bool,

    /// Import the file even if it has applied migration steps that the deployed code lacks
    #[arg(long)]
    force: bool,
}

impl ImportCommand {
    pub async fn run(self) -> Result<()> {
        let ObjectOptions {
            host_options,
            class,
            name,
        } = &self.object;
        let work_directory = host_options.create_work_directory(&self.file)?;
        let database_file = convert_to_database(&self.file, &work_directory)
            .with_context(|| format!("cannot import {}", self.file.display()))?;
        drop(work_directory);
        let options = ImportOptions {
            schema_version: self.schema_version,
            overwrite: self.overwrite,
            force: self.force,
        };
        upload_database(host_options, class, name, database_file, options).await
    }
}

/// Imports `database_file` into the object `object_name`.
pub async fn upload_database(
    host_options: &HostOptions,
    class_name: &str,
    object_name: &str,
    database_file: File,
    options: ImportOptions,
) -> Result<()> {
    let request = AdminRequest::new(Method::PUT, ["objects", class_name, object_name, "import"])
        .with_query(options)
        .with_body(stream_file(database_file.into()));
    let send_request = async |client: &Client| {
        let _spinner = progress::start_spinner("Importing");
        client.request_json(request).await
    };
    host_options.run_with_class(class_name, send_request).await
}

/// Returns a new database in `work_directory`, with the content of the database or dump at `path`.
fn convert_to_database(path: &Path, work_directory: &TemporaryDirectory) -> Result<File> {
    ensure!(path.metadata()?.is_file(), "the path is not a file");
    let mut prefix = Vec::new();
    File::open(path)?
        .take(SQLITE_MAGIC.len() as u64)
        .read_to_end(&mut prefix)?;
    let target_path = work_directory.path().join("import.db");
    let mut target = Connection::open(&target_path)?;
    target.execute_batch("PRAGMA synchronous = OFF")?;
    if prefix == SQLITE_MAGIC {
        copy_database(path, &mut target)?;
    } else {
        dump::load_dump(path, &mut target)
            .context("the file is neither a SQLite database nor a SQL dump that runs")?;
    }
    drop(target);
    Ok(File::open(target_path)?)
}

/// Copies the database at `path` and its write-ahead log, even if another process has it open.
fn copy_database(path: &Path, target: &mut Connection) -> Result<()> {
    // Opening a closed WAL database creates two files that only a read-write connection removes.
    let is_in_use = append_suffix(path, WAL_SUFFIX).exists();
    let flags = if is_in_use {
        OpenFlags::SQLITE_OPEN_READ_ONLY
    } else {
        OpenFlags::SQLITE_OPEN_READ_WRITE
    };
    // SQLite could parse a relative `path` as a URI.
    let source = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
    Import::check_file_length(&source, path)?;
    let step_result = Backup::new(&source, target)?.step(ALL_PAGES)?;
    ensure!(
        step_result == StepResult::Done,
        "another process has locked the database"
    );
    Ok(())
}
