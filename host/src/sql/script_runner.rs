//! Runs a script: executes its statements in order, binds the parameters of the last, and reads its rows.

use std::ffi::CString;

use rusqlite::ffi;
use rusqlite::types::ValueRef;

use super::authorizer::{RESERVED_PREFIX, describe_reserved_name};
use super::compiler::{MAX_SMALL_INPUT_BYTES, compile_next_statement, translate_refusal};
use super::connection::Connection;
use super::cursor_table::{Cursor, CursorTable};
use super::error::StorageResult;
use super::sandbox::{Statement, StatementProfile};
use super::script::{RowBatch, Script, ScriptContext, ScriptOutput};
use super::statement_cache::{PreparedStatement, StatementCache};
use super::values;
use super::write_limits::run_within_write_limits;
use crate::common::error::{CallError, Refusal};
use crate::common::limits;
use crate::common::sql_tokens::is_blank;

/// A batch ends with the row that reaches this size.
const BATCH_BYTES: usize = 32 << 10;

/// A longer text has literal values instead of parameters, and is unlikely to repeat.
const MAX_CACHED_TEXT_BYTES: usize = 8 << 10;

/// A view of a session in which statements can borrow the connection.
pub struct ScriptRunner<'a> {
    connection: &'a Connection,
    statements: &'a mut StatementCache,
    cursors: &'a mut CursorTable,
}

impl<'a> ScriptRunner<'a> {
    pub fn new(
        connection: &'a Connection,
        statements: &'a mut StatementCache,
        cursors: &'a mut CursorTable,
    ) -> Self {
        Self {
            connection,
            statements,
            cursors,
        }
    }

    pub fn run_script(
        &mut self,
        script: Script,
        context: ScriptContext,
    ) -> StorageResult<ScriptOutput> {
        let Script {
            text,
            parameters,
            max_rows,
        } = script;
        let mut output = ScriptOutput::default();
        let last_statement = match self.statements.take_statement(self.connection, &text) {
            Some(cached) => Some(cached),
            None => self.run_leading_statements(text, context, &mut output)?,
        };
        match last_statement {
            Some(prepared) => {
                self.run_statement(prepared, &parameters, max_rows, context, &mut output)?;
            }
            None => check_parameter_count(0, usize::from(!parameters.is_empty()))?,
        }
        Ok(output)
    }

    pub fn fetch_rows(&mut self, cursor_id: u32, max_rows: u32) -> Result<RowBatch, Refusal> {
        self.connection.sandbox().clear_refusal();
        let mut prepared = match self.cursors.remove(cursor_id) {
            Some(Cursor::Open(stored)) => stored.load(self.connection),
            Some(Cursor::Failed(refusal)) => return Err(refusal),
            None => return Err(Refusal::CursorEnded),
        };
        let mut rows = Vec::with_capacity(2 * BATCH_BYTES);
        let read_result = self.read_batch(&mut prepared.statement, max_rows, &mut rows);
        let has_more = self.update_cursor(cursor_id, prepared, read_result);
        Ok(RowBatch { rows, has_more })
    }

    pub fn set_foreign_keys(&mut self, is_enabled: bool) -> StorageResult<()> {
        if self.connection.are_foreign_keys_enabled() != is_enabled {
            self.connection.set_foreign_keys(is_enabled)?;
            // The profile of a statement depends on the foreign key actions that it triggers.
            self.statements.clear(self.connection);
        }
        Ok(())
    }

