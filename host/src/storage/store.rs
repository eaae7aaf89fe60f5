//! Combines an object's keys, database, alarms and messages. They share the turn, its transactions and
//! the object's limits.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use super::alarm::Alarms;
use super::cursor::Cursor;
use super::file::{Export, Import};
use super::key_store::{KeyStore, check_entry_size};
use super::message_log::{MessageLog, check_send_size};
use super::page_slices::PageSliceReader;
use super::settings::StorageSettings;
use crate::backend::{
    Alarm, Backend, Change, Changes, IdempotencyRecord, Key, LoadedObject, MessageChange,
    ObjectRow, SendRow, SendStatus, compute_stored_size,
};
use crate::common::error::{CallError, ErrorCode, Refusal};
use crate::common::ids::{Address, ObjectId, StorageId, TurnNumber};
use crate::common::limits;
use crate::sql::{
    Access, DatabaseConfig, Migrations, RowBatch, Script, ScriptOutput, SessionPragmas, SqlStore,
    StorageResult, StorageUsage, TransactionEnd, WriteBudget,
};

pub struct Storage {
    backend: Arc<dyn Backend>,
    object: ObjectId,
    keys: KeyStore,
    sql: SqlStore,
    messages: MessageLog,
    /// The alarms with the open turn's changes.
    alarms: Alarms,
    sealed_alarms: Alarms,
    /// One for each open transaction, outermost first.
    savepoints: Vec<Savepoint>,
    /// The ids staged since the last seal. The next seal adopts or discards each of them.
    staged_ids: Vec<StorageId>,
    last_sealed_turn: TurnNumber,
}

/// The state that a rollback restores. `keys` and `sql` have savepoints of their own.
struct Savepoint {
    alarms: Alarms,
    message_count: usize,
}

impl Storage {
    pub fn new(
        backend: Arc<dyn Backend>,
        object: ObjectId,
        loaded: LoadedObject,
        config: Arc<DatabaseConfig>,
    ) -> Self {
        Self::with_settings(backend, object, loaded, config, StorageSettings::default())
    }

    pub fn with_settings(
        backend: Arc<dyn Backend>,
        object: ObjectId,
        loaded: LoadedObject,
        config: Arc<DatabaseConfig>,
        settings: StorageSettings,
    ) -> Self {
        let alarms = Alarms::new(loaded.alarms);
        let database_row = loaded.row.and_then(|row| row.database);
        Self {
            keys: KeyStore::new(backend.clone(), loaded.row, loaded.keys, settings),
            sql: SqlStore::new(config, settings.pages, &backend, database_row),
            messages: MessageLog::default(),
            sealed_alarms: alarms.clone(),
            alarms,
            savepoints: Vec::new(),
            staged_ids: Vec::new(),
            last_sealed_turn: TurnNumber::default(),
            backend,
            object,
        }
    }

    pub fn object(&self) -> &ObjectId {
        &self.object
    }

    /// Returns the row as of the last sealed turn, or `None` if the object has no data.
    pub fn get_row(&self) -> Option<ObjectRow> {
        let size = self.keys.sealed_size_bytes();
        let database = self.sql.sealed_row();
        let has_data = size > 0 || database.is_some() || !self.sealed_alarms.is_empty();
        has_data.then_some(ObjectRow {
            storage: self.keys.storage_id(),
            size,
            database,
        })
    }

    // Keys

    pub async fn get_value(&mut self, key: &[u8]) -> StorageResult<Option<Bytes>> {
        self.keys.get_value(key).await
    }

    /// Returns `None`, without reading all of them, if the values together exceed `max_bytes`.
    pub async fn get_values(
        &mut self,
        keys: &[impl AsRef<[u8]> + Sync],
        max_bytes: u64,
    ) -> StorageResult<Option<Vec<Option<Bytes>>>> {
        self.keys.get_values(keys, max_bytes).await
    }

