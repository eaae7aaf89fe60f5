//! The pragmas that an instance has set. They outlive its connection, which is replaced by delete-all,
//! by a staged turn and by an operator's operation.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::connection::Connection;
use super::error::StorageResult;

/// SQLite resets this pragma at each commit.
const TRANSACTION_SCOPED_PRAGMA: &str = "defer_foreign_keys";

/// Cloning does not allocate, since each script works on a clone.
#[derive(Clone, Default)]
pub struct SessionPragmas {
    /// The value of each pragma by name, as the guest wrote it.
    values: Option<Arc<BTreeMap<&'static str, String>>>,
    /// Reset at the end of each turn.
    are_foreign_keys_disabled: bool,
}

impl SessionPragmas {
    pub(super) fn are_foreign_keys_enabled(&self) -> bool {
        !self.are_foreign_keys_disabled
    }

    pub(super) fn end_turn(&mut self) {
        self.are_foreign_keys_disabled = false;
    }

    /// Sets `values` on a `connection` that has not run a guest's script yet.
    pub(super) fn apply_to_connection(&self, connection: &Connection) -> StorageResult<()> {
        // Any recorded assignments come from migrations, and must not become the guest's.
        connection.sandbox().lock_state().pragma_assignments.clear();
        if let Some(values) = &self.values {
            for (name, value) in values.iter() {
                connection.run_trusted(|db| db.pragma_update(None, name, value))?;
            }
        }
        Ok(())
    }

    /// Records the pragmas that the last script has set on `connection`.
    pub(super) fn update_from_connection(&mut self, connection: &Connection) {
        self.are_foreign_keys_disabled = !connection.are_foreign_keys_enabled();
        let mut state = connection.sandbox().lock_state();
        for (name, value) in state.pragma_assignments.drain(..) {
            if name != TRANSACTION_SCOPED_PRAGMA {
                Arc::make_mut(self.values.get_or_insert_default()).insert(name, value);
            }
        }
    }
}
