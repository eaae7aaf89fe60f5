//! Alarm delivery and retries.

use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::harness::{START_TIME_MS, TestHost, poll_until};

/// Starts a host and sets the alarm of `Timed/a` for `START_TIME_MS + delay_ms`. The alarm handler
/// runs `actions`.
async fn start_host_with_alarm(delay_ms: u64, actions: Value) -> TestHost {
    let host = TestHost::start().await;
    host.call("Timed/a/set_at", json!([START_TIME_MS + delay_ms, actions]))
        .await;
    host
}

/// Returns the value of `field` for each recorded run of the alarm handler.
async fn list_run_values(host: &TestHost, field: &str) -> Vec<Value> {
    let runs = host.call_without_arguments("Timed/a/list_runs").await;
    runs.as_array()
        .unwrap()
        .iter()
        .map(|run| run[field].clone())
        .collect()
}

/// Waits until the stored alarm has failed `failure_count` times, and returns its next due time. It
/// polls the data file, because a call would wake the object.
async fn wait_for_failures(host: &TestHost, failure_count: i64) -> u64 {
    poll_until(async || host.query_integer("SELECT failures FROM alarms") == failure_count).await;
    host.query_integer("SELECT due FROM alarms") as u64
}

async fn wait_until_alarm_deleted(host: &TestHost) {
    poll_until(async || host.query_integer("SELECT count(*) FROM alarms") == 0).await;
}

#[tokio::test]
async fn an_alarm_fires_once_and_never_before_its_due_time() {
    let host = start_host_with_alarm(5000, json!([])).await;
    host.advance_clock(4999).await;
    assert_eq!(
        host.call_without_arguments("Timed/a/get_alarm").await,
        START_TIME_MS + 5000
    );
    assert!(list_run_values(&host, "started_at").await.is_empty());
    host.advance_clock(1).await;
    wait_until_alarm_deleted(&host).await;
    host.advance_clock(100_000).await;
    let expected_run = json!({"attempt": 1, "scheduled": START_TIME_MS + 5000, "started_at": START_TIME_MS + 5000, "pending_alarm": null, "name": "a"});
    assert_eq!(
        host.call_without_arguments("Timed/a/list_runs").await,
        json!([expected_run])
    );
}

#[tokio::test]
async fn set_replaces_an_alarm_delete_removes_it_and_a_past_time_fires_immediately() {
    let host = start_host_with_alarm(1000, json!([])).await;
    host.call("Timed/a/set_at", json!([START_TIME_MS + 2000]))
        .await;
    host.advance_clock(1500).await;
    host.call_without_arguments("Timed/a/delete").await;
    host.advance_clock(1500).await;
    host.call("Timed/a/set_at", json!([0])).await;
    assert_eq!(
        list_run_values(&host, "scheduled").await,
        [START_TIME_MS + 3000]
    );
}

#[tokio::test]
async fn an_alarm_allows_hibernation_and_wakes_its_object_with_the_object_name() {
    let host = start_host_with_alarm(60_000, json!([])).await;
    host.hibernate_all().await;
    host.advance_clock(50_000).await;
    wait_until_alarm_deleted(&host).await;
    assert_eq!(list_run_values(&host, "name").await, ["a"]);
}

#[tokio::test]
async fn an_earlier_alarm_fires_although_a_later_one_was_scheduled_first() {
    let host = start_host_with_alarm(3_600_000, json!([])).await;
    host.hibernate_all().await;
    host.call("Probe/sooner/add_in", json!([20_000])).await;
    host.hibernate_all().await;
    host.advance_clock(10_000).await;
    poll_until(async || host.query_integer("SELECT count(*) FROM alarms") == 1).await;
}

#[tokio::test]
async fn after_downtime_every_overdue_alarm_runs_once_without_a_request() {
    let host = TestHost::start().await;
    let call_all =
        |method: &str, arguments: Value, host: &TestHost| {
            try_join_all((0..300).map(|index| {
                host.start_call(&format!("Probe/{index}/{method}"), arguments.clone())
            }))
        };
    call_all("add_in", json!([1000]), &host).await.unwrap();
    let host = host.restart_after(86_400_000).await;
    wait_until_alarm_deleted(&host).await;
    assert_eq!(call_all("get", json!([]), &host).await.unwrap(), [1; 300]);
}

#[tokio::test]
async fn alarm_failures_of_every_kind_are_retried_with_exponential_backoff() {
    for kind in ["fail_before", "panic_before", "constructor"] {
        let host = match kind {
            "constructor" => start_host_with_alarm(20_000, json!([])).await,
            _ => start_host_with_alarm(20_000, json!([{kind: 5}])).await,
        };
        if kind == "constructor" {
            // Four retry delays total 30 to 37.5 s, and three total at most 17.5 s.
            host.call(
                "Timed/a/break_constructor",
                json!([START_TIME_MS + 50_000, false]),
            )
            .await;
        }
        host.hibernate_all().await;
        host.advance_clock(10_000).await;
        let mut now = START_TIME_MS + 20_000;
        for failure_count in 1..=4 {
            let due = wait_for_failures(&host, failure_count).await;
            let backoff_ms = 1000 << failure_count;
            assert!(
                (backoff_ms..=backoff_ms * 5 / 4).contains(&(due - now)),
                "{kind}: the retry delay is {} ms",
                due - now
            );
            host.advance_clock(due - now).await;
            now = due;
        }
        wait_until_alarm_deleted(&host).await;
        assert_eq!(
            list_run_values(&host, "attempt").await.last(),
            Some(&json!(5)),
            "{kind}"
        );
        assert_eq!(
            list_run_values(&host, "scheduled").await.last(),
            Some(&json!(START_TIME_MS + 20_000))
        );
    }
}

