//! An `LD_PRELOAD` library that offsets a host's wall clock but not its monotonic clock.
//!
//! The offset in seconds is the size in bytes of the file at the path in `CLOCK_OFFSET`.

use std::ffi::c_int;

use libc::{clockid_t, timespec};

/// # Safety
/// `time` must be valid for writes, as for the libc function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    // SAFETY: the caller passes a valid `time` pointer. This function must not allocate, because
    // allocators read the clock.
    unsafe {
        let result = libc::syscall(libc::SYS_clock_gettime, clock, time) as c_int;
        let path = libc::getenv(c"CLOCK_OFFSET".as_ptr());
        let mut status = std::mem::zeroed();
        if clock == libc::CLOCK_REALTIME && !path.is_null() && libc::stat(path, &mut status) == 0 {
            (*time).tv_sec += status.st_size;
        }
        result
    }
}
