//! The input gate and the output gate.

use dormouse::ErrorCode;
use futures::FutureExt;
use futures::future::try_join_all;
use serde_json::json;

use crate::harness::{
    PendingReply, TestHost, assert_contains_all, poll_until, yield_to_other_tasks,
};

fn is_ready(reply: &PendingReply) -> bool {
    reply.clone().now_or_never().is_some()
}

/// Starts a host on which `Probe/a` is awake and must read the backend for every uncached key.
async fn start_host_with_large_object() -> TestHost {
    let host = TestHost::start().await;
    host.call_without_arguments("Probe/a/write_padding").await;
    host.hibernate_all().await;
    host.call_without_arguments("Probe/a/get").await;
    host
}

#[tokio::test]
async fn calls_start_in_submission_order() {
    let host = TestHost::start().await;
    let replies =
        try_join_all((0..1000).map(|_| host.start_call("Probe/a/calls", json!([])))).await;
    assert_eq!(
        replies.unwrap(),
        (1..=1000).map(|count| json!(count)).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn no_event_enters_while_a_read_is_pending() {
    let host = start_host_with_large_object().await;
    host.call_without_arguments("Probe/other/calls").await;
    let timer = host.start_call("Probe/a/push_trace_after", json!([10, "timer"]));
    host.call("Probe/a/add_in", json!([10])).await;

    let reads = host.backend.hold_reads();
    let read = host.start_call("Probe/a/read_with_trace", json!(["unseen"]));
    reads.wait_until_reached().await;
    let commit_count = host.backend.get_commit_count();
    let call = host.start_call("Probe/a/push_trace", json!(["call"]));
    host.advance_clock(20).await;

    assert_eq!(
        host.call_without_arguments("Probe/other/calls").await,
        2,
        "other objects must not be blocked"
    );
    assert!(![&read, &timer, &call].into_iter().any(is_ready));
    assert_eq!(
        host.backend.get_commit_count(),
        commit_count,
        "the alarm must not have run"
    );

    drop(reads);
    try_join_all([read, timer, call]).await.unwrap();
    let trace = host.call("Probe/a/push_trace", json!(["end"])).await;
    assert_eq!(trace, json!(["read", "done", "call", "timer", "end"]));
    assert_eq!(host.call_without_arguments("Probe/a/get").await, 1);
}

#[tokio::test]
async fn no_reply_is_released_before_the_commit_although_later_turns_run() {
    let host = start_host_with_large_object().await;
    let commits = host.backend.hold_commits();
    let write = host.start_call("Probe/a/add", json!([1]));
    commits.wait_until_reached().await;
    let read_only = host.start_call("Probe/a/get", json!([]));
    let in_memory = host.start_call("Probe/a/calls", json!([]));
    let invalid_call = host.start_call("Probe/a/add", json!(["one"]));

    // The last call reads the backend, which proves that all earlier calls have run.
    let read_count = host.backend.get_read_count();
    let last_call = host.start_call("Probe/a/read_with_trace", json!(["unseen"]));
    poll_until(async || host.backend.get_read_count() > read_count).await;
    assert_eq!(
        host.call_without_arguments("Probe/other/get").await,
        0,
        "an object without pending writes must not be blocked"
    );
    assert!(
        ![&write, &read_only, &in_memory, &invalid_call, &last_call]
            .into_iter()
            .any(is_ready)
    );

    drop(commits);
    assert_eq!(
        try_join_all([write, read_only, in_memory]).await.unwrap(),
        [1, 1, 1]
    );
    assert_eq!(
        invalid_call.await.unwrap_err().code,
        ErrorCode::BadArguments
    );
}

#[tokio::test]
async fn a_reply_waits_for_neither_later_writes_nor_the_running_turn() {
    let host = start_host_with_large_object().await;
    let commits = host.backend.hold_commits();
    let reads = host.backend.hold_reads();
    let write = host.start_call("Probe/a/add", json!([1]));
    let blocked_read = host.start_call("Probe/a/read_with_trace", json!(["unseen"]));
    reads.wait_until_reached().await;
    drop(commits);
    assert_eq!(write.await.unwrap(), 1);
    assert!(!is_ready(&blocked_read));
}

#[tokio::test]
async fn the_turns_of_all_objects_share_one_commit() {
    let host = TestHost::start().await;
    let names: Vec<_> = (0..20).map(|index| format!("Probe/{index}")).collect();
    try_join_all(
        names
            .iter()
            .map(|name| host.start_call(&format!("{name}/get"), json!([]))),
    )
    .await
    .unwrap();

    let commits = host.backend.hold_commits();
    let mut writes = vec![host.start_call("Probe/0/add", json!([1]))];
    commits.wait_until_reached().await;
    writes.extend(
        (0..5)
            .flat_map(|_| &names)
            .map(|name| host.start_call(&format!("{name}/add"), json!([1]))),
    );
    yield_to_other_tasks().await;
    drop(commits);
    try_join_all(writes).await.unwrap();
    assert_eq!(host.backend.get_commit_count(), 2);
    assert_eq!(host.query_integer("SELECT count(*) FROM keys"), 20);
}

#[tokio::test]
async fn calls_interleave_at_a_sleep_and_lose_updates() {
    let host = TestHost::start().await;
    let adds: Vec<_> = (0..50)
        .map(|_| host.start_call("Probe/a/racy_add", json!([20])))
        .collect();
    assert_eq!(
        host.call_without_arguments("Probe/a/get").await,
        0,
        "a call must be admitted while the 50 other calls sleep"
    );
    host.advance_clock(19).await;
    assert!(!adds.iter().any(is_ready));
    host.advance_clock(1).await;
    assert_eq!(try_join_all(adds).await.unwrap(), [1; 50]);
}

#[tokio::test]
async fn exclusive_sections_lose_no_update() {
    let host = TestHost::start().await;
    host.call_without_arguments("Probe/a/get").await;
    let adds: Vec<_> = (0..50)
        .map(|_| host.start_call("Probe/a/exclusive_add", json!([20])))
        .collect();
    for _ in 0..50 {
        host.advance_clock(20).await;
    }
    assert_eq!(
        try_join_all(adds).await.unwrap(),
        (1..=50).map(|count| json!(count)).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn an_exclusive_section_defers_completions_that_started_outside_it() {
    let host = TestHost::start().await;
    let earlier_call = host.start_call("Probe/a/push_trace_after", json!([5, "earlier"]));
    host.call_without_arguments("Probe/a/get").await;
    let section = host.start_call("Probe/a/run_section_with_concurrent_sleep", json!([]));
    host.advance_clock(99).await;
    assert!(!is_ready(&earlier_call));
    host.advance_clock(1).await;
    try_join_all([earlier_call, section]).await.unwrap();
    assert_eq!(
        host.call("Probe/a/push_trace", json!([""])).await,
        json!(["section", "earlier", "beside", ""])
    );
}

#[tokio::test]
async fn exclusive_sections_nest_and_sibling_sections_run_serially() {
    let host = TestHost::start().await;
    host.call_without_arguments("Probe/a/get").await;
    let nested_call = host.start_call("Probe/a/run_nested_sections", json!([]));
    let later_call = host.start_call("Probe/a/push_trace", json!(["later"]));
    host.advance_clock(100).await;
    host.advance_clock(99).await;
    assert!(
        !is_ready(&nested_call),
        "the second section must start its sleep only after the first ends"
    );
    host.advance_clock(1).await;
    assert_eq!(
        later_call.await.unwrap(),
        json!(["first", "second", "outer", "later"])
    );
}

#[tokio::test]
async fn dropping_a_section_ends_it_and_cancels_its_sleep() {
    let host = TestHost::start().await;
    host.call_without_arguments("Probe/a/cancel_section").await;
    assert_eq!(host.call_without_arguments("Probe/a/calls").await, 1);
    host.hibernate_all().await;
}

#[tokio::test]
async fn a_caller_disconnect_does_not_cancel_the_call() {
    let host = TestHost::start().await;
    drop(host.start_call("Probe/a/racy_add", json!([20])));
    host.call_without_arguments("Probe/a/get").await;
    host.advance_clock(20).await;
    assert_eq!(host.call_without_arguments("Probe/a/get").await, 1);
}

#[tokio::test]
async fn a_full_mailbox_rejects_immediately_and_queued_calls_time_out_after_30_seconds() {
    let host = TestHost::with_class_settings("limits.mailbox = 2").await;
    let reads = host.backend.hold_reads();
    let queued_calls = [(); 2].map(|()| host.start_call("Probe/a/add", json!([1])));
    let overflow_error = host.call_expecting_error("Probe/a/add", json!([1])).await;
    assert_eq!(overflow_error.code, ErrorCode::Overloaded);
    assert!(overflow_error.retryable);
    assert_contains_all(&overflow_error.message, &["`mailbox` limit of 2"]);

    host.advance_clock(29_999).await;
    assert!(!queued_calls.iter().any(is_ready));
    host.advance_clock(1).await;
    for call in queued_calls {
        let timeout_error = call.await.unwrap_err();
        assert_eq!(timeout_error.code, ErrorCode::Overloaded);
        assert!(timeout_error.retryable);
    }
    drop(reads);
    assert_eq!(
        host.call_without_arguments("Probe/a/get").await,
        0,
        "a rejected call must never run"
    );
}
