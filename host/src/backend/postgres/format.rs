//! Creates the store's tables, or migrates them to the latest format.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::pool::{Connection, Pool};
use crate::backend::decode::decode_first_row;

/// The script at index `n` migrates a store from format `n` to `n + 1`. A released script never changes.
const MIGRATIONS: [&str; 2] = [include_str!("schema.sql"), include_str!("format_2.sql")];

pub const LATEST_FORMAT: usize = MIGRATIONS.len();

/// The low bits of a storage id or send id are a per-process counter. The high bits are the process's prefix.
pub const ID_COUNTER_BITS: u32 = 40;

pub const SELECT_LIVE_NODES: &str = "SELECT FROM nodes WHERE expires > clock_timestamp()";

/// The advisory lock serializes nodes that start concurrently. The search path is set again because a
/// pooler in transaction mode does not preserve the session's settings.
const BEGIN_INITIALIZATION: &str =
    "BEGIN; SET LOCAL search_path = dormouse; SELECT pg_advisory_xact_lock(x'446F726D'::int)";

/// Format 1 was created in the schema `public` when a pooler had dropped the search path.
const MOVE_MISPLACED_TABLES: &str = "DO $$
    DECLARE
        name text;
    BEGIN
        IF to_regnamespace('dormouse') IS NULL OR to_regproc('public.check_epochs') IS NULL
            OR to_regclass('dormouse.about') IS NOT NULL THEN
            RETURN;
        END IF;
        FOREACH name IN ARRAY '{about, nodes, partitions, id_prefixes, classes, former_names, deleted_classes,
            contents, deployments, deployed_classes, deployed_files, objects, keys, pages, alarms, sends,
            replies, discarded, staged}'::text[] LOOP
            EXECUTE format('ALTER TABLE public.%I SET SCHEMA dormouse', name);
        END LOOP;
        FOREACH name IN ARRAY '{check_epochs, put_data, stage, reclaim, commit}'::text[] LOOP
            EXECUTE format('ALTER ROUTINE public.%I SET SCHEMA dormouse', name);
        END LOOP;
    END $$";

#[derive(Deserialize)]
struct ServerColumns {
    is_standby: bool,
    is_utf8: bool,
}

/// Migrates the store to the latest format, and returns a new id prefix for this process. A migration waits
/// up to `lease_duration` for the leases of other nodes to expire.
pub async fn initialize_store(pool: Pool, lease_duration: Duration) -> Result<i64> {
    let db = pool.acquire_connection().await?;
    check_server(&db).await?;
    let begin_script = format!("{BEGIN_INITIALIZATION}; {MOVE_MISPLACED_TABLES}");
    db.client().batch_execute(&begin_script).await?;
    let format = read_format(&db).await?;
    ensure!(
        format <= LATEST_FORMAT,
        "the store is in format {format}, and this Dormouse reads up to format {LATEST_FORMAT}"
    );
    if format < LATEST_FORMAT {
        migrate_tables(&db, format, lease_duration).await?;
    }
    let query = "SELECT nextval('id_prefixes'), check_durability()";
    let id_prefix = decode_first_row(&db.query(query, &[]).await?)?;
    db.client().batch_execute("COMMIT").await?;
    Ok(id_prefix)
}

async fn check_server(db: &Connection) -> Result<()> {
    let query = "
        SELECT pg_is_in_recovery() AS is_standby,
            current_setting('server_encoding') = 'UTF8' AS is_utf8";
    let server: ServerColumns = decode_first_row(&db.query(query, &[]).await?)?;
    ensure!(
        !server.is_standby,
        "the PostgreSQL server is a standby; specify its primary"
    );
    ensure!(server.is_utf8, "the database's encoding has to be UTF8");
    Ok(())
}

/// Returns 0 if the store has no tables.
async fn read_format(db: &Connection) -> Result<usize> {
    let table_query = "SELECT FROM pg_tables WHERE schemaname = 'dormouse'";
    if db.query(table_query, &[]).await?.is_empty() {
        return Ok(0);
    }
    decode_first_row(&db.query("SELECT format FROM about", &[]).await?)
}

async fn migrate_tables(
    db: &Connection,
    current_format: usize,
    lease_duration: Duration,
) -> Result<()> {
    if current_format > 0 {
        // The lease of a node that has just been killed expires during this wait.
        if has_live_nodes(db).await? {
            tokio::time::sleep(lease_duration).await;
        }
        ensure!(
            !has_live_nodes(db).await?,
            "the store is in format {current_format}, and nodes of an earlier release are using \
             it; stop all of them, and then start this release, which migrates the store to \
             format {LATEST_FORMAT}"
        );
    }
    let format_statement = if current_format == 0 {
        format!("INSERT INTO about VALUES ({LATEST_FORMAT}, 0)")
    } else {
        format!("UPDATE about SET format = {LATEST_FORMAT}")
    };
    let script = MIGRATIONS[current_format..].concat() + &format_statement;
    Ok(db.client().batch_execute(&script).await?)
}

async fn has_live_nodes(db: &Connection) -> Result<bool> {
    Ok(!db.query(SELECT_LIVE_NODES, &[]).await?.is_empty())
}
