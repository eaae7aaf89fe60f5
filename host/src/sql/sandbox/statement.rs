//! A prepared statement that can be suspended between rows, which rusqlite does not offer.
//!
//! A statement must not outlive its connection, or be used on another thread at the same time. The
//! types enforce both: a [`Statement`] borrows its [`StatementArena`] and is not `Send`, and between
//! uses it is stored in the arena, which moves between threads as a whole.

#![allow(unsafe_code, reason = "these are SQLite's C functions")]

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::ptr::{self, NonNull};
use std::slice;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ffi};

use crate::common::error::Refusal;

/// Owns a connection, and its statements that are not in use.
pub struct StatementArena {
    // Declared first, because SQLite cannot close a connection that still has statements.
    slots: RefCell<Slots>,
    db: Connection,
}

#[derive(Default)]
struct Slots {
    handles: Vec<Option<StatementHandle>>,
    /// The indexes at which `handles` has `None`.
    free_indexes: Vec<usize>,
}

/// Identifies a stored statement. If the key is dropped, the statement lives until the arena is dropped.
#[must_use]
pub struct StatementKey(usize);

/// Dropping a statement finalizes it.
pub struct Statement<'a> {
    handle: StatementHandle,
    arena: ArenaBorrow<'a>,
}

struct ArenaBorrow<'a>(&'a StatementArena);

impl Drop for ArenaBorrow<'_> {
    /// Extends the borrow until the statement is dropped. A plain reference would expire at its last use,
    /// and the arena could then be dropped or sent to another thread before the statement is finalized.
    fn drop(&mut self) {}
}

pub struct CompileError {
    pub refusal: Refusal,
    /// The byte offset of the error in the SQL text, if SQLite reports one.
    pub offset: Option<usize>,
}

/// Owns a statement that has not been finalized.
struct StatementHandle(NonNull<ffi::sqlite3_stmt>);

// SAFETY: a handle is either in the arena of its connection, and moves with that, or in a `Statement`,
// which is not `Send` because it borrows the arena and the arena is not `Sync`.
unsafe impl Send for StatementHandle {}

impl Drop for StatementHandle {
    fn drop(&mut self) {
        // SAFETY: the handle is the statement's only owner, and it is dropped before its connection.
        unsafe { ffi::sqlite3_finalize(self.0.as_ptr()) };
    }
}

impl StatementArena {
    pub fn new(db: Connection) -> Self {
        Self {
            slots: RefCell::default(),
            db,
        }
    }

    pub fn db(&self) -> &Connection {
        &self.db
    }

    /// Compiles the first statement of `text`, unless it is empty, and returns the text after it.
    pub fn prepare_statement<'t>(
        &self,
        text: &'t CStr,
    ) -> Result<(Option<Statement<'_>>, &'t CStr), CompileError> {
        const NUL_TERMINATED: c_int = -1;
        let mut statement = ptr::null_mut();
        let mut tail = ptr::null();
        // SAFETY: the connection is open, `text` is NUL-terminated, and both outputs are writable.
        let code = unsafe {
            ffi::sqlite3_prepare_v3(
                self.db.handle(),
                text.as_ptr(),
                NUL_TERMINATED,
                0,
                &mut statement,
                &mut tail,
            )
        };
        if code != ffi::SQLITE_OK {
            // SAFETY: the connection is open.
            let offset = unsafe { ffi::sqlite3_error_offset(self.db.handle()) };
            return Err(CompileError {
                refusal: self.get_last_error(),
                offset: offset.try_into().ok(),
            });
        }
        // SAFETY: after a success, `tail` points into `text`.
        let parsed_length = unsafe { tail.offset_from_unsigned(text.as_ptr()) };
        let statement = NonNull::new(statement).map(|pointer| Statement {
            handle: StatementHandle(pointer),
            arena: ArenaBorrow(self),
        });
        Ok((statement, &text[parsed_length..]))
    }

    /// `key` must come from this arena. Any other key causes a panic or selects the wrong statement.
    pub fn take_statement(&self, key: StatementKey) -> Statement<'_> {
        let mut slots = self.slots.borrow_mut();
        let handle = slots.handles[key.0]
            .take()
            .expect("the slot of a key has a statement");
        slots.free_indexes.push(key.0);
        Statement {
            handle,
            arena: ArenaBorrow(self),
        }
    }

    fn get_last_error(&self) -> Refusal {
        // SAFETY: the connection is open, and the message is copied before the next call into SQLite.
        unsafe {
            let db = self.db.handle();
            let message = String::from_utf8_lossy(borrow_c_string(ffi::sqlite3_errmsg(db)));
            Refusal::Sql {
                message: message.into_owned(),
                code: ffi::sqlite3_extended_errcode(db),
            }
        }
    }
}

