//! Compiled guest statements, and an LRU cache of them by SQL text.

use hashlink::LruCache;

use super::connection::Connection;
use super::sandbox::{Statement, StatementKey, StatementProfile};

const CAPACITY: usize = 64;

pub struct PreparedStatement<'a> {
    pub statement: Statement<'a>,
    pub metadata: StatementMetadata,
}

/// A [`PreparedStatement`] that its connection holds between calls into the sandbox.
pub struct StoredStatement {
    key: StatementKey,
    metadata: StatementMetadata,
}

pub struct StatementMetadata {
    pub profile: StatementProfile,
    /// The SQL text to cache the statement under after its run. `None` if it must not be cached.
    pub cache_key: Option<Box<str>>,
}

impl PreparedStatement<'_> {
    pub fn store(self) -> StoredStatement {
        StoredStatement {
            key: self.statement.store(),
            metadata: self.metadata,
        }
    }
}

impl StoredStatement {
    pub fn load(self, connection: &Connection) -> PreparedStatement<'_> {
        PreparedStatement {
            statement: connection.arena().take_statement(self.key),
            metadata: self.metadata,
        }
    }

    fn finalize(self, connection: &Connection) {
        drop(self.load(connection));
    }
}

pub struct StatementCache {
    /// Unbounded, since the map's own eviction would not finalize the evicted statement.
    entries: LruCache<Box<str>, StoredStatement>,
}

impl StatementCache {
    pub fn new() -> Self {
        Self {
            entries: LruCache::new_unbounded(),
        }
    }

    /// Removes the statement for `text`. [`Self::recycle_statement`] inserts it again.
    pub fn take_statement<'a>(
        &mut self,
        connection: &'a Connection,
        text: &str,
    ) -> Option<PreparedStatement<'a>> {
        let (cache_key, stored) = self.entries.remove_entry(text)?;
        let mut prepared = stored.load(connection);
        prepared.metadata.cache_key = Some(cache_key);
        Some(prepared)
    }

    /// Resets `prepared` and caches it, or finalizes it if it has no cache key.
    pub fn recycle_statement(
        &mut self,
        connection: &Connection,
        mut prepared: PreparedStatement<'_>,
    ) {
        prepared.statement.reset();
        let Some(cache_key) = prepared.metadata.cache_key.take() else {
            return;
        };
        if let Some(duplicate) = self.entries.insert(cache_key, prepared.store()) {
            duplicate.finalize(connection);
        }
        if self.entries.len() > CAPACITY
            && let Some((_, evicted)) = self.entries.remove_lru()
        {
            evicted.finalize(connection);
        }
    }

    pub fn clear(&mut self, connection: &Connection) {
        for (_, stored) in self.entries.drain() {
            stored.finalize(connection);
        }
    }
}
