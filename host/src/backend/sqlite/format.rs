//! Creates, opens and copies a data file, and validates its application id and format.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::wal::get_wal_path;
use crate::common::temporary::{TemporaryDirectory, sync_directory};

/// The script at index `n` migrates a file from format `n` to `n + 1`. A released script never changes.
const MIGRATIONS: [&str; 2] = [include_str!("schema.sql"), include_str!("format_2.sql")];

const LATEST_FORMAT: usize = MIGRATIONS.len();

/// "Dorm" in ASCII.
const APPLICATION_ID: i64 = 0x446F_726D;

const STATEMENT_CACHE_CAPACITY: usize = 64;

/// Builds a new file under a temporary name, and renames it to `path` once it is complete. An existing
/// file that is empty or foreign is therefore never initialized.
pub fn create_if_missing(path: &Path) -> Result<()> {
    if path.try_exists()? {
        return Ok(());
    }
    let has_log = get_wal_path(path)
        .metadata()
        .is_ok_and(|metadata| metadata.len() > 0);
    ensure!(
        !has_log,
        "the data file is missing, but its log exists; restore the file, or restore a backup"
    );
    let parent_directory = std::path::absolute(path)?.with_file_name("");
    let temporary_directory = TemporaryDirectory::create_in(&parent_directory)?;
    let temporary_path = temporary_directory.path().join("new.db");
    open_with_flags(&temporary_path, OpenFlags::SQLITE_OPEN_CREATE)?.execute_batch(&format!(
        "PRAGMA page_size = 4096;
         PRAGMA auto_vacuum = INCREMENTAL;
         BEGIN;
         PRAGMA application_id = {APPLICATION_ID};
         PRAGMA user_version = {LATEST_FORMAT};
         {}
         COMMIT;",
        get_schema(LATEST_FORMAT)
    ))?;
    std::fs::set_permissions(&temporary_path, Permissions::from_mode(0o600))?;
    std::fs::rename(temporary_path, path)?;
    Ok(sync_directory(&parent_directory)?)
}

/// Returns the script that creates the tables of `format`.
pub fn get_schema(format: usize) -> String {
    MIGRATIONS[..format].concat()
}

/// Migrates a file from `current_format` to the latest format, in the caller's `transaction`.
pub fn migrate_tables(transaction: &Connection, current_format: usize) -> Result<()> {
    if current_format < LATEST_FORMAT {
        transaction.execute_batch(&MIGRATIONS[current_format..].concat())?;
        transaction.pragma_update(None, "user_version", LATEST_FORMAT as u32)?;
    }
    Ok(())
}

/// Returns the format of the file at `path` without modifying the file. Fails if the file is not a data
/// file of a supported format.
pub fn read_format(path: &Path) -> Result<usize> {
    // SQLite would treat an empty file as a new database, and delete its log.
    ensure!(
        path.metadata()?.len() > 0,
        "the data file is empty; restore a backup"
    );
    let connection = open_existing(path)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let query = "SELECT * FROM pragma_application_id, pragma_user_version";
    let (application_id, format): (i64, i64) =
        connection.query_row(query, [], |row| row.try_into())?;
    match (application_id, format.max(0) as usize) {
        (APPLICATION_ID, format @ 1..=LATEST_FORMAT) => Ok(format),
        (APPLICATION_ID, format) if format > LATEST_FORMAT => bail!(
            "the data file is in format {format}, and this Dormouse reads up to format \
             {LATEST_FORMAT}; use the newer Dormouse that wrote it"
        ),
        _ => bail!("the file is a SQLite database, but not one of Dormouse's"),
    }
}

/// Writes a compacted snapshot of the data file at `source` to `destination`, without migrating it.
pub fn copy_data_file(source: &Path, destination: &Path) -> Result<()> {
    let destination = destination
        .to_str()
        .context("the data directory's path is not UTF-8")?;
    read_format(source)?;
    open_existing(source)?.execute("VACUUM INTO ?", [destination])?;
    Ok(())
}

pub fn open_writer(path: &Path) -> Result<Connection> {
    let connection = open_existing(path)?;
    ensure!(
        !connection.is_readonly("main")?,
        "the file cannot be written"
    );
    let journal_mode: String =
        connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
    ensure!(
        journal_mode == "wal",
        "the data file's file system does not support SQLite's write-ahead log"
    );
    connection.execute_batch(
        "PRAGMA synchronous = FULL;
         PRAGMA fullfsync = ON;
         PRAGMA cache_size = -32768;
         PRAGMA journal_size_limit = 67108864;",
    )?;
    // After a crash or a failed sync, the log may hold a commit that is only in the kernel's page cache.
    connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?;
    Ok(connection)
}

pub fn open_reader(path: &Path) -> Result<Connection> {
    let connection = open_existing(path)?;
    connection.execute_batch("PRAGMA query_only = ON")?;
    Ok(connection)
}

/// Fails if `path` is missing, so that a deleted data file is never recreated as an empty one.
pub fn open_existing(path: &Path) -> Result<Connection> {
    open_with_flags(path, OpenFlags::empty())
}

fn open_with_flags(path: &Path, extra_flags: OpenFlags) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX | extra_flags;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.set_prepared_statement_cache_capacity(STATEMENT_CACHE_CAPACITY);
    Ok(connection)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_file_has_the_pragmas_that_durability_and_the_format_require() {
        const SYNCHRONOUS_FULL: i64 = 2;
        const AUTO_VACUUM_INCREMENTAL: i64 = 2;

        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("data");
        create_if_missing(&path).unwrap();
        let writer = open_writer(&path).unwrap();
        let read_pragma = |name| {
            writer
                .pragma_query_value(None, name, |row| row.get::<_, i64>(0))
                .unwrap()
        };
        assert_eq!(
            ["synchronous", "fullfsync", "auto_vacuum", "page_size"].map(read_pragma),
            [SYNCHRONOUS_FULL, 1, AUTO_VACUUM_INCREMENTAL, 4096]
        );
    }
}
