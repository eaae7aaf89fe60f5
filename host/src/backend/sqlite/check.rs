//! Verifies a data file without modifying it, even while a host is running on it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Row};
use serde::Deserialize;

use super::data_file::get_error_code;
use super::{format, pages, wal};
use crate::backend::catalog::SqlConnection;
use crate::backend::decode::decode_row;
use crate::backend::rows::ROW_OVERHEAD_BYTES;
use crate::backend::{PAGE_BYTES, PageNumber};
use crate::common::ids::StorageId;
use crate::common::temporary::TemporaryDirectory;

/// No further objects are checked once this many problems have been found.
const MAX_PROBLEM_COUNT: usize = 100;

const PAGE_BATCH_SIZE: PageNumber = 256;

struct Invariant {
    /// Describes the violating rows, in a message that starts with their count.
    violation: &'static str,
    /// Counts the violating rows.
    query: &'static str,
}

const INVARIANTS: [Invariant; 9] = [
    Invariant {
        violation: "rows are extra or missing in the table that holds the next id",
        query: "SELECT abs(count(*) - 1) FROM next_id",
    },
    Invariant {
        violation: "sends have an unknown state",
        query: "SELECT count(*) FROM sends
            WHERE state NOT IN ('waiting', 'parked', 'started', 'failed')",
    },
    Invariant {
        violation: "databases have pages past their ends",
        query: "SELECT count(*) FROM objects WHERE database NOT IN (SELECT storage FROM discarded)
            AND EXISTS (SELECT 1 FROM pages WHERE storage = database AND number > objects.pages)",
    },
    Invariant {
        violation: "objects have no class",
        query: "SELECT count(*) FROM objects
            WHERE class NOT IN (SELECT id FROM classes UNION SELECT id FROM deleted_classes)",
    },
    Invariant {
        violation: "alarms have no object",
        query: "SELECT count(*) FROM alarms WHERE class NOT IN deleted_classes AND NOT EXISTS (
            SELECT 1 FROM objects WHERE class = alarms.class AND name = alarms.name)",
    },
    Invariant {
        violation: "sets of keys or pages have no object",
        query: "SELECT count(*) FROM (SELECT storage FROM keys UNION SELECT storage FROM pages
            EXCEPT SELECT storage FROM objects EXCEPT SELECT database FROM objects
            EXCEPT SELECT storage FROM discarded EXCEPT SELECT storage FROM staged)",
    },
    Invariant {
        violation: "large values have no key",
        query: "SELECT count(*) FROM (SELECT id FROM large_values EXCEPT SELECT large FROM keys)",
    },
    Invariant {
        violation: "ids are not below the next id",
        query: "SELECT count(*) FROM (SELECT storage AS used_id FROM objects
            UNION ALL SELECT database FROM objects UNION ALL SELECT id FROM sends)
            WHERE used_id >= (SELECT id FROM next_id)",
    },
    Invariant {
        violation: "deployed files are missing",
        query: "SELECT count(*) FROM (SELECT component FROM deployed_classes
            UNION SELECT content FROM deployed_files EXCEPT SELECT hash FROM contents)",
    },
];

/// The parts of a check that depend on modules above the backend.
pub trait Checker {
    /// Registers the SQL functions that the schema of an object's `database` may use.
    fn register_functions(&self, database: &Connection) -> Result<()>;

    /// Fails if `text` is not a valid manifest.
    fn validate_manifest(&self, text: String) -> Result<()>;

    /// Fails if `rule` is not a valid recurrence rule of a schedule.
    fn validate_schedule_rule(&self, rule: &str) -> Result<()>;

    /// Called after each object has been checked.
    fn report_progress(&self, checked_count: u64, total_count: u64);
}

#[derive(Default)]
pub struct CheckReport {
    /// The number of objects that were checked.
    pub object_count: u64,
    pub problems: Vec<String>,
}

#[derive(Deserialize)]
struct ContentColumns<'a> {
    hash: &'a [u8],
    bytes: &'a [u8],
}

#[derive(Deserialize)]
struct ObjectNameColumns<'a> {
    class_name: &'a str,
    object_name: &'a str,
}

#[derive(Deserialize)]
struct ObjectDataColumns {
    storage: StorageId,
    size: u64,
    database: Option<StorageId>,
    pages: Option<PageNumber>,
}

/// Returns the problems in the data file at `path`. An error means that the check could not be completed.
pub fn check_data_file(
    path: &Path,
    is_host_running: bool,
    checker: &impl Checker,
) -> Result<CheckReport> {
    let has_log = wal::get_wal_path(path).exists();
    if !is_host_running {
        wal::check_frames(path)?;
    }
    let schema = format::get_schema(format::read_format(path)?);
    let db = format::open_reader(path)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
    let mut report = CheckReport::default();
    let result = report.run_checks(&db, &schema, &path.with_file_name(""), checker);
    report.record_result("", result)?;
    Ok(report)
}

impl CheckReport {
    /// Records an error in `result` as a problem that starts with `prefix`. Returns the error instead if
    /// the environment caused it, and not the data.
    fn record_result(&mut self, prefix: &str, result: Result<()>) -> Result<()> {
        match result {
            Ok(()) => {}
            Err(error) if is_environment_error(&error) => return Err(error),
            Err(error) => self.problems.push(format!("{prefix}{error:#}")),
        }
        Ok(())
    }

    fn run_checks(
        &mut self,
        db: &Connection,
        schema: &str,
        scratch_directory: &Path,
        checker: &impl Checker,
    ) -> Result<()> {
        db.execute_batch("BEGIN")?;
        check_integrity(db)?;
        check_schema(db, schema)?;
        self.check_tables(db, checker)?;
        self.check_objects(db, scratch_directory, checker)
    }