impl Statement<'_> {
    /// Moves the statement into its arena, with its bindings and its position in the rows.
    pub fn store(self) -> StatementKey {
        let mut slots = self.arena.0.slots.borrow_mut();
        let index = slots.free_indexes.pop().unwrap_or_else(|| {
            slots.handles.push(None);
            slots.handles.len() - 1
        });
        slots.handles[index] = Some(self.handle);
        StatementKey(index)
    }

    pub fn is_read_only(&self) -> bool {
        // SAFETY: the statement is live.
        unsafe { ffi::sqlite3_stmt_readonly(self.as_ptr()) != 0 }
    }

    pub fn is_explain(&self) -> bool {
        // SAFETY: the statement is live.
        unsafe { ffi::sqlite3_stmt_isexplain(self.as_ptr()) != 0 }
    }

    pub fn get_parameter_count(&self) -> usize {
        // SAFETY: the statement is live.
        unsafe { ffi::sqlite3_bind_parameter_count(self.as_ptr()) as usize }
    }

    pub fn get_column_count(&self) -> u32 {
        // SAFETY: the statement is live.
        unsafe { ffi::sqlite3_column_count(self.as_ptr()) as u32 }
    }

    /// `index` starts at 0.
    pub fn bind_parameter(&mut self, index: usize, value: ValueRef<'_>) -> Result<(), Refusal> {
        let statement = self.as_ptr();
        let position = index as c_int + 1;
        // SAFETY: the statement is live, and SQLite checks `position`. Each pointer is valid for its
        // length, and `SQLITE_TRANSIENT` makes SQLite copy the bytes before it returns.
        let code = unsafe {
            match value {
                ValueRef::Null => ffi::sqlite3_bind_null(statement, position),
                ValueRef::Integer(number) => ffi::sqlite3_bind_int64(statement, position, number),
                ValueRef::Real(number) => ffi::sqlite3_bind_double(statement, position, number),
                ValueRef::Text(text) => ffi::sqlite3_bind_text64(
                    statement,
                    position,
                    text.as_ptr().cast(),
                    text.len() as u64,
                    ffi::SQLITE_TRANSIENT(),
                    ffi::SQLITE_UTF8 as u8,
                ),
                ValueRef::Blob(blob) => ffi::sqlite3_bind_blob64(
                    statement,
                    position,
                    blob.as_ptr().cast(),
                    blob.len() as u64,
                    ffi::SQLITE_TRANSIENT(),
                ),
            }
        };
        if code == ffi::SQLITE_OK {
            Ok(())
        } else {
            Err(self.arena.0.get_last_error())
        }
    }

    /// Advances to the next row. Returns false when the statement has completed.
    pub fn step(&mut self) -> Result<bool, Refusal> {
        // SAFETY: the statement is live, and `&mut self` ends every borrow of the previous row.
        match unsafe { ffi::sqlite3_step(self.as_ptr()) } {
            ffi::SQLITE_ROW => Ok(true),
            ffi::SQLITE_DONE => Ok(false),
            _ => Err(self.arena.0.get_last_error()),
        }
    }

    pub fn get_column_name(&mut self, column_index: u32) -> &[u8] {
        // SAFETY: the statement is live, and SQLite checks `column_index`. The name is valid until the
        // next call on the statement, which the borrow prevents.
        unsafe {
            let name = ffi::sqlite3_column_name(self.as_ptr(), column_index as c_int);
            borrow_c_string(name)
        }
    }

    /// Takes `&mut self`, because SQLite may reallocate a value when it is read again.
    pub fn get_value(&mut self, column_index: u32) -> ValueRef<'_> {
        // SAFETY: the statement is live, and SQLite checks `column_index`. A text or blob has the length
        // that `sqlite3_value_bytes` returns after the pointer has been read. It is valid until the
        // next call on the statement, which the borrow prevents.
        unsafe {
            let value = ffi::sqlite3_column_value(self.as_ptr(), column_index as c_int);
            let borrow_bytes = |start: *const u8| {
                if start.is_null() {
                    return &[][..];
                }
                slice::from_raw_parts(start, ffi::sqlite3_value_bytes(value) as usize)
            };
            match ffi::sqlite3_value_type(value) {
                ffi::SQLITE_INTEGER => ValueRef::Integer(ffi::sqlite3_value_int64(value)),
                ffi::SQLITE_FLOAT => ValueRef::Real(ffi::sqlite3_value_double(value)),
                ffi::SQLITE_TEXT => ValueRef::Text(borrow_bytes(ffi::sqlite3_value_text(value))),
                ffi::SQLITE_BLOB => {
                    ValueRef::Blob(borrow_bytes(ffi::sqlite3_value_blob(value).cast()))
                }
                _ => ValueRef::Null,
            }
        }
    }

    /// Rewinds the statement and frees its bound parameters.
    pub fn reset(&mut self) {
        // SAFETY: the statement is live, and `&mut self` ends every borrow of its current row.
        unsafe {
            ffi::sqlite3_reset(self.as_ptr());
            ffi::sqlite3_clear_bindings(self.as_ptr());
        }
    }

    /// The statement and its connection are live for as long as `self` is.
    fn as_ptr(&self) -> *mut ffi::sqlite3_stmt {
        self.handle.0.as_ptr()
    }
}