    /// Runs all statements of `text` except the last, which it returns compiled. A statement is compiled
    /// only after the previous one has run, since it may use a table that the previous one creates.
    fn run_leading_statements(
        &mut self,
        text: String,
        context: ScriptContext,
        output: &mut ScriptOutput,
    ) -> StorageResult<Option<PreparedStatement<'a>>> {
        let script = CString::new(text).map_err(|_| {
            create_misuse_refusal(
                "SQL text cannot have a NUL character; pass the value as a parameter",
            )
        })?;
        let mut remainder = script.as_c_str();
        while !is_blank(remainder.to_bytes()) {
            let is_first = remainder.count_bytes() == script.count_bytes();
            let Some(mut prepared) =
                compile_next_statement(self.connection, &script, &mut remainder)?
            else {
                continue;
            };
            if is_blank(remainder.to_bytes()) {
                if is_first && script.count_bytes() <= MAX_CACHED_TEXT_BYTES {
                    prepared.metadata.cache_key = script.to_str().ok().map(Box::from);
                }
                return Ok(Some(prepared));
            }
            if prepared.statement.get_parameter_count() > 0 {
                let message = "only a script's last statement can have parameters";
                return Err(create_misuse_refusal(message).into());
            }
            self.run_statement(prepared, &[], 0, context, output)?;
        }
        Ok(None)
    }

    /// Runs a write to completion, or a query up to its first batch.
    fn run_statement(
        &mut self,
        mut prepared: PreparedStatement<'a>,
        parameters: &[u8],
        max_rows: u32,
        context: ScriptContext,
        output: &mut ScriptOutput,
    ) -> StorageResult<()> {
        let copy_count = prepared.statement.get_column_count() as usize + 1;
        let has_small_parameters = parameters.len() * copy_count <= MAX_SMALL_INPUT_BYTES;
        let mut profile = prepared.metadata.profile;
        profile.is_single_row_insert &= has_small_parameters;

        let statement = &mut prepared.statement;
        self.connection.sandbox().clear_refusal();
        self.bind_parameters(statement, parameters)?;
        if let Some(is_enabled) = profile.foreign_keys_value
            && !context.is_migration
            && !statement.is_explain()
        {
            self.set_foreign_keys(is_enabled)?;
        }

        let mut rows = Vec::new();
        let mut read_result = Ok(false);
        if (!statement.is_read_only() || profile.changes_schema) && !statement.is_explain() {
            // SQLite would detect an oversized row in mid-statement, and may then roll back the turn.
            limits::SQL_ROW_SIZE
                .check(parameters.len() as u64)
                .map_err(Refusal::TooLarge)?;
            output.changed_row_count +=
                self.run_write(statement, profile, max_rows, context, &mut rows)?;
        } else if max_rows == 0 {
            self.run_to_completion(statement, profile, max_rows, &mut rows)?;
        } else if self.cursors.len() < limits::MAX_OPEN_CURSORS {
            read_result = self.read_batch(statement, max_rows, &mut rows);
        } else {
            let message = format!("the limit for open queries is {}", limits::MAX_OPEN_CURSORS);
            return Err(Refusal::TooLarge(message).into());
        }
        if rows.is_empty()
            && let Err(refusal) = read_result
        {
            return Err(refusal.into());
        }

        // The columns are final only now, since a step recompiles the statement after a schema change.
        if max_rows > 0 {
            output.column_count = statement.get_column_count();
            for column_index in 0..output.column_count {
                let name = statement.get_column_name(column_index);
                values::write_value(&mut output.rows, ValueRef::Text(name));
            }
            output.rows.append(&mut rows);
        }
        let has_more = self.update_cursor(context.cursor_id, prepared, read_result);
        output.cursor_id = has_more.then_some(context.cursor_id);
        Ok(())
    }

    /// Returns the number of changed rows, which is 0 for a schema change.
    fn run_write(
        &mut self,
        statement: &mut Statement<'_>,
        profile: StatementProfile,
        max_rows: u32,
        context: ScriptContext,
        rows: &mut Vec<u8>,
    ) -> StorageResult<u64> {
        let connection = self.connection;
        let read_schema_cookie = || connection.query_integer("PRAGMA schema_version");
        let initial_schema_cookie = if profile.changes_schema {
            Some(read_schema_cookie()?)
        } else {
            None
        };
        let initial_total_changes = connection.db().total_changes();
        let mut changed_row_count = 0;
        run_within_write_limits(connection, profile, context, || {
            self.run_to_completion(statement, profile, max_rows, rows)?;
            // Read here, since FTS5 runs statements of its own when a savepoint ends.
            if connection.db().total_changes() > initial_total_changes {
                changed_row_count = connection.db().changes();
            }
            if profile.alters_table {
                self.check_reserved_names()?;
            }
            Ok(())
        })?;
        let Some(initial_schema_cookie) = initial_schema_cookie else {
            return Ok(changed_row_count);
        };
        if read_schema_cookie()? != initial_schema_cookie {
            // The profiles of the cached statements may be stale.
            self.statements.clear(connection);
        }
        Ok(0)
    }

    fn check_reserved_names(&self) -> Result<(), Refusal> {
        let query = format!(
            "SELECT count(*) FROM sqlite_schema WHERE lower(name) GLOB '{RESERVED_PREFIX}*'"
        );
        match self.connection.query_integer(&query) {
            Ok(0) => Ok(()),
            _ => Err(Refusal::NotAllowed(describe_reserved_name())),
        }
    }

    fn bind_parameters(
        &self,
        statement: &mut Statement<'_>,
        mut parameters: &[u8],
    ) -> StorageResult<()> {
        let expected_count = statement.get_parameter_count();
        let mut actual_count = 0;
        while !parameters.is_empty() {
            let value = values::read_value(&mut parameters).map_err(|cause| {
                CallError::reset(&format!("its SQL parameters are malformed: {cause}"))
            })?;
            if actual_count < expected_count {
                statement
                    .bind_parameter(actual_count, value)
                    .map_err(|refusal| translate_refusal(self.connection, refusal))?;
            }
            actual_count += 1;
        }
        Ok(check_parameter_count(expected_count, actual_count)?)
    }

    /// Appends up to `max_rows` rows to `rows`. Returns whether `statement` may have more.
    fn read_batch(
        &self,
        statement: &mut Statement<'_>,
        max_rows: u32,
        rows: &mut Vec<u8>,
    ) -> Result<bool, Refusal> {
        let end_length = rows.len() + BATCH_BYTES;
        for _ in 0..max_rows {
            let has_row = statement
                .step()
                .map_err(|refusal| translate_refusal(self.connection, refusal))?;
            if !has_row {
                return Ok(false);
            }
            for column_index in 0..statement.get_column_count() {
                values::write_value(rows, statement.get_value(column_index));
            }
            if rows.len() >= end_length {
                break;
            }
        }
        Ok(true)
    }

    /// Appends every row to `rows`, or none if `max_rows` is 0. The limit for returned rows does not
    /// apply to a single-row insert, which has no savepoint to roll back to.
    fn run_to_completion(
        &self,
        statement: &mut Statement<'_>,
        profile: StatementProfile,
        max_rows: u32,
        rows: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        loop {
            let has_more = self.read_batch(statement, u32::MAX, rows)?;
            if max_rows == 0 {
                rows.clear();
            }
            if !has_more {
                return Ok(());
            }
            if rows.len() as u64 > limits::RETURNED_ROWS_SIZE.max.0 && !profile.is_single_row_insert
            {
                statement.reset();
                return Err(Refusal::TooLarge(limits::RETURNED_ROWS_SIZE.to_string()));
            }
        }
    }

    /// Stores `prepared` as a cursor if `read_result` leaves rows or an error to fetch, and otherwise
    /// recycles it. Returns whether the cursor exists.
    fn update_cursor(
        &mut self,
        cursor_id: u32,
        prepared: PreparedStatement<'_>,
        read_result: Result<bool, Refusal>,
    ) -> bool {
        let cursor = match read_result {
            Ok(true) => Cursor::Open(prepared.store()),
            Ok(false) => {
                self.statements.recycle_statement(self.connection, prepared);
                return false;
            }
            Err(refusal) => Cursor::Failed(refusal),
        };
        self.cursors.insert(cursor_id, cursor);
        true
    }
}

fn check_parameter_count(expected_count: usize, actual_count: usize) -> Result<(), Refusal> {
    if expected_count == actual_count {
        return Ok(());
    }
    Err(Refusal::Sql {
        code: ffi::SQLITE_RANGE,
        message: format!(
            "the statement takes {expected_count} parameters, and was given {actual_count}"
        ),
    })
}

fn create_misuse_refusal(message: &str) -> Refusal {
    Refusal::Sql {
        code: ffi::SQLITE_MISUSE,
        message: message.into(),
    }
}
