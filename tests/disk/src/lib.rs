//! An `LD_PRELOAD` library that injects disk faults into a host, and traces its file operations and
//! replies in one total order.
//!
//! `DISK_RECORD` is the path of the trace. `DISK_FAULT` is the path of a control file: while that
//! file contains `full`, `write`, `sync` or `read`, the matching system calls fail.

#![allow(
    clippy::missing_safety_doc,
    reason = "each function has the contract of the libc function that it replaces"
)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::{self, File};
use std::io::Write;
use std::sync::{LazyLock, Mutex};
use std::{env, slice};

use libc::{iovec, off64_t};

// The operation codes and file ids of the trace, which `power_loss.rs` parses.
const WRITE: u8 = b'w';
const TRUNCATE: u8 = b't';
const SYNC: u8 = b's';
const REPLY: u8 = b'r';
const DATA_FILE: u8 = b'd';
const WAL_FILE: u8 = b'w';
const WAL_INDEX_FILE: u8 = b's';
const DATA_DIRECTORY: u8 = b'f';

static TRACE_FILE: LazyLock<Option<Mutex<File>>> =
    LazyLock::new(|| Some(File::create(env::var_os("DISK_RECORD")?).ok()?.into()));

/// An entry consists of `operation`, `file_id`, `offset`, the length of `bytes`, and `bytes`.
fn append_trace_entry(operation: u8, file_id: u8, offset: off64_t, bytes: &[u8]) {
    if let Some(trace_file) = &*TRACE_FILE {
        let entry = [
            &[operation, file_id][..],
            &offset.to_le_bytes(),
            &(bytes.len() as u32).to_le_bytes(),
            bytes,
        ]
        .concat();
        trace_file.lock().unwrap().write_all(&entry).unwrap();
    }
}

/// Returns the file id for `path`, or `None` if the path is not traced.
fn identify_path(path: &[u8]) -> Option<u8> {
    let suffixes = [
        ("/dormouse.db", DATA_FILE),
        ("/dormouse.db-wal", WAL_FILE),
        ("/dormouse.db-shm", WAL_INDEX_FILE),
        ("/data", DATA_DIRECTORY),
    ];
    suffixes
        .iter()
        .find(|(suffix, _)| path.ends_with(suffix.as_bytes()))
        .map(|(_, file_id)| *file_id)
}

fn identify_descriptor(fd: c_int) -> Option<u8> {
    let path = fs::read_link(format!("/proc/self/fd/{fd}")).ok()?;
    identify_path(path.as_os_str().as_encoded_bytes())
}

/// Sets `errno` and returns true if `fault` is the active fault.
fn inject_fault(fault: &str, errno: c_int) -> bool {
    let is_active = env::var_os("DISK_FAULT")
        .and_then(|path| fs::read_to_string(path).ok())
        .is_some_and(|active_fault| active_fault == fault);
    if is_active {
        // SAFETY: `__errno_location` returns a valid pointer to this thread's `errno`.
        unsafe { *libc::__errno_location() = errno };
    }
    is_active
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pwrite64(
    fd: c_int,
    bytes: *const c_void,
    length: usize,
    offset: off64_t,
) -> isize {
    unsafe {
        if let Some(file_id) = identify_descriptor(fd) {
            let extends_file = offset + length as off64_t > libc::lseek(fd, 0, libc::SEEK_END);
            if file_id != WAL_INDEX_FILE && inject_fault("write", libc::EIO)
                || extends_file && inject_fault("full", libc::ENOSPC)
            {
                return -1;
            }
            append_trace_entry(
                WRITE,
                file_id,
                offset,
                slice::from_raw_parts(bytes.cast(), length),
            );
        }
        libc::syscall(libc::SYS_pwrite64, fd, bytes, length, offset) as isize
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pread64(
    fd: c_int,
    bytes: *mut c_void,
    length: usize,
    offset: off64_t,
) -> isize {
    if identify_descriptor(fd).is_some() && inject_fault("read", libc::EIO) {
        return -1;
    }
    unsafe { libc::syscall(libc::SYS_pread64, fd, bytes, length, offset) as isize }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftruncate64(fd: c_int, length: off64_t) -> c_int {
    if let Some(file_id) = identify_descriptor(fd) {
        append_trace_entry(TRUNCATE, file_id, length, &[]);
    }
    unsafe { libc::syscall(libc::SYS_ftruncate, fd, length) as c_int }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn unlink(path: *const c_char) -> c_int {
    unsafe {
        if let Some(file_id) = identify_path(CStr::from_ptr(path).to_bytes()) {
            append_trace_entry(TRUNCATE, file_id, 0, &[]);
        }
        libc::unlinkat(libc::AT_FDCWD, path, 0)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fsync(fd: c_int) -> c_int {
    let file_id = identify_descriptor(fd);
    if file_id.is_some() && inject_fault("sync", libc::EIO) {
        return -1;
    }
    let result = unsafe { libc::syscall(libc::SYS_fsync, fd) as c_int };
    if let Some(file_id) = file_id {
        append_trace_entry(SYNC, file_id, 0, &[]);
    }
    result
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdatasync(fd: c_int) -> c_int {
    unsafe { fsync(fd) }
}

/// The host calls `writev` only on sockets, so each buffer is traced as a reply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn writev(fd: c_int, buffers: *const iovec, count: c_int) -> isize {
    unsafe {
        for buffer in slice::from_raw_parts(buffers, count as usize) {
            append_trace_entry(
                REPLY,
                0,
                0,
                slice::from_raw_parts(buffer.iov_base.cast(), buffer.iov_len),
            );
        }
        libc::syscall(libc::SYS_writev, fd, buffers, count) as isize
    }
}