/// Returns an empty slice for a null `pointer`, which SQLite returns when it is out of memory.
///
/// # Safety
/// `pointer` is null, or points to a NUL-terminated string that is valid and unchanged for `'a`.
unsafe fn borrow_c_string<'a>(pointer: *const c_char) -> &'a [u8] {
    if pointer.is_null() {
        return &[];
    }
    // SAFETY: the caller guarantees that a non-null `pointer` is a valid C string.
    unsafe { CStr::from_ptr(pointer) }.to_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prepare_query<'a>(arena: &'a StatementArena, text: &CStr) -> Statement<'a> {
        let Ok((Some(statement), _)) = arena.prepare_statement(text) else {
            panic!("{text:?} does not compile");
        };
        statement
    }

    fn read_next_integer(statement: &mut Statement<'_>) -> i64 {
        assert_eq!(statement.step(), Ok(true));
        statement.get_value(0).as_i64().unwrap()
    }

    #[test]
    fn a_stored_statement_resumes_after_its_arena_changes_threads() {
        let arena = StatementArena::new(Connection::open_in_memory().unwrap());
        let mut statement = prepare_query(&arena, c"VALUES (1), (2)");
        assert_eq!(read_next_integer(&mut statement), 1);
        let key = statement.store();

        let thread = std::thread::spawn(move || read_next_integer(&mut arena.take_statement(key)));
        assert_eq!(thread.join().unwrap(), 2);
    }

    #[test]
    fn a_freed_slot_is_reused_without_affecting_other_keys() {
        let arena = StatementArena::new(Connection::open_in_memory().unwrap());
        let first_key = prepare_query(&arena, c"SELECT 1").store();
        let second_key = prepare_query(&arena, c"SELECT 2").store();
        drop(arena.take_statement(first_key));
        let third_key = prepare_query(&arena, c"SELECT 3").store();

        assert_eq!(arena.slots.borrow().handles.len(), 2);
        assert_eq!(read_next_integer(&mut arena.take_statement(second_key)), 2);
        assert_eq!(read_next_integer(&mut arena.take_statement(third_key)), 3);
    }
}
