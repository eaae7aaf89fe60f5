//! Keys, values and transactions, through the SDK.

use dormouse::ErrorCode;
use serde_json::{Map, Value, json};

use crate::harness::{TestHost, assert_contains_all, poll_until};

fn create_entries(keys: &[&str]) -> Value {
    json!([keys
        .iter()
        .map(|key| (key.to_string(), json!(key)))
        .collect::<Map<_, _>>()])
}

#[tokio::test]
async fn put_get_and_delete_work_for_single_keys_and_batches() {
    let host = TestHost::start().await;
    host.call("Store/a/put", json!(["", {"n": 1}])).await;
    host.call("Store/a/put_many", create_entries(&["b", "c\0", "d"]))
        .await;
    let host = host.restart_after(0).await;
    assert_eq!(host.call("Store/a/get", json!([""])).await, json!({"n": 1}));
    assert_eq!(
        host.call("Store/a/get_many", json!([["d", "c", "c\0"]]))
            .await,
        json!(["d", null, "c\0"])
    );
    assert_eq!(host.call("Store/a/delete", json!(["b"])).await, true);
    assert_eq!(host.call("Store/a/delete", json!(["b"])).await, false);
    assert_eq!(
        host.call("Store/a/delete_many", json!([["", "d", "d", "x", "c\0"]]))
            .await,
        3
    );
    assert_eq!(
        host.query_integer("SELECT count(*) FROM objects"),
        0,
        "an object without data must have no row"
    );
}

#[tokio::test]
async fn objects_are_isolated_by_name_and_by_class() {
    let host = TestHost::start().await;
    let names = ["a", "A", "a\0", "a ", "é", "e\u{301}", ""];
    for (index, name) in names.iter().enumerate() {
        host.call(&format!("Probe/{name}/add"), json!([index + 1]))
            .await;
    }
    let host = host.restart_after(0).await;
    host.call("Probe/new/add", json!([100])).await;
    for (index, name) in names.iter().enumerate() {
        assert_eq!(
            host.call_without_arguments(&format!("Probe/{name}/get"))
                .await,
            index + 1
        );
        assert_eq!(
            host.call_without_arguments(&format!("Probe/{name}/get_identity"))
                .await,
            json!(["Probe", name])
        );
    }
    assert_eq!(
        host.call_without_arguments("Store/a/list_keys").await,
        json!([])
    );
    assert_eq!(
        host.call_without_arguments("Probe/a/list_accessible_resources")
            .await,
        json!([])
    );
    assert_ne!(
        host.call_without_arguments("Probe/a/generate_unique_name")
            .await,
        host.call_without_arguments("Probe/a/generate_unique_name")
            .await
    );
}

#[tokio::test]
async fn lists_are_in_byte_order_and_apply_every_option() {
    let host = TestHost::start().await;
    let all_keys = ["", "B", "a", "a/1", "a/2", "a/3", "a0", "\u{ff5e}", "🐭"];
    host.call("Store/a/put_many", create_entries(&all_keys))
        .await;
    for (selection, expected_keys) in [
        (json!({}), &all_keys[..]),
        (json!({"prefix": "a/"}), &all_keys[3..6]),
        (json!({"start": "a/2", "end": "a0"}), &all_keys[4..6]),
        (json!({"start_after": "a/2", "limit": 2}), &all_keys[5..7]),
        (
            json!({"prefix": "a/", "start": "B", "start_after": "a/1", "end": "z"}),
            &all_keys[4..6],
        ),
        (
            json!({"prefix": "a/", "reverse": true, "limit": 2}),
            &["a/3", "a/2"],
        ),
        (json!({"start": "b", "end": "a"}), &[]),
        (json!({"limit": 0}), &[]),
    ] {
        assert_eq!(
            host.call("Store/a/list_keys", json!([selection])).await,
            json!(expected_keys),
            "{selection}"
        );
    }
}

#[tokio::test]
async fn a_list_is_read_lazily_and_ends_with_its_turn() {
    let host = TestHost::with_class_settings("limits.memory = '4 MiB'").await;
    host.call("Store/a/fill", json!([0, 2000, 4000])).await;
    host.hibernate_all().await;
    assert_eq!(
        host.call_without_arguments("Store/a/count_keys").await,
        2000,
        "8 MB of values must be listed within a 4 MiB memory limit"
    );
    let read_count = host.backend.get_read_count();
    assert_eq!(
        host.call("Store/a/list_keys", json!([{"limit": 1}])).await,
        json!(["0000000000"])
    );
    assert_eq!(host.backend.get_read_count(), read_count + 1);
    assert_contains_all(
        &host
            .call_expecting_error("Store/a/list_across_turns", json!([]))
            .await
            .message,
        &["ends with its turn"],
    );
}

