//! Access to the catalog from async code.

use std::sync::Arc;

use anyhow::Result;

use crate::backend::Catalog;

/// Runs the blocking methods of a [`Catalog`] on the blocking thread pool.
#[derive(Clone)]
pub struct AsyncCatalog(Arc<dyn Catalog>);

impl AsyncCatalog {
    pub fn new(catalog: Arc<dyn Catalog>) -> Self {
        Self(catalog)
    }

    pub fn to_blocking(&self) -> Arc<dyn Catalog> {
        self.0.clone()
    }

    /// Dropping the returned future does not cancel `query`.
    pub async fn run_query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&dyn Catalog) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let catalog = self.0.clone();
        tokio::task::spawn_blocking(move || query(&*catalog)).await?
    }
}
