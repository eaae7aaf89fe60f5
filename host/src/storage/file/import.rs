//! Reads an export, or any other SQLite file, into staged storage.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufReader, Read};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use rusqlite::Connection;
use tokio::sync::mpsc::{self, Sender};

use super::format::{FORMAT_VERSION, SLICE_CHANNEL_CAPACITY};
use super::validation::{check_integrity, check_schema};
use crate::backend::{
    Alarm, Backend, DatabaseRow, Key, PAGE_BYTES, PageNumber, Slice, compute_stored_size,
};
use crate::common::clock::Timestamp;
use crate::common::error::{CallError, ErrorCode};
use crate::common::ids::StorageId;
use crate::common::limits;
use crate::common::schema_hash::SchemaHash;
use crate::common::temporary::TemporaryDirectory;
use crate::sql::{self, DatabaseConfig, StorageResult};
use crate::storage::alarm::DEFAULT_ALARM_NAME;
use crate::storage::key_store::check_entry_size;
use crate::storage::page_slices::PAGES_PER_SLICE;
use crate::storage::rule::Rule;

/// A validated file, with a copy of its tables in the stored format's page layout.
pub struct Import {
    source: Connection,
    /// Only an export has keys and alarms.
    is_export: bool,
    /// The path of the copy.
    database_path: PathBuf,
    /// 0 if the object will have no database.
    page_count: PageNumber,
    schema_version: u32,
    alarms: Vec<Alarm>,
    _directory: TemporaryDirectory,
}

/// The data of an import that the backend has staged, for a turn to adopt.
pub struct StagedImport {
    /// The stored size of the keys.
    pub key_bytes: u64,
    pub database_row: Option<DatabaseRow>,
    pub alarms: Vec<Alarm>,
}

impl Import {
    /// Validates the file `path` for the class `class_name`, which has also had `former_names`. The file
    /// must be in `directory`, and may be modified. `declared_version` overrides the schema version of an
    /// export. This function blocks.
    pub fn validate_file(
        directory: TemporaryDirectory,
        path: &Path,
        declared_version: Option<u32>,
        is_forced: bool,
        class_name: &str,
        former_names: &[String],
        config: &DatabaseConfig,
    ) -> Result<Self> {
        let source = Connection::open(path)?;
        Self::check_file_length(&source, path)?;
        check_integrity(&source)?;
        let is_export = source.table_exists(None, "_dormouse_object")?;
        let metadata = if is_export {
            Some(ExportMetadata::from_database(&source)?)
        } else {
            None
        };
        let own_export = metadata.as_ref().filter(|metadata| {
            metadata.class_name == class_name || former_names.contains(&metadata.class_name)
        });
        let step_count = config.get_schema_version();
        let schema_version = match (declared_version, &metadata) {
            (Some(version), _) => version,
            (None, Some(metadata)) => {
                ensure!(
                    own_export.is_some(),
                    "the file is an export of {:?}; pass --schema-version to import it into {class_name}",
                    metadata.class_name
                );
                metadata.schema_version
            }
            (None, None) if step_count == 0 => 0,
            (None, None) => bail!(
                "the file is not an export, so specify with --schema-version how many of the \
                 class's {step_count} migrations it has applied"
            ),
        };

        // In these cases the file's application id is not known to be a hash of this class's steps.
        if is_forced || own_export.is_none_or(|metadata| metadata.schema_version != schema_version)
        {
            SchemaHash::write(&source, None)?;
        }
        if let Some(hash) = SchemaHash::read(&source)? {
            ensure!(
                schema_version > step_count || config.migrations.is_compatible(hash),
                "one of the {schema_version} migrations that the file has applied differs from \
                 those of `{class_name}`; pass --force if both produce the same schema"
            );
        }

        let database_path = directory.path().join("tables");
        let database = copy_database(&source, &database_path, is_export)?;
        let has_schema = check_schema(&database, is_export)? > 0;
        drop(database);
        ensure!(has_schema || is_export, "the file has no tables");
        let database_bytes = if has_schema || schema_version > 0 {
            database_path.metadata()?.len()
        } else {
            0
        };
        Ok(Self {
            source,
            is_export,
            database_path,
            page_count: (database_bytes / PAGE_BYTES as u64).try_into()?,
            schema_version,
            alarms: metadata.map(|metadata| metadata.alarms).unwrap_or_default(),
            _directory: directory,
        })
    }