#[tokio::test]
async fn writing_many_uncached_keys_or_draining_a_queue_needs_few_reads() {
    let host = TestHost::start().await;
    host.call_without_arguments("Store/a/count_keys").await;
    host.call("Store/a/fill", json!([0, 1000, 20])).await;
    host.hibernate_all().await;
    let read_count = host.backend.get_read_count();
    host.call("Store/a/fill", json!([500, 1000, 30])).await;
    assert_eq!(
        host.backend.get_read_count() - read_count,
        2,
        "expected one read to load the object and one for the sizes of the old values"
    );
    assert_eq!(
        host.query_integer("SELECT size FROM objects"),
        500 * (32 + 10 + 21) + 1000 * (32 + 10 + 32)
    );

    host.hibernate_all().await;
    let read_count = host.backend.get_read_count();
    assert_eq!(host.call_without_arguments("Store/a/drain").await, 1500);
    assert!(
        host.backend.get_read_count() - read_count < 4 * 1500,
        "each list must skip the keys deleted before it"
    );
}

#[tokio::test]
async fn values_round_trip_exactly_and_a_type_mismatch_error_names_the_key() {
    let host = TestHost::start().await;
    host.call_without_arguments("Store/a/put_edge_cases").await;
    host.call("Store/a/put", json!(["user", {"name": "Ada"}]))
        .await;
    let host = host.restart_after(0).await;
    assert_eq!(
        host.call_without_arguments("Store/a/are_edge_cases_intact")
            .await,
        true
    );
    assert_eq!(
        host.call("Store/a/round_trip_nested_arrays", json!([400]))
            .await,
        true
    );
    assert_eq!(
        host.call("Store/a/get_extended_record", json!(["user"]))
            .await,
        json!({"name": "Ada", "age": null})
    );
    assert_contains_all(
        &host
            .call_expecting_error("Store/a/get_number", json!(["user"]))
            .await
            .message,
        &["\"user\"", "u64"],
    );
    host.call("Store/a/put", json!(["longer", [[1, 2, 3], 4]]))
        .await;
    let length_error = host
        .call_expecting_error("Store/a/get_pairs", json!(["longer"]))
        .await;
    assert_contains_all(&length_error.message, &["\"longer\"", "more parts"]);
}

#[tokio::test]
async fn a_result_that_is_not_serializable_as_json_is_an_error_that_keeps_the_writes() {
    let host = TestHost::start().await;
    let error = host
        .call_expecting_error("Store/a/put_and_return_grid", json!([]))
        .await;
    assert_eq!(error.code, ErrorCode::MethodError);
    assert_contains_all(&error.message, &["JSON", "key must be a string"]);
    assert_eq!(host.query_integer("SELECT count(*) FROM keys"), 1);
}

#[tokio::test]
async fn deleting_keys_while_listing_them_needs_no_read_per_key() {
    let host = TestHost::start().await;
    host.call("Store/a/fill", json!([0, 1000, 100])).await;
    host.hibernate_all().await;
    let read_count = host.backend.get_read_count();
    host.call_without_arguments("Store/a/delete_listed").await;
    assert!(host.backend.get_read_count() - read_count < 10);
    assert_eq!(host.query_integer("SELECT count(*) FROM objects"), 0);
}

#[tokio::test]
async fn an_object_that_writes_faster_than_the_disk_gets_backpressure() {
    let host = TestHost::start().await;
    let commits = host.backend.hold_commits();
    let fills: Vec<_> = (0..4)
        .map(|index| host.start_call("Store/a/fill", json!([index, 1, 10 << 20])))
        .collect();
    commits.wait_until_reached().await;
    // Calls that are still queued after 30 s are rejected.
    host.advance_clock(0).await;
    host.advance_clock(30_000).await;
    drop(commits);
    let codes = futures::future::join_all(fills)
        .await
        .into_iter()
        .map(|fill| Some(fill.err()?.code));
    assert!(
        codes
            .collect::<Vec<_>>()
            .ends_with(&[Some(ErrorCode::Overloaded); 2])
    );
}