#[tokio::test]
async fn an_alarm_is_retried_indefinitely_and_its_attempt_count_survives_a_restart() {
    let mut host = start_host_with_alarm(0, json!([{"fail_before": 21}])).await;
    for failure_count in 1..=20 {
        wait_for_failures(&host, failure_count).await;
        if failure_count == 10 {
            host = host.restart_after(3_600_000).await;
        } else {
            host.advance_clock(3_600_000).await;
        }
    }
    wait_until_alarm_deleted(&host).await;
    assert_eq!(
        list_run_values(&host, "attempt").await,
        (1..=21).map(|attempt| json!(attempt)).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn an_alarm_is_deleted_in_the_commit_of_the_last_turn_of_its_handler() {
    let host = start_host_with_alarm(0, json!([{"sleep": 100}])).await;
    assert_eq!(list_run_values(&host, "attempt").await, [1]);
    assert_eq!(
        host.call_without_arguments("Timed/a/get_alarm").await,
        json!(null),
        "calls must see no alarm while the handler runs"
    );
    assert_eq!(host.query_integer("SELECT count(*) FROM alarms"), 1);
    host.advance_clock(100).await;
    wait_until_alarm_deleted(&host).await;
}

#[tokio::test]
async fn an_alarm_change_by_the_handler_persists_even_if_the_handler_then_fails() {
    for (action, expected_alarm) in [
        (json!({"set_in": 50_000}), json!(START_TIME_MS + 50_000)),
        (json!("delete"), json!(null)),
        (json!("delete_all"), json!(null)),
    ] {
        for last_action in ["fail_before", "panic_before", "sleep"] {
            let host =
                start_host_with_alarm(0, json!([action, {"sleep": 1}, {last_action: 9}])).await;
            host.advance_clock(1).await;
            host.advance_clock(9).await;
            assert_eq!(
                host.call_without_arguments("Timed/a/get_alarm").await,
                expected_alarm,
                "{action} then {last_action}"
            );
            assert_eq!(
                host.query_integer("SELECT count(*) FROM alarms WHERE failures > 0"),
                0
            );
        }
    }
}

#[tokio::test]
async fn an_alarm_set_during_the_handler_fires_after_the_handler_returns() {
    let host = start_host_with_alarm(0, json!([{"sleep": 100}, {"fail_before": 9}])).await;
    host.call("Timed/a/set_at", json!([0])).await;
    host.advance_clock(99).await;
    assert_eq!(list_run_values(&host, "started_at").await, [START_TIME_MS]);
    host.advance_clock(1).await;
    assert_eq!(
        list_run_values(&host, "started_at").await,
        [START_TIME_MS, START_TIME_MS + 100]
    );
    assert_eq!(list_run_values(&host, "attempt").await, [1, 1]);
}

#[tokio::test]
async fn an_alarm_run_whose_commit_fails_is_retried_as_the_next_attempt() {
    let host = start_host_with_alarm(1000, json!([])).await;
    host.backend.fail_before_commit();
    let read_count = host.backend.get_read_count();
    host.advance_clock(1000).await;
    poll_until(async || host.backend.get_read_count() > read_count).await;
    host.advance_clock(1999).await;
    assert!(list_run_values(&host, "attempt").await.is_empty());
    host.advance_clock(501).await;
    wait_until_alarm_deleted(&host).await;
    assert_eq!(list_run_values(&host, "attempt").await, [2]);
}

#[tokio::test]
async fn an_alarm_is_retried_after_its_object_fails_to_load() {
    let host = start_host_with_alarm(20_000, json!([])).await;
    host.hibernate_all().await;
    host.backend.fail_reads(true);
    let read_count = host.backend.get_read_count();
    host.advance_clock(10_000).await;
    poll_until(async || host.backend.get_read_count() > read_count).await;
    host.wait_until_hibernated().await;
    host.backend.fail_reads(false);
    host.advance_clock(2000).await;
    wait_until_alarm_deleted(&host).await;
}

#[tokio::test]
async fn an_alarm_without_a_handler_or_with_an_out_of_range_time_is_rejected() {
    let host = TestHost::start().await;
    let get_error_kind = async |path, arguments| {
        let data = host
            .call_expecting_error(path, arguments)
            .await
            .data
            .unwrap();
        serde_json::from_str::<Value>(data.get()).unwrap()["kind"].clone()
    };
    assert_eq!(
        get_error_kind("Types/a/set_alarm", json!([])).await,
        "no_handler"
    );
    assert_eq!(
        get_error_kind("Probe/a/add_in", json!([u64::MAX])).await,
        "too_large"
    );
}
