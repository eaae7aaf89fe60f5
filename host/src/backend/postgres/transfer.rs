//! Copies all data between the store and a SQLite data file, for backups and restores.

use std::path::Path;
use std::pin::pin;

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use postgres_types::Type;
use rusqlite::params_from_iter;
use serde::Deserialize;
use tokio_postgres::Row;
use tokio_postgres::binary_copy::BinaryCopyInWriter;

use super::format::{ID_COUNTER_BITS, SELECT_LIVE_NODES};
use super::pool::{Connection, Pool, RUNTIME};
use super::transaction::{BEGIN_SNAPSHOT, run_transaction};
use crate::backend::catalog::SqlConnection;
use crate::backend::decode::decode_row;
use crate::backend::sqlite::{self, KeyWriter};
use crate::backend::value::Value;
use crate::common::ids::StorageId;

/// The tables that have the same columns in PostgreSQL and in SQLite.
const IDENTICAL_TABLES: [&str; 14] = [
    "classes",
    "replaced_schemas",
    "migration_steps",
    "startup_apps",
    "former_names",
    "deleted_classes",
    "contents",
    "deployments",
    "deployed_classes",
    "deployed_files",
    "objects",
    "pages",
    "alarms",
    "replies",
];

/// The columns of `sends`, other than `id`, that both backends have.
const SEND_COLUMNS: &str =
    "to_class, to_name, from_class, from_name, state, failures, error, method, arguments";

/// Disables the session's timeouts and allows table scans, for the current transaction.
const BULK_COPY_SETTINGS: &str = "
    SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0;
    SET LOCAL enable_seqscan = on";

#[derive(Deserialize)]
struct KeyColumns<'a> {
    storage: StorageId,
    key: &'a [u8],
    value: &'a [u8],
}

#[derive(Deserialize)]
struct TruncationColumns {
    storage: i64,
    retained_page_count: i64,
}

#[derive(Deserialize)]
struct SequenceColumns {
    name: String,
    value: i64,
}

/// Writes a consistent snapshot of the store to a new data file at `path`.
pub fn export_data_file(pool: &Pool, path: &Path) -> Result<()> {
    sqlite::format::create_if_missing(path)?;
    let file = sqlite::format::open_existing(path)?;
    file.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
    let begin_script = format!("{BEGIN_SNAPSHOT}; {BULK_COPY_SETTINGS}");
    run_transaction(pool, &begin_script, |store| {
        export_tables(store, &file)?;
        export_sequences(store, &file)
    })?;
    Ok(file.execute_batch("COMMIT")?)
}

fn export_tables(store: &Connection, file: &rusqlite::Connection) -> Result<()> {
    for table in IDENTICAL_TABLES {
        export_table(store, file, table, &format!("SELECT * FROM {table}"))?;
    }
    // A data file orders sends by id, so the sends are renumbered in their order of insertion.
    let send_query =
        format!("SELECT row_number() OVER (ORDER BY place), {SEND_COLUMNS} FROM sends");
    export_table(store, file, "sends", &send_query)?;
    let garbage_query =
        "SELECT storage, 0::bigint FROM discarded UNION SELECT storage, 0 FROM staged";
    export_table(store, file, "discarded", garbage_query)?;

    let mut key_writer = KeyWriter::new(file)?;
    stream_rows(store, "SELECT storage, key, value FROM keys", |row| {
        let columns: KeyColumns = decode_row(row)?;
        key_writer.put_key(columns.storage, columns.key, columns.value)
    })
}

/// Inserts the rows that `query` selects from `store` into `table` of `file`.
fn export_table(
    store: &Connection,
    file: &rusqlite::Connection,
    table: &str,
    query: &str,
) -> Result<()> {
    stream_rows(store, query, |row| {
        let values = (0..row.len())
            .map(|index| row.try_get(index))
            .collect::<Result<Vec<Value>, _>>()?;
        let placeholders = vec!["?"; values.len()].join(", ");
        file.prepare_cached(&format!("INSERT INTO {table} VALUES ({placeholders})"))?
            .execute(params_from_iter(values))?;
        Ok(())
    })
}

/// Passes each row of `query` to `visitor` as it arrives, with no timeout.
fn stream_rows(
    store: &Connection,
    query: &str,
    mut visitor: impl FnMut(&Row) -> Result<()>,
) -> Result<()> {
    RUNTIME.block_on(async {
        let no_parameters: [i64; 0] = [];
        let mut rows = pin!(store.client().query_raw(query, no_parameters).await?);
        while let Some(row) = rows.try_next().await? {
            visitor(&row)?;
        }
        Ok(())
    })
}

