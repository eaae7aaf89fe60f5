//! A connection with its cached statements and open cursors.
//!
//! The methods that call SQLite must run in the [sandbox](super::sandbox).

use std::mem;
use std::sync::Arc;

use super::connection::Connection;
use super::cursor_table::CursorTable;
use super::error::{StorageError, StorageResult};
use super::pragmas::SessionPragmas;
use super::sandbox::Sandbox;
use super::script::{RowBatch, Script, ScriptContext, ScriptOutput};
use super::script_runner::ScriptRunner;
use super::statement_cache::StatementCache;
use crate::common::error::CallError;

pub struct Session {
    connection: Connection,
    statements: StatementCache,
    cursors: CursorTable,
    /// Whether the guest's pragmas have been applied to `connection`.
    has_guest_pragmas: bool,
}

impl Session {
    pub fn open(sandbox: Arc<Sandbox>) -> StorageResult<Self> {
        Ok(Self {
            connection: Connection::open(sandbox)?,
            statements: StatementCache::new(),
            cursors: CursorTable::default(),
            has_guest_pragmas: false,
        })
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub fn create_runner(&mut self) -> ScriptRunner<'_> {
        ScriptRunner::new(&self.connection, &mut self.statements, &mut self.cursors)
    }

    /// Runs `script` under `pragmas`, and adds to `pragmas` those that it sets.
    pub fn run_guest_script(
        &mut self,
        script: Script,
        context: ScriptContext,
        pragmas: &mut SessionPragmas,
    ) -> StorageResult<ScriptOutput> {
        self.begin_turn()?;
        if !mem::replace(&mut self.has_guest_pragmas, true) {
            pragmas.apply_to_connection(&self.connection)?;
        }
        let mut runner = self.create_runner();
        runner.set_foreign_keys(pragmas.are_foreign_keys_enabled())?;
        let result = runner.run_script(script, context);
        pragmas.update_from_connection(&self.connection);
        result.map_err(|error| self.escalate_if_rolled_back(error))
    }

    pub fn fetch_rows(&mut self, cursor_id: u32, max_rows: u32) -> StorageResult<RowBatch> {
        let result = self.create_runner().fetch_rows(cursor_id, max_rows);
        result.map_err(|refusal| self.escalate_if_rolled_back(refusal.into()))
    }

    pub fn has_cursor(&self, cursor_id: u32) -> bool {
        self.cursors.contains(cursor_id)
    }

    /// Does not call SQLite, so it may run outside the sandbox.
    pub fn close_cursor(&mut self, cursor_id: u32) {
        self.cursors.close_cursor(cursor_id);
    }

    /// Begins SQLite's transaction, unless it is open already.
    pub fn begin_turn(&mut self) -> StorageResult<()> {
        self.release_closed_cursors();
        self.connection.begin_turn()
    }

    /// Closes all cursors, and makes SQLite write the turn's dirty pages to the VFS.
    pub fn commit_turn(&mut self) -> StorageResult<()> {
        self.cursors.close_all();
        self.release_closed_cursors();
        self.connection.commit_turn()
    }

    fn release_closed_cursors(&mut self) {
        for stored in self.cursors.take_closed_statements() {
            let prepared = stored.load(&self.connection);
            self.statements
                .recycle_statement(&self.connection, prepared);
        }
    }

    /// A rejection becomes a fault if SQLite has rolled back the whole transaction of the turn.
    fn escalate_if_rolled_back(&self, error: StorageError) -> StorageError {
        match error {
            StorageError::Rejected(refusal) if !self.connection.is_in_turn() => {
                CallError::reset(&format!("SQLite rolled back the turn: {refusal}")).into()
            }
            error => error,
        }
    }
}
