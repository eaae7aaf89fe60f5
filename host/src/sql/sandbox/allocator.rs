//! SQLite's allocator, which charges each allocation to the object whose SQL is running.
//!
//! SQLite's own heap limit applies to the whole process, so one guest could exhaust it for the committer.

#![allow(unsafe_code, reason = "SQLite's allocator is a C interface")]

use std::alloc::{self, Layout};
use std::ffi::{c_int, c_void};
use std::ptr;

use rusqlite::ffi;

use super::{side_stack, time_zone, vfs};
use crate::common::error::CallError;

/// Each block begins with the size of its payload. This is also the alignment that SQLite requires.
const HEADER_BYTES: usize = size_of::<u64>();

/// Filling a block of this size may use up the time slice, so its allocation is a yield point.
const YIELD_THRESHOLD_BYTES: usize = 256 << 10;

ctor::declarative::ctor! {
    /// SQLite accepts these settings only before its first use, which a program that embeds the host
    /// may make itself.
    #[ctor(unsafe)]
    fn configure_sqlite() {
        let methods = ffi::sqlite3_mem_methods {
            xMalloc: Some(allocate_block),
            xFree: Some(free_block),
            xRealloc: Some(reallocate_block),
            xSize: Some(get_payload_size),
            xRoundup: Some(round_up_size),
            xInit: Some(initialize_allocator),
            xShutdown: None,
            pAppData: ptr::null_mut(),
        };
        // SAFETY: no other thread exists yet, each option gets the arguments that it documents, and
        // SQLite copies `methods`.
        let code = unsafe {
            // Memory statistics take a global lock. The lookaside and page cache buffers reserve over
            // 100 KB for each connection.
            ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0)
                | ffi::sqlite3_config(ffi::SQLITE_CONFIG_LOOKASIDE, 0, 0)
                | ffi::sqlite3_config(ffi::SQLITE_CONFIG_PAGECACHE, ptr::null_mut::<c_void>(), 0, 0)
                | ffi::sqlite3_config(ffi::SQLITE_CONFIG_MALLOC, &raw const methods)
        };
        // Without the VFS no object's database opens, so none runs without its limits.
        if code == ffi::SQLITE_OK {
            vfs::register_vfs();
            // SAFETY: no other thread exists yet.
            unsafe { time_zone::register_time_hook() };
        }
    }
}

/// Charges `byte_count` to the current sandbox. Always succeeds outside a sandbox.
fn try_reserve_memory(byte_count: usize) -> bool {
    let is_reserved = side_stack::with_current_sandbox(|sandbox| {
        if side_stack::get_stack_usage_bytes() > side_stack::MAX_STACK_USAGE_BYTES {
            sandbox.record_fault(CallError::reset("its SQL is nested too deeply").into());
            return false;
        }
        if byte_count >= YIELD_THRESHOLD_BYTES && !side_stack::yield_if_due() {
            return false;
        }
        sandbox.try_reserve_memory(byte_count as u64)
    });
    is_reserved.unwrap_or(true)
}

fn release_memory(byte_count: usize) {
    side_stack::with_current_sandbox(|sandbox| sandbox.release_memory(byte_count as u64));
}

/// # Safety
/// `payload_size` is the value of a non-negative C `int`.
unsafe fn get_block_layout(payload_size: usize) -> Layout {
    // SAFETY: `HEADER_BYTES` is a power of two, and `payload_size` fits in a C `int`, so the total
    // size cannot overflow an `isize`.
    unsafe { Layout::from_size_align_unchecked(HEADER_BYTES + payload_size, HEADER_BYTES) }
}

/// Writes the header of `block` and returns its payload. Returns null for a null `block`.
///
/// # Safety
/// `block` is null, or was allocated with `get_block_layout(payload_size)`.
unsafe fn initialize_block(block: *mut u8, payload_size: usize) -> *mut c_void {
    if block.is_null() {
        return ptr::null_mut();
    }
    // SAFETY: that layout is aligned for the header, and has space for it.
    unsafe {
        block.cast::<u64>().write(payload_size as u64);
        block.add(HEADER_BYTES).cast()
    }
}

/// # Safety
/// `size` is positive.
unsafe extern "C" fn allocate_block(size: c_int) -> *mut c_void {
    let size = size as usize;
    if !try_reserve_memory(size) {
        return ptr::null_mut();
    }
    // SAFETY: `size` comes from a positive `int`, and the layout is never empty.
    unsafe { initialize_block(alloc::alloc(get_block_layout(size)), size) }
}

/// # Safety
/// `payload` came from this allocator and has not been freed. `new_size` is positive.
unsafe extern "C" fn reallocate_block(payload: *mut c_void, new_size: c_int) -> *mut c_void {
    // SAFETY: `payload` is live.
    let old_size = unsafe { get_payload_size(payload) } as usize;
    let new_size = new_size as usize;
    if !try_reserve_memory(new_size.saturating_sub(old_size)) {
        return ptr::null_mut();
    }
    release_memory(old_size.saturating_sub(new_size));
    // SAFETY: the block has the layout that its header records, and `realloc` retains the alignment.
    unsafe {
        let old_block = payload.byte_sub(HEADER_BYTES).cast();
        let old_layout = get_block_layout(old_size);
        let new_block = alloc::realloc(old_block, old_layout, HEADER_BYTES + new_size);
        initialize_block(new_block, new_size)
    }
}

/// # Safety
/// `payload` came from this allocator and has not been freed.
unsafe extern "C" fn free_block(payload: *mut c_void) {
    // SAFETY: `payload` is live, and its block has the layout that its header records.
    unsafe {
        let size = get_payload_size(payload) as usize;
        release_memory(size);
        alloc::dealloc(
            payload.byte_sub(HEADER_BYTES).cast(),
            get_block_layout(size),
        );
    }
}

/// # Safety
/// `payload` came from this allocator and has not been freed.
unsafe extern "C" fn get_payload_size(payload: *mut c_void) -> c_int {
    // SAFETY: `initialize_block` wrote the header in front of `payload`.
    unsafe { payload.byte_sub(HEADER_BYTES).cast::<u64>().read() as c_int }
}

extern "C" fn round_up_size(size: c_int) -> c_int {
    const ALIGNMENT_MASK: c_int = HEADER_BYTES as c_int - 1;
    (size + ALIGNMENT_MASK) & !ALIGNMENT_MASK
}

extern "C" fn initialize_allocator(_: *mut c_void) -> c_int {
    ffi::SQLITE_OK
}
