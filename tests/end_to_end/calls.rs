//! Calls between objects, and concurrent tasks within an object.

use dormouse::ErrorCode;
use futures::FutureExt;
use serde_json::{Value, json};

use crate::harness::{
    COUNTER, Dormouse, PROBE, PendingReply, TestHost, assert_contains_all, build_app,
    yield_to_other_tasks,
};

/// Makes `Peer/a` call `path`, which has the form `Class/name/method`.
fn call_via_peer(
    host: &TestHost,
    path: &str,
    arguments: Value,
    timeout_ms: Option<u64>,
) -> PendingReply {
    let target = Vec::from_iter(path.split('/'));
    host.start_call("Peer/a/call", json!([target, arguments, timeout_ms]))
}

#[tokio::test]
async fn two_classes_call_each_other_with_typed_results_and_errors() {
    let host = TestHost::start().await;
    assert_eq!(
        host.call_without_arguments("Peer/a/call_with_callback")
            .await,
        1
    );
    assert_eq!(
        host.call_without_arguments("Peer/a/list_entries").await,
        json!(["back"])
    );
    host.call("Probe/b/add", json!([7])).await;
    assert_eq!(host.call("Probe/a/relay", json!(["b"])).await, 7);
    assert_eq!(host.call("Probe/b/relay", json!(["b"])).await, 7);
    let expected = "(Ok(2), Err(Method(Odd(5)))) (Ok(Ok(2)), Ok(Err(Odd(5))))";
    assert_eq!(
        host.call_without_arguments("Peer/a/format_halve_results")
            .await,
        expected
    );
}

#[tokio::test]
async fn unawaited_calls_wait_for_the_commit_and_then_start_in_order() {
    let host = TestHost::start().await;
    let commits = host.backend.hold_commits();
    let replies = host.start_call("Peer/a/append_many", json!(["b", 1000]));
    commits.wait_until_reached().await;
    assert_eq!(
        host.call_without_arguments("Peer/b/list_entries").await,
        json!([])
    );
    drop(commits);
    assert_eq!(replies.await.unwrap(), json!(Vec::from_iter(1..=1000)));
    assert_eq!(
        host.call_without_arguments("Peer/b/list_entries").await,
        json!(Vec::from_iter((0..1000).map(|index| index.to_string())))
    );
}

#[tokio::test]
async fn a_call_is_not_delivered_if_the_preceding_commit_fails() {
    let host = TestHost::start().await;
    host.backend.fail_before_commit();
    assert_eq!(
        host.call_expecting_error("Peer/a/append_many", json!(["b", 1]))
            .await
            .code,
        ErrorCode::StorageUnavailable
    );
    assert_eq!(
        host.call_without_arguments("Peer/b/list_entries").await,
        json!([])
    );
}

#[tokio::test]
async fn an_exclusive_section_defers_the_reply_to_an_earlier_call_but_not_to_its_own() {
    let host = TestHost::start().await;
    host.call_without_arguments("Probe/other/get").await;
    host.call_without_arguments("Peer/a/list_entries").await;
    let reply = host.start_call("Peer/a/call_concurrently_with_section", json!([]));
    host.advance_clock(100).await;
    reply.await.unwrap();
    assert_eq!(
        host.call_without_arguments("Peer/a/list_entries").await,
        json!(["section", "reply"])
    );
}

#[tokio::test]
async fn each_call_keeps_its_own_caller_across_an_await() {
    let host = TestHost::start().await;
    host.call("Peer/a/get_caller", json!([0])).await;
    host.call("Peer/b/get_caller", json!([0])).await;
    let object_reply = call_via_peer(&host, "Peer/b/get_caller", json!([20]), None);
    let root_reply = host.start_call("Peer/b/get_caller", json!([10]));
    host.advance_clock(20).await;
    let object_caller = json!([["Peer", "a"], false, null]);
    let root_caller = json!([null, true, null]);
    assert_eq!(
        object_reply.await.unwrap(),
        json!([object_caller, object_caller])
    );
    assert_eq!(root_reply.await.unwrap(), json!([root_caller, root_caller]));
}

