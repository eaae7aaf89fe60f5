//! One SQLite connection: its settings, the transaction of the open turn, and its savepoints.
//!
//! The methods that call SQLite must run in the [sandbox](super::sandbox).

use std::cell::Cell;
use std::sync::Arc;

use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::limits::Limit;
use rusqlite::{OpenFlags, TransactionState};

use super::error::StorageResult;
use super::sandbox::{self, Sandbox, StatementArena};
use super::{authorizer, math};
use crate::backend::PAGE_BYTES;
use crate::common::error::CallError;
use crate::common::limits;

/// The number of SQLite's instructions between checks of the time slice.
const PROGRESS_HANDLER_INTERVAL: i32 = 100;

/// The methods take `&self`, because a running statement borrows the connection.
pub struct Connection {
    arena: StatementArena,
    sandbox: Arc<Sandbox>,
    /// The number of open guest transactions that have a savepoint. Each gets one at its first write.
    savepoint_count: Cell<usize>,
    /// The result of `count_used_pages`, until the next write.
    used_page_count: Cell<Option<u64>>,
    are_foreign_keys_enabled: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TransactionEnd {
    Commit,
    Rollback,
}

/// The rows that refer to a missing parent row. A foreign key that cannot be checked counts as one row.
#[derive(Default)]
pub struct ForeignKeyViolations {
    pub count: u64,
    pub first_description: Option<String>,
}

impl Connection {
    pub fn open(sandbox: Arc<Sandbox>) -> StorageResult<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut db =
            rusqlite::Connection::open_with_flags_and_vfs("object", flags, sandbox::VFS_NAME)?;
        apply_restrictions(&db)?;
        sandbox::enable_statement_journals(&db);
        let is_empty = sandbox.lock_pages().page_count() == 0;
        if is_empty && sandbox.config().get_schema_version() > 0 {
            register_tracked_random_functions(&db)?;
        }
        // Exclusive locking retains the cache between turns, and most commits then do not write page 1.
        db.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE;
             PRAGMA synchronous = OFF;
             PRAGMA journal_mode = TRUNCATE;
             PRAGMA secure_delete = FAST;",
        )?;
        if sandbox.lock_pages().page_count() == 0 {
            set_page_layout(&db)?;
        }
        let cache_size = sandbox.lock_pages().settings().sqlite_cache_pages;
        db.pragma_update(None, "cache_size", cache_size)?;
        db.authorizer(Some(authorizer::authorize_action))?;
        let should_interrupt = || !sandbox::yield_if_due();
        db.progress_handler(PROGRESS_HANDLER_INTERVAL, Some(should_interrupt))?;
        Ok(Self {
            arena: StatementArena::new(db),
            sandbox,
            savepoint_count: Cell::new(0),
            used_page_count: Cell::new(None),
            are_foreign_keys_enabled: Cell::new(true),
        })
    }

    pub fn arena(&self) -> &StatementArena {
        &self.arena
    }

    pub fn db(&self) -> &rusqlite::Connection {
        self.arena.db()
    }

    pub fn sandbox(&self) -> &Arc<Sandbox> {
        &self.sandbox
    }

    pub fn is_in_turn(&self) -> bool {
        !self.db().is_autocommit()
    }

    pub fn has_written_in_turn(&self) -> StorageResult<bool> {
        Ok(self.db().transaction_state(None::<&str>)? == TransactionState::Write)
    }

    pub fn are_foreign_keys_enabled(&self) -> bool {
        self.are_foreign_keys_enabled.get()
    }

    /// Unlike `PRAGMA foreign_keys`, this takes effect inside a transaction.
    pub fn set_foreign_keys(&self, is_enabled: bool) -> StorageResult<()> {
        self.are_foreign_keys_enabled.set(is_enabled);
        self.db()
            .set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, is_enabled)?;
        Ok(())
    }

    /// Begins SQLite's transaction, unless it is open already.
    pub fn begin_turn(&self) -> StorageResult<()> {
        if self.is_in_turn() {
            return Ok(());
        }
        self.execute_trusted("BEGIN")
    }

    /// Begins the turn's transaction again after SQLite has rolled it back with all of its savepoints.
    pub fn restart_turn(&self) -> StorageResult<()> {
        self.savepoint_count.set(0);
        self.begin_turn()
    }

    /// Makes SQLite write the turn's dirty pages to the VFS. A failure resets the object.
    pub fn commit_turn(&self) -> StorageResult<()> {
        self.invalidate_used_page_count();
        let Err(error) = self.execute_trusted("COMMIT") else {
            return Ok(());
        };
        let mut message = format!("its SQL could not commit at the end of the turn: {error}");
        // A deferred foreign key leaves the transaction open.
        if self.is_in_turn()
            && let Ok(violations) = self.find_foreign_key_violations()
            && let Some(description) = violations.first_description
        {
            message += &format!(": {description}");
        }
        Err(CallError::reset(&message).into())
    }

    pub fn has_savepoint(&self, transaction_depth: usize) -> bool {
        self.savepoint_count.get() >= transaction_depth
    }

    /// Creates a savepoint for each guest transaction up to `transaction_depth` that has none.
    pub fn create_savepoints(&self, transaction_depth: usize) -> StorageResult<()> {
        for depth in self.savepoint_count.get() + 1..=transaction_depth {
            self.savepoint_count.set(depth);
            self.execute_trusted(&format!("SAVEPOINT t{depth}"))?;
        }
        Ok(())
    }

    /// Ends the guest transaction at `depth`, and any that are nested in it.
    pub fn end_transaction(&self, depth: usize, end: TransactionEnd) -> StorageResult<()> {
        if end == TransactionEnd::Rollback {
            self.execute_trusted(&format!("ROLLBACK TO t{depth}"))?;
            self.count_used_pages()?;
        }
        self.savepoint_count.set(depth - 1);
        self.execute_trusted(&format!("RELEASE t{depth}"))
    }

    /// Excludes the pages on the freelist, which auto-vacuum removes when the turn commits.
    pub fn count_used_pages(&self) -> StorageResult<u64> {
        let total_count = self.query_integer("PRAGMA page_count")?;
        let used_count = total_count - self.query_integer("PRAGMA freelist_count")?;
        self.used_page_count.set(Some(used_count));
        Ok(used_count)
    }

    pub fn get_cached_used_page_count(&self) -> Option<u64> {
        self.used_page_count.get()
    }

    pub fn invalidate_used_page_count(&self) {
        self.used_page_count.set(None);
    }

    /// Whether the database has only its header page, and no schema.
    pub fn is_empty(&self) -> StorageResult<bool> {
        let has_one_page = self.sandbox.lock_pages().page_count() == 1;
        Ok(has_one_page && self.query_integer("SELECT count(*) FROM sqlite_schema")? == 0)
    }

    pub fn find_foreign_key_violations(&self) -> StorageResult<ForeignKeyViolations> {
        self.run_trusted(|db| {
            let mut violations = ForeignKeyViolations::default();
            let mut tables = db.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'")?;
            for table in tables.query_map([], |row| row.get::<_, String>(0))? {
                violations.check_table(db, &table?)?;
            }
            Ok(violations)
        })
    }

    pub fn execute_trusted(&self, statement: &str) -> StorageResult<()> {
        self.run_trusted(|db| db.prepare_cached(statement)?.execute([]))?;
        Ok(())
    }

    /// Runs a trusted `query` that returns one non-negative integer.
    pub fn query_integer(&self, query: &str) -> StorageResult<u64> {
        let integer: i64 =
            self.run_trusted(|db| db.prepare_cached(query)?.query_row([], |row| row.get(0)))?;
        Ok(integer as u64)
    }

    /// Runs the host's own statements, which the authorizer does not restrict.
    pub fn run_trusted<T>(
        &self,
        operation: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<T>,
    ) -> StorageResult<T> {
        self.sandbox.lock_state().is_trusted = true;
        let result = operation(self.db());
        self.sandbox.lock_state().is_trusted = false;
        Ok(result?)
    }
}