    /// Writes all of `entries`, or rejects all of them.
    pub async fn put_entries(&mut self, entries: Vec<(Key, Bytes)>) -> StorageResult<()> {
        let mut max_added_bytes = 0;
        for (key, value) in &entries {
            check_entry_size(key, value)?;
            max_added_bytes += compute_stored_size(key, value.len());
        }
        let usage = self.get_usage();
        if usage.size_bytes + max_added_bytes <= self.get_quota_bytes()
            && usage.written_bytes + max_added_bytes <= limits::TURN_WRITES_SIZE.max.0
        {
            self.keys.put_entries(entries);
            return Ok(());
        }

        // Near a limit, the sizes of the overwritten values decide, so write in a transaction and check.
        self.keys.load_overwritten_sizes().await?;
        let initial_size_bytes = self.get_usage().size_bytes;
        self.keys.begin_transaction();
        self.keys.put_entries(entries);
        self.keys.load_overwritten_sizes().await?;
        if let Err(refusal) = self.check_usage(initial_size_bytes) {
            self.keys.end_transaction(TransactionEnd::Rollback);
            return Err(refusal.into());
        }
        self.keys.end_transaction(TransactionEnd::Commit);
        Ok(())
    }

    /// Returns the number of `keys` that existed.
    pub async fn delete_keys(&mut self, keys: Vec<Key>) -> StorageResult<u64> {
        self.keys.delete_keys(keys).await
    }

    pub async fn read_next_entry(
        &mut self,
        cursor: &mut Cursor,
    ) -> StorageResult<Option<(Key, Bytes)>> {
        self.keys.read_next_entry(cursor).await
    }

    /// See [`Cursor::read_next_batch`].
    pub async fn read_next_batch(
        &mut self,
        cursor: &mut Cursor,
        consumed_count: usize,
        max_count: usize,
        visit_entry: impl FnMut(&[u8], &[u8]),
    ) -> StorageResult<()> {
        self.keys
            .read_next_batch(cursor, consumed_count, max_count, visit_entry)
            .await
    }

    // The turn

    /// Returns the number that the open turn gets if it writes.
    pub fn get_turn_number(&self) -> TurnNumber {
        TurnNumber(self.last_sealed_turn.0 + 1)
    }

    /// Whether the [finished](Self::finish_turn) turn may have changes to commit.
    pub fn has_writes(&self) -> bool {
        self.keys.has_writes()
            || self.messages.written_bytes() > 0
            || self.sql.has_writes()
            || !self.alarms.list_changes(&self.sealed_alarms).is_empty()
    }

    /// Does the I/O that [`Self::seal`] depends on.
    pub async fn finish_turn(&mut self) -> StorageResult<()> {
        self.keys.load_overwritten_sizes().await?;
        let fits_in_one_commit = self.sql.finish_turn().await?;
        if !fits_in_one_commit {
            Box::pin(self.stage_database()).await?;
        }
        Ok(())
    }

    /// Ends a [finished](Self::finish_turn) turn. Returns the changes to commit, if there are any.
    pub fn seal(&mut self) -> Option<(Changes, TurnNumber)> {
        let turn = self.get_turn_number();
        let previous_row = self.get_row();
        let previous_database_id = self.get_database_id();

        let sealed_keys = self.keys.seal_turn(turn);
        let database = self.sql.seal_turn(turn, &self.backend);
        let messages = self.messages.seal_turn(turn);
        let alarms = self.alarms.list_changes(&self.sealed_alarms);
        self.sealed_alarms.clone_from(&self.alarms);
        let row = Change::from_rows(previous_row.as_ref(), self.get_row().as_ref());

        let keys_id = self.keys.storage_id();
        let database_id = self.get_database_id();
        let mut discarded_ids = Vec::from_iter(sealed_keys.discarded_id);
        if previous_database_id != database_id {
            discarded_ids.extend(previous_database_id);
        }
        let mut adopted_ids = Vec::new();
        for staged_id in self.staged_ids.drain(..) {
            if staged_id == keys_id || Some(staged_id) == database_id {
                adopted_ids.push(staged_id);
            } else {
                discarded_ids.push(staged_id);
            }
        }

        let has_data_changes =
            !sealed_keys.entries.is_empty() || database.is_some() || !discarded_ids.is_empty();
        if !has_data_changes && alarms.is_empty() && messages.is_empty() && row == Change::Unchanged
        {
            return None;
        }
        self.last_sealed_turn = turn;
        let changes = Changes {
            object: self.object.clone(),
            row,
            alarms,
            messages,
            discarded_storage_ids: discarded_ids,
            adopted_storage_ids: adopted_ids,
            storage: keys_id,
            keys: sealed_keys.entries,
            database,
        };
        Some((changes, turn))
    }

