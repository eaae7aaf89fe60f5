//! The queries whose rows the guest has not finished reading.

use std::collections::BTreeMap;
use std::mem;

use super::statement_cache::StoredStatement;
use crate::common::error::Refusal;

pub enum Cursor {
    Open(StoredStatement),
    /// The query failed after it had returned rows. The next fetch reports the error.
    Failed(Refusal),
}

#[derive(Default)]
pub struct CursorTable {
    cursors: BTreeMap<u32, Cursor>,
    /// Released later in the sandbox, since memory that is freed outside it is not credited to the object.
    closed_statements: Vec<StoredStatement>,
}

impl CursorTable {
    pub fn len(&self) -> usize {
        self.cursors.len()
    }

    pub fn contains(&self, cursor_id: u32) -> bool {
        self.cursors.contains_key(&cursor_id)
    }

    pub fn insert(&mut self, cursor_id: u32, cursor: Cursor) {
        if let Some(replaced) = self.cursors.insert(cursor_id, cursor) {
            self.defer_release(replaced);
        }
    }

    pub fn remove(&mut self, cursor_id: u32) -> Option<Cursor> {
        self.cursors.remove(&cursor_id)
    }

    pub fn close_cursor(&mut self, cursor_id: u32) {
        if let Some(cursor) = self.remove(cursor_id) {
            self.defer_release(cursor);
        }
    }

    pub fn close_all(&mut self) {
        for cursor in mem::take(&mut self.cursors).into_values() {
            self.defer_release(cursor);
        }
    }

    pub fn take_closed_statements(&mut self) -> Vec<StoredStatement> {
        mem::take(&mut self.closed_statements)
    }

    fn defer_release(&mut self, cursor: Cursor) {
        if let Cursor::Open(stored) = cursor {
            self.closed_statements.push(stored);
        }
    }
}