    /// The version may be higher than the number of the class's migrations.
    pub fn schema_version(&self) -> u32 {
        self.schema_version
    }

    /// Detects a truncated last page, which SQLite pads with zeros and does not report as corrupt.
    pub fn check_file_length(db: &Connection, path: &Path) -> Result<()> {
        let page_size: u32 = db.query_one(
            "SELECT page_size FROM pragma_page_size, pragma_page_count",
            [],
            |row| row.get(0),
        )?;
        ensure!(
            path.metadata()?.len().is_multiple_of(page_size.into()),
            "the file is damaged: its last page is truncated"
        );
        Ok(())
    }

    /// Creates the error for a file that cannot be imported because of `cause`.
    pub fn create_rejection_error(cause: &impl Display) -> CallError {
        let message = format!("the file cannot be imported, and nothing has changed: {cause:#}");
        CallError::new(ErrorCode::BadRequest, message)
    }

    /// Stages the keys under `keys_id` and the pages under `database_id`. Fails if together they
    /// exceed `quota_bytes`.
    pub(in crate::storage) async fn stage_data(
        mut self,
        backend: &Arc<dyn Backend>,
        keys_id: StorageId,
        database_id: StorageId,
        quota_bytes: u64,
    ) -> StorageResult<StagedImport> {
        let database_bytes = u64::from(self.page_count) * PAGE_BYTES as u64;
        let mut staged = StagedImport {
            key_bytes: 0,
            database_row: (self.page_count > 0).then_some(DatabaseRow {
                storage: database_id,
                page_count: self.page_count,
                schema_version: self.schema_version,
            }),
            alarms: mem::take(&mut self.alarms),
        };
        let (sender, mut receiver) = mpsc::channel(SLICE_CHANNEL_CAPACITY);
        let reader = tokio::task::spawn_blocking(move || self.send_slices(&sender));
        while let Some(slice) = receiver.recv().await {
            let storage_id = match &slice {
                Slice::Keys(entries) => {
                    for (key, value) in entries {
                        staged.key_bytes += compute_stored_size(key, value.len());
                    }
                    keys_id
                }
                Slice::Pages(_) => database_id,
            };
            if staged.key_bytes + database_bytes > quota_bytes {
                let cause = format!("the object's `storage` limit is {quota_bytes} bytes");
                return Err(Self::create_rejection_error(&cause).into());
            }
            backend.stage_slice(storage_id, slice).await?;
        }
        let result = reader.await.map_err(anyhow::Error::from)?;
        result.map_err(|cause| Self::create_rejection_error(&cause))?;
        Ok(staged)
    }

    fn send_slices(self, sender: &Sender<Slice>) -> Result<()> {
        self.send_pages(sender)?;
        if self.is_export {
            self.send_keys(sender)?;
        }
        Ok(())
    }

    fn send_pages(&self, sender: &Sender<Slice>) -> Result<()> {
        let mut file =
            BufReader::with_capacity(Slice::TARGET_BYTES, File::open(&self.database_path)?);
        let mut pages = Vec::new();
        for page_number in 1..=self.page_count {
            let mut page = vec![0; PAGE_BYTES];
            file.read_exact(&mut page)?;
            pages.push((page_number, page.into()));
            if pages.len() >= PAGES_PER_SLICE || page_number == self.page_count {
                sender.blocking_send(Slice::Pages(mem::take(&mut pages)))?;
            }
        }
        Ok(())
    }

