//! One database's pages. A read checks the open turn, the uncommitted turns, the cache and then the backend.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{io, mem};

use bytes::Bytes;
use hashlink::LruCache;
use parking_lot::Mutex;

use super::config::PageSettings;
use super::error::StorageResult;
use super::read_ahead::{PageSource, ReadAhead};
use super::scratch_file::ScratchFile;
use crate::backend::{Backend, DatabaseChanges, PAGE_BYTES, PageNumber};
use crate::common::ids::{StorageId, TurnNumber};

/// The capacity that the map of uncommitted pages retains after a commit.
const RETAINED_UNCOMMITTED_CAPACITY: usize = 16;

/// The ranges of page 1 apart from its two copies of the file change counter, which SQLite increments
/// even in a commit that changes nothing.
const HEADER_PAGE_CONTENT: [Range<usize>; 3] = [0..24, 28..92, 96..PAGE_BYTES];

static ZERO_PAGE: [u8; PAGE_BYTES] = [0; PAGE_BYTES];

pub type SharedPageStore = Arc<Mutex<PageStore>>;

pub struct PageStore {
    settings: PageSettings,
    /// `None` until a turn that modified the database has been sealed.
    source: Option<PageSource>,
    page_count: PageNumber,
    dirty: DirtyPages,
    /// A sealed page stays here until its turn has committed, since the backend's copy is stale until then.
    uncommitted: HashMap<PageNumber, (TurnNumber, Bytes)>,
    last_committed: TurnNumber,
    cache: LruCache<PageNumber, Bytes>,
    read_ahead: ReadAhead,
}

/// The pages that the open turn has written.
#[derive(Default)]
struct DirtyPages {
    in_memory: BTreeMap<PageNumber, Bytes>,
    spill: Option<Box<SpillFile>>,
    /// The number of pages that count toward the limit for the writes of one turn.
    written_count: u64,
    /// If this is false, the pages are only the output of migrations on an empty database. They then
    /// stay here, over any number of turns, until the first other write.
    is_modified: bool,
}

/// The dirty pages beyond the limit for one commit, each at its offset in the database.
struct SpillFile {
    file: ScratchFile,
    /// Indexed by page number.
    has_page: Vec<bool>,
}

impl PageStore {
    pub fn new(source: Option<PageSource>, settings: PageSettings) -> SharedPageStore {
        Arc::new(Mutex::new(Self {
            settings,
            page_count: source.as_ref().map_or(0, |source| source.page_count),
            source,
            dirty: DirtyPages::default(),
            uncommitted: HashMap::new(),
            last_committed: TurnNumber::default(),
            cache: LruCache::new(settings.host_cache_pages),
            read_ahead: ReadAhead::default(),
        }))
    }

    pub fn settings(&self) -> PageSettings {
        self.settings
    }

    pub fn page_count(&self) -> PageNumber {
        self.page_count
    }

    pub fn get_storage_id(&self) -> Option<StorageId> {
        self.source.as_ref().map(|source| source.storage_id)
    }

    pub fn written_page_count(&self) -> u64 {
        self.dirty.written_count
    }

    /// Restores the count from before a statement that has been rolled back.
    pub fn set_written_page_count(&mut self, count: u64) {
        self.dirty.written_count = count;
    }

    pub fn is_modified(&self) -> bool {
        self.dirty.is_modified
    }

    /// Exempts the current dirty pages from the turn's limit, and defers their commit to the next write.
    pub fn mark_unmodified(&mut self) {
        self.dirty.is_modified = false;
        self.dirty.written_count = 0;
    }

    /// Returns `None` if the page has to be read from the backend.
    pub fn find_local_page(&mut self, page_number: PageNumber) -> io::Result<Option<Bytes>> {
        if let Some(page) = self.dirty.find_page(page_number)? {
            return Ok(Some(page));
        }
        Ok(match self.uncommitted.get(&page_number) {
            Some((_, page)) => Some(page.clone()),
            None if self.fits_in_sqlite_cache() => self.cache.remove(&page_number),
            None => self.cache.get(&page_number).cloned(),
        })
    }

    /// Does not hold the lock on `shared` while it waits for the backend. A page with no row is all zeros.
    pub async fn read_page(
        shared: SharedPageStore,
        page_number: PageNumber,
    ) -> StorageResult<Bytes> {
        let mut requested_page = Bytes::from_static(&ZERO_PAGE);
        let pending_read = {
            let store = &mut *shared.lock();
            if let Some(page) = store.find_local_page(page_number)? {
                return Ok(page);
            }
            match &store.source {
                Some(source) if page_number <= source.page_count => {
                    store.read_ahead.start_read(source, page_number)
                }
                _ => return Ok(requested_page),
            }
        };
        let fetched_pages = pending_read.await?;
        let mut store = shared.lock();
        for (fetched_number, page) in fetched_pages {
            let is_requested = fetched_number == page_number;
            if is_requested {
                requested_page = page.clone();
            }
            let is_cached_by_sqlite = is_requested && store.fits_in_sqlite_cache();
            if !is_cached_by_sqlite && !store.uncommitted.contains_key(&fetched_number) {
                store.cache.insert(fetched_number, page);
            }
        }
        Ok(requested_page)
    }

