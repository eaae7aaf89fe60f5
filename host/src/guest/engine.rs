//! The wasmtime engine, configured for many small instances.

use std::sync::Arc;

use anyhow::{Context, Result};
use wasmtime::component::Linker;
use wasmtime::{Cache, CacheConfig, Config, PoolingAllocationConfig};

use super::imports;
use super::memory_limiter::TABLES_PER_INSTANCE;
use super::store::StoreData;
use super::ticker::EpochTicker;
use crate::common::limits;

/// The stack space for the host's imports, in addition to the guest's own frames.
const IMPORT_STACK_BYTES: usize = 512 << 10;

/// The address space of a 32-bit memory.
const FULL_RESERVATION_MIB: u64 = 4096;

/// The guard region of a memory whose reservation is not full, and which therefore has bounds checks.
const SMALL_GUARD_BYTES: u64 = 64 << 10;

/// Under `ulimit -v`, a memory can grow by this much before it has to move.
const GROWTH_RESERVATION_BYTES: u64 = 2 << 20;

/// Decommitting in batches needs one system call, and one TLB shootdown, for many instances.
const DECOMMIT_BATCH_SIZE: usize = 64;

const RESIDENT_STACK_BYTES: usize = 4096;

pub struct Engine {
    linker: Linker<StoreData>,
    ticker: EpochTicker,
}

impl Engine {
    /// Reserves address space for `max_instances` concurrent instances.
    pub fn new(max_instances: u32) -> Result<Arc<Self>> {
        Self::from_config(&create_config(max_instances), max_instances)
    }

    /// Creates an engine that never preempts a guest, since preemption is not deterministic.
    #[cfg(test)]
    pub fn without_time_slices(max_instances: u32) -> Result<Arc<Self>> {
        let mut config = create_config(max_instances);
        Self::from_config(config.epoch_interruption(false), max_instances)
    }

    fn from_config(config: &Config, max_instances: u32) -> Result<Arc<Self>> {
        let engine = wasmtime::Engine::new(config)
            .map_err(anyhow::Error::from)
            .with_context(|| {
                format!("cannot reserve address space for {max_instances} awake objects")
            })?;
        Ok(Arc::new(Self {
            linker: imports::create_linker(&engine)?,
            ticker: EpochTicker::start(engine)?,
        }))
    }

    pub(super) fn linker(&self) -> &Linker<StoreData> {
        &self.linker
    }

    pub(super) fn ticker(&self) -> &EpochTicker {
        &self.ticker
    }
}

fn create_config(max_instances: u32) -> Config {
    let mut config = Config::new();
    config
        .async_stack_size(limits::MAX_CALL_STACK_BYTES.0 as usize + IMPORT_STACK_BYTES)
        .max_wasm_stack(limits::MAX_CALL_STACK_BYTES.0 as usize)
        // Otherwise a pooled stack would retain every page that any object had touched.
        .async_stack_zeroing(true)
        .epoch_interruption(true)
        .cache(open_compilation_cache());
    if limits::get_address_space_limit().is_some() {
        // Each memory reserves little more than it uses, and moves when it grows.
        config
            .memory_reservation(0)
            .memory_reservation_for_growth(GROWTH_RESERVATION_BYTES)
            .memory_guard_size(SMALL_GUARD_BYTES);
    } else if max_instances <= limits::MAX_FULL_RESERVATIONS {
        config.allocation_strategy(create_pool_config(max_instances));
    } else {
        let total_mib = u64::from(limits::MAX_FULL_RESERVATIONS) * FULL_RESERVATION_MIB;
        let reservation_bytes = total_mib / u64::from(max_instances) * bytesize::MIB;
        let mut pool_config = create_pool_config(max_instances);
        pool_config.max_memory_size(reservation_bytes as usize);
        config
            .memory_reservation(reservation_bytes)
            .memory_may_move(false)
            .memory_guard_size(SMALL_GUARD_BYTES)
            .allocation_strategy(pool_config);
    }
    config
}

fn create_pool_config(max_instances: u32) -> PoolingAllocationConfig {
    // The extra slot is for the instance that describes a class.
    let slot_count = max_instances + 1;
    let mut pool_config = PoolingAllocationConfig::new();
    pool_config
        .total_component_instances(slot_count)
        .total_memories(slot_count)
        .total_stacks(slot_count)
        .total_tables(slot_count * TABLES_PER_INSTANCE)
        .decommit_batch_size(DECOMMIT_BATCH_SIZE)
        .async_stack_keep_resident(RESIDENT_STACK_BYTES)
        .total_core_instances(u32::MAX)
        .table_elements(limits::MAX_TABLE_ENTRIES)
        .max_memories_per_component(1)
        .max_tables_per_component(TABLES_PER_INSTANCE);
    pool_config
}

/// Wasmtime stores the cache in the user's cache directory, and prunes it.
fn open_compilation_cache() -> Option<Cache> {
    Cache::new(CacheConfig::new())
        .inspect_err(|error| tracing::warn!("classes will be compiled at every start: {error:#}"))
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_pool_fits_in_the_address_space() {
        assert!(Engine::new(limits::MAX_FULL_RESERVATIONS).is_ok());
    }
}