    fn check_tables(&mut self, db: &dyn SqlConnection, checker: &impl Checker) -> Result<()> {
        for manifest in db.query_all("SELECT DISTINCT manifest FROM deployments", &[])? {
            self.record_result("a deployed manifest: ", checker.validate_manifest(manifest))?;
        }
        let rule_query = "SELECT DISTINCT rule FROM alarms WHERE rule NOT NULL";
        for rule in db.query_all::<String>(rule_query, &[])? {
            self.record_result("a schedule's rule: ", checker.validate_schedule_rule(&rule))?;
        }
        for Invariant { violation, query } in INVARIANTS {
            let row_count: i64 = db.query_one(query, &[])?;
            if row_count > 0 {
                self.problems.push(format!("{row_count} {violation}"));
            }
        }
        let hash_matches = db.query_map("SELECT hash, bytes FROM contents", &[], |row| {
            let content: ContentColumns = decode_row(row)?;
            Ok(blake3::hash(content.bytes) == *content.hash)
        })?;
        if hash_matches.contains(&false) {
            self.problems
                .push("a deployed file does not match its hash".into());
        }
        Ok(())
    }

    fn check_objects(
        &mut self,
        db: &Connection,
        scratch_directory: &Path,
        checker: &impl Checker,
    ) -> Result<()> {
        let directory = TemporaryDirectory::create_in(scratch_directory)?;
        let copy_path = directory.path().join("database");
        let total_count: i64 =
            db.query_row("SELECT count(*) FROM objects", [], |row| row.get(0))?;
        let mut statement = db.prepare(
            "SELECT classes.name AS class_name, objects.name AS object_name,
                 storage, size, database, pages
             FROM objects JOIN classes ON id = class",
        )?;
        let mut rows = statement.query([])?;
        while self.problems.len() < MAX_PROBLEM_COUNT
            && let Some(row) = rows.next()?
        {
            let names: ObjectNameColumns = decode_row(row)?;
            let prefix = format!("{} {:?}: ", names.class_name, names.object_name);
            self.record_result(&prefix, check_object(db, row, &copy_path, checker))?;
            self.object_count += 1;
            checker.report_progress(self.object_count, total_count as u64);
        }
        Ok(())
    }
}

fn is_environment_error(error: &anyhow::Error) -> bool {
    error.is::<std::io::Error>()
        || matches!(
            get_error_code(error),
            Some(
                ErrorCode::DiskFull
                    | ErrorCode::SystemIoFailure
                    | ErrorCode::OutOfMemory
                    | ErrorCode::CannotOpen
                    | ErrorCode::DatabaseBusy
            )
        )
}

/// Fails if `db` lacks a table or index that the script `schema` creates.
fn check_schema(db: &Connection, schema: &str) -> Result<()> {
    let reference_db = Connection::open_in_memory()?;
    reference_db.execute_batch(schema)?;
    let actual_names = list_schema_names(db)?;
    for name in list_schema_names(&reference_db)? {
        ensure!(
            actual_names.contains(&name),
            "the table or index `{name}` is missing"
        );
    }
    Ok(())
}

fn list_schema_names(db: &dyn SqlConnection) -> Result<Vec<String>> {
    db.query_all("SELECT name FROM sqlite_schema", &[])
}

/// Checks the size of the object in `row`, and the integrity of a copy of its database at `copy_path`.
fn check_object(
    db: &Connection,
    row: &Row<'_>,
    copy_path: &Path,
    checker: &impl Checker,
) -> Result<()> {
    let object: ObjectDataColumns = decode_row(row)?;
    let mut statement = db.prepare_cached(
        "SELECT coalesce(sum(
             ?2 + length(key) + coalesce(length(keys.value), length(large_values.value))), 0)
         FROM keys LEFT JOIN large_values ON id = large WHERE storage = ?1",
    )?;
    let parameters = (object.storage.0, ROW_OVERHEAD_BYTES as i64);
    let actual_size: i64 = statement.query_row(parameters, |row| row.get(0))?;
    ensure!(
        actual_size as u64 == object.size,
        "its keys total {actual_size} bytes, but its recorded size is {}",
        object.size
    );
    let Some(storage) = object.database else {
        return Ok(());
    };
    let page_count = object.pages.context("its database has no page count")?;
    copy_pages(db, storage, page_count, &File::create(copy_path)?)?;
    let database = Connection::open(copy_path)?;
    checker.register_functions(&database)?;
    check_integrity(&database).context("its database is corrupt")
}

fn copy_pages(
    db: &Connection,
    storage: StorageId,
    page_count: PageNumber,
    output: &File,
) -> Result<()> {
    output.set_len(u64::from(page_count) * PAGE_BYTES as u64)?;
    for start in (1..=page_count).step_by(PAGE_BATCH_SIZE as usize) {
        let end = (start + PAGE_BATCH_SIZE).min(page_count + 1);
        for (number, page) in pages::read_pages(db, storage, start..end)? {
            output.write_all_at(&page, u64::from(number - 1) * PAGE_BYTES as u64)?;
        }
    }
    Ok(())
}

fn check_integrity(db: &Connection) -> Result<()> {
    // A class may disable its own CHECK constraints, so a row that violates one is not corruption.
    db.execute_batch("PRAGMA ignore_check_constraints = ON")?;
    let result: String = db.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    ensure!(result == "ok", "{}", result.replace('\n', " "));
    Ok(())
}
