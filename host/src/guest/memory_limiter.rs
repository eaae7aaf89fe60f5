//! Enforces the limits on an instance's linear memory and tables.

use std::sync::LazyLock;

use bytesize::ByteSize;
use tokio::sync::{Semaphore, SemaphorePermit};
use wasmtime::{ResourceLimiter, Result, bail, ensure};

use crate::common::error::{CallError, ErrorCode};
use crate::common::limits;

/// A Rust component has a table for its code and one for the shims of its imports.
pub const TABLES_PER_INSTANCE: u32 = 3;

const WASM_PAGE_BYTES: usize = 64 << 10;

/// The memory of each instance that does not count toward [`GROWTH_BUDGET`].
const EXEMPT_MEMORY_BYTES: usize = 4 << 20;

/// Under `ulimit -v`, the number of pages by which all memories together may grow. It is a quarter of
/// the address space, so that the host's own allocations do not fail.
static GROWTH_BUDGET: LazyLock<Option<Semaphore>> = LazyLock::new(|| {
    let budget_bytes = limits::get_address_space_limit()? as usize / 4;
    Some(Semaphore::new(budget_bytes / WASM_PAGE_BYTES))
});

pub struct MemoryLimiter {
    limit: ByteSize,
    memory_bytes: usize,
    /// The pages of `GROWTH_BUDGET` that the instance holds until it is dropped.
    growth_permit: Option<SemaphorePermit<'static>>,
}

impl MemoryLimiter {
    pub fn new(limit: ByteSize) -> Self {
        Self {
            limit,
            memory_bytes: 0,
            growth_permit: None,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    fn reserve_growth(&mut self, budget: &'static Semaphore, desired_bytes: usize) -> Result<()> {
        let covered_bytes = self.memory_bytes.max(EXEMPT_MEMORY_BYTES);
        let page_count = desired_bytes.saturating_sub(covered_bytes) / WASM_PAGE_BYTES;
        let permit = budget.try_acquire_many(page_count as u32).map_err(|_| {
            let message = "the host's objects together are at their limit for memory, a quarter \
                           of `ulimit -v`";
            CallError::new(ErrorCode::Overloaded, message)
        })?;
        match &mut self.growth_permit {
            Some(held_permit) => held_permit.merge(permit),
            None => self.growth_permit = Some(permit),
        }
        Ok(())
    }
}

/// Every denial is a trap, so a guest never sees a failed `memory.grow`.
impl ResourceLimiter for MemoryLimiter {
    fn memory_growing(&mut self, _: usize, desired_bytes: usize, _: Option<usize>) -> Result<bool> {
        let limit = self.limit;
        ensure!(
            desired_bytes as u64 <= limit.0,
            "the guest exceeded its `memory` limit of {limit}"
        );
        if let Some(budget) = &*GROWTH_BUDGET {
            self.reserve_growth(budget, desired_bytes)?;
        }
        self.memory_bytes = desired_bytes;
        Ok(true)
    }

    fn memory_grow_failed(&mut self, cause: wasmtime::Error) -> Result<()> {
        bail!("its memory cannot grow past its share of the address space: {cause}")
    }

    fn table_growing(&mut self, _: usize, desired_count: usize, _: Option<usize>) -> Result<bool> {
        let limit = limits::MAX_TABLE_ENTRIES;
        ensure!(
            desired_count <= limit,
            "the limit for the entries of a table is {limit}"
        );
        Ok(true)
    }

    fn tables(&self) -> usize {
        TABLES_PER_INSTANCE as usize
    }

    fn memories(&self) -> usize {
        1
    }
}
