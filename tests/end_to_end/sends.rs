//! One-way calls, which start exactly once.

use serde_json::{Value, json};

use crate::harness::{Dormouse, PROBE, TestHost, assert_contains_all, poll_until};

/// Makes the `Peer` named `sender` send each of `actions` to `Peer/b`, in one turn.
async fn send_actions(host: &TestHost, sender: &str, actions: &[&str]) {
    let sends: Vec<_> = actions
        .iter()
        .map(|action| json!([["Peer", "b", "run_action"], [action]]))
        .collect();
    host.call(&format!("Peer/{sender}/send"), json!([sends]))
        .await;
}

/// Waits until `expected_count` stored sends satisfy the SQL `condition`.
async fn wait_for_send_count(host: &TestHost, condition: &str, expected_count: i64) {
    let query = format!("SELECT count(*) FROM sends WHERE {condition}");
    host.wait_for_query_result(&query, expected_count).await;
}

async fn list_received_entries(host: &TestHost) -> Value {
    host.call_without_arguments("Peer/b/list_entries").await
}

#[tokio::test]
async fn sends_commit_with_their_turn_and_start_once_in_order_per_sender() {
    let host = TestHost::start().await;
    let commits = host.backend.hold_commits();
    let reply = host.start_call("Probe/a/send_add", json!(["b"]));
    commits.wait_until_reached().await;
    assert_eq!(host.call_without_arguments("Probe/b/get").await, 0);
    drop(commits);
    reply.await.unwrap();
    poll_until(async || host.call_without_arguments("Probe/b/get").await == 1).await;

    let create_entries =
        |sender: &str| Vec::from_iter((0..700).map(|index| format!("{sender}{index}")));
    for sender in ["x", "y"] {
        send_actions(
            &host,
            sender,
            &Vec::from_iter(create_entries(sender).iter().map(String::as_str)),
        )
        .await;
    }
    wait_for_send_count(&host, "true", 0).await;
    let entries: Vec<String> = serde_json::from_value(list_received_entries(&host).await).unwrap();
    let (from_x, from_y) = entries
        .into_iter()
        .partition::<Vec<_>, _>(|entry| entry.starts_with('x'));
    assert_eq!(from_x, create_entries("x"));
    assert_eq!(from_y, create_entries("y"));
}

#[tokio::test]
async fn a_transaction_rollback_discards_a_send_and_delete_all_does_not() {
    let host = TestHost::start().await;
    host.call_expecting_error(
        "Peer/a/send",
        json!([[[["Peer", "b", "append_entry"], ["undone"]]], true]),
    )
    .await;
    host.call("Peer/a/send_then_delete_all", json!(["b"])).await;
    wait_for_send_count(&host, "true", 0).await;
    assert_eq!(list_received_entries(&host).await, json!(["kept"]));
}

#[tokio::test]
async fn a_commit_with_an_unknown_outcome_neither_loses_nor_duplicates_a_send() {
    let host = TestHost::start().await;
    host.backend.fail_after_commit();
    host.call_expecting_error("Probe/a/send_add", json!(["b"]))
        .await;
    host.wait_until_hibernated().await;
    let commits = host.backend.hold_commits();
    host.advance_clock(2000).await;
    commits.wait_until_reached().await;
    host.backend.fail_before_commit();
    drop(commits);
    wait_for_send_count(&host, "true", 0).await;
    assert_eq!(host.call_without_arguments("Probe/b/get").await, 1);
}

#[tokio::test]
async fn a_failed_or_interrupted_send_is_recorded_and_blocks_no_later_send() {
    let host = TestHost::start().await;
    send_actions(&host, "a", &["fail", "sleep, panic", "next"]).await;
    wait_for_send_count(&host, "state = 'started'", 1).await;
    wait_for_send_count(&host, "state = 'waiting'", 0).await;
    host.advance_clock(1000).await;
    wait_for_send_count(
        &host,
        "state = 'failed' AND error LIKE '%told to%' AND length(arguments) > 7",
        2,
    )
    .await;
    let host = host.restart_after(0).await;
    assert_eq!(
        list_received_entries(&host).await,
        json!(["fail", "sleep, panic", "next"])
    );
}

