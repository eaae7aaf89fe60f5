//! A database's pages and its lazily opened session. This is the only entry point to the sandbox.

use std::sync::Arc;

use super::config::{DatabaseConfig, PageSettings};
use super::connection::TransactionEnd;
use super::error::StorageResult;
use super::migrations::MigrationStep;
use super::migrator;
use super::pages::{PageStore, SharedPageStore};
use super::pragmas::SessionPragmas;
use super::read_ahead::PageSource;
use super::sandbox::{self, Sandbox};
use super::script::{RowBatch, Script, ScriptContext, ScriptOutput};
use super::session::Session;
use crate::backend::{Backend, DatabaseRow, PAGE_BYTES};
use crate::common::error::Refusal;
use crate::common::schema_hash::SchemaHash;

pub struct Database {
    config: Arc<DatabaseConfig>,
    /// `None` before the first use, after a discarded turn, and while the side stack owns it.
    session: Option<Box<Session>>,
    pages: SharedPageStore,
    schema_version: u32,
}

impl Database {
    /// Creates an empty database.
    pub fn new(config: Arc<DatabaseConfig>, settings: PageSettings) -> Self {
        Self {
            config,
            session: None,
            pages: PageStore::new(None, settings),
            schema_version: 0,
        }
    }

    pub fn from_row(
        config: Arc<DatabaseConfig>,
        settings: PageSettings,
        backend: &Arc<dyn Backend>,
        row: DatabaseRow,
    ) -> Self {
        let source = PageSource {
            backend: backend.clone(),
            storage_id: row.storage,
            page_count: row.page_count,
        };
        Self {
            config,
            session: None,
            pages: PageStore::new(Some(source), settings),
            schema_version: row.schema_version,
        }
    }

    pub fn pages(&self) -> &SharedPageStore {
        &self.pages
    }

    pub fn schema_version(&self) -> u32 {
        self.schema_version
    }

    pub fn has_session(&self) -> bool {
        self.session.is_some()
    }

    /// Whether SQLite has an open transaction.
    pub fn is_in_turn(&self) -> bool {
        self.session
            .as_ref()
            .is_some_and(|session| session.connection().is_in_turn())
    }

    /// Returns `None` until a turn that modified the database has been sealed.
    pub fn get_row(&self) -> Option<DatabaseRow> {
        let pages = self.pages.lock();
        Some(DatabaseRow {
            storage: pages.get_storage_id()?,
            page_count: pages.page_count(),
            schema_version: self.schema_version,
        })
    }

    /// The estimate is exact when the database is near the quota, where each write counts the pages.
    pub fn estimate_size_bytes(&self) -> u64 {
        let page_count = self
            .session
            .as_ref()
            .and_then(|session| session.connection().get_cached_used_page_count())
            .unwrap_or_else(|| self.pages.lock().page_count().into());
        page_count * PAGE_BYTES as u64
    }

    /// Returns the size of the pages that count toward the limit for the writes of one turn.
    pub fn get_written_bytes(&self) -> u64 {
        self.pages.lock().written_page_count() * PAGE_BYTES as u64
    }

    pub fn get_memory_bytes(&self) -> u64 {
        self.session.as_ref().map_or(0, |session| {
            session.connection().sandbox().get_memory_bytes()
        })
    }

    /// Opening the session of an empty database applies all of its class's migrations.
    pub async fn open_session(&mut self) -> StorageResult<()> {
        self.run_in_sandbox(|_| Ok(())).await
    }

    /// Runs `script` under `pragmas`, and adds those that it sets, even if it is then rejected.
    pub async fn run_script(
        &mut self,
        script: Script,
        context: ScriptContext,
        memory_limit: u64,
        pragmas: &mut SessionPragmas,
    ) -> StorageResult<ScriptOutput> {
        let mut updated_pragmas = pragmas.clone();
        let run = self.run_in_sandbox(move |session| {
            let sandbox = session.connection().sandbox();
            sandbox.set_memory_limit(memory_limit);
            let result = session.run_guest_script(script, context, &mut updated_pragmas);
            Ok((result, updated_pragmas))
        });
        let (result, updated_pragmas) = run.await?;
        *pragmas = updated_pragmas;
        result
    }

    pub async fn fetch_rows(&mut self, cursor_id: u32, max_rows: u32) -> StorageResult<RowBatch> {
        let is_open = self
            .session
            .as_ref()
            .is_some_and(|session| session.has_cursor(cursor_id));
        if !is_open {
            return Err(Refusal::CursorEnded.into());
        }
        self.run_in_sandbox(move |session| session.fetch_rows(cursor_id, max_rows))
            .await
    }