    /// Drops the open turn's writes and transactions.
    pub fn discard_turn(&mut self) {
        self.keys.discard_turn();
        self.sql.discard_turn();
        self.messages.discard_turn();
        self.alarms = self.sealed_alarms.clone();
        self.savepoints.clear();
    }

    /// Records that the backend has every turn up to `turn`. Call it only between turns.
    pub fn mark_committed(&mut self, turn: TurnNumber) {
        self.keys.mark_committed(turn);
        self.sql.mark_committed(turn);
        self.messages.mark_committed(turn);
    }

    /// Deletes the keys, the database and the alarms. Sends and idempotency records remain.
    pub fn delete_all(&mut self) {
        self.keys.delete_all();
        self.sql.delete_database(self.savepoints.len());
        self.alarms = Alarms::default();
    }

    // Transactions

    pub fn is_in_transaction(&self) -> bool {
        !self.savepoints.is_empty()
    }

    pub fn begin_transaction(&mut self) -> Result<(), Refusal> {
        let max_depth = limits::MAX_TRANSACTION_DEPTH;
        if self.savepoints.len() >= max_depth {
            let message = format!("the limit for nested transactions is {max_depth}");
            return Err(Refusal::TooLarge(message));
        }
        self.keys.begin_transaction();
        self.savepoints.push(Savepoint {
            alarms: self.alarms.clone(),
            message_count: self.messages.get_change_count(),
        });
        Ok(())
    }

    /// Ends the innermost transaction, which must exist.
    pub async fn end_transaction(&mut self, end: TransactionEnd) -> StorageResult<()> {
        self.sql.end_transaction(self.savepoints.len(), end).await?;
        self.keys.end_transaction(end);
        if let Some(savepoint) = self.savepoints.pop()
            && end == TransactionEnd::Rollback
        {
            self.alarms = savepoint.alarms;
            self.messages.truncate_changes(savepoint.message_count);
        }
        Ok(())
    }

    // SQL

    pub async fn run_sql(&mut self, script: Script) -> StorageResult<ScriptOutput> {
        let quota_bytes = self.get_quota_bytes();
        let max_turn_bytes = limits::TURN_WRITES_SIZE.max.0;
        // Near the quota, the budget needs the exact size of the keys.
        if self.get_usage().size_bytes + max_turn_bytes > quota_bytes {
            self.keys.load_overwritten_sizes().await?;
        }
        let other_usage = self.get_non_sql_usage();
        let access = Access::ReadWrite(WriteBudget {
            max_size_bytes: quota_bytes.saturating_sub(other_usage.size_bytes),
            max_written_bytes: max_turn_bytes.saturating_sub(other_usage.written_bytes),
        });
        self.sql
            .run_script(script, self.savepoints.len(), access)
            .await
    }

    /// Rejects any statement of `script` that writes.
    pub async fn run_read_only_sql(&mut self, script: Script) -> StorageResult<ScriptOutput> {
        self.sql
            .run_script(script, self.savepoints.len(), Access::ReadOnly)
            .await
    }

    pub async fn fetch_sql_rows(
        &mut self,
        cursor_id: u32,
        max_rows: u32,
    ) -> StorageResult<RowBatch> {
        self.sql.fetch_rows(cursor_id, max_rows).await
    }

