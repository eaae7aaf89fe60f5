//! Chooses the pages to read: one for a lookup, and a growing window for a scan in either direction.

use std::ops::Range;
use std::sync::Arc;

use crate::backend::{Backend, Page, PageNumber, PendingRead};
use crate::common::ids::StorageId;

/// A database with at most this many pages is loaded by one read.
const MAX_SMALL_DATABASE_PAGES: PageNumber = 16;

/// A scan may skip this many pages, such as those of an index that is interleaved with its table.
const MAX_SCAN_GAP_PAGES: PageNumber = 8;

const MIN_WINDOW_PAGES: PageNumber = 8;
const MAX_WINDOW_PAGES: PageNumber = 128;
const WINDOW_GROWTH_FACTOR: PageNumber = 4;

type Window = Range<PageNumber>;

/// The location of a database's sealed pages.
pub struct PageSource {
    pub backend: Arc<dyn Backend>,
    pub storage_id: StorageId,
    pub page_count: PageNumber,
}

impl PageSource {
    fn start_read(&self, window: Window) -> WindowRead {
        let existing_pages = window.start..window.end.min(self.page_count + 1);
        WindowRead {
            pages: self.backend.read_pages(self.storage_id, existing_pages),
            window,
        }
    }
}

struct WindowRead {
    window: Window,
    pages: PendingRead<Vec<Page>>,
}

#[derive(Default)]
pub struct ReadAhead {
    /// The last window of the current scan. An unrelated lookup does not change it.
    last_window: Window,
    last_lookup: Option<PageNumber>,
    /// The read of the next window, which runs while SQLite processes `last_window`.
    prefetch: Option<WindowRead>,
}

impl ReadAhead {
    /// Reads `page_number`, and the pages that are likely to be requested after it.
    pub fn start_read(
        &mut self,
        source: &PageSource,
        page_number: PageNumber,
    ) -> PendingRead<Vec<Page>> {
        if source.page_count <= MAX_SMALL_DATABASE_PAGES {
            return source.start_read(1..MAX_SMALL_DATABASE_PAGES + 1).pages;
        }
        let prefetch = self
            .prefetch
            .take_if(|prefetch| prefetch.window.contains(&page_number));
        let WindowRead { window, pages } = if let Some(prefetch) = prefetch {
            prefetch
        } else if let Some(window) = self.find_scan_window(page_number) {
            source.start_read(window)
        } else {
            self.last_lookup = Some(page_number);
            return source.start_read(page_number..page_number + 1).pages;
        };
        self.prefetch = (window.len() == MAX_WINDOW_PAGES as usize).then(|| {
            let is_backward = window.start < self.last_window.start;
            source.start_read(if is_backward {
                window.start.saturating_sub(MAX_WINDOW_PAGES)..window.start
            } else {
                window.end..window.end + MAX_WINDOW_PAGES
            })
        });
        self.last_window = window;
        pages
    }

    pub fn cancel_prefetch(&mut self) {
        self.prefetch = None;
    }

    /// Returns `None` unless `page_number` continues the current scan, or starts one at the last lookup.
    fn find_scan_window(&self, page_number: PageNumber) -> Option<Window> {
        let next_length = (self.last_window.len() as PageNumber * WINDOW_GROWTH_FACTOR)
            .clamp(MIN_WINDOW_PAGES, MAX_WINDOW_PAGES);
        find_adjacent_window(&self.last_window, page_number, next_length).or_else(|| {
            let last_lookup = self.last_lookup?;
            let lookup_window = last_lookup..last_lookup + 1;
            find_adjacent_window(&lookup_window, page_number, MIN_WINDOW_PAGES)
        })
    }
}

/// If `page_number` is just outside `previous`, returns `length` pages from it in the same direction.
fn find_adjacent_window(
    previous: &Window,
    page_number: PageNumber,
    length: PageNumber,
) -> Option<Window> {
    let following_pages = previous.end..previous.end + MAX_SCAN_GAP_PAGES;
    let preceding_pages = previous.start.saturating_sub(MAX_SCAN_GAP_PAGES)..previous.start;
    if following_pages.contains(&page_number) {
        Some(page_number..page_number + length)
    } else if preceding_pages.contains(&page_number) {
        Some((page_number + 1).saturating_sub(length)..page_number + 1)
    } else {
        None
    }
}
