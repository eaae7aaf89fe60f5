//! Reads a whole database in slices, for staging or for an export.

use std::ops::RangeInclusive;

use crate::backend::{PAGE_BYTES, PageNumber, Slice};
use crate::sql::{SqlStore, StorageResult};

pub const PAGES_PER_SLICE: usize = Slice::TARGET_BYTES / PAGE_BYTES;

pub struct PageSliceReader {
    unread_pages: RangeInclusive<PageNumber>,
}

impl PageSliceReader {
    pub fn new(page_count: PageNumber) -> Self {
        Self {
            unread_pages: 1..=page_count,
        }
    }

    /// Returns `None` after the last page.
    pub async fn read_next_slice(&mut self, sql: &mut SqlStore) -> StorageResult<Option<Slice>> {
        if self.unread_pages.is_empty() {
            return Ok(None);
        }
        let mut pages = Vec::new();
        for page_number in self.unread_pages.by_ref().take(PAGES_PER_SLICE) {
            pages.push((page_number, sql.read_page(page_number).await?));
        }
        Ok(Some(Slice::Pages(pages)))
    }
}