    fn send_keys(&self, sender: &Sender<Slice>) -> Result<()> {
        let mut query = self
            .source
            .prepare("SELECT key, value FROM _dormouse_keys GROUP BY key")?;
        let mut rows = query.query([])?;
        let mut entries = Vec::new();
        let mut slice_bytes = 0;
        while let Some(row) = rows.next()? {
            let key: Key = row.get::<_, String>(0)?.into_bytes().into();
            let value = Bytes::from(row.get::<_, Vec<u8>>(1)?);
            check_entry_size(&key, &value)?;
            slice_bytes += compute_stored_size(&key, value.len());
            entries.push((key, value));
            if slice_bytes >= Slice::TARGET_BYTES as u64 {
                sender.blocking_send(Slice::Keys(mem::take(&mut entries)))?;
                slice_bytes = 0;
            }
        }
        Ok(sender.blocking_send(Slice::Keys(entries))?)
    }
}

struct ExportMetadata {
    class_name: String,
    schema_version: u32,
    /// The object's alarm and its schedules.
    alarms: Vec<Alarm>,
}

impl ExportMetadata {
    fn from_database(source: &Connection) -> Result<Self> {
        let format_version: u32 = source
            .query_one("SELECT format FROM _dormouse_object", [], |row| row.get(0))
            .context("_dormouse_object does not have exactly one row")?;
        ensure!(
            format_version <= FORMAT_VERSION,
            "the file is in export format {format_version}, and this Dormouse reads \
             {FORMAT_VERSION}"
        );
        let query = "SELECT class, schema_version, alarm FROM _dormouse_object";
        let (class_name, schema_version, alarm_millis): (String, u32, Option<i64>) =
            source.query_one(query, [], |row| row.try_into())?;
        let mut alarms = Vec::new();
        if let Some(millis) = alarm_millis {
            let time = clamp_timestamp(millis);
            alarms.push(Alarm::new(DEFAULT_ALARM_NAME.into(), None, time));
        }
        alarms.extend(read_schedules(source)?);
        Ok(Self {
            class_name,
            schema_version,
            alarms,
        })
    }
}

fn read_schedules(source: &Connection) -> Result<Vec<Alarm>> {
    let mut schedules = Vec::new();
    let mut query = source.prepare("SELECT name, rule, next FROM _dormouse_schedules")?;
    for row in query.query_map([], |row| row.try_into())? {
        let (name, rule_json, next_millis): (String, String, i64) = row?;
        ensure!(
            schedules.len() < limits::MAX_SCHEDULES_PER_OBJECT,
            "the limit for schedules is {}",
            limits::MAX_SCHEDULES_PER_OBJECT
        );
        let rule = match rule_json.parse::<Rule>() {
            Ok(rule) if name != DEFAULT_ALARM_NAME => rule,
            _ => bail!("the file's schedule {name:?} is malformed"),
        };
        schedules.push(Alarm::new(
            name.into(),
            Some(rule.to_string().into()),
            clamp_timestamp(next_millis),
        ));
    }
    Ok(schedules)
}

fn clamp_timestamp(millis: i64) -> Timestamp {
    Timestamp(millis.max(0) as u64).min(Timestamp::MAX)
}

/// Copies the object's own tables to a new database at `path`, and opens that. Unlike a plain
/// `VACUUM`, `VACUUM INTO` preserves every rowid.
fn copy_database(source: &Connection, path: &Path, is_export: bool) -> Result<Connection> {
    source.execute_batch("PRAGMA synchronous = OFF")?;
    sql::set_page_layout(source)?;
    let path_text = path
        .to_str()
        .context("the path of the data directory is not UTF-8")?;
    source.execute("VACUUM INTO ?", [path_text])?;

    let database = Connection::open(path)?;
    if is_export {
        database.execute_batch(
            "PRAGMA synchronous = OFF; DROP TABLE _dormouse_object;
             DROP TABLE _dormouse_schedules; DROP TABLE _dormouse_keys",
        )?;
    }
    Ok(database)
}