    pub fn close_cursor(&mut self, cursor_id: u32) {
        if let Some(session) = &mut self.session {
            session.close_cursor(cursor_id);
        }
    }

    pub async fn count_used_pages(&mut self) -> StorageResult<u64> {
        self.run_in_sandbox(|session| session.connection().count_used_pages())
            .await
    }

    /// Does nothing if the transaction at `depth` has not written, since it then has no savepoint.
    pub async fn end_transaction(
        &mut self,
        depth: usize,
        end: TransactionEnd,
    ) -> StorageResult<()> {
        let has_savepoint = self
            .session
            .as_ref()
            .is_some_and(|session| session.connection().has_savepoint(depth));
        if !has_savepoint {
            return Ok(());
        }
        self.run_in_sandbox(move |session| session.connection().end_transaction(depth, end))
            .await
    }

    pub async fn apply_migration(&mut self, step: MigrationStep) -> StorageResult<()> {
        let version = step.version;
        self.run_in_sandbox(move |session| migrator::apply_migration(session, &step))
            .await?;
        self.schema_version = version;
        Ok(())
    }

    pub async fn read_schema_hash(&mut self) -> StorageResult<Option<SchemaHash>> {
        self.run_in_sandbox(|session| session.connection().run_trusted(SchemaHash::read))
            .await
    }

    /// Commits SQLite's transaction. Returns true if the turn has left the database with no schema and
    /// no applied migration, so that it need not be stored.
    pub async fn commit_turn(&mut self) -> StorageResult<bool> {
        let has_no_migrations = self.schema_version == 0;
        let commit = self.run_in_sandbox(move |session| {
            session.commit_turn()?;
            let connection = session.connection();
            let is_modified = connection.sandbox().lock_pages().is_modified();
            Ok(has_no_migrations && is_modified && connection.is_empty()?)
        });
        commit.await
    }

    pub fn discard_turn(&mut self, sealed_schema_version: u32) {
        self.session = None;
        self.pages.lock().discard_turn();
        self.schema_version = sealed_schema_version;
    }

    /// Opens the session if necessary, and runs `operation` on it. This method must stay private,
    /// because its `unsafe` block relies on the set of its callers.
    async fn run_in_sandbox<T: Send + 'static>(
        &mut self,
        operation: impl FnOnce(&mut Session) -> StorageResult<T> + Send + 'static,
    ) -> StorageResult<T> {
        let session = self.session.take();
        let sandbox = match &session {
            Some(session) => session.connection().sandbox().clone(),
            None => Sandbox::new(self.config.clone(), self.pages.clone()),
        };
        if session.is_none() && self.pages.lock().page_count() == 0 {
            self.schema_version = self.config.get_schema_version();
        }
        let session_sandbox = sandbox.clone();
        let work = move || {
            let mut session = match session {
                Some(session) => session,
                None => open_and_migrate(session_sandbox)?,
            };
            let result = operation(&mut session);
            StorageResult::Ok((session, result))
        };
        // SAFETY: each `operation` is a closure in this file that only uses the session. The `sql` module
        // keeps no thread-local value or lock guard across a call into SQLite. Its other locals that are
        // not `Send` are borrows of the session, which is on the side stack and moves with them.
        #[expect(unsafe_code, reason = "the compiler cannot check the locals of `work`")]
        let run = unsafe { sandbox::run_on_side_stack(sandbox.clone(), work) };
        let result = match run.await? {
            Ok((session, result)) => {
                self.session = Some(session);
                result
            }
            Err(error) => Err(error),
        };
        sandbox.check_fault()?;
        result
    }
}

fn open_and_migrate(sandbox: Arc<Sandbox>) -> StorageResult<Box<Session>> {
    let is_empty = sandbox.lock_pages().page_count() == 0;
    let mut session = Box::new(Session::open(sandbox.clone())?);
    if is_empty {
        for step in sandbox.config().migrations.steps() {
            migrator::apply_migration(&mut session, step)?;
        }
        // Deterministic migrations produce the same pages again, so those need no commit of their own.
        let is_deterministic = !sandbox.lock_state().is_nondeterministic;
        if is_deterministic {
            sandbox.lock_pages().mark_unmodified();
        }
    }
    Ok(session)
}
