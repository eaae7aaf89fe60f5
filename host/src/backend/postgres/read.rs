//! The queries that implement the backend's reads.

use std::ops::Range;

use anyhow::Result;
use bytes::Bytes;
use serde::Deserialize;
use tokio_postgres::Row;

use super::pool::{Parameters, Pool};
use crate::backend::columns::{
    decode_alarm, decode_idempotency_record, decode_object, decode_wakeup,
};
use crate::backend::decode::{decode_row, decode_rows};
use crate::backend::interface::{MAX_SCAN_BYTES, SMALL_OBJECT_BYTES};
use crate::backend::page_encoding::join_page;
use crate::backend::rows::ROW_OVERHEAD_BYTES;
use crate::backend::send_reader::{ReadStep, SEND_BATCH_BYTES, SEND_BATCH_SIZE, SendReader};
use crate::backend::{
    IdempotencyRecord, Key, KeyRange, LoadedObject, Page, PageNumber, ScanPage, SendQuery,
    WaitingSends, Wakeup, compute_stored_size,
};
use crate::common::ids::{Address, ObjectId, StorageId};

/// A scan reaches [`MAX_SCAN_BYTES`] no later than at this many keys.
const MAX_SCAN_KEYS: usize = MAX_SCAN_BYTES as usize / ROW_OVERHEAD_BYTES;

/// Caps a `LIMIT`, so that a `max_count` of `usize::MAX` does not wrap to a negative `bigint`.
const MAX_RECEIVER_COUNT: usize = 1 << 30;

#[derive(Deserialize)]
struct EntryColumns<'a> {
    key: &'a [u8],
    value: &'a [u8],
}

#[derive(Deserialize)]
struct PageColumns<'a> {
    number: PageNumber,
    head: &'a [u8],
    tail: &'a [u8],
}

pub async fn load_object(pool: Pool, object: ObjectId) -> Result<LoadedObject> {
    let object_query = "
        SELECT storage, size, database, pages, schema_version FROM objects
        WHERE class = $1 AND name = $2";
    let alarm_query = "
        SELECT schedule, rule, scheduled, due, failures, last_error FROM alarms
        WHERE class = $1 AND name = $2";
    let send_query = "
        SELECT FROM sends WHERE state IN ('waiting', 'parked')
        AND to_class = (SELECT name FROM classes WHERE id = $1) AND to_name = $2 LIMIT 1";
    let key_query = format!(
        "SELECT key, value FROM objects JOIN keys USING (storage)
         WHERE class = $1 AND name = $2 AND size <= {SMALL_OBJECT_BYTES} ORDER BY key"
    );
    let name = object.name.as_bytes();
    let parameters: Parameters = &[&object.class.0, &name];
    let db = pool.acquire_connection().await?;
    // The queries are pipelined, so they take one round trip.
    let (object_rows, alarm_rows, send_rows, key_rows) = tokio::try_join!(
        db.query(object_query, parameters),
        db.query(alarm_query, parameters),
        db.query(send_query, parameters),
        db.query(&key_query, parameters),
    )?;
    db.release();

    let row = object_rows
        .first()
        .map(|row| decode_object(row))
        .transpose()?;
    let alarms = alarm_rows.iter().map(|row| decode_alarm(row));
    Ok(LoadedObject {
        row,
        alarms: alarms.collect::<Result<_>>()?,
        has_sends: !send_rows.is_empty(),
        keys: ScanPage {
            entries: decode_entries(&key_rows)?,
            has_more: row.is_some_and(|row| row.size > SMALL_OBJECT_BYTES),
        },
    })
}

pub async fn get_values(
    pool: Pool,
    storage: StorageId,
    keys: Vec<Key>,
    max_bytes: u64,
) -> Result<Vec<Option<Bytes>>> {
    let query = "
        SELECT value FROM (
            SELECT value, key_index,
                sum(coalesce(length(value), 0)) OVER (ORDER BY key_index) AS cumulative_bytes
            FROM unnest($2::bytea[]) WITH ORDINALITY AS requested (key, key_index)
            LEFT JOIN keys ON storage = $1 AND keys.key = requested.key
        ) AS entries WHERE cumulative_bytes <= $3 ORDER BY key_index";
    let max_bytes = i64::try_from(max_bytes).unwrap_or(i64::MAX);
    let rows = pool
        .query(query, &[&storage.0, &borrow_keys(&keys), &max_bytes])
        .await?;
    let mut values = Vec::with_capacity(rows.len());
    for row in &rows {
        let value: Option<&[u8]> = decode_row(row)?;
        values.push(value.map(Bytes::copy_from_slice));
    }
    Ok(values)
}

pub async fn get_sizes(pool: Pool, storage: StorageId, keys: Vec<Key>) -> Result<Vec<u64>> {
    let query = "
        SELECT length(value)::bigint
        FROM unnest($2::bytea[]) WITH ORDINALITY AS requested (key, key_index)
        LEFT JOIN keys ON storage = $1 AND keys.key = requested.key ORDER BY key_index";
    let rows = pool
        .query(query, &[&storage.0, &borrow_keys(&keys)])
        .await?;
    let mut sizes = Vec::with_capacity(rows.len());
    for (row, key) in rows.iter().zip(&keys) {
        let value_length: Option<usize> = decode_row(row)?;
        sizes.push(value_length.map_or(0, |length| compute_stored_size(key, length)));
    }
    Ok(sizes)
}

