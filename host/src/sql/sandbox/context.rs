//! The state that a connection shares with SQLite's callbacks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use bytesize::ByteSize;
use parking_lot::{Mutex, MutexGuard};

use crate::common::error::{CallError, Refusal};
use crate::sql::config::DatabaseConfig;
use crate::sql::error::{StorageError, StorageResult};
use crate::sql::pages::{PageStore, SharedPageStore};

/// One thread uses a sandbox at a time. It has locks and atomics only so that it can change threads.
pub struct Sandbox {
    config: Arc<DatabaseConfig>,
    pages: SharedPageStore,
    state: Mutex<CallbackState>,
    memory_bytes: AtomicU64,
    memory_limit: AtomicU64,
    /// After a fault every callback fails, so that SQLite returns without delay.
    has_faulted: AtomicBool,
}

#[derive(Default)]
pub struct CallbackState {
    /// Whether the running statement is the host's own, to which the allowlists do not apply.
    pub is_trusted: bool,
    /// The profile of the statement that is being compiled.
    pub profile: StatementProfile,
    /// `Some` while a guest's write is running.
    pub page_limits: Option<PageLimits>,
    /// The reason that a callback rejected the statement, which SQLite's message does not include.
    pub refusal: Option<Refusal>,
    /// The name and value of each flag pragma that a statement has set.
    pub pragma_assignments: Vec<(&'static str, String)>,
    /// Whether a statement has read the clock or generated a random number.
    pub is_nondeterministic: bool,
    /// The total length of the open journals and temporary files.
    pub(super) scratch_bytes: u64,
    fault: Option<StorageError>,
}

/// The properties of a statement that the authorizer records during its compilation.
#[derive(Clone, Copy, Default)]
pub struct StatementProfile {
    /// The statement inserts one row and has no other effect.
    pub is_single_row_insert: bool,
    /// The statement may compute a value that is much larger than its inputs.
    pub is_expanding: bool,
    /// The value that the statement assigns to `PRAGMA foreign_keys`.
    pub foreign_keys_value: Option<bool>,
    /// The statement changes the schema or the planner's statistics, and not rows.
    pub changes_schema: bool,
    /// The statement may rename a table. SQLite does not pass the new name to the authorizer.
    pub alters_table: bool,
}

/// The limits that the VFS enforces on the running statement.
#[derive(Clone, Copy)]
pub struct PageLimits {
    /// The maximum length of the database.
    pub max_page_count: u64,
    /// The maximum number of dirty pages in the turn.
    pub max_written_pages: u64,
}

impl Sandbox {
    pub fn new(config: Arc<DatabaseConfig>, pages: SharedPageStore) -> Arc<Self> {
        Arc::new(Self {
            memory_bytes: AtomicU64::new(0),
            memory_limit: AtomicU64::new(config.limits.memory.0),
            config,
            pages,
            state: Mutex::default(),
            has_faulted: AtomicBool::new(false),
        })
    }

    pub fn config(&self) -> &DatabaseConfig {
        &self.config
    }

    pub(super) fn pages(&self) -> &SharedPageStore {
        &self.pages
    }

    /// The guard must be dropped before any call into SQLite, whose callbacks take the same lock.
    pub fn lock_pages(&self) -> MutexGuard<'_, PageStore> {
        self.pages.lock()
    }

    /// The guard must be dropped before any call into SQLite, whose callbacks take the same lock.
    pub fn lock_state(&self) -> MutexGuard<'_, CallbackState> {
        self.state.lock()
    }

    pub fn take_refusal(&self) -> Option<Refusal> {
        self.state.lock().refusal.take()
    }

    /// A virtual table may ignore the rejection of one of its internal statements. That refusal must not
    /// be reported as the cause of a later error.
    pub fn clear_refusal(&self) {
        self.state.lock().refusal = None;
    }

    pub fn get_memory_bytes(&self) -> u64 {
        self.memory_bytes.load(Relaxed)
    }

    pub fn get_memory_limit(&self) -> u64 {
        self.memory_limit.load(Relaxed)
    }

    pub fn set_memory_limit(&self, limit_bytes: u64) {
        self.memory_limit.store(limit_bytes, Relaxed);
    }

    /// Takes the fault of a callback, if there was one. It is the cause of any error that SQLite returned.
    pub fn check_fault(&self) -> StorageResult<()> {
        if self.has_faulted.load(Relaxed)
            && let Some(fault) = self.state.lock().fault.take()
        {
            return Err(fault);
        }
        Ok(())
    }

    /// Only the first fault is recorded.
    pub(super) fn record_fault(&self, fault: StorageError) {
        if !self.has_faulted.swap(true, Relaxed) {
            self.state.lock().fault = Some(fault);
        }
    }

    /// Runs `callback`, and records its error or panic as a fault. Returns `None` after any fault.
    pub(super) fn run_callback<T>(&self, callback: impl FnOnce() -> StorageResult<T>) -> Option<T> {
        if self.has_faulted.load(Relaxed) {
            return None;
        }
        let fault = match catch_unwind(AssertUnwindSafe(callback)) {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(fault)) => fault,
            Err(_) => CallError::internal().into(),
        };
        self.record_fault(fault);
        None
    }

    /// Returns false, and records a fault, if `byte_count` more bytes would exceed the memory limit.
    pub(super) fn try_reserve_memory(&self, byte_count: u64) -> bool {
        let total_bytes = self.get_memory_bytes() + byte_count;
        let limit_bytes = self.get_memory_limit();
        if total_bytes > limit_bytes {
            let limit = ByteSize(limit_bytes);
            let message = format!("its SQL exceeded its `memory` limit of {limit}");
            self.record_fault(CallError::reset(&message).into());
            return false;
        }
        self.memory_bytes.store(total_bytes, Relaxed);
        true
    }

    pub(super) fn release_memory(&self, byte_count: u64) {
        let total_bytes = self.get_memory_bytes().saturating_sub(byte_count);
        self.memory_bytes.store(total_bytes, Relaxed);
    }
}
