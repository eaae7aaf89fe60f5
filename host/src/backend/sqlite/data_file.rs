//! The connections to the data file, and their recovery after a failure.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::{Mutex, MutexGuard};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use super::format;

pub const READER_COUNT: usize = 4;

/// After a failed integrity check, the next check waits for this delay plus `RECHECK_DELAY_FACTOR` times
/// the duration of the failed check. Checks of a large file then use a bounded share of the time.
const MIN_RECHECK_DELAY: Duration = Duration::from_secs(1);
const RECHECK_DELAY_FACTOR: u32 = 10;

const CORRUPTION_MESSAGE: &str =
    "the data file is corrupt or unreadable, so writes are disabled; run `dormouse check`";

/// Each connection is opened on its first use.
pub struct DataFile {
    path: PathBuf,
    readers: [Mutex<Option<Connection>>; READER_COUNT],
    writer: Mutex<Option<Connection>>,
    /// The earliest time of the next integrity check. It is set, and writes fail, from when SQLite reports
    /// corruption until the file passes a check.
    next_check_time: Mutex<Option<Instant>>,
}

impl DataFile {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            readers: Default::default(),
            writer: Mutex::default(),
            next_check_time: Mutex::default(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// All statements of `body` share one snapshot, and one acquisition of the file locks.
    pub fn run_read_transaction<T>(
        &self,
        reader_index: usize,
        body: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let mut reader = self.readers[reader_index].lock();
        let result = get_or_open(&mut reader, || format::open_reader(&self.path)).and_then(|db| {
            db.prepare_cached("BEGIN")?.execute([])?;
            let result = body(db);
            if !db.is_autocommit() {
                db.prepare_cached("COMMIT")?.execute([])?;
            }
            result
        });
        result.map_err(|error| self.record_corruption(error))
    }

    pub fn run_write_transaction<T>(
        &self,
        body: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let mut writer = self.writer.lock();
        self.check_writable()?;
        let result = get_or_open(&mut writer, || format::open_writer(&self.path)).and_then(|db| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let output = body(&transaction)?;
            transaction.commit()?;
            Ok(output)
        });
        let result = result.map_err(|error| self.record_corruption(error));
        // A commit whose sync failed may be complete in the log, and reopening the file decides its outcome.
        // A commit that failed on a full disk is incomplete, and reopening would need free space.
        if let Err(error) = &result
            && get_error_code(error).is_some_and(|code| code != ErrorCode::DiskFull)
        {
            self.close_connections(&mut writer);
        }
        // With an unfair unlock, the committer would reacquire the lock at once and starve other writers.
        MutexGuard::unlock_fair(writer);
        result
    }

    pub fn close(&self) {
        self.close_connections(&mut self.writer.lock());
    }

    /// Closes `writer` and all readers under their locks, so that the next connection runs SQLite's recovery.
    fn close_connections(&self, writer: &mut Option<Connection>) {
        let should_skip_checkpoint = self.next_check_time.lock().is_some();
        let mut readers = self.readers.each_ref().map(Mutex::lock);
        let connections = readers
            .iter_mut()
            .map(|reader| reader.take())
            .chain([writer.take()])
            .flatten();
        for connection in connections {
            _ = connection.set_db_config(
                DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
                should_skip_checkpoint,
            );
        }
    }

    /// After SQLite has reported corruption, fails until the file passes a quick check. SQLite also reports
    /// a failed disk read as corruption, and such a failure may be transient.
    fn check_writable(&self) -> Result<()> {
        let start_time = Instant::now();
        let Some(next_check_time) = *self.next_check_time.lock() else {
            return Ok(());
        };
        ensure!(start_time >= next_check_time, CORRUPTION_MESSAGE);
        let is_intact = self.run_quick_check().is_ok_and(|result| result == "ok");
        let recheck_delay = MIN_RECHECK_DELAY + RECHECK_DELAY_FACTOR * start_time.elapsed();
        *self.next_check_time.lock() = (!is_intact).then_some(start_time + recheck_delay);
        ensure!(is_intact, CORRUPTION_MESSAGE);
        Ok(())
    }

    fn run_quick_check(&self) -> Result<String> {
        let db = format::open_reader(&self.path)?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        Ok(db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?)
    }

    /// If `error` reports corruption, disables writes and adds an explanation to `error`.
    fn record_corruption(&self, error: anyhow::Error) -> anyhow::Error {
        match get_error_code(&error) {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                self.next_check_time.lock().get_or_insert_with(Instant::now);
                error.context(CORRUPTION_MESSAGE)
            }
            _ => error,
        }
    }
}

/// Returns SQLite's result code, if SQLite caused `error`.
pub fn get_error_code(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref::<rusqlite::Error>()?.sqlite_error_code()
}

fn get_or_open(
    slot: &mut Option<Connection>,
    open_connection: impl FnOnce() -> Result<Connection>,
) -> Result<&mut Connection> {
    match slot {
        Some(connection) => Ok(connection),
        None => Ok(slot.insert(open_connection()?)),
    }
}
