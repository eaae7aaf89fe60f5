//! Errors, resets and failed commits.

use dormouse::ErrorCode;
use futures::FutureExt;
use serde_json::json;

use crate::harness::{START_TIME_MS, TestHost, assert_contains_all, yield_to_other_tasks};

#[tokio::test]
async fn a_method_that_returns_an_error_keeps_its_writes_and_its_instance() {
    let host = TestHost::start().await;
    host.call_without_arguments("Probe/a/calls").await;
    let error = host
        .call_expecting_error("Probe/a/add_then_fail", json!([]))
        .await;
    assert_eq!(error.code, ErrorCode::MethodError);
    assert_eq!(error.message, "refused");
    assert_eq!(host.call_without_arguments("Probe/a/calls").await, 2);
    assert_eq!(
        host.restart_after(0)
            .await
            .call_without_arguments("Probe/a/get")
            .await,
        1
    );
}

#[tokio::test]
async fn a_panic_loses_only_its_own_turn_even_with_earlier_ones_uncommitted() {
    let host = TestHost::start().await;
    host.call_without_arguments("Probe/a/calls").await;
    host.call_without_arguments("Probe/other/calls").await;
    let commits = host.backend.hold_commits();
    let earlier_call = host.start_call("Probe/a/add", json!([10]));
    let in_flight = host.start_call("Probe/a/racy_add", json!([60_000]));
    let panicking_call = host.start_call("Probe/a/add_then_panic", json!([]));
    let queued_calls = [
        host.start_call("Probe/a/get", json!([])),
        host.start_call("Probe/a/calls", json!([])),
    ];
    yield_to_other_tasks().await;
    assert!(
        panicking_call.clone().now_or_never().is_none(),
        "an error reply must also wait for the output gate"
    );
    drop(commits);

    assert_eq!(earlier_call.await.unwrap(), 10);
    for call in [panicking_call, in_flight] {
        let error = call.await.unwrap_err();
        assert_eq!(error.code, ErrorCode::Reset);
        assert!(!error.retryable);
        assert_contains_all(&error.message, &["probe.rs:", "boom"]);
    }
    assert_eq!(
        futures::future::try_join_all(queued_calls).await.unwrap(),
        [10, 1]
    );
    assert_eq!(host.call_without_arguments("Probe/other/calls").await, 2);
    assert_eq!(
        host.restart_after(0)
            .await
            .call_without_arguments("Probe/a/get")
            .await,
        10
    );
}

#[tokio::test]
async fn a_panic_keeps_the_earlier_turns_of_its_own_call() {
    let host = TestHost::start().await;
    assert_eq!(
        host.call_expecting_error("Probe/a/add_sleep_panic", json!([0]))
            .await
            .code,
        ErrorCode::Reset
    );
    assert_eq!(host.call_without_arguments("Probe/a/get").await, 1);
}

#[tokio::test]
async fn a_spinning_guest_shares_its_thread_and_is_stopped_at_its_cpu_limit() {
    let host = TestHost::with_class_settings("limits.cpu = '2s'").await;
    host.call_without_arguments("Probe/a/calls").await;
    let spinning_call = host.start_call("Probe/a/spin", json!([]));
    assert_eq!(host.call("Probe/other/add", json!([1])).await, 1);
    assert!(spinning_call.clone().now_or_never().is_none());

    let error = spinning_call.await.unwrap_err();
    assert_eq!(error.code, ErrorCode::OutOfTime);
    assert_contains_all(&error.message, &["`cpu` limit of 2s"]);
    assert_eq!(host.call_without_arguments("Probe/a/calls").await, 1);
}

#[tokio::test]
async fn running_out_of_memory_or_stack_resets_the_object() {
    let host = TestHost::start().await;
    assert_eq!(host.call("Probe/a/allocate", json!([100])).await, 100);
    let error = host
        .call_expecting_error("Probe/a/allocate", json!([128]))
        .await;
    assert_eq!(error.code, ErrorCode::Reset);
    assert_contains_all(&error.message, &["`memory` limit of 128.0 MiB"]);

    let error = host
        .call_expecting_error("Probe/a/recurse", json!([10_000_000]))
        .await;
    assert_contains_all(&error.message, &["call stack is 4.0 MiB"]);
    assert_eq!(host.call("Probe/a/recurse", json!([100])).await, 100);
}

#[tokio::test]
async fn a_section_or_call_that_exceeds_its_time_limit_resets_the_object() {
    let host = TestHost::start().await;
    for (method, limit_ms, expected_message) in [
        ("exclusive_add", 30_000, "`exclusive` limit of 30s"),
        ("racy_add", 900_000, "`wall_time` limit of 15m"),
    ] {
        host.call_without_arguments("Probe/a/calls").await;
        let call = host.start_call(&format!("Probe/a/{method}"), json!([limit_ms + 1]));
        host.advance_clock(limit_ms - 1).await;
        assert!(call.clone().now_or_never().is_none());
        host.advance_clock(1).await;
        let error = call.await.unwrap_err();
        assert_eq!(error.code, ErrorCode::OutOfTime);
        assert_contains_all(&error.message, &[expected_message]);
        assert_eq!(host.call_without_arguments("Probe/a/calls").await, 1);
    }
}

