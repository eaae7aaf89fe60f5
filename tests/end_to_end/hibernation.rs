//! When objects hibernate, and their state after waking.

use dormouse::ErrorCode;
use futures::FutureExt;
use futures::future::try_join_all;
use serde_json::json;

use crate::harness::{TestHost, assert_contains_all, poll_until};

#[tokio::test]
async fn after_ten_idle_seconds_memory_is_reset_and_storage_is_intact() {
    let host = TestHost::start().await;
    host.call("Probe/a/add", json!([5])).await;
    for expected_count in 1..=3 {
        assert_eq!(
            host.call_without_arguments("Probe/a/calls").await,
            expected_count
        );
        host.advance_clock(9_999).await;
    }
    host.advance_clock(1).await;
    host.wait_until_hibernated().await;
    assert_eq!(host.call_without_arguments("Probe/a/calls").await, 1);
    assert_eq!(host.call_without_arguments("Probe/a/get").await, 5);
}

#[tokio::test]
async fn the_idle_timeout_is_configurable_per_class() {
    let host = TestHost::with_class_settings("hibernate_after = '1m'").await;
    host.call_without_arguments("Probe/a/calls").await;
    host.advance_clock(59_999).await;
    assert_eq!(host.call_without_arguments("Probe/a/calls").await, 2);
    host.advance_clock(60_000).await;
    assert_eq!(host.call_without_arguments("Probe/a/calls").await, 1);
}

#[tokio::test]
async fn a_sleep_keeps_the_object_awake() {
    let host = TestHost::start().await;
    let sleeping_call = host.start_call("Probe/a/racy_add", json!([60_000]));
    host.call_without_arguments("Probe/a/calls").await;
    host.advance_clock(60_000).await;
    sleeping_call.await.unwrap();
    assert_eq!(host.call_without_arguments("Probe/a/calls").await, 2);
}

#[tokio::test]
async fn an_object_that_hibernates_with_a_pending_commit_reads_its_own_writes() {
    let host = TestHost::start().await;
    host.call_without_arguments("Probe/a/calls").await;
    let commits = host.backend.hold_commits();
    let first_write = host.start_call("Probe/a/add", json!([1]));
    host.advance_clock(10_000).await;
    let later_calls = [
        host.start_call("Probe/a/calls", json!([])),
        host.start_call("Probe/a/add", json!([1])),
    ];
    host.advance_clock(0).await;
    drop(commits);
    assert_eq!(first_write.await.unwrap(), 1);
    assert_eq!(try_join_all(later_calls).await.unwrap(), [1, 2]);
}

#[tokio::test]
async fn no_event_is_admitted_before_an_async_constructor_completes() {
    let host = TestHost::start().await;
    host.call("Timed/a/set_constructor_delay", json!([500]))
        .await;
    host.hibernate_all().await;
    let read_count = host.backend.get_read_count();
    let call = host.start_call("Timed/a/get_alarm", json!([]));
    poll_until(async || host.backend.get_read_count() > read_count).await;
    host.advance_clock(499).await;
    assert!(call.clone().now_or_never().is_none());
    host.advance_clock(1).await;
    call.await.unwrap();
}

#[tokio::test]
async fn at_max_awake_the_least_recently_used_object_hibernates() {
    let host = TestHost::start_with("", |host| host.max_awake(3)).await;
    for name in ["a", "b", "c", "a", "d"] {
        host.call_without_arguments(&format!("Probe/{name}/calls"))
            .await;
        host.advance_clock(1).await;
    }
    for (name, expected_count) in [("a", 3), ("c", 2), ("d", 2), ("b", 1)] {
        assert_eq!(
            host.call_without_arguments(&format!("Probe/{name}/calls"))
                .await,
            expected_count,
            "{name}"
        );
    }
}

#[tokio::test]
async fn more_objects_than_max_awake_are_all_served() {
    let host = TestHost::start_with("", |host| host.max_awake(4)).await;
    let add_to_all = || {
        try_join_all(
            (0..200).map(|index| host.start_call(&format!("Probe/{index}/add"), json!([1]))),
        )
    };
    assert_eq!(add_to_all().await.unwrap(), [1; 200]);
    assert_eq!(add_to_all().await.unwrap(), [2; 200]);
}

#[tokio::test]
async fn a_wake_is_rejected_when_every_awake_object_is_busy() {
    let host = TestHost::start_with("", |host| host.max_awake(1)).await;
    let busy_call = host.start_call("Probe/a/racy_add", json!([1000]));
    host.call_without_arguments("Probe/a/get").await;
    let error = host.call_expecting_error("Probe/b/add", json!([1])).await;
    assert_eq!(error.code, ErrorCode::Overloaded);
    assert!(error.retryable);
    assert_contains_all(&error.message, &["limit of 1 awake"]);
    host.advance_clock(1000).await;
    busy_call.await.unwrap();
    assert_eq!(host.call("Probe/b/add", json!([1])).await, 1);
}

#[tokio::test]
async fn under_memory_pressure_only_idle_objects_hibernate_early() {
    let host = TestHost::start_with("", |host| host.max_memory(1 << 20)).await;
    let busy_call = host.start_call("Probe/busy/racy_add", json!([2000]));
    host.call_without_arguments("Probe/busy/calls").await;
    host.call_without_arguments("Probe/idle/calls").await;
    host.advance_clock(1000).await;
    assert_eq!(host.host.awake_objects(), 1);
    assert_eq!(host.call_without_arguments("Probe/busy/calls").await, 2);
    host.advance_clock(1000).await;
    busy_call.await.unwrap();
}

#[tokio::test]
async fn an_object_that_never_writes_stores_nothing_and_waits_for_no_commit() {
    let host = TestHost::start().await;
    let _commits = host.backend.hold_commits();
    host.call_without_arguments("Probe/a/get").await;
    host.call("Store/a/delete", json!(["missing"])).await;
    host.call_without_arguments("Store/a/delete_all").await;
    host.call_expecting_error("Store/a/nest_transactions", json!([[false]]))
        .await;
    host.hibernate_all().await;
    assert_eq!(host.backend.get_commit_count(), 0);
    assert_eq!(host.query_integer("SELECT count(*) FROM objects"), 0);
}
