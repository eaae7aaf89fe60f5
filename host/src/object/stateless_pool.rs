//! The instances of a stateless class. Each runs as an object whose name is its index in the pool.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const POOL_SIZE: usize = 32;

/// The number of requests in flight in each instance.
type RequestCounts = Arc<[AtomicUsize; POOL_SIZE]>;

#[derive(Default)]
pub struct StatelessPool {
    request_counts: RequestCounts,
}

/// Counts one request toward an instance until it is dropped.
pub struct PoolSlot {
    request_counts: RequestCounts,
    index: usize,
}

impl StatelessPool {
    /// Selects the first of the least busy instances, so that few are awake and a reset fails few requests.
    pub fn acquire_slot(&self) -> PoolSlot {
        let index = (0..POOL_SIZE)
            .min_by_key(|index| self.request_counts[*index].load(Relaxed))
            .unwrap_or_default();
        self.request_counts[index].fetch_add(1, Relaxed);
        PoolSlot {
            request_counts: self.request_counts.clone(),
            index,
        }
    }
}

impl PoolSlot {
    pub fn get_object_name(&self) -> String {
        self.index.to_string()
    }
}

impl Drop for PoolSlot {
    fn drop(&mut self) {
        self.request_counts[self.index].fetch_sub(1, Relaxed);
    }
}
