//! The configuration of an object's database.

use std::path::PathBuf;

use super::migrations::Migrations;
use crate::backend::PageNumber;
use crate::common::clock::Clock;
use crate::common::error::Refusal;
use crate::common::limits::Limits;

/// The configuration that the databases of one class share.
pub struct DatabaseConfig {
    pub migrations: Migrations,
    pub limits: Limits,
    pub clock: Clock,
    /// The directory for journals and temporary files that exceed their memory buffer.
    pub scratch_directory: PathBuf,
}

impl DatabaseConfig {
    /// The schema version of a database that has applied all of `migrations`.
    pub fn get_schema_version(&self) -> u32 {
        self.migrations.steps().len() as u32
    }

    pub(super) fn create_quota_refusal(&self) -> Refusal {
        let limit = self.limits.storage.0;
        Refusal::QuotaExceeded(format!(
            "the object's `storage` limit is {limit} bytes, and this statement would exceed it"
        ))
    }
}

/// The sizes of a database's page caches and commits.
#[derive(Clone, Copy)]
pub struct PageSettings {
    /// SQLite's `cache_size`. SQLite also sorts this many pages at a time, without yielding.
    pub sqlite_cache_pages: PageNumber,
    /// The capacity of the host's cache, for a database that exceeds `sqlite_cache_pages`.
    pub host_cache_pages: usize,
    /// The lower bound of a commit's page limit, which is otherwise a quarter of the database's pages.
    /// A turn that exceeds the limit stages the whole database in slices, so that it does not delay
    /// other objects' commits.
    pub min_commit_limit_pages: usize,
    /// The upper bound of a commit's page limit.
    pub max_commit_limit_pages: usize,
}

impl Default for PageSettings {
    fn default() -> Self {
        Self {
            sqlite_cache_pages: 256,
            host_cache_pages: 2048,
            min_commit_limit_pages: 8192,
            max_commit_limit_pages: 65_536,
        }
    }
}