#[tokio::test]
async fn a_failed_call_returns_a_typed_error_with_a_retryable_flag() {
    let host = TestHost::with_class_settings("limits.mailbox = 1").await;
    for (path, arguments, kind, expected_message) in [
        ("Prob/b/get", json!([]), "unknown_class", "`Probe`"),
        ("Probe/b/gte", json!(null), "unknown_method", "`get`"),
        ("Probe/b/add", json!({"by": "x"}), "bad_arguments", "`by`"),
        (
            "Probe/b/add_then_fail",
            json!([]),
            "method_error",
            "refused",
        ),
        ("Probe/b/add_then_panic", json!([]), "reset", "boom"),
        (
            "Peer/b/call_recursively",
            json!([]),
            "method_error",
            "nested in one another is 64",
        ),
    ] {
        let error = call_via_peer(&host, path, arguments, None).await.unwrap();
        assert_eq!(error["kind"], json!(kind), "{error}");
        assert_eq!(error["retryable"], json!(false), "{error}");
        assert_contains_all(&error.to_string(), &[expected_message]);
    }

    host.call_without_arguments("Probe/b/get").await;
    let slow_call = call_via_peer(&host, "Probe/b/exclusive_add", json!([500]), Some(100));
    host.advance_clock(100).await;
    assert_eq!(slow_call.await.unwrap()["kind"], "timed_out");
    let queued_call = host.start_call("Probe/b/get", json!([]));
    let rejection = call_via_peer(&host, "Probe/b/get", json!([]), None)
        .await
        .unwrap();
    assert_eq!(rejection["kind"], json!("overloaded"));
    assert_eq!(rejection["retryable"], json!(true));
    host.advance_clock(400).await;
    assert_eq!(
        queued_call.await.unwrap(),
        2,
        "the timed-out call must run to completion"
    );
}

#[tokio::test]
async fn sequential_calls_do_not_count_toward_the_nesting_limit() {
    TestHost::start()
        .await
        .call("Peer/a/run_callback_rounds", json!([100]))
        .await;
}

#[tokio::test]
async fn a_background_task_outlives_its_reply_and_keeps_the_object_awake() {
    let host = TestHost::start().await;
    host.call("Peer/a/add_later", json!([60_000])).await;
    host.advance_clock(59_000).await;
    assert_eq!(host.host.awake_objects(), 1);
    host.advance_clock(1000).await;
    host.hibernate_all().await;
    assert_eq!(host.call("Peer/a/append_entry", json!([""])).await, 2);
}

#[tokio::test]
async fn a_channel_and_a_mutex_work_between_calls() {
    let host = TestHost::start().await;
    let waiting_call = host.start_call("Peer/a/wait", json!([]));
    host.call("Peer/a/notify", json!(["hello"])).await;
    assert_eq!(waiting_call.await.unwrap(), "hello");

    let [first, second] = [(); 2].map(|()| host.start_call("Peer/a/add_with_lock", json!([10])));
    host.advance_clock(10).await;
    host.advance_clock(10).await;
    assert_eq!(first.await.unwrap(), json!(1));
    assert_eq!(second.await.unwrap(), json!(2));
}

#[tokio::test]
async fn during_shutdown_an_in_flight_call_can_wake_the_objects_it_calls() {
    let host = TestHost::start().await;
    let commits = host.backend.hold_commits();
    let reply = host.start_call("Peer/a/append_many", json!(["b", 1]));
    commits.wait_until_reached().await;
    let mut shutdown = Box::pin(host.host.shutdown());
    assert!((&mut shutdown).now_or_never().is_none());
    yield_to_other_tasks().await;
    drop(commits);
    assert_eq!(reply.await.unwrap(), json!([1]));
    shutdown.await.unwrap();
}

#[tokio::test]
async fn a_class_of_another_app_is_callable_only_if_its_manifest_lists_the_caller() {
    let dormouse = Dormouse::new();
    let deploy_counter = |manifest: &str| {
        let app = dormouse::App::load(build_app(COUNTER))
            .unwrap()
            .with_manifest(manifest)
            .unwrap();
        dormouse::Host::builder(dormouse.directory().join("data"))
            .app(app)
            .start()
    };
    let add = || {
        dormouse.call(
            PROBE,
            &["Peer", "a", "call", r#"["Counter","c","add"]"#, "[1]"],
        )
    };
    deploy_counter("name = 'counter'\n[classes.Counter]")
        .await
        .unwrap()
        .shutdown()
        .await
        .unwrap();
    assert_contains_all(
        add().expect_success(),
        &["forbidden", "callers = [\\\"probe\\\"]"],
    );
    let send_output = dormouse.call(
        PROBE,
        &["Peer", "a", "send", r#"[[["Counter","c","add"],[5]]]"#],
    );
    assert_contains_all(&send_output.stderr, &["is parked", "callers"]);
    deploy_counter("name = 'counter'\n[classes.Counter]\ncallers = ['probe']")
        .await
        .unwrap()
        .shutdown()
        .await
        .unwrap();
    assert_eq!(add().expect_success(), "1");
}
