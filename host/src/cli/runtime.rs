//! The Tokio runtimes that commands run on.

use std::num::NonZeroUsize;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

/// Runs `command` on a new single-threaded runtime.
pub fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(command)
}

/// The default `thread_count` leaves one core for the committer's thread.
pub fn create_server_runtime(thread_count: Option<NonZeroUsize>) -> Result<Runtime> {
    raise_descriptor_limit();
    let core_count = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let thread_count = thread_count.map_or((core_count - 1).max(1), NonZeroUsize::get);
    Ok(Builder::new_multi_thread()
        .worker_threads(thread_count)
        .thread_name("worker")
        .enable_all()
        .build()?)
}

/// Each connection uses a file descriptor, and the usual soft limit is only 1,024.
fn raise_descriptor_limit() {
    let hard_limit = getrlimit(Resource::Nofile).maximum;
    let limit = Rlimit {
        current: hard_limit,
        maximum: hard_limit,
    };
    _ = setrlimit(Resource::Nofile, limit);
}
