//! The virtual file system of an object's SQLite: a database of page rows, and scratch files.
//!
//! It ignores file names, so SQL cannot open a real file. A crash discards the whole open turn, so
//! it needs no syncing, locking or recovery.

#![allow(unsafe_code, reason = "a VFS is a C interface")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{mem, ptr, slice};

use anyhow::anyhow;
use bytesize::ByteSize;
use rusqlite::ffi::{self, SQLITE_OK, sqlite3_file, sqlite3_vfs};

use super::context::Sandbox;
use super::side_stack;
use crate::backend::{PAGE_BYTES, PageNumber};
use crate::common::error::Refusal;
use crate::common::limits;
use crate::sql::error::{StorageError, StorageResult};
use crate::sql::pages::PageStore;
use crate::sql::scratch_file::ScratchFile;

pub const VFS_NAME: &CStr = c"dormouse";

const PAGE_LENGTH: u64 = PAGE_BYTES as u64;
const MAX_PATH_BYTES: c_int = 16;
const SECTOR_BYTES: c_int = 512;

/// Unlike `SQLITE_FULL` and `SQLITE_TOOBIG`, this code does not make SQLite roll back the whole turn.
const REJECTED_WRITE_CODE: c_int = ffi::SQLITE_PERM;

/// SQLite allocates this struct, and accesses only its first field.
#[repr(C)]
struct VfsFile {
    base: sqlite3_file,
    /// `None` for the database.
    scratch: Option<Box<ScratchFile>>,
}

/// The methods that return a `c_int` return SQLite's result code.
impl VfsFile {
    fn get_length(&self, sandbox: &Sandbox) -> u64 {
        match &self.scratch {
            Some(scratch) => scratch.length(),
            None => get_database_length(sandbox),
        }
    }

    fn read_at(
        &mut self,
        sandbox: &Sandbox,
        offset: u64,
        buffer: &mut [u8],
    ) -> StorageResult<c_int> {
        let read_length = match &mut self.scratch {
            Some(scratch) => scratch.read_at(offset, buffer)?,
            None => read_page(sandbox, offset, buffer)?,
        };
        if read_length < buffer.len() {
            buffer[read_length..].fill(0);
            return Ok(ffi::SQLITE_IOERR_SHORT_READ);
        }
        Ok(SQLITE_OK)
    }

    fn write_at(&mut self, sandbox: &Sandbox, offset: u64, bytes: &[u8]) -> StorageResult<c_int> {
        let result = match &mut self.scratch {
            Some(scratch) => write_scratch_file(sandbox, scratch, offset, bytes),
            None => write_page(sandbox, offset, bytes),
        };
        match result {
            Ok(()) => Ok(SQLITE_OK),
            Err(StorageError::Rejected(refusal)) => {
                let mut state = sandbox.lock_state();
                state.refusal = Some(refusal);
                // The rollback of the statement writes pages too, and must not be rejected.
                state.page_limits = None;
                Ok(REJECTED_WRITE_CODE)
            }
            Err(fault) => Err(fault),
        }
    }

    fn truncate(&mut self, sandbox: &Sandbox, length: u64) -> StorageResult<c_int> {
        match &mut self.scratch {
            Some(scratch) => {
                sandbox.lock_state().scratch_bytes -= scratch.length().saturating_sub(length);
                scratch.truncate(length, &sandbox.config().scratch_directory)?;
            }
            None => {
                let page_count = (length / PAGE_LENGTH).try_into()?;
                sandbox.lock_pages().truncate(page_count);
            }
        }
        Ok(SQLITE_OK)
    }
}

fn get_database_length(sandbox: &Sandbox) -> u64 {
    u64::from(sandbox.lock_pages().page_count()) * PAGE_LENGTH
}

/// Returns the number of bytes read, which is 0 past the end of the database.
fn read_page(sandbox: &Sandbox, offset: u64, buffer: &mut [u8]) -> StorageResult<usize> {
    let page_number = PageNumber::try_from(offset / PAGE_LENGTH + 1)?;
    let mut pages = sandbox.lock_pages();
    if page_number > pages.page_count() {
        return Ok(0);
    }
    let local_page = pages.find_local_page(page_number)?;
    drop(pages);
    let page = match local_page {
        Some(page) => page,
        None => {
            let read = PageStore::read_page(sandbox.pages().clone(), page_number);
            side_stack::wait_for_future(read)??
        }
    };
    let offset_in_page = (offset % PAGE_LENGTH) as usize;
    buffer.copy_from_slice(&page[offset_in_page..][..buffer.len()]);
    Ok(buffer.len())
}