    pub fn close_sql_cursor(&mut self, cursor_id: u32) {
        self.sql.close_cursor(cursor_id);
    }

    /// Returns the size of the database's pages that are in use.
    pub async fn count_database_bytes(&mut self) -> StorageResult<u64> {
        self.sql.count_used_bytes().await
    }

    /// Returns the previous pragmas. `pragmas` take effect after [`Self::discard_turn`].
    pub fn replace_pragmas(&mut self, pragmas: SessionPragmas) -> SessionPragmas {
        self.sql.replace_pragmas(pragmas)
    }

    pub fn has_database(&self) -> bool {
        self.sql.sealed_row().is_some()
    }

    /// Whether the stored database lacks one of its class's migrations.
    pub fn needs_migration(&self) -> bool {
        self.sql.needs_migration()
    }

    /// Panics unless [`Self::needs_migration`] is true.
    pub async fn apply_next_migration(&mut self) -> StorageResult<()> {
        self.sql.apply_next_migration().await
    }

    /// Applies the steps of `migrations` that are above the database's schema version.
    pub async fn apply_missing_migrations(&mut self, migrations: &Migrations) -> StorageResult<()> {
        self.sql.apply_missing_migrations(migrations).await
    }

    /// Fails if the database applied a step while a deployment was changing that step.
    pub async fn check_applied_migrations(&mut self) -> StorageResult<()> {
        self.sql.check_applied_migrations().await
    }

    // Alarms

    /// Changes to the returned alarms are writes of the open turn.
    pub fn alarms_mut(&mut self) -> &mut Alarms {
        &mut self.alarms
    }

    /// The alarms with the open turn's changes.
    pub fn alarms(&self) -> &Alarms {
        &self.alarms
    }

    /// Marks the alarm `name` as running. Call it only between turns. The mark survives a reset.
    pub fn start_alarm(&mut self, name: &str) {
        self.sealed_alarms.mark_running(name);
        self.alarms = self.sealed_alarms.clone();
    }

    /// Applies, in memory only, a `retry` that was lost with a failed commit. Returns false, and changes
    /// nothing, unless the stored alarm is still the one that ran.
    pub fn resume_retry(&mut self, retry: &Alarm) -> bool {
        let was_lost = self.sealed_alarms.get(&retry.name).is_some_and(|stored| {
            stored.scheduled == retry.scheduled && stored.failure_count < retry.failure_count
        });
        if was_lost {
            self.sealed_alarms.insert(retry.clone());
            self.alarms = self.sealed_alarms.clone();
        }
        was_lost
    }

    // Sends and idempotency records

    pub fn add_send(
        &mut self,
        receiver: Address,
        method: String,
        arguments: Bytes,
    ) -> Result<(), Refusal> {
        let send = SendRow {
            id: self.backend.allocate_send_id(),
            from: self.object.clone(),
            to: receiver,
            method,
            arguments,
            status: SendStatus::default(),
        };
        check_send_size(&send)?;
        limits::TURN_WRITES_SIZE
            .check(self.get_usage().written_bytes + send.estimate_bytes())
            .map_err(Refusal::TooLarge)?;
        self.add_message_change(MessageChange::InsertSend(send));
        Ok(())
    }

    /// Adds `change` to the open turn, without checking any limit.
    pub fn add_message_change(&mut self, change: MessageChange) {
        self.messages.add_change(change);
    }

    /// The returned record may have expired.
    pub async fn get_idempotency_record(
        &mut self,
        key: &Key,
    ) -> StorageResult<Option<IdempotencyRecord>> {
        if let Some(record) = self.messages.get_uncommitted_record(key) {
            return Ok(Some(record.clone()));
        }
        let read = self
            .backend
            .get_idempotency_record(self.object.clone(), key.clone());
        Ok(read.await?)
    }

    // Export and import

