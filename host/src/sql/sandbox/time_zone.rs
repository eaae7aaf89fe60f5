//! Makes UTC the local time zone of objects' SQL, so that every host returns the same results.

#![allow(
    unsafe_code,
    reason = "SQLite's hook and the C library's time functions are C interfaces"
)]

use std::ffi::{c_int, c_void};

use rusqlite::ffi;

use super::side_stack;

/// The mode of `SQLITE_TESTCTRL_LOCALTIME_FAULT` in which SQLite calls a function for `localtime_r`.
const USE_REPLACEMENT: c_int = 2;

// The arguments are a `time_t` and a `struct tm`, which are opaque to this module.
unsafe extern "C" {
    fn gmtime_r(time: *const c_void, fields: *mut c_void) -> *mut c_void;
    fn localtime_r(time: *const c_void, fields: *mut c_void) -> *mut c_void;
}

/// # Safety
/// No other thread is using SQLite.
pub(super) unsafe fn register_time_hook() {
    let replacement: unsafe extern "C" fn(_, _) -> _ = convert_time;
    // SAFETY: this control takes a mode and a function of this signature.
    unsafe {
        ffi::sqlite3_test_control(
            ffi::SQLITE_TESTCTRL_LOCALTIME_FAULT,
            USE_REPLACEMENT,
            replacement,
        );
    }
}

/// Returns 0 on success. The databases of a program that embeds the host use the system's zone.
///
/// # Safety
/// `time` points to a `time_t`, and `fields` to a writable `struct tm`.
unsafe extern "C" fn convert_time(time: *const c_void, fields: *mut c_void) -> c_int {
    let is_in_sandbox = side_stack::with_current_sandbox(|_| ()).is_some();
    let convert = if is_in_sandbox { gmtime_r } else { localtime_r };
    // SAFETY: both functions have the same contract as this one.
    unsafe { convert(time, fields) }.is_null().into()
}