#[tokio::test]
async fn a_failed_commit_resets_its_objects_and_drops_their_later_turns() {
    for was_written in [false, true] {
        let host = TestHost::start().await;
        host.call_without_arguments("Probe/a/calls").await;
        host.call_without_arguments("Probe/other/calls").await;
        if was_written {
            host.backend.fail_after_commit();
        } else {
            host.backend.fail_before_commit();
        }
        let commits = host.backend.hold_commits();
        let first_write = host.start_call("Probe/a/add", json!([1]));
        commits.wait_until_reached().await;
        let later_write = host.start_call("Probe/a/add", json!([10]));
        let read_only = host.start_call("Probe/a/get", json!([]));
        let in_flight = host.start_call("Probe/a/racy_add", json!([60_000]));
        let next_batch = host.start_call("Probe/other/add", json!([5]));
        yield_to_other_tasks().await;
        drop(commits);

        for call in [first_write, later_write, read_only, in_flight] {
            let error = call.await.unwrap_err();
            assert_eq!(error.code, ErrorCode::StorageUnavailable);
            assert!(!error.retryable);
        }
        assert_eq!(next_batch.await.unwrap(), 5);
        assert_eq!(host.call_without_arguments("Probe/other/calls").await, 2);
        assert_eq!(host.call_without_arguments("Probe/a/calls").await, 1);
        assert_eq!(
            host.call_without_arguments("Probe/a/get").await,
            i64::from(was_written)
        );
        assert_eq!(
            host.restart_after(0)
                .await
                .call_without_arguments("Probe/a/get")
                .await,
            i64::from(was_written)
        );
    }
}

#[tokio::test]
async fn a_failed_read_is_never_treated_as_a_missing_key() {
    let host = TestHost::start().await;
    host.call_without_arguments("Probe/a/write_padding").await;
    host.call("Probe/a/add", json!([7])).await;
    host.hibernate_all().await;

    host.backend.fail_reads(true);
    let load_error = host.call_expecting_error("Probe/a/add", json!([1])).await;
    assert_eq!(load_error.code, ErrorCode::StorageUnavailable);
    assert!(load_error.retryable);
    host.backend.fail_reads(false);
    host.call_without_arguments("Probe/a/calls").await;
    host.backend.fail_reads(true);
    assert_eq!(
        host.call_expecting_error("Probe/a/add", json!([1]))
            .await
            .code,
        ErrorCode::StorageUnavailable
    );

    host.backend.fail_reads(false);
    assert_eq!(host.call_without_arguments("Probe/a/get").await, 7);
}

#[tokio::test]
async fn callers_get_the_error_of_a_constructor_until_it_succeeds() {
    for (panics, code, expected_message) in [
        (false, ErrorCode::ConstructorError, "not yet"),
        (true, ErrorCode::Reset, "broken constructor"),
    ] {
        let host = TestHost::start().await;
        host.call(
            "Timed/a/break_constructor",
            json!([START_TIME_MS + 60_000, panics]),
        )
        .await;
        host.hibernate_all().await;
        for call in [(); 3].map(|()| host.start_call("Timed/a/get_alarm", json!([]))) {
            let error = call.await.unwrap_err();
            assert_eq!(error.code, code);
            assert!(error.retryable);
            assert_contains_all(&error.message, &[expected_message]);
        }
        host.advance_clock(50_000).await;
        assert_eq!(
            host.call_without_arguments("Timed/a/get_alarm").await,
            json!(null)
        );
    }
}

#[tokio::test]
async fn shutdown_completes_calls_within_the_drain_timeout_and_interrupts_the_others() {
    let host = TestHost::start().await;
    let fast_call = host.start_call("Probe/a/racy_add", json!([1000]));
    let slow_call = host.start_call("Probe/b/racy_add", json!([60_000]));
    host.call_without_arguments("Probe/a/get").await;
    host.call_without_arguments("Probe/b/get").await;

    let shutdown = tokio::spawn(host.host.shutdown());
    yield_to_other_tasks().await;
    host.clock.advance(std::time::Duration::from_secs(1));
    assert_eq!(fast_call.await.unwrap(), 1);
    assert!(!shutdown.is_finished());
    host.clock.advance(std::time::Duration::from_secs(29));
    let error = slow_call.await.unwrap_err();
    assert_eq!(error.code, ErrorCode::Interrupted);
    assert!(!error.retryable);
    shutdown.await.unwrap().unwrap();
}
