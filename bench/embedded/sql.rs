//! Measures slow queries and large databases, and their effect on other objects.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::FutureExt;
use rusqlite::Connection;
use serde_json::json;

use crate::harness::{Harness, Report, compute_median, time_future};

const MAX_LATENCY: Duration = Duration::from_millis(20);
/// Exceeds the duration of one WAL checkpoint of the backend, which any heavy writer triggers.
const MAX_LATENCY_WITH_CHECKPOINTS: Duration = Duration::from_millis(50);
const ROUND_COUNT: usize = 9;
const BULK_BYTES: usize = 10 << 20;
/// The data file size below which the deleted object's space counts as reclaimed.
const RECLAIMED_FILE_BYTES: u64 = 50_000_000;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Measures one object's write latency while another is blocked on a page read, and while two
/// others run infinite queries.
pub async fn measure_isolation(report: &mut Report) -> Result<()> {
    let harness = Harness::start().await?;
    harness
        .call("Probe", "held", "insert_many", json!([10_000, 1000]))
        .await?;
    let harness = harness.restart().await?;
    let wait_for_samples = || tokio::time::sleep(Duration::from_secs(3)).map(Ok);
    harness.call("Probe", "quiet", "add", json!([1])).await?;
    harness.call("Probe", "held", "calls", json!([])).await?;

    let hold = harness.backend.hold_reads();
    let scan = harness.call("Probe", "held", "scan", json!([]));
    hold.wait_until_reached().await;
    let ((), p99) = harness.measure_bystander_p99(wait_for_samples()).await?;
    report.print_row_with_target(
        "A quiet object's p99 beside a held page read",
        p99,
        MAX_LATENCY,
    );
    drop(hold);
    ensure!(scan.await? == 10_000_000);

    let infinite_query =
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n";
    for name in ["first", "second"] {
        drop(harness.call("Probe", name, "sql", json!([infinite_query])));
    }
    let ((), p99) = harness.measure_bystander_p99(wait_for_samples()).await?;
    report.print_row_with_target(
        "A quiet object's p99 beside two endless queries",
        p99,
        MAX_LATENCY,
    );
    harness.host.shutdown().await
}

#[derive(Default)]
struct BulkDurations {
    inserts: Vec<Duration>,
    scans: Vec<Duration>,
}

/// Inserts 10 MiB in one turn and scans it, and compares both durations with plain SQLite.
pub async fn measure_bulk_insert_and_scan(report: &mut Report) -> Result<()> {
    for row_bytes in [100, 1000, 100_000] {
        let row_count = BULK_BYTES / row_bytes;
        let mut dormouse = BulkDurations::default();
        let mut baseline = BulkDurations::default();
        let mut harness = Harness::start().await?;
        for round in 0..ROUND_COUNT {
            let name = round.to_string();
            let insert = harness.call("Probe", &name, "insert_many", json!([row_count, row_bytes]));
            let (_, insert_duration) = time_future(insert).await?;
            dormouse.inserts.push(insert_duration);

            harness = harness.restart().await?;
            let scan = harness.call("Probe", &name, "scan", json!([]));
            let (scanned_bytes, scan_duration) = time_future(scan).await?;
            ensure!(scanned_bytes == row_count * row_bytes);
            dormouse.scans.push(scan_duration);

            let path = harness.data_directory.path().join(name);
            baseline
                .inserts
                .push(time_sqlite_insert(&path, row_count, row_bytes)?);
            baseline
                .scans
                .push(time_sqlite_scan(&path, row_count * row_bytes)?);
        }
        let description = format!("10 MiB in rows of {row_bytes} B");
        report.print_row_with_target(
            &format!("Insert {description}"),
            compute_median(dormouse.inserts),
            2 * compute_median(baseline.inserts),
        );
        report.print_row_with_target(
            &format!("Wake and scan {description}"),
            compute_median(dormouse.scans),
            2 * compute_median(baseline.scans),
        );
        harness.host.shutdown().await?;
    }
    Ok(())
}

