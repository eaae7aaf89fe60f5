//! Calls with an idempotency key.

use dormouse::{CallError, ErrorCode};
use serde_json::{Value, json};

use crate::harness::{Dormouse, PROBE, TestHost, yield_to_other_tasks};

/// Queues a call to `method` of `Peer/a` with the idempotency key `key`.
fn call_with_key(
    host: &TestHost,
    key: &str,
    method: &str,
    argument: Value,
) -> impl Future<Output = Result<String, CallError>> + use<> {
    let arguments = json!([argument]).to_string();
    let reply = host
        .host
        .call_once(key, "Peer", "a", method, arguments.into());
    async {
        reply
            .await
            .map(|json| String::from_utf8(json.into()).unwrap())
    }
}

#[tokio::test]
async fn a_retry_gets_the_stored_reply_for_24_hours_and_key_reuse_is_rejected() {
    let host = TestHost::start().await;
    let commits = host.backend.hold_commits();
    let first = call_with_key(&host, "k", "append_entry", json!("x"));
    let uncommitted_retry = call_with_key(&host, "k", "append_entry", json!("x"));
    commits.wait_until_reached().await;
    yield_to_other_tasks().await;
    drop(commits);
    assert_eq!(first.await.unwrap(), "1");
    assert_eq!(uncommitted_retry.await.unwrap(), "1");
    let original_error = call_with_key(&host, "e", "run_action", json!("fail"))
        .await
        .unwrap_err();

    let host = host.restart_after(86_399_000).await;
    assert_eq!(
        call_with_key(&host, "k", "append_entry", json!("x"))
            .await
            .unwrap(),
        "1"
    );
    let replayed_error = call_with_key(&host, "e", "run_action", json!("fail"))
        .await
        .unwrap_err();
    assert_eq!(json!(replayed_error), json!(original_error));
    for (method, argument) in [("append_entry", "y"), ("run_action", "x")] {
        assert_eq!(
            call_with_key(&host, "k", method, json!(argument))
                .await
                .unwrap_err()
                .code,
            ErrorCode::KeyReused
        );
    }
    host.advance_clock(1000).await;
    assert_eq!(
        call_with_key(&host, "k", "append_entry", json!("y"))
            .await
            .unwrap(),
        "3"
    );
    host.advance_clock(60_000).await;
    host.wait_for_query_result("SELECT count(*) FROM replies", 1)
        .await;
}

#[tokio::test]
async fn a_retry_waits_for_the_first_call_and_an_interrupted_call_never_reruns() {
    let host = TestHost::start().await;
    let [first, retry] = [(); 2].map(|()| call_with_key(&host, "k", "run_action", json!("sleep")));
    let interrupted_call = call_with_key(&host, "p", "run_action", json!("sleep, panic"));
    host.wait_for_query_result("SELECT count(*) FROM replies", 2)
        .await;
    host.advance_clock(1000).await;
    assert_eq!(first.await.unwrap(), "1");
    assert_eq!(retry.await.unwrap(), "1");
    assert_eq!(interrupted_call.await.unwrap_err().code, ErrorCode::Reset);
    host.call_without_arguments("Peer/a/disable_panics").await;
    let retry_error = call_with_key(&host, "p", "run_action", json!("sleep, panic"))
        .await
        .unwrap_err();
    assert_eq!(retry_error.code, ErrorCode::Interrupted);
    assert!(!retry_error.retryable);
    assert_eq!(
        host.call_without_arguments("Peer/a/list_entries").await,
        json!(["sleep", "sleep, panic", "sleep"])
    );
}

#[tokio::test]
async fn a_call_that_committed_nothing_can_be_retried() {
    let host = TestHost::start().await;
    assert_eq!(
        call_with_key(&host, "k", "run_action", json!("panic"))
            .await
            .unwrap_err()
            .code,
        ErrorCode::Reset
    );
    assert_eq!(
        call_with_key(&host, "k", "run_action", json!(5))
            .await
            .unwrap_err()
            .code,
        ErrorCode::BadArguments
    );
    host.call_without_arguments("Peer/a/disable_panics").await;
    host.backend.fail_before_commit();
    call_with_key(&host, "k", "run_action", json!("panic"))
        .await
        .unwrap_err();
    host.backend.fail_after_commit();
    call_with_key(&host, "k", "run_action", json!("panic"))
        .await
        .unwrap_err();
    assert_eq!(
        call_with_key(&host, "k", "run_action", json!("panic"))
            .await
            .unwrap(),
        "1"
    );
}

#[test]
fn the_idempotency_key_header_may_be_quoted_but_not_empty_or_too_long() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    let add = |key: &str, body| server.try_post_with_key("Probe/a/add", body, key).unwrap();
    assert_eq!(
        [add("k", "[1]"), add("\"k\"", "[1]\n")],
        [(200, json!(1)), (200, json!(1))]
    );
    assert_eq!(
        [
            add("k", "[2]").0,
            add("\"\"", "[1]").0,
            add(&"k".repeat(257), "[1]").0
        ],
        [409, 400, 413]
    );
}
