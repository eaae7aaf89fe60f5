//! An `LD_PRELOAD` library that adds a fixed delay to `fsync` and `fdatasync`.

use std::ffi::{c_int, c_long};
use std::time::Duration;

const SYNC_DELAY: Duration = Duration::from_millis(5);

fn sync_after_delay(syscall_number: c_long, fd: c_int) -> c_int {
    std::thread::sleep(SYNC_DELAY);
    // SAFETY: `syscall_number` is `fsync` or `fdatasync`, whose only argument is a file descriptor.
    unsafe { libc::syscall(syscall_number, fd) as c_int }
}

#[unsafe(no_mangle)]
extern "C" fn fsync(fd: c_int) -> c_int {
    sync_after_delay(libc::SYS_fsync, fd)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(fd: c_int) -> c_int {
    sync_after_delay(libc::SYS_fdatasync, fd)
}
