//! An object's database across turns, with the databases that an open transaction can restore.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;

use super::config::{DatabaseConfig, PageSettings};
use super::connection::TransactionEnd;
use super::database::Database;
use super::error::StorageResult;
use super::migrations::{MigrationStep, Migrations};
use super::pages::PageStore;
use super::pragmas::SessionPragmas;
use super::script::{Access, RowBatch, Script, ScriptContext, ScriptOutput};
use crate::backend::{Backend, DatabaseChanges, DatabaseRow, PAGE_BYTES, PageNumber};
use crate::common::error::{CallError, ErrorCode};
use crate::common::ids::{StorageId, TurnNumber};

pub struct SqlStore {
    config: Arc<DatabaseConfig>,
    settings: PageSettings,
    /// The row as of the last sealed turn.
    sealed_row: Option<DatabaseRow>,
    database: Database,
    /// Ordered by transaction depth. The first element is the database that the turn began with.
    replaced_databases: Vec<ReplacedDatabase>,
    last_cursor_id: u32,
    pragmas: SessionPragmas,
    /// Lets a turn that uses no SQL skip the lock on the pages.
    is_used_in_turn: bool,
}

/// A database that delete-all, an import or staging has replaced in the open turn.
struct ReplacedDatabase {
    /// The depth of the transaction whose rollback restores `database`.
    transaction_depth: usize,
    database: Database,
}

/// The bytes that count toward an object's limits.
#[derive(Clone, Copy, Default)]
pub struct StorageUsage {
    /// Counts toward the `storage` limit.
    pub size_bytes: u64,
    /// Counts toward the limit for the writes of one turn.
    pub written_bytes: u64,
}

impl SqlStore {
    pub fn new(
        config: Arc<DatabaseConfig>,
        settings: PageSettings,
        backend: &Arc<dyn Backend>,
        row: Option<DatabaseRow>,
    ) -> Self {
        let database = match row {
            Some(row) => Database::from_row(config.clone(), settings, backend, row),
            None => Database::new(config.clone(), settings),
        };
        Self {
            config,
            settings,
            sealed_row: row,
            database,
            replaced_databases: Vec::new(),
            last_cursor_id: 0,
            pragmas: SessionPragmas::default(),
            is_used_in_turn: false,
        }
    }

    pub fn config(&self) -> &DatabaseConfig {
        &self.config
    }

    pub fn sealed_row(&self) -> Option<DatabaseRow> {
        self.sealed_row
    }

    /// Returns the previous pragmas. `pragmas` take effect when the next connection opens.
    pub fn replace_pragmas(&mut self, pragmas: SessionPragmas) -> SessionPragmas {
        mem::replace(&mut self.pragmas, pragmas)
    }

    /// The memory and the writes of replaced databases count toward the script's limits.
    pub async fn run_script(
        &mut self,
        script: Script,
        transaction_depth: usize,
        mut access: Access,
    ) -> StorageResult<ScriptOutput> {
        self.is_used_in_turn = true;
        self.last_cursor_id = self.last_cursor_id.wrapping_add(1);
        let mut memory_limit = self.config.limits.memory.0;
        for ReplacedDatabase { database, .. } in &self.replaced_databases {
            memory_limit = memory_limit.saturating_sub(database.get_memory_bytes());
            if let Access::ReadWrite(budget) = &mut access {
                let written_bytes = database.get_written_bytes();
                budget.max_written_bytes = budget.max_written_bytes.saturating_sub(written_bytes);
            }
        }
        let context = ScriptContext {
            transaction_depth,
            access,
            cursor_id: self.last_cursor_id,
            is_migration: false,
        };
        self.database
            .run_script(script, context, memory_limit, &mut self.pragmas)
            .await
    }

    pub async fn fetch_rows(&mut self, cursor_id: u32, max_rows: u32) -> StorageResult<RowBatch> {
        self.database.fetch_rows(cursor_id, max_rows).await
    }

    pub fn close_cursor(&mut self, cursor_id: u32) {
        for replaced in &mut self.replaced_databases {
            replaced.database.close_cursor(cursor_id);
        }
        self.database.close_cursor(cursor_id);
    }

    /// Returns the size of the pages that are not on the freelist.
    pub async fn count_used_bytes(&mut self) -> StorageResult<u64> {
        self.is_used_in_turn = true;
        Ok(self.database.count_used_pages().await? * PAGE_BYTES as u64)
    }

    pub fn get_usage(&self) -> StorageUsage {
        if !self.is_used_in_turn && self.sealed_row.is_none() {
            return StorageUsage::default();
        }
        let mut written_bytes = self.database.get_written_bytes();
        for replaced in &self.replaced_databases {
            written_bytes += replaced.database.get_written_bytes();
        }
        StorageUsage {
            size_bytes: self.database.estimate_size_bytes(),
            written_bytes,
        }
    }

    pub fn has_writes(&self) -> bool {
        !self.replaced_databases.is_empty() || self.database.pages().lock().is_modified()
    }

    /// Replaces the database with an empty one.
    pub fn delete_database(&mut self, transaction_depth: usize) {
        let empty = Database::new(self.config.clone(), self.settings);
        self.replace_database(transaction_depth, empty);
    }

    /// Replaces the database with the staged one that `row` describes.
    pub fn adopt_database(&mut self, backend: &Arc<dyn Backend>, row: DatabaseRow) {
        let staged_database = Database::from_row(self.config.clone(), self.settings, backend, row);
        self.replace_database(0, staged_database);
    }

    fn replace_database(&mut self, transaction_depth: usize, replacement: Database) {
        self.is_used_in_turn = true;
        let previous = mem::replace(&mut self.database, replacement);
        self.save_for_rollback(transaction_depth, previous);
    }