#[tokio::test]
async fn a_failed_transaction_rolls_back_its_keys_its_alarm_and_nested_transactions() {
    let host = TestHost::start().await;
    host.call("Store/a/put", json!(["before", 1])).await;
    host.call(
        "Store/a/nest_transactions",
        json!([[true, true, false, true]]),
    )
    .await;
    let host = host.restart_after(0).await;
    assert_eq!(
        host.call_without_arguments("Store/a/list_keys").await,
        json!(["2", "3", "before"])
    );
    assert_eq!(
        host.call_without_arguments("Store/a/has_alarm").await,
        false
    );
}

#[tokio::test]
async fn delete_all_is_atomic_and_its_space_is_reclaimed_across_a_restart() {
    let host = TestHost::start().await;
    host.call("Store/a/fill", json!([0, 3000, 10_000])).await;
    host.call("Store/other/fill", json!([0, 10, 10_000])).await;
    let initial_page_count = host.count_data_pages();
    host.call("Store/a/delete_all", json!([{"after": 1}])).await;
    assert_eq!(
        host.call_without_arguments("Store/a/list_keys").await,
        json!(["after"])
    );

    let host = host.restart_after(0).await;
    poll_until(async || host.query_integer("SELECT count(*) FROM discarded") == 0).await;
    assert_eq!(host.query_integer("SELECT count(*) FROM large_values"), 10);
    assert!(host.count_data_pages() < initial_page_count / 4);
    assert_eq!(
        host.call_without_arguments("Store/a/list_keys").await,
        json!(["after"])
    );
    assert_eq!(
        host.call_without_arguments("Store/other/count_keys").await,
        10
    );
}

#[tokio::test]
async fn sizes_up_to_each_limit_are_accepted_and_one_byte_more_is_a_recoverable_error() {
    const MIB: usize = 1 << 20;
    let host = TestHost::start().await;
    host.call("Store/a/put", json!(["k".repeat(2048), 1])).await;
    // A CBOR string of this length has a five-byte header.
    host.call("Store/a/fill", json!([0, 1, 16 * MIB - 5])).await;
    for (path, arguments, expected_message) in [
        (
            "Store/a/put_many",
            create_entries(&["fits", &"k".repeat(2049)]),
            "a key is 2.0 KiB",
        ),
        ("Store/a/get", json!(["k".repeat(2049)]), "a key is 2.0 KiB"),
        (
            "Store/a/fill",
            json!([0, 1, 16 * MIB - 4]),
            "a value is 16.0 MiB",
        ),
        (
            "Store/a/get_many",
            json!([vec!["0000000000"; 9]]),
            "`memory` limit",
        ),
    ] {
        let error = host.call_expecting_error(path, arguments).await;
        assert_eq!(error.code, ErrorCode::MethodError);
        assert_contains_all(&error.message, &[expected_message]);
    }
    let host = host.restart_after(0).await;
    assert_eq!(
        host.call_without_arguments("Store/a/count_keys").await,
        2,
        "a rejected batch must store nothing"
    );
    assert_eq!(
        host.call("Store/a/get_length", json!(["0000000000"])).await,
        16 * MIB - 5
    );

    let reply_error = host
        .call_expecting_error("Probe/a/create_text", json!([32 * MIB - 1]))
        .await;
    assert_eq!(reply_error.code, ErrorCode::TooLarge);
    assert_contains_all(&reply_error.message, &["a reply is 32.0 MiB"]);
}

#[tokio::test]
async fn exceeding_the_quota_is_a_recoverable_error_and_overwrites_and_deletes_still_work() {
    let host = TestHost::with_class_settings("limits.storage = '100 KB'").await;
    host.call("Store/a/fill", json!([0, 9, 10_000])).await;
    host.hibernate_all().await;
    let error = host
        .call_expecting_error("Store/a/fill", json!([9, 1, 10_000]))
        .await;
    assert_eq!(error.code, ErrorCode::MethodError);
    assert_contains_all(&error.message, &["`storage` limit is 100000 bytes"]);
    host.call("Store/a/fill", json!([0, 9, 10_001])).await;
    host.call("Store/a/delete", json!(["0000000000"])).await;
    host.call("Store/a/fill", json!([9, 1, 10_000])).await;
}