fn write_page(sandbox: &Sandbox, offset: u64, page: &[u8]) -> StorageResult<()> {
    if !offset.is_multiple_of(PAGE_LENGTH) || page.len() != PAGE_BYTES {
        let length = page.len();
        let cause = anyhow!("SQLite wrote a partial page: {length} bytes at offset {offset}");
        return Err(cause.into());
    }
    let page_number = offset / PAGE_LENGTH + 1;
    let page_limits = sandbox.lock_state().page_limits;
    let mut pages = sandbox.lock_pages();
    if let Some(page_limits) = page_limits {
        if page_number > page_limits.max_page_count {
            return Err(sandbox.config().create_quota_refusal().into());
        }
        if pages.written_page_count() >= page_limits.max_written_pages {
            return Err(Refusal::TooLarge(limits::TURN_WRITES_SIZE.to_string()).into());
        }
    }
    Ok(pages.write_page(
        page_number.try_into()?,
        page,
        &sandbox.config().scratch_directory,
    )?)
}

fn write_scratch_file(
    sandbox: &Sandbox,
    scratch: &mut ScratchFile,
    offset: u64,
    bytes: &[u8],
) -> StorageResult<()> {
    let limit_bytes = limits::get_scratch_size_limit(get_database_length(sandbox));
    let growth_bytes = (offset + bytes.len() as u64).saturating_sub(scratch.length());
    let mut state = sandbox.lock_state();
    if state.scratch_bytes + growth_bytes > limit_bytes {
        let limit = ByteSize(limit_bytes);
        let message = format!("the limit for this database's temporary files is {limit}");
        return Err(Refusal::TooLarge(message).into());
    }
    state.scratch_bytes += growth_bytes;
    Ok(scratch.write_at(offset, bytes)?)
}

pub(super) fn register_vfs() {
    let vfs = Box::leak(Box::new(sqlite3_vfs {
        iVersion: 2,
        szOsFile: size_of::<VfsFile>() as c_int,
        mxPathname: MAX_PATH_BYTES,
        zName: VFS_NAME.as_ptr(),
        xOpen: Some(open_file),
        xDelete: Some(delete_file),
        xAccess: Some(check_file_access),
        xFullPathname: Some(get_full_path),
        xCurrentTimeInt64: Some(get_julian_millis),
        // SAFETY: the other fields are null pointers, and SQLite calls them only on the default VFS.
        ..unsafe { mem::zeroed() }
    }));
    // SAFETY: `vfs` is never freed.
    unsafe { ffi::sqlite3_vfs_register(vfs, 0) };
}

static IO_METHODS: ffi::sqlite3_io_methods = ffi::sqlite3_io_methods {
    iVersion: 1,
    xClose: Some(close_file),
    xRead: Some(read_file),
    xWrite: Some(write_file),
    xTruncate: Some(truncate_file),
    xSync: Some(ignore_request),
    xFileSize: Some(get_file_size),
    xLock: Some(ignore_request),
    xUnlock: Some(ignore_request),
    xCheckReservedLock: Some(check_reserved_lock),
    xFileControl: Some(handle_file_control),
    xSectorSize: Some(get_sector_size),
    xDeviceCharacteristics: Some(get_device_characteristics),
    xShmMap: None,
    xShmLock: None,
    xShmBarrier: None,
    xShmUnmap: None,
    xFetch: None,
    xUnfetch: None,
};

/// Fails outside a sandbox, so a connection that is dropped in mid-turn changes no page.
///
/// # Safety
/// [`open_file`] has initialized `file`, and no other reference to it is live.
unsafe fn run_file_operation(
    file: *mut sqlite3_file,
    operation: impl FnOnce(&mut VfsFile, &Sandbox) -> StorageResult<c_int>,
) -> c_int {
    // SAFETY: the caller guarantees exclusive access to an initialized `VfsFile`.
    let file = unsafe { &mut *file.cast::<VfsFile>() };
    side_stack::with_current_sandbox(|sandbox| sandbox.run_callback(|| operation(file, sandbox)))
        .flatten()
        .unwrap_or(ffi::SQLITE_IOERR)
}

// Only SQLite calls the functions below. Their safety contract is that of `sqlite3_vfs` and
// `sqlite3_io_methods`, under which a file is used by one call at a time.

unsafe extern "C" fn open_file(
    _: *mut sqlite3_vfs,
    _: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    output_flags: *mut c_int,
) -> c_int {
    let initial_file = VfsFile {
        base: sqlite3_file {
            pMethods: &IO_METHODS,
        },
        scratch: None,
    };
    // SAFETY: `file` points to `szOsFile` writable bytes, and `output_flags` is null or writable.
    unsafe {
        file.cast::<VfsFile>().write(initial_file);
        if let Some(output_flags) = output_flags.as_mut() {
            *output_flags = flags;
        }
    }
    // SAFETY: `file` was initialized above.
    unsafe {
        run_file_operation(file, |file, sandbox| {
            if flags & ffi::SQLITE_OPEN_MAIN_DB == 0 {
                file.scratch = Some(Box::new(ScratchFile::new(
                    &sandbox.config().scratch_directory,
                )));
            }
            Ok(SQLITE_OK)
        })
    }
}