    /// A rollback needs only the first database that its transaction replaced.
    fn save_for_rollback(&mut self, transaction_depth: usize, database: Database) {
        let is_first = self
            .replaced_databases
            .last()
            .is_none_or(|replaced| replaced.transaction_depth < transaction_depth);
        if is_first {
            self.replaced_databases.push(ReplacedDatabase {
                transaction_depth,
                database,
            });
        }
    }

    /// Ends the innermost transaction, which is at `depth`.
    pub async fn end_transaction(
        &mut self,
        depth: usize,
        end: TransactionEnd,
    ) -> StorageResult<()> {
        let replaced = self
            .replaced_databases
            .pop_if(|replaced| replaced.transaction_depth == depth);
        if let Some(ReplacedDatabase { database, .. }) = replaced {
            match end {
                TransactionEnd::Commit => self.save_for_rollback(depth - 1, database),
                TransactionEnd::Rollback => self.database = database,
            }
        }
        self.database.end_transaction(depth, end).await
    }

    /// False for an empty database, which applies every migration when its session opens.
    pub fn needs_migration(&self) -> bool {
        self.sealed_row
            .is_some_and(|row| row.schema_version < self.config.get_schema_version())
    }

    /// Applies the class's migrations that an [adopted](Self::adopt_database) database lacks.
    pub async fn apply_class_migrations(&mut self) -> StorageResult<()> {
        let config = self.config.clone();
        self.apply_missing_migrations(&config.migrations).await
    }

    /// Applies the steps of `migrations` that are above the database's schema version.
    pub async fn apply_missing_migrations(&mut self, migrations: &Migrations) -> StorageResult<()> {
        while let Some(step) = migrations
            .steps()
            .get(self.database.schema_version() as usize)
        {
            self.apply_migration(step.clone()).await?;
        }
        Ok(())
    }

    /// Panics unless [`Self::needs_migration`] is true.
    pub async fn apply_next_migration(&mut self) -> StorageResult<()> {
        let step = &self.config.migrations.steps()[self.database.schema_version() as usize];
        self.apply_migration(step.clone()).await
    }

    /// No guest statement may have run in the turn, since `step` commits SQLite's transaction.
    async fn apply_migration(&mut self, step: MigrationStep) -> StorageResult<()> {
        self.is_used_in_turn = true;
        self.database.apply_migration(step).await
    }

    /// Fails if the database applied a step while a deployment was changing that step.
    pub async fn check_applied_migrations(&mut self) -> StorageResult<()> {
        let version = self.get_sealed_schema_version();
        if version == 0 || !self.config.migrations.has_unaccepted_changes() {
            return Ok(());
        }
        self.is_used_in_turn = true;
        let hash = self.database.read_schema_hash().await?;
        if hash.is_some_and(|hash| self.config.migrations.is_outdated(hash)) {
            let message = format!(
                "one of the {version} migrations that the object has applied was changed by a \
                 concurrent deploy; correct its tables with `dormouse objects sql --write`, then \
                 export it and import that file with `--overwrite --force`"
            );
            return Err(CallError::new(ErrorCode::MigrationError, message).into());
        }
        Ok(())
    }

    /// Commits SQLite's transaction, and returns whether the dirty pages fit in one backend commit.
    /// If they do not, the caller must stage the database and [adopt](Self::adopt_database) the copy.
    pub async fn finish_turn(&mut self) -> StorageResult<bool> {
        self.pragmas.end_turn();
        if !self.database.has_session() {
            return Ok(true);
        }
        if self.database.is_in_turn() {
            let is_disposable = self.database.commit_turn().await?;
            if is_disposable {
                self.delete_database(0);
            }
        }
        let mut pages = self.database.pages().lock();
        Ok(!pages.is_modified() || pages.try_load_spilled_pages()?)
    }

    /// Returns the row for a copy of the database under `storage_id`, as of a finished turn.
    pub fn create_row(&self, storage_id: StorageId) -> DatabaseRow {
        DatabaseRow {
            storage: storage_id,
            page_count: self.get_page_count(),
            schema_version: self.database.schema_version(),
        }
    }

    pub fn get_page_count(&self) -> PageNumber {
        self.database.pages().lock().page_count()
    }

    /// Reads a page as of a finished turn.
    pub fn read_page(
        &mut self,
        page_number: PageNumber,
    ) -> impl Future<Output = StorageResult<Bytes>> + use<> {
        self.is_used_in_turn = true;
        PageStore::read_page(self.database.pages().clone(), page_number)
    }

    /// Ends a [finished](Self::finish_turn) turn, and returns the pages to commit.
    pub fn seal_turn(
        &mut self,
        turn: TurnNumber,
        backend: &Arc<dyn Backend>,
    ) -> Option<DatabaseChanges> {
        if !mem::take(&mut self.is_used_in_turn) {
            return None;
        }
        self.replaced_databases.clear();
        let changes = self.database.pages().lock().seal_turn(turn, backend);
        self.sealed_row = self.database.get_row();
        changes
    }

    /// Drops the open turn's writes and closes the connection.
    pub fn discard_turn(&mut self) {
        if let Some(original) = self.replaced_databases.drain(..).next() {
            self.database = original.database;
        }
        self.pragmas.end_turn();
        self.database.discard_turn(self.get_sealed_schema_version());
    }

    pub fn mark_committed(&mut self, turn: TurnNumber) {
        if self.sealed_row.is_some() {
            self.database.pages().lock().mark_committed(turn);
        }
    }

    fn get_sealed_schema_version(&self) -> u32 {
        self.sealed_row.map_or(0, |row| row.schema_version)
    }
}