    pub fn write_page(
        &mut self,
        page_number: PageNumber,
        page: &[u8],
        scratch_directory: &Path,
    ) -> io::Result<()> {
        let is_below_commit_limit = self.dirty.in_memory.len() < self.get_commit_limit_pages();
        let dirty = &mut self.dirty;
        self.page_count = self.page_count.max(page_number);
        if let Some(old_page) = dirty.in_memory.get_mut(&page_number) {
            // After a rollback, SQLite writes the pages again with their original content.
            if is_content_different(page_number, old_page, page) {
                *old_page = Bytes::copy_from_slice(page);
                dirty.is_modified = true;
            }
            return Ok(());
        }
        dirty.is_modified = true;
        if is_below_commit_limit && dirty.spill.is_none() {
            dirty.written_count += 1;
            dirty
                .in_memory
                .insert(page_number, Bytes::copy_from_slice(page));
            return Ok(());
        }
        let spill = dirty.spill.get_or_insert_with(|| {
            Box::new(SpillFile {
                file: ScratchFile::new(scratch_directory),
                has_page: Vec::new(),
            })
        });
        spill.has_page.resize(self.page_count as usize + 1, false);
        if !mem::replace(&mut spill.has_page[page_number as usize], true) {
            dirty.written_count += 1;
        }
        spill.file.write_at(get_page_offset(page_number), page)
    }

    pub fn truncate(&mut self, page_count: PageNumber) {
        if page_count < self.get_sealed_page_count() {
            self.dirty.is_modified = true;
        }
        self.page_count = self.page_count.min(page_count);
        self.dirty.in_memory.split_off(&(page_count + 1));
        if let Some(spill) = &mut self.dirty.spill {
            spill.has_page.truncate(page_count as usize + 1);
        }
    }

    /// Moves all dirty pages into memory. Returns false, and moves none, if they do not fit in one commit.
    pub fn try_load_spilled_pages(&mut self) -> io::Result<bool> {
        let Some(spill) = &self.dirty.spill else {
            return Ok(true);
        };
        let spilled_numbers: Vec<PageNumber> = (0..)
            .zip(&spill.has_page)
            .filter_map(|(page_number, is_spilled)| is_spilled.then_some(page_number))
            .collect();
        if self.dirty.in_memory.len() + spilled_numbers.len() > self.get_commit_limit_pages() {
            return Ok(false);
        }
        for page_number in spilled_numbers {
            if let Some(page) = self.dirty.find_page(page_number)? {
                self.dirty.in_memory.insert(page_number, page);
            }
        }
        self.dirty.spill = None;
        Ok(true)
    }

    /// Ends the turn, and returns its pages. [`Self::try_load_spilled_pages`] must have succeeded.
    pub fn seal_turn(
        &mut self,
        turn: TurnNumber,
        backend: &Arc<dyn Backend>,
    ) -> Option<DatabaseChanges> {
        // A read that began in this turn may be stale after its commit, or after an earlier one.
        self.read_ahead.cancel_prefetch();
        if !self.dirty.is_modified {
            return None;
        }
        let source = self.source.get_or_insert_with(|| PageSource {
            backend: backend.clone(),
            storage_id: backend.allocate_storage_id(),
            page_count: 0,
        });
        let written_pages: Vec<_> = mem::take(&mut self.dirty).in_memory.into_iter().collect();
        for (page_number, page) in &written_pages {
            self.cache.remove(page_number);
            self.uncommitted.insert(*page_number, (turn, page.clone()));
        }
        let previous_page_count = mem::replace(&mut source.page_count, self.page_count);
        Some(DatabaseChanges {
            storage: source.storage_id,
            written_pages,
            page_count: self.page_count,
            previous_page_count,
        })
    }

    pub fn discard_turn(&mut self) {
        self.read_ahead.cancel_prefetch();
        self.dirty = DirtyPages::default();
        self.page_count = self.get_sealed_page_count();
    }

    /// Releases the pages of the turns up to `turn`, which the backend now has. Call it only between turns.
    pub fn mark_committed(&mut self, turn: TurnNumber) {
        if mem::replace(&mut self.last_committed, turn) == turn {
            return;
        }
        let should_cache = !self.fits_in_sqlite_cache();
        let committed_pages = self
            .uncommitted
            .extract_if(|_, (sealed_turn, _)| *sealed_turn <= turn);
        for (page_number, (_, page)) in committed_pages {
            if should_cache {
                self.cache.insert(page_number, page);
            }
        }
        self.uncommitted.shrink_to(RETAINED_UNCOMMITTED_CAPACITY);
    }

    fn get_sealed_page_count(&self) -> PageNumber {
        self.source.as_ref().map_or(0, |source| source.page_count)
    }

    fn fits_in_sqlite_cache(&self) -> bool {
        self.page_count < self.settings.sqlite_cache_pages
    }

    fn get_commit_limit_pages(&self) -> usize {
        (self.page_count as usize / 4).clamp(
            self.settings.min_commit_limit_pages,
            self.settings.max_commit_limit_pages,
        )
    }
}

impl DirtyPages {
    fn find_page(&mut self, page_number: PageNumber) -> io::Result<Option<Bytes>> {
        match &mut self.spill {
            Some(spill) if spill.has_page.get(page_number as usize) == Some(&true) => {
                let mut page = vec![0; PAGE_BYTES];
                spill
                    .file
                    .read_at(get_page_offset(page_number), &mut page)?;
                Ok(Some(page.into()))
            }
            _ => Ok(self.in_memory.get(&page_number).cloned()),
        }
    }
}

fn get_page_offset(page_number: PageNumber) -> u64 {
    u64::from(page_number - 1) * PAGE_BYTES as u64
}

fn is_content_different(page_number: PageNumber, old_page: &[u8], new_page: &[u8]) -> bool {
    if page_number != 1 {
        return old_page != new_page;
    }
    HEADER_PAGE_CONTENT
        .into_iter()
        .any(|range| old_page[range.clone()] != new_page[range])
}