/// Returns the time that rusqlite takes to insert `row_count` rows in one durable transaction.
fn time_sqlite_insert(path: &Path, row_count: usize, row_bytes: usize) -> Result<Duration> {
    let connection = Connection::open(path)?;
    let body = "x".repeat(row_bytes);
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    let start_time = Instant::now();
    connection.execute_batch("BEGIN; CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT)")?;
    for _ in 0..row_count {
        connection
            .prepare_cached("INSERT INTO notes (body) VALUES (?)")?
            .execute([&body])?;
    }
    connection.execute_batch("COMMIT")?;
    Ok(start_time.elapsed())
}

/// Returns the time that rusqlite takes to open `path`, read every row and close the file.
fn time_sqlite_scan(path: &Path, expected_bytes: usize) -> Result<Duration> {
    let start_time = Instant::now();
    let scanned_bytes: usize = Connection::open(path)?
        .prepare("SELECT id, body FROM notes")?
        .query_map([], |row| {
            let (_id, body) = <(i64, String)>::try_from(row)?;
            Ok(body.len())
        })?
        .sum::<Result<_, _>>()?;
    ensure!(scanned_bytes == expected_bytes);
    Ok(start_time.elapsed())
}

/// Measures waking, migrating and deleting an object of 1 GB under the default limits.
pub async fn measure_large_object(report: &mut Report) -> Result<()> {
    let mut harness = Harness::start().await?;
    let objects = [("small", 1000), ("large", 1_000_000)];
    for (name, row_count) in objects {
        let insert_1000_rows =
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1000)
                    INSERT INTO items SELECT NULL, hex(randomblob(500)) FROM n";
        for _ in 0..row_count / 1000 {
            harness
                .call("Tables", name, "execute", json!([insert_1000_rows]))
                .await?;
        }
    }
    let mut latencies_by_object = [const { Vec::new() }; 2];
    for _ in 0..ROUND_COUNT {
        harness = harness.restart().await?;
        harness.call("Tables", "warm-up", "size", json!([])).await?;
        for ((name, row_count), latencies) in objects.iter().zip(&mut latencies_by_object) {
            let query = format!(
                "SELECT length(body) FROM items WHERE id = {}",
                fastrand::u32(1..*row_count)
            );
            let (length, duration) =
                time_future(harness.call("Tables", name, "one", json!([query]))).await?;
            ensure!(length == 1000);
            latencies.push(duration);
        }
    }
    let [small_latency, large_latency] = latencies_by_object.map(compute_median);
    report.print_row("Wake a 1 MB object and read a row", small_latency);
    report.print_row_with_target(
        "Wake a 1 GB object and read a row",
        large_latency,
        3 * small_latency,
    );

    // Reverts the object's last migration, which creates an index, so that the next wake reruns it.
    let revert_migration = json!(["DROP TABLE settings; DROP INDEX items_by_start"]);
    harness
        .call("Tables", "large", "execute", revert_migration)
        .await?;
    harness.open_data_file()?.execute(
        "UPDATE objects SET schema_version = 2 WHERE name = CAST('large' AS BLOB)",
        [],
    )?;
    harness = harness.restart().await?;
    let indexed_query = json!(["SELECT count(*) FROM items INDEXED BY items_by_start"]);
    let migration = time_future(harness.call("Tables", "large", "one", indexed_query));
    let ((row_count, duration), p99) = harness.measure_bystander_p99(migration).await?;
    ensure!(row_count == 1_000_000);
    report.print_row("Index it in a migration", duration);
    report.print_row_with_target("A quiet object's p99 meanwhile", p99, MAX_LATENCY);

    let (_, duration) =
        time_future(harness.call("Tables", "large", "delete_all", json!([]))).await?;
    report.print_row_with_target("Delete all of it", duration, MAX_LATENCY);
    let wait_until_reclaimed = async {
        while harness.get_data_file_path().metadata()?.len() > RECLAIMED_FILE_BYTES {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    };
    let (((), duration), p99) = harness
        .measure_bystander_p99(time_future(wait_until_reclaimed))
        .await?;
    report.print_row("Give its space back", duration);
    report.print_row_with_target(
        "A quiet object's p99 meanwhile",
        p99,
        MAX_LATENCY_WITH_CHECKPOINTS,
    );
    harness.host.shutdown().await
}
