//! Listings and totals of the objects of one class.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::SqlConnection;
use crate::backend::KeyRange;
use crate::backend::decode::decode_row;
use crate::common::ids::ClassId;

const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGE_SIZE: u32 = 10_000;

/// An SQL expression over a row of `objects`: the size of the object's keys and database, in bytes.
const OBJECT_BYTES: &str = "size + 4096 * coalesce(pages, 0)";

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ClassTotals {
    pub objects: u64,
    pub bytes: u64,
}

/// Selects one page of a listing of object names or keys.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PageQuery {
    pub prefix: String,
    pub after: Option<String>,
    pub limit: Option<u32>,
}

impl PageQuery {
    pub fn get_limit(&self) -> u32 {
        self.limit
            .unwrap_or(DEFAULT_PAGE_SIZE)
            .clamp(1, MAX_PAGE_SIZE)
    }

    pub fn to_key_range(&self) -> KeyRange {
        let mut range = KeyRange::with_prefix(self.prefix.as_bytes());
        if let Some(after) = &self.after
            && *after >= self.prefix
        {
            range.advance_past(after.as_bytes());
        }
        range
    }
}

#[derive(Serialize, Deserialize)]
pub struct ListedObject {
    pub name: String,
    pub bytes: u64,
    /// `None` if the object has no database.
    pub schema_version: Option<u32>,
    /// The earliest due time of the object's alarm and schedules, in Unix milliseconds.
    pub next_alarm: Option<u64>,
    /// The catalog returns `false`, and the server sets this from the running objects.
    pub awake: bool,
}

#[derive(Deserialize)]
struct ListingColumns {
    name: String,
    bytes: u64,
    schema_version: Option<u32>,
    next_alarm: Option<i64>,
}

pub fn compute_totals(db: &dyn SqlConnection, class: ClassId) -> Result<ClassTotals> {
    let query = format!(
        "SELECT count(*) AS objects, CAST(coalesce(sum({OBJECT_BYTES}), 0) AS BIGINT) AS bytes
         FROM objects WHERE class = ?1"
    );
    db.query_one(&query, &[&class])
}

pub fn list_objects(
    db: &dyn SqlConnection,
    class: ClassId,
    page: &PageQuery,
) -> Result<Vec<ListedObject>> {
    // The unary plus stops the planner from computing the minimum through the index on `due`.
    let query = format!(
        "SELECT name, {OBJECT_BYTES} AS bytes, schema_version,
             (SELECT min(+due) FROM alarms WHERE class = objects.class AND name = objects.name)
                 AS next_alarm
         FROM objects WHERE class = ?1 AND name >= ?2 AND name < ?3 ORDER BY name LIMIT ?4"
    );
    let range = page.to_key_range();
    let max_count = page.get_limit();
    db.query_map(
        &query,
        &[&class, &range.start, &range.end, &max_count],
        |row| {
            let columns: ListingColumns = decode_row(row)?;
            Ok(ListedObject {
                name: columns.name,
                bytes: columns.bytes,
                schema_version: columns.schema_version,
                next_alarm: columns.next_alarm.map(|due| due as u64),
                awake: false,
            })
        },
    )
}