#[tokio::test]
async fn a_send_that_repeatedly_resets_its_receiver_is_parked_and_blocks_only_its_sender() {
    let host = TestHost::start().await;
    send_actions(&host, "a", &["panic", "held"]).await;
    for (failure_count, backoff_ms) in [(1, 1000), (2, 2000), (3, 4000)] {
        host.wait_for_query_result("SELECT max(failures) FROM sends", failure_count)
            .await;
        host.advance_clock(backoff_ms).await;
    }
    wait_for_send_count(&host, "state = 'parked' AND failures = 4", 1).await;
    let host = host.restart_after(0).await;
    send_actions(&host, "a", &["held too"]).await;
    send_actions(&host, "c", &["free"]).await;
    wait_for_send_count(&host, "true", 3).await;
    assert_eq!(list_received_entries(&host).await, json!(["free"]));
}

#[tokio::test]
async fn a_send_that_resets_its_receiver_once_is_retried_in_order() {
    let host = TestHost::start().await;
    send_actions(&host, "a", &["panic", "after"]).await;
    wait_for_send_count(&host, "failures = 1", 1).await;
    host.call_without_arguments("Peer/b/disable_panics").await;
    host.advance_clock(1000).await;
    wait_for_send_count(&host, "true", 0).await;
    assert_eq!(
        list_received_entries(&host).await,
        json!(["panic", "after"])
    );
}

#[tokio::test]
async fn a_backlog_of_slow_sends_waits_on_disk() {
    let host = TestHost::start().await;
    send_actions(&host, "a", &["sleep"; 1200]).await;
    wait_for_send_count(&host, "state = 'started'", 1000).await;
    list_received_entries(&host).await;
    assert_eq!(
        host.query_integer("SELECT count(*) FROM sends WHERE state = 'waiting'"),
        200
    );
    host.advance_clock(1000).await;
    wait_for_send_count(&host, "state = 'started' OR state = 'waiting'", 200).await;
}

#[test]
fn call_reports_sends_interrupted_by_a_crash_and_parked_sends() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    server.call(
        "Peer/a/send",
        r#"[[[["Probe", "b", "log_then_add"], [60000]], [["Nobody", "c", "x"], []]]]"#,
    );
    server.wait_for_log_line("adding");
    server.call("Probe/b/get", "");
    drop(server);
    let output = dormouse.call(PROBE, &["Probe", "b", "get"]);
    assert_contains_all(
        &output.stderr,
        &[
            "1 sends were interrupted",
            "a send to Nobody \"c\" is parked",
        ],
    );
}

#[tokio::test]
async fn a_send_to_a_missing_class_or_method_is_parked() {
    let host = TestHost::start().await;
    let sends = json!([
        [["Nobody", "b", "x"], []],
        [["Peer", "b", "x"], []],
        [["Peer", "b", "append_entry"], ["held"]]
    ]);
    host.call("Peer/a/send", json!([sends])).await;
    assert_eq!(
        host.query_integer(
            "SELECT count(*) FROM sends WHERE state = 'parked' AND error LIKE '%nearest%'"
        ),
        2
    );
    let host = host.restart_after(0).await;
    assert_eq!(list_received_entries(&host).await, json!([]));
}

#[test]
fn the_call_command_leaves_its_sends_pending_for_the_next_call_or_host() {
    let dormouse = Dormouse::new();
    let send = || dormouse.call(PROBE, &["Probe", "a", "send_add", "b"]);
    assert_contains_all(&send().stderr, &["sends are pending for Probe \"b\""]);
    let output = dormouse.call(PROBE, &["Probe", "b", "get"]);
    assert_eq!(output.expect_success(), "1");
    assert_eq!(output.stderr, "");

    let sends = json!(vec![json!([["Probe", "b", "add"], [1]]); 600]).to_string();
    dormouse
        .call(PROBE, &["Peer", "a", "send", &sends])
        .expect_success();
    assert_eq!(
        dormouse
            .call(PROBE, &["Probe", "b", "get"])
            .expect_success(),
        "601"
    );

    dormouse
        .call(
            PROBE,
            &[
                "Peer",
                "a",
                "send",
                r#"[[["Probe","b","log_text"],["unprompted"]]]"#,
            ],
        )
        .expect_success();
    dormouse.serve(PROBE).wait_for_log_line("logged unprompted");
}
