//! Slow, large or blocked SQL stops at its limits and does not affect other objects.

use dormouse::ErrorCode;
use futures::FutureExt;
use serde_json::json;

use crate::harness::{TestHost, assert_contains_all, create_series_sql};

fn create_insert_sql(row_count: i64, row_size: u64) -> String {
    format!(
        "{} INSERT INTO items SELECT NULL, zeroblob({row_size}) FROM n",
        create_series_sql(row_count)
    )
}

#[tokio::test]
async fn a_blocked_page_read_blocks_only_its_own_object_and_a_failed_one_resets_it() {
    let host = TestHost::start().await;
    host.run_sql(&create_insert_sql(1000, 1000)).await;
    host.hibernate_all().await;
    host.run_sql("SELECT 1 FROM items WHERE id = 1").await;
    host.call("Probe/other/insert", json!([""])).await;

    let reads = host.backend.hold_reads();
    let blocked_query = host.start_call(
        "Tables/a/one",
        json!(["SELECT id FROM items WHERE id = 500"]),
    );
    let queued_query = host.start_call("Tables/a/one", json!(["SELECT 1"]));
    reads.wait_until_reached().await;
    assert_eq!(host.call("Probe/other/insert", json!([""])).await, 2);
    assert!(queued_query.clone().now_or_never().is_none());
    drop(reads);
    assert_eq!(blocked_query.await.unwrap(), json!(500));
    assert_eq!(queued_query.await.unwrap(), json!(1));

    host.backend.fail_reads(true);
    let scripts = json!([[
        "DELETE FROM items WHERE id = 1",
        "DELETE FROM items WHERE id = 900"
    ]]);
    assert_eq!(
        host.call_expecting_error("Tables/a/execute_each", scripts)
            .await
            .code,
        ErrorCode::StorageUnavailable
    );
    host.backend.fail_reads(false);
    assert_eq!(
        host.run_sql("SELECT count(*) FROM items").await,
        json!([[1000]])
    );
}

#[tokio::test]
async fn a_large_database_is_read_on_demand_with_read_ahead_for_scans() {
    let host = TestHost::start().await;
    host.run_sql(&create_insert_sql(10_000, 1000)).await;
    for (query, max_reads) in [
        ("SELECT id FROM items WHERE id = 5000", 8),
        ("SELECT sum(length(body)) FROM items", 50),
        ("SELECT id FROM items WHERE body = 'x' ORDER BY id DESC", 50),
    ] {
        host.hibernate_all().await;
        let initial_read_count = host.backend.get_read_count();
        host.run_sql(query).await;
        let read_count = host.backend.get_read_count() - initial_read_count;
        assert!(
            read_count <= max_reads,
            "{read_count} reads of 2,500 pages for {query}"
        );
    }
}

#[tokio::test]
async fn an_infinite_query_yields_to_other_objects_until_its_cpu_limit() {
    let host = TestHost::with_class_settings("limits.cpu = '2s'").await;
    host.run_sql("INSERT INTO items VALUES (1, 'kept')").await;
    let infinite_query = format!(
        "DELETE FROM items; {} SELECT count(*) FROM n",
        create_series_sql(-1)
    );
    let running_call = host.start_call("Tables/a/execute", json!([infinite_query]));
    for id in 1..=5 {
        assert_eq!(host.call("Probe/other/insert", json!([""])).await, id);
    }
    assert!(running_call.clone().now_or_never().is_none());
    let error = running_call.await.unwrap_err();
    assert_eq!(error.code, ErrorCode::OutOfTime);
    assert_contains_all(&error.message, &["`cpu` limit of 2s"]);
    assert_eq!(
        host.run_sql("SELECT body FROM items").await,
        json!([["kept"]])
    );
}

#[tokio::test]
async fn running_out_of_memory_resets_the_object_but_deep_nesting_and_a_large_sort_do_not() {
    let host = TestHost::with_class_settings("limits.memory = '16 MiB'").await;
    let oversized_query = "SELECT hex(randomblob(4e6)), hex(randomblob(4e6)), hex(randomblob(4e6))";
    let error = host
        .call_expecting_error("Tables/a/execute", json!([oversized_query]))
        .await;
    assert_eq!(error.code, ErrorCode::Reset, "{error}");
    assert_contains_all(&error.message, &["`memory` limit of 16.0 MiB"]);
    let subqueries =
        (1..15_000).map(|index| format!(", v{index} AS (SELECT 1 FROM v{})", index - 1));
    let nested_query = format!(
        "WITH v0 AS (SELECT 1){} SELECT * FROM v14999",
        subqueries.collect::<String>()
    );
    let error = host
        .call_expecting_error("Tables/a/execute", json!([nested_query]))
        .await;
    assert_contains_all(&error.message, &["nested too deep"]);
    let sort_query = format!(
        "{} SELECT i, randomblob(1000) FROM n ORDER BY 2",
        create_series_sql(40_000)
    );
    host.call("Tables/a/execute", json!([sort_query])).await;
}

#[tokio::test]
async fn exceeding_the_quota_fails_only_the_statement_and_keys_count_toward_it() {
    let host = TestHost::with_class_settings("limits.storage = '1 MB'").await;
    let scripts = [
        create_insert_sql(1, 400_000),
        create_insert_sql(1, 700_000),
        create_insert_sql(-1, 1000),
        create_insert_sql(1, 400_000),
    ];
    let errors = host.call("Tables/a/execute_each", json!([scripts])).await;
    let kinds: Vec<_> = (0..4).map(|index| errors[index]["kind"].as_str()).collect();
    assert_eq!(
        kinds,
        [None, Some("quota_exceeded"), Some("quota_exceeded"), None]
    );
    assert_contains_all(
        &errors[1].to_string(),
        &["`storage` limit is 1000000 bytes"],
    );

    host.call_expecting_error("Tables/a/put", json!(["key", 300_000]))
        .await;
    host.run_sql("DELETE FROM items WHERE id = 1").await;
    host.call("Tables/a/put", json!(["key", 300_000])).await;
    host.call_expecting_error("Tables/a/execute", json!([create_insert_sql(1, 400_000)]))
        .await;
    let host = host.restart_after(0).await;
    assert_eq!(
        host.run_sql("SELECT * FROM pragma_integrity_check, (SELECT count(*) FROM items)")
            .await,
        json!([["ok", 1]])
    );
}

#[tokio::test]
async fn a_statement_over_the_turn_write_limit_is_rejected_and_a_large_one_under_it_commits() {
    let host = TestHost::start().await;
    let scripts = [
        create_insert_sql(1, 10),
        create_insert_sql(300, 1 << 20),
        create_insert_sql(40, 1 << 20),
    ];
    let errors = host.call("Tables/a/execute_each", json!([scripts])).await;
    assert_eq!(errors[0], json!(null));
    assert_eq!(errors[2], json!(null));
    assert_contains_all(
        &errors[1].to_string(),
        &["too_large", "one turn is 256.0 MiB"],
    );
    let host = host.restart_after(0).await;
    assert_eq!(
        host.run_sql("SELECT sum(length(body)) FROM items").await,
        json!([[(40 << 20) + 10]])
    );
}