    /// Writes the object as of its last sealed turn to the file `path`. Call it only between turns.
    pub async fn export_object(&mut self, class_name: &str, path: PathBuf) -> StorageResult<()> {
        let Some(row) = self.get_row() else {
            let message = format!("{class_name} {:?} has no data", self.object.name);
            return Err(CallError::new(ErrorCode::NotFound, message).into());
        };
        let export = Export {
            class_name: class_name.to_owned(),
            object_name: self.object.name.clone(),
            database_row: row.database,
            alarms: self.sealed_alarms.clone(),
        };
        export.write_file(path, &mut self.keys, &mut self.sql).await
    }

    /// Replaces all of the object's data with `import`. This must be the turn's only operation.
    pub async fn import_object(&mut self, import: Import, overwrite: bool) -> StorageResult<()> {
        let has_data = self.get_row().is_some();
        if has_data && !overwrite {
            let message = "the object has data already; replace it with --overwrite";
            return Err(CallError::new(ErrorCode::AlreadyExists, message).into());
        }
        let keys_id = self.allocate_staging_id();
        let database_id = self.allocate_staging_id();
        let staged = import
            .stage_data(&self.backend, keys_id, database_id, self.get_quota_bytes())
            .await?;

        self.delete_all();
        if staged.key_bytes > 0 {
            self.keys.adopt_keys(keys_id, staged.key_bytes);
        }
        if let Some(database_row) = staged.database_row {
            self.sql.adopt_database(&self.backend, database_row);
            // Existing data must not be replaced by a database on which the class's migrations fail.
            if has_data {
                let result = self.sql.apply_class_migrations().await;
                result.map_err(|cause| Import::create_rejection_error(&cause))?;
            }
        }
        for alarm in staged.alarms {
            self.alarms.insert(alarm);
        }
        Ok(())
    }

    /// Copies the finished turn's database to a new storage id, which the turn's commit adopts.
    async fn stage_database(&mut self) -> StorageResult<()> {
        let database_id = self.allocate_staging_id();
        let row = self.sql.create_row(database_id);
        let mut reader = PageSliceReader::new(row.page_count);
        while let Some(slice) = reader.read_next_slice(&mut self.sql).await? {
            self.backend.stage_slice(database_id, slice).await?;
        }
        self.sql.adopt_database(&self.backend, row);
        Ok(())
    }

    fn allocate_staging_id(&mut self) -> StorageId {
        let storage_id = self.backend.allocate_storage_id();
        self.staged_ids.push(storage_id);
        storage_id
    }

    fn get_database_id(&self) -> Option<StorageId> {
        self.sql.sealed_row().map(|row| row.storage)
    }

    // Limits

    fn get_quota_bytes(&self) -> u64 {
        self.sql.config().limits.storage.0
    }

    fn get_usage(&self) -> StorageUsage {
        let sql_usage = self.sql.get_usage();
        let other_usage = self.get_non_sql_usage();
        StorageUsage {
            size_bytes: sql_usage.size_bytes + other_usage.size_bytes,
            written_bytes: sql_usage.written_bytes + other_usage.written_bytes,
        }
    }

    fn get_non_sql_usage(&self) -> StorageUsage {
        StorageUsage {
            size_bytes: self.keys.estimate_size_bytes(),
            written_bytes: self.keys.get_written_bytes() + self.messages.written_bytes(),
        }
    }

    /// An object that exceeds a lowered quota may still write, if it stays within `initial_size_bytes`.
    fn check_usage(&self, initial_size_bytes: u64) -> Result<(), Refusal> {
        let StorageUsage {
            size_bytes,
            written_bytes,
        } = self.get_usage();
        limits::TURN_WRITES_SIZE
            .check(written_bytes)
            .map_err(Refusal::TooLarge)?;
        let quota_bytes = self.get_quota_bytes();
        if size_bytes > quota_bytes.max(initial_size_bytes) {
            return Err(Refusal::QuotaExceeded(format!(
                "the object's `storage` limit is {quota_bytes} bytes, and this write would \
                 increase its size to {size_bytes}"
            )));
        }
        Ok(())
    }
}