unsafe extern "C" fn close_file(file: *mut sqlite3_file) -> c_int {
    // SAFETY: `file` is open, and SQLite does not use it after this call.
    unsafe {
        if (*file.cast::<VfsFile>()).scratch.is_some() {
            truncate_file(file, 0);
        }
        ptr::drop_in_place(file.cast::<VfsFile>());
    }
    SQLITE_OK
}

unsafe extern "C" fn read_file(
    file: *mut sqlite3_file,
    buffer: *mut c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    side_stack::yield_if_due();
    // SAFETY: `file` is open, and `buffer` points to `length` writable bytes.
    unsafe {
        let buffer = slice::from_raw_parts_mut(buffer.cast(), length as usize);
        run_file_operation(file, |file, sandbox| {
            file.read_at(sandbox, offset as u64, buffer)
        })
    }
}

unsafe extern "C" fn write_file(
    file: *mut sqlite3_file,
    buffer: *const c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    if length as usize >= PAGE_BYTES {
        side_stack::yield_if_due();
    }
    // SAFETY: `file` is open, and `buffer` points to `length` readable bytes.
    unsafe {
        let bytes = slice::from_raw_parts(buffer.cast(), length as usize);
        run_file_operation(file, |file, sandbox| {
            file.write_at(sandbox, offset as u64, bytes)
        })
    }
}

unsafe extern "C" fn truncate_file(file: *mut sqlite3_file, length: i64) -> c_int {
    // SAFETY: `file` is open.
    unsafe { run_file_operation(file, |file, sandbox| file.truncate(sandbox, length as u64)) }
}

unsafe extern "C" fn get_file_size(file: *mut sqlite3_file, size: *mut i64) -> c_int {
    // SAFETY: `file` is open, and `size` is writable.
    unsafe {
        run_file_operation(file, |file, sandbox| {
            *size = file.get_length(sandbox) as i64;
            Ok(SQLITE_OK)
        })
    }
}

unsafe extern "C" fn check_reserved_lock(_: *mut sqlite3_file, is_locked: *mut c_int) -> c_int {
    // SAFETY: `is_locked` is writable.
    unsafe { *is_locked = 0 };
    SQLITE_OK
}

unsafe extern "C" fn check_file_access(
    _: *mut sqlite3_vfs,
    _: *const c_char,
    _: c_int,
    is_accessible: *mut c_int,
) -> c_int {
    // SAFETY: `is_accessible` is writable.
    unsafe { *is_accessible = 0 };
    SQLITE_OK
}

unsafe extern "C" fn get_full_path(
    _: *mut sqlite3_vfs,
    _: *const c_char,
    _: c_int,
    path: *mut c_char,
) -> c_int {
    // SAFETY: `path` has at least `MAX_PATH_BYTES` writable bytes, in which the name and its NUL fit.
    unsafe { path.copy_from_nonoverlapping(VFS_NAME.as_ptr(), VFS_NAME.count_bytes() + 1) };
    SQLITE_OK
}

unsafe extern "C" fn get_julian_millis(_: *mut sqlite3_vfs, julian_millis: *mut i64) -> c_int {
    const UNIX_EPOCH_JULIAN_MILLIS: i64 = 210_866_760_000_000;
    let now = side_stack::with_current_sandbox(|sandbox| {
        sandbox.lock_state().is_nondeterministic = true;
        sandbox.config().clock.get_timestamp()
    });
    let Some(now) = now else {
        return ffi::SQLITE_ERROR;
    };
    // SAFETY: `julian_millis` is writable.
    unsafe { *julian_millis = UNIX_EPOCH_JULIAN_MILLIS + now.0 as i64 };
    SQLITE_OK
}

extern "C" fn ignore_request(_: *mut sqlite3_file, _: c_int) -> c_int {
    SQLITE_OK
}

extern "C" fn delete_file(_: *mut sqlite3_vfs, _: *const c_char, _: c_int) -> c_int {
    SQLITE_OK
}

extern "C" fn handle_file_control(_: *mut sqlite3_file, _: c_int, _: *mut c_void) -> c_int {
    ffi::SQLITE_NOTFOUND
}

extern "C" fn get_sector_size(_: *mut sqlite3_file) -> c_int {
    SECTOR_BYTES
}

extern "C" fn get_device_characteristics(_: *mut sqlite3_file) -> c_int {
    ffi::SQLITE_IOCAP_SAFE_APPEND | ffi::SQLITE_IOCAP_POWERSAFE_OVERWRITE
}