fn export_sequences(store: &dyn SqlConnection, file: &rusqlite::Connection) -> Result<()> {
    let last_id_prefix: i64 = store.query_one("SELECT last_value FROM id_prefixes", &[])?;
    let next_id = (last_id_prefix + 1) << ID_COUNTER_BITS;
    // A new class must not reuse the id of a deleted class.
    let last_class_id: i64 = store.query_one("SELECT last_value FROM classes_id_seq", &[])?;
    Ok(file.execute_batch(&format!(
        "UPDATE next_id SET id = {next_id};
         DELETE FROM sqlite_sequence WHERE name = 'classes';
         INSERT INTO sqlite_sequence VALUES ('classes', {last_class_id})"
    ))?)
}

/// Replaces the contents of the store with the data file at `path`, in one transaction.
pub fn import_data_file(pool: &Pool, path: &Path, should_overwrite: bool) -> Result<()> {
    let file = sqlite::format::open_existing(path)?;
    let begin_script = format!("BEGIN; {BULK_COPY_SETTINGS}; LOCK nodes");
    run_transaction(pool, &begin_script, |store| {
        check_replaceable(store, should_overwrite)?;
        RUNTIME.block_on(import_tables(store, &file))?;
        delete_truncated_pages(store, &file)?;
        import_sequences(store, &file)
    })
}

fn check_replaceable(store: &dyn SqlConnection, should_overwrite: bool) -> Result<()> {
    ensure!(
        !store.has_rows(SELECT_LIVE_NODES, &[])?,
        "the store is in use; stop its nodes first"
    );
    ensure!(
        should_overwrite || !store.has_rows("SELECT FROM classes LIMIT 1", &[])?,
        "the store has data; replace it with --overwrite"
    );
    Ok(())
}

async fn import_tables(store: &Connection, file: &rusqlite::Connection) -> Result<()> {
    let truncate_script = format!(
        "TRUNCATE {}, keys, sends, discarded, staged; DELETE FROM nodes",
        IDENTICAL_TABLES.join(", ")
    );
    store.client().batch_execute(&truncate_script).await?;
    for table in IDENTICAL_TABLES {
        import_table(store, file, table, "*", &format!("SELECT * FROM {table}")).await?;
    }
    let key_query = "
        SELECT storage, key, coalesce(keys.value, large_values.value)
        FROM keys LEFT JOIN large_values ON id = large";
    import_table(store, file, "keys", "*", key_query).await?;
    let send_columns = format!("id, {SEND_COLUMNS}");
    let send_query = "SELECT * FROM sends ORDER BY id";
    import_table(store, file, "sends", &send_columns, send_query).await?;
    let garbage_query = "SELECT * FROM discarded WHERE kept_pages = 0";
    import_table(store, file, "discarded", "*", garbage_query).await
}

/// Copies the rows that `query` selects from `file` into the columns `select_list` of `table` in `store`.
async fn import_table(
    store: &Connection,
    file: &rusqlite::Connection,
    table: &str,
    select_list: &str,
    query: &str,
) -> Result<()> {
    let client = store.client();
    // This statement is prepared only for the names and types of its columns.
    let description = client
        .prepare(&format!("SELECT {select_list} FROM {table}"))
        .await?;
    let columns = description.columns();
    let names: Vec<&str> = columns.iter().map(|column| column.name()).collect();
    let types: Vec<Type> = columns
        .iter()
        .map(|column| column.type_().clone())
        .collect();
    let copy_statement = format!("COPY {table} ({}) FROM STDIN BINARY", names.join(", "));
    let sink = client.copy_in(&copy_statement).await?;
    let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));

    let mut statement = file.prepare(query)?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let values = (0..types.len())
            .map(|index| Value::try_from(row.get_ref(index)?))
            .collect::<Result<Vec<_>>>()?;
        writer.as_mut().write_raw(values).await?;
    }
    writer.finish().await?;
    Ok(())
}

/// SQLite reclaims the pages beyond a truncated database's end incrementally, so `file` may still have
/// some. In `store`, such pages must not exist.
fn delete_truncated_pages(store: &dyn SqlConnection, file: &dyn SqlConnection) -> Result<()> {
    let query =
        "SELECT storage, kept_pages AS retained_page_count FROM discarded WHERE kept_pages > 0";
    for truncation in file.query_all::<TruncationColumns>(query, &[])? {
        store.execute(
            "DELETE FROM pages WHERE storage = ?1 AND number > ?2",
            &[&truncation.storage, &truncation.retained_page_count],
        )?;
    }
    Ok(())
}

/// Advances each sequence of `store` past the ids that `file` has allocated.
fn import_sequences(store: &dyn SqlConnection, file: &dyn SqlConnection) -> Result<()> {
    let query = format!(
        "SELECT name || '_id_seq' AS name, seq AS value FROM sqlite_sequence
         UNION SELECT 'id_prefixes', (id >> {ID_COUNTER_BITS}) + 1 FROM next_id"
    );
    for sequence in file.query_all::<SequenceColumns>(&query, &[])? {
        store.execute(
            "SELECT setval(?1::text, greatest(?2, nextval(?1::text)))",
            &[&sequence.name, &sequence.value],
        )?;
    }
    Ok(())
}
