//! Writes an object to a file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rusqlite::Connection;
use tokio::sync::mpsc::{self, Receiver};

use super::format::{EXPORT_SCHEMA, FORMAT_VERSION, SLICE_CHANNEL_CAPACITY};
use crate::backend::{DatabaseRow, KeyRange, Slice, compute_stored_size};
use crate::sql::{SqlStore, StorageResult};
use crate::storage::alarm::{Alarms, DEFAULT_ALARM_NAME};
use crate::storage::cursor::Cursor;
use crate::storage::key_store::KeyStore;
use crate::storage::page_slices::PageSliceReader;

/// An object's metadata as of its last sealed turn.
pub struct Export {
    pub class_name: String,
    pub object_name: Arc<str>,
    pub database_row: Option<DatabaseRow>,
    pub alarms: Alarms,
}

impl Export {
    /// Creates the file `path`. Neither `keys` nor `sql` may have an open turn with writes.
    pub async fn write_file(
        self,
        path: PathBuf,
        keys: &mut KeyStore,
        sql: &mut SqlStore,
    ) -> StorageResult<()> {
        let mut page_reader =
            PageSliceReader::new(self.database_row.map_or(0, |row| row.page_count));
        let mut key_cursor = Cursor::new(KeyRange::with_prefix(b""), None);
        let (sender, receiver) = mpsc::channel(SLICE_CHANNEL_CAPACITY);
        let writer = tokio::task::spawn_blocking(move || {
            let db = write_slices(&path, receiver)?;
            self.insert_metadata(&db)?;
            anyhow::Ok(db.execute_batch("COMMIT")?)
        });
        loop {
            let slice = match page_reader.read_next_slice(sql).await? {
                Some(pages) => Some(pages),
                None => read_key_slice(keys, &mut key_cursor).await?,
            };
            let Some(slice) = slice else {
                break;
            };
            // The channel closes only if the writer has failed, and its result has the cause.
            if sender.send(slice).await.is_err() {
                break;
            }
        }
        drop(sender);
        let result = writer.await.map_err(anyhow::Error::from)?;
        Ok(result?)
    }

    fn insert_metadata(&self, db: &Connection) -> Result<()> {
        let schema_version = self.database_row.map_or(0, |row| row.schema_version);
        let alarm_millis = self
            .alarms
            .get(DEFAULT_ALARM_NAME)
            .map(|alarm| alarm.scheduled.0 as i64);
        db.execute(
            "INSERT INTO _dormouse_object VALUES (?, ?, ?, ?, ?)",
            (
                FORMAT_VERSION,
                &self.class_name,
                &self.object_name,
                schema_version,
                alarm_millis,
            ),
        )?;
        for alarm in self.alarms.iter() {
            if *alarm.name != *DEFAULT_ALARM_NAME {
                let row = (&alarm.name, &alarm.rule, alarm.scheduled.0 as i64);
                db.execute("INSERT INTO _dormouse_schedules VALUES (?, ?, ?)", row)?;
            }
        }
        Ok(())
    }
}

/// Returns `None` after the last key.
async fn read_key_slice(keys: &mut KeyStore, cursor: &mut Cursor) -> StorageResult<Option<Slice>> {
    let mut entries = Vec::new();
    let mut slice_bytes = 0;
    while slice_bytes < Slice::TARGET_BYTES as u64
        && let Some((key, value)) = keys.read_next_entry(cursor).await?
    {
        slice_bytes += compute_stored_size(&key, value.len());
        entries.push((key, value));
    }
    Ok((!entries.is_empty()).then_some(Slice::Keys(entries)))
}

/// `receiver` yields all pages before any keys. The returned connection has an open transaction.
fn write_slices(path: &Path, mut receiver: Receiver<Slice>) -> Result<Connection> {
    let mut file = BufWriter::with_capacity(Slice::TARGET_BYTES, File::create(path)?);
    let mut next_slice = receiver.blocking_recv();
    while let Some(Slice::Pages(pages)) = &next_slice {
        for (_, page) in pages {
            file.write_all(page)?;
        }
        next_slice = receiver.blocking_recv();
    }
    drop(file.into_inner()?);

    let db = Connection::open(path)?;
    db.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
    db.execute_batch(EXPORT_SCHEMA)?;
    while let Some(Slice::Keys(entries)) = next_slice {
        let mut insert = db.prepare_cached("INSERT INTO _dormouse_keys VALUES (?, ?)")?;
        for (key, value) in entries {
            insert.execute((str::from_utf8(&key)?, &value[..]))?;
        }
        next_slice = receiver.blocking_recv();
    }
    Ok(db)
}
