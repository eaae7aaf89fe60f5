//! The cache sizes and thresholds of an object's storage. They affect only its performance.

use crate::sql::PageSettings;

#[derive(Clone, Copy)]
pub struct StorageSettings {
    /// The capacity of the key cache for committed entries.
    pub key_cache_bytes: u64,
    /// Once a cursor's reads have grown to this many rows, the backend reads the next rows while the
    /// guest processes the current ones.
    pub prefetch_threshold_rows: usize,
    pub pages: PageSettings,
}

impl Default for StorageSettings {
    fn default() -> Self {
        Self {
            key_cache_bytes: 4 << 20,
            prefetch_threshold_rows: 2048,
            pages: PageSettings::default(),
        }
    }
}

#[cfg(test)]
impl StorageSettings {
    /// With these values, a small test causes eviction, prefetching, spilling and staging.
    pub const MINIMAL: Self = Self {
        key_cache_bytes: 2 << 10,
        prefetch_threshold_rows: 4,
        pages: PageSettings {
            sqlite_cache_pages: 10,
            host_cache_pages: 12,
            min_commit_limit_pages: 30,
            max_commit_limit_pages: 60,
        },
    };
}
