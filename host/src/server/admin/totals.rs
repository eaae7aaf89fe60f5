//! Counts the stored objects and bytes of each class.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use crate::api::StoredClass;
use crate::deploy::Deployer;

/// The query reads one row per object. Caching its result for this multiple of its duration limits
/// the query to 1% of the time.
const CACHE_LIFETIME_FACTOR: u32 = 100;

const MAX_CACHE_LIFETIME: Duration = Duration::from_mins(5);

/// Caches the result of [`query_stored_classes`] between metrics scrapes.
#[derive(Default)]
pub struct TotalsCache {
    entry: Mutex<CacheEntry>,
}

#[derive(Default)]
struct CacheEntry {
    /// `None` before the first query.
    expiry_time: Option<Instant>,
    classes: Vec<StoredClass>,
}

impl TotalsCache {
    /// Refreshes the totals if they have expired. Other callers wait until the guard is dropped.
    pub async fn lock_totals(
        &self,
        deployer: &Deployer,
    ) -> Result<MappedMutexGuard<'_, Vec<StoredClass>>> {
        let mut entry = self.entry.lock().await;
        let start_time = Instant::now();
        if entry.expiry_time.is_none_or(|time| time <= start_time) {
            entry.classes = query_stored_classes(deployer).await?;
            let lifetime = (start_time.elapsed() * CACHE_LIFETIME_FACTOR).min(MAX_CACHE_LIFETIME);
            entry.expiry_time = Some(start_time + lifetime);
        }
        Ok(MutexGuard::map(entry, |entry| &mut entry.classes))
    }
}

/// Returns each class that is served or has data.
pub async fn query_stored_classes(deployer: &Deployer) -> Result<Vec<StoredClass>> {
    let class_set = deployer.objects.classes().get_snapshot();
    let query = deployer.query_catalog(move |catalog| {
        let mut stored_classes = Vec::new();
        for class in catalog.list_classes()? {
            let is_served = class_set.get_by_id(class.id).is_some();
            let totals = catalog.compute_totals(class.id)?;
            if is_served || class.has_data {
                stored_classes.push(StoredClass {
                    class: class.name,
                    app: class.app,
                    is_served,
                    totals,
                });
            }
        }
        Ok(stored_classes)
    });
    query.await
}
