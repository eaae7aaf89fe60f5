//! The statements for the pages of objects' databases.

use std::ops::Range;

use anyhow::Result;
use rusqlite::{CachedStatement, Connection};

use crate::backend::page_encoding::{join_page, split_page};
use crate::backend::{Page, PageNumber};
use crate::common::ids::StorageId;

pub fn read_pages(
    db: &Connection,
    storage: StorageId,
    range: Range<PageNumber>,
) -> Result<Vec<Page>> {
    let mut statement = db.prepare_cached(
        "SELECT number, head, tail FROM pages
         WHERE storage = ? AND number >= ? AND number < ? ORDER BY number",
    )?;
    let pages = statement.query_and_then((storage.0, range.start, range.end), |row| {
        let number = row.get(0)?;
        let head = row.get_ref(1)?.as_blob()?;
        let tail = row.get_ref(2)?.as_blob()?;
        Ok((number, join_page(head, tail)?))
    })?;
    pages.collect()
}

pub struct PageWriter<'db> {
    upsert: CachedStatement<'db>,
}

impl<'db> PageWriter<'db> {
    pub fn new(db: &'db Connection) -> Result<Self> {
        let upsert = db.prepare_cached(
            "INSERT INTO pages VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT DO UPDATE SET head = ?3, tail = ?4",
        )?;
        Ok(Self { upsert })
    }

    pub fn put_pages(&mut self, storage: StorageId, pages: &[Page]) -> Result<()> {
        for (number, page) in pages {
            let (head, tail) = split_page(page);
            self.upsert.execute((storage.0, number, head, tail))?;
        }
        Ok(())
    }
}
