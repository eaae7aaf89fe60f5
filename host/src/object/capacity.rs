//! The host's limits on instances and on buffered bytes, derived from its options and its machine.

use std::fmt;
use std::sync::Arc;

use bytesize::ByteSize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::process_memory;
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits::{self, MAX_FULL_RESERVATIONS};

/// An instance maps a stack with its guard, and a memory: shadow stack, data, heap and guard.
const MAPPINGS_PER_INSTANCE: u64 = 6;
const MAPPINGS_RESERVED_FOR_HOST: u64 = 4096;

/// Only `--max-awake` exceeds [`MAX_FULL_RESERVATIONS`]. Each memory then reserves less address space.
const MAX_INSTANCES_IN_ADDRESS_SPACE: u64 = 200_000;

/// Applies under `ulimit -v`. It leaves most of the address space for growing memories and for the host.
const ADDRESS_SPACE_PER_INSTANCE: u64 = 16 << 20;

/// An upper estimate for a small object. The instance limiter evicts objects if they use more.
const ESTIMATED_BYTES_PER_INSTANCE: u64 = 128 << 10;

pub struct Capacity {
    max_instances: u32,
    /// The option or resource that determines `max_instances`.
    limited_by: &'static str,
    max_memory: ByteSize,
    /// The limit for all uncommitted writes, and separately for all large bodies.
    max_buffered: ByteSize,
    /// One permit for each byte of large bodies.
    body_permits: Arc<Semaphore>,
}

impl Capacity {
    /// A limit that is `None` is derived from the machine.
    pub fn new(max_awake: Option<u32>, max_memory: Option<ByteSize>) -> Self {
        let max_memory = max_memory.unwrap_or_else(compute_default_max_memory);
        let (max_instances, limited_by) = compute_max_instances(max_awake, max_memory);
        let max_buffered = ByteSize(max_memory.0 / 8).clamp(ByteSize::mib(64), ByteSize::tib(1));
        Self {
            max_instances: max_instances as u32,
            limited_by,
            max_memory,
            max_buffered,
            body_permits: Arc::new(Semaphore::new(max_buffered.0 as usize)),
        }
    }

    pub fn max_instances(&self) -> u32 {
        self.max_instances
    }

    pub(super) fn max_memory(&self) -> ByteSize {
        self.max_memory
    }

    /// Counts `bytes` of a body toward the limit until the permit is dropped.
    pub fn reserve_body_bytes(&self, bytes: usize) -> Result<OwnedSemaphorePermit, CallError> {
        self.body_permits
            .clone()
            .try_acquire_many_owned(bytes as u32)
            .map_err(|_| self.create_overload_error("large requests, replies and messages"))
    }

    pub(super) fn check_commit_backlog(&self, backlog_bytes: u64) -> Result<(), CallError> {
        if backlog_bytes > self.max_buffered.0 {
            return Err(self.create_overload_error("writes that wait for the disk"));
        }
        Ok(())
    }

    fn create_overload_error(&self, subject: &str) -> CallError {
        let message = format!(
            "the host is overloaded: its limit for {subject} is {}",
            self.max_buffered
        );
        CallError::new(ErrorCode::Overloaded, message).into_retryable()
    }
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} awake objects (set by {})",
            self.max_instances, self.limited_by
        )
    }
}

fn compute_default_max_memory() -> ByteSize {
    let memory = process_memory::read_available_bytes().unwrap_or(u64::MAX);
    let address_space = limits::get_address_space_limit().unwrap_or(u64::MAX);
    ByteSize((memory / 4 * 3).min(address_space / 4))
}

/// Returns the lowest of the limits, with the name of its source.
fn compute_max_instances(max_awake: Option<u32>, max_memory: ByteSize) -> (u64, &'static str) {
    let by_mappings = read_max_map_count()
        .map(|count| count.saturating_sub(MAPPINGS_RESERVED_FOR_HOST) / MAPPINGS_PER_INSTANCE);
    let by_ulimit =
        limits::get_address_space_limit().map(|bytes| bytes / ADDRESS_SPACE_PER_INSTANCE);
    let by_reservations = match max_awake {
        Some(_) => MAX_INSTANCES_IN_ADDRESS_SPACE,
        None => MAX_FULL_RESERVATIONS.into(),
    };
    let optional_limits = [
        (max_awake.map(u64::from), "--max-awake"),
        (by_mappings, "vm.max_map_count"),
        (by_ulimit, "address space"),
        (Some(max_memory.0 / ESTIMATED_BYTES_PER_INSTANCE), "memory"),
    ];
    optional_limits
        .into_iter()
        .filter_map(|(limit, source)| Some((limit?.max(1), source)))
        .fold((by_reservations, "address space"), Ord::min)
}

fn read_max_map_count() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/sys/vm/max_map_count").ok()?;
    text.trim().parse().ok()
}