pub async fn scan_keys(
    pool: Pool,
    storage: StorageId,
    range: KeyRange,
    max_count: usize,
) -> Result<ScanPage> {
    let order = if range.is_reversed { "key DESC" } else { "key" };
    let max_count = max_count.clamp(1, MAX_SCAN_KEYS);
    let query = format!(
        "SELECT key, value FROM (
             SELECT key, value, sum(length(key) + length(value) + {ROW_OVERHEAD_BYTES})
                 OVER (ORDER BY {order} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                 AS preceding_bytes
             FROM keys WHERE storage = $1 AND key >= $2 AND key < $3 ORDER BY {order} LIMIT $4
         ) AS entries WHERE coalesce(preceding_bytes, 0) < {MAX_SCAN_BYTES} ORDER BY {order}"
    );
    let parameters: Parameters = &[&storage.0, &range.start, &range.end, &(max_count as i64)];
    let entries = decode_entries(&pool.query(&query, parameters).await?)?;
    let total_bytes: u64 = entries
        .iter()
        .map(|(key, value)| compute_stored_size(key, value.len()))
        .sum();
    Ok(ScanPage {
        has_more: entries.len() >= max_count || total_bytes >= MAX_SCAN_BYTES,
        entries,
    })
}

pub async fn read_pages(
    pool: Pool,
    storage: StorageId,
    range: Range<PageNumber>,
) -> Result<Vec<Page>> {
    let query = "
        SELECT number, head, tail FROM pages
        WHERE storage = $1 AND number >= $2 AND number < $3 ORDER BY number";
    let parameters: Parameters = &[&storage.0, &i64::from(range.start), &i64::from(range.end)];
    let rows = pool.query(query, parameters).await?;
    let mut pages = Vec::with_capacity(rows.len());
    for row in &rows {
        let columns: PageColumns = decode_row(row)?;
        pages.push((columns.number, join_page(columns.head, columns.tail)?));
    }
    Ok(pages)
}

pub async fn list_wakeups(pool: Pool, after: Wakeup, max_count: usize) -> Result<Vec<Wakeup>> {
    let query = "
        SELECT due, class, name FROM alarms WHERE (due, class, name) > ($1, $2, $3)
        ORDER BY due, class, name LIMIT $4";
    let parameters: Parameters = &[
        &(after.due.0 as i64),
        &after.object.class.0,
        &after.object.name.as_bytes(),
        &(max_count as i64),
    ];
    let rows = pool.query(query, parameters).await?;
    rows.iter().map(|row| decode_wakeup(row)).collect()
}

pub async fn list_sends(pool: Pool, receiver: Address, query: SendQuery) -> Result<WaitingSends> {
    let statement = format!(
        "SELECT id, from_class, from_name, state = 'parked' AS is_parked, failures, method, arguments
         FROM (
             SELECT *, sum(length(arguments)) OVER (ORDER BY from_class, from_name, place
                 ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS preceding_bytes
             FROM sends WHERE state IN ('waiting', 'parked') AND to_class = $1 AND to_name = $2
             AND (from_class, from_name) >= ($3, $4) AND id <> ALL ($5)
             ORDER BY from_class, from_name, place LIMIT {SEND_BATCH_SIZE}
         ) AS candidates WHERE coalesce(preceding_bytes, 0) < {SEND_BATCH_BYTES}
         ORDER BY from_class, from_name, place"
    );
    let class: &str = &receiver.class;
    let name = receiver.name.as_bytes();
    let skipped_ids: Vec<i64> = query.skip_sends.iter().map(|id| id.0).collect();
    let mut reader = SendReader::new(&receiver, &query);
    'query: loop {
        let bound = reader.get_lower_bound();
        let parameters: Parameters = &[&class, &name, &bound.class, &bound.name, &skipped_ids];
        for row in pool.query(&statement, parameters).await? {
            match reader.add_row(&row)? {
                ReadStep::NextRow => {}
                ReadStep::RestartQuery => continue 'query,
                ReadStep::Finish => break,
            }
        }
        return Ok(reader.into_sends());
    }
}

pub async fn list_receivers(pool: Pool, after: Address, max_count: usize) -> Result<Vec<Address>> {
    // Each recursive step seeks past one receiver, which may have any number of sends.
    let query = r#"
        WITH RECURSIVE receivers (class, name) AS (
            SELECT $1::text COLLATE "C", $2::bytea
            UNION ALL
            SELECT to_class, to_name FROM receivers, LATERAL (
                SELECT to_class, to_name FROM sends WHERE state IN ('waiting', 'parked')
                AND (to_class, to_name) >= (class, name || '\x00'::bytea)
                ORDER BY to_class, to_name LIMIT 1) AS successor)
        SELECT class, name FROM receivers OFFSET 1 LIMIT $3"#;
    let class: &str = &after.class;
    let limit = max_count.min(MAX_RECEIVER_COUNT) as i64;
    let parameters: Parameters = &[&class, &after.name.as_bytes(), &limit];
    decode_rows(&pool.query(query, parameters).await?)
}

pub async fn get_idempotency_record(
    pool: Pool,
    object: ObjectId,
    key: Key,
) -> Result<Option<IdempotencyRecord>> {
    let query = "
        SELECT fingerprint, expires, is_error, body FROM replies
        WHERE class = $1 AND name = $2 AND key = $3";
    let key: &[u8] = &key;
    let parameters: Parameters = &[&object.class.0, &object.name.as_bytes(), &key];
    let rows = pool.query(query, parameters).await?;
    rows.first()
        .map(|row| decode_idempotency_record(row))
        .transpose()
}

fn borrow_keys(keys: &[Key]) -> Vec<&[u8]> {
    keys.iter().map(|key| &**key).collect()
}

fn decode_entries(rows: &[Row]) -> Result<Vec<(Key, Bytes)>> {
    let mut entries = Vec::with_capacity(rows.len());
    for row in rows {
        let columns: EntryColumns = decode_row(row)?;
        entries.push((columns.key.into(), Bytes::copy_from_slice(columns.value)));
    }
    Ok(entries)
}
