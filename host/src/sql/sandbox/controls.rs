//! The connection settings and the random number generator that rusqlite does not expose.

#![allow(unsafe_code, reason = "these are SQLite's C functions")]

use std::ffi::{CStr, c_int};
use std::ptr;

use rusqlite::{Connection, ffi};

use crate::backend::RESERVED_BYTES;

/// Unregisters every virtual table module that is not in `module_names`.
pub fn retain_modules(db: &Connection, module_names: &[&CStr]) {
    let mut name_pointers: Vec<_> = module_names.iter().map(|name| name.as_ptr()).collect();
    name_pointers.push(ptr::null());
    // SAFETY: `db` is open, and `name_pointers` is a null-terminated array of C strings.
    unsafe { ffi::sqlite3_drop_modules(db.handle(), name_pointers.as_mut_ptr()) };
}

/// Reserves [`RESERVED_BYTES`] in each page of an empty database, or of a copy made by `VACUUM`.
pub fn reserve_page_bytes(db: &Connection) {
    let mut byte_count = RESERVED_BYTES as c_int;
    // SAFETY: `db` is open, and this operation takes a pointer to a writable `int`.
    unsafe {
        ffi::sqlite3_file_control(
            db.handle(),
            c"main".as_ptr(),
            ffi::SQLITE_FCNTL_RESERVE_BYTES,
            (&raw mut byte_count).cast(),
        );
    }
}

/// Makes SQLite use a statement journal for every write of several rows, not only for those that
/// can violate a constraint. Without one, `SQLITE_TOOBIG` rolls back the whole transaction.
pub fn enable_statement_journals(db: &Connection) {
    /// SQLite's `OptMask(SQLITE_OmitStmtJrnl)`.
    const OMIT_STATEMENT_JOURNAL: u64 = 1 << 33;
    let control = ffi::SQLITE_TESTCTRL_OPTIMIZATIONS;
    // SAFETY: this control takes a connection and a 64-bit mask of optimisations to disable.
    unsafe { ffi::sqlite3_test_control(control, db.handle(), OMIT_STATEMENT_JOURNAL) };
}

/// The length of `buffer` must fit in a C `int`, or a part of it stays unfilled.
pub fn fill_random_bytes(buffer: &mut [u8]) {
    // SAFETY: the cast cannot increase the length, and SQLite writes nothing for a negative one.
    unsafe { ffi::sqlite3_randomness(buffer.len() as c_int, buffer.as_mut_ptr().cast()) };
}