impl ForeignKeyViolations {
    fn check_table(&mut self, db: &rusqlite::Connection, table: &str) -> rusqlite::Result<()> {
        const PARENT_TABLE_COLUMN: usize = 2;
        let result = db.pragma(None, "foreign_key_check", table, |row| {
            self.count += 1;
            if self.first_description.is_none() {
                let parent: String = row.get(PARENT_TABLE_COLUMN)?;
                self.first_description = Some(format!(
                    "a row of {table} refers to a missing row of {parent}"
                ));
            }
            Ok(())
        });
        match result {
            Err(error) if error.to_string().starts_with("foreign key mismatch") => {
                self.count += 1;
                self.first_description
                    .get_or_insert_with(|| error.to_string());
                Ok(())
            }
            result => result,
        }
    }
}

/// Applies the limits and settings for any connection that reads a guest's or a user's schema.
pub fn apply_restrictions(db: &rusqlite::Connection) -> rusqlite::Result<()> {
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, true)?;
    for (category, limit) in [
        (Limit::SQLITE_LIMIT_LENGTH, limits::SQL_ROW_SIZE),
        (Limit::SQLITE_LIMIT_SQL_LENGTH, limits::SQL_STATEMENT_SIZE),
        (
            Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH,
            limits::LIKE_PATTERN_SIZE,
        ),
    ] {
        db.set_limit(category, limit.max.0 as i32)?;
    }
    sandbox::retain_modules(db, &authorizer::ALLOWED_MODULES);
    math::register_math_functions(db)
}

/// Sets the stored format's page layout for an empty database, or for a copy made by `VACUUM`.
pub fn set_page_layout(db: &rusqlite::Connection) -> rusqlite::Result<()> {
    db.pragma_update(None, "page_size", PAGE_BYTES as u32)?;
    sandbox::reserve_page_bytes(db);
    db.pragma_update(None, "auto_vacuum", "FULL")
}

/// Overrides `random` and `randomblob` with functions that also set `is_nondeterministic`.
fn register_tracked_random_functions(db: &rusqlite::Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_INNOCUOUS;
    db.create_scalar_function("random", 0, flags, |_| {
        let mut bytes = [0; size_of::<i64>()];
        fill_tracked_random_bytes(&mut bytes);
        // SQLite's `random` never returns `i64::MIN`, on which `abs` fails.
        Ok(i64::from_le_bytes(bytes).max(-i64::MAX))
    })?;
    db.create_scalar_function("randomblob", 1, flags, |context| {
        let length = math::get_real_argument(context, 0).unwrap_or_default() as u64;
        // One byte over the limit is enough for SQLite to reject the result.
        let mut bytes = vec![0; length.clamp(1, limits::SQL_ROW_SIZE.max.0 + 1) as usize];
        fill_tracked_random_bytes(&mut bytes);
        Ok(bytes)
    })
}

fn fill_tracked_random_bytes(buffer: &mut [u8]) {
    sandbox::with_current_sandbox(|sandbox| sandbox.lock_state().is_nondeterministic = true);
    sandbox::fill_random_bytes(buffer);
}
