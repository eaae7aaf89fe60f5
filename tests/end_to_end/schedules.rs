//! Named schedules.

use serde_json::{Value, json};

use crate::harness::{Dormouse, PROBE, START_TIME_MS, TestHost, assert_contains_all, poll_until};

const HOUR_MS: u64 = 3_600_000;

async fn set_schedule(host: &TestHost, name: &str, rule: Value) {
    host.call("Peer/a/set_schedule", json!([name, rule])).await;
}

async fn assert_runs(host: &TestHost, expected: &[&str]) {
    assert_eq!(
        host.call_without_arguments("Peer/a/list_entries").await,
        json!(expected)
    );
}

#[tokio::test]
async fn setting_a_schedule_again_keeps_its_due_time_and_missed_runs_coalesce() {
    let host = TestHost::start().await;
    for _ in 0..2 {
        set_schedule(&host, "tick", json!({"every": HOUR_MS})).await;
        set_schedule(&host, "once", json!({"after": 2 * HOUR_MS})).await;
        host.advance_clock(HOUR_MS / 2 - 1).await;
    }
    assert_runs(&host, &[]).await;
    host.advance_clock(2).await;
    assert_runs(&host, &["tick #1"]).await;

    let host = host.restart_after(10 * HOUR_MS + 5).await;
    host.wait_for_query_result(
        "SELECT max(due) FROM alarms",
        (START_TIME_MS + 12 * HOUR_MS) as i64,
    )
    .await;
    assert_runs(&host, &["tick #1", "once #1", "tick #1"]).await;
    assert_eq!(
        host.call_without_arguments("Peer/a/list_schedules").await,
        json!([["tick", START_TIME_MS + 12 * HOUR_MS]])
    );
    set_schedule(&host, "tick", json!({"every": 5})).await;
    assert_eq!(
        host.call_without_arguments("Peer/a/list_schedules").await,
        json!([["tick", START_TIME_MS + 11 * HOUR_MS + 10]])
    );
    set_schedule(&host, "tick", Value::Null).await;
    assert_eq!(host.query_integer("SELECT count(*) FROM alarms"), 0);
}

#[tokio::test]
async fn cron_follows_its_time_zone_across_a_daylight_saving_transition() {
    // The clock starts at 08:00 UTC on 15 January 2027. Paris is UTC+1, and UTC+2 from 28 March.
    let host = TestHost::start().await;
    set_schedule(
        &host,
        "ten",
        json!({"cron": " 0 10 * * * ", "zone": "Europe/Paris"}),
    )
    .await;
    assert_eq!(
        host.call_without_arguments("Peer/a/list_schedules").await[0][1],
        START_TIME_MS + HOUR_MS
    );
    host.hibernate_all().await;
    host.advance_clock((71 * 24 + 2) * HOUR_MS).await;
    host.wait_for_query_result(
        "SELECT due FROM alarms",
        (START_TIME_MS + 72 * 24 * HOUR_MS) as i64,
    )
    .await;
    assert_runs(&host, &["ten #1"]).await;
}

#[tokio::test]
async fn a_failing_schedule_is_retried_and_a_slow_one_blocks_no_other() {
    let host = TestHost::start().await;
    set_schedule(&host, "panic", json!({"every": HOUR_MS})).await;
    set_schedule(&host, "sleep", json!({"after": HOUR_MS + 5000})).await;
    set_schedule(&host, "quick", json!({"after": HOUR_MS + 5001})).await;
    host.advance_clock(HOUR_MS).await;
    host.wait_for_query_result("SELECT max(failures) FROM alarms", 1)
        .await;
    host.call_without_arguments("Peer/a/disable_panics").await;
    host.advance_clock(5001).await;
    assert_runs(&host, &["panic #2", "sleep #1", "quick #1"]).await;
    host.advance_clock(1000).await;
    poll_until(async || {
        host.call_without_arguments("Peer/a/list_schedules").await
            == json!([["panic", START_TIME_MS + 2 * HOUR_MS]])
    })
    .await;
}

#[tokio::test]
async fn an_invalid_schedule_is_an_error_that_names_the_cause() {
    let host = TestHost::start().await;
    for (name, rule, expected_message) in [
        (
            "a",
            json!({"cron": "61 * * * *", "zone": "UTC"}),
            "not a cron expression",
        ),
        (
            "a",
            json!({"cron": "", "zone": "UTC"}),
            "not a cron expression",
        ),
        (
            "a",
            json!({"cron": "0 0 30 2 *", "zone": "UTC"}),
            "matches no future time",
        ),
        (
            "a",
            json!({"cron": "* * * * *", "zone": "Mars/Olympus"}),
            "not a time zone",
        ),
        ("a", json!({"every": 0}), "zero"),
        ("", json!({"every": 1}), "needs a name"),
    ] {
        let error = host
            .call_expecting_error("Peer/a/set_schedule", json!([name, rule]))
            .await;
        assert_contains_all(
            error.data.unwrap().get(),
            &["bad_schedule", expected_message],
        );
    }
    assert_eq!(host.backend.get_commit_count(), 0);
}

#[test]
fn schedules_are_exported_and_imported() {
    let dormouse = Dormouse::new();
    let set_output = dormouse.call(
        PROBE,
        &["Peer", "a", "set_schedule", "tick", r#"{"every": 9000000}"#],
    );
    assert_contains_all(&set_output.stderr, &["the schedule \"tick\" pending"]);
    dormouse
        .run_objects_command("export", &["Peer", "a", "a.db"])
        .expect_success();
    dormouse
        .run_objects_command("import", &["Peer", "b", "a.db"])
        .expect_success();
    let [original, imported] =
        ["a", "b"].map(|name| dormouse.call(PROBE, &["Peer", name, "list_schedules"]));
    assert_eq!(original.expect_success(), imported.expect_success());
}

#[tokio::test]
async fn cron_accepts_a_start_with_a_step_and_wraparound_ranges() {
    // The clock starts at 08:00 UTC on Friday, 15 January 2027.
    let host = TestHost::start().await;
    for (expression, expected_hours) in [
        ("0 0/5 * * *", 2),
        ("0 22-2 * * *", 14),
        ("0 7 * * FRI-MON", 23),
        ("0 7 * * sat-tue/2", 23),
        ("0 7 * * 7-1", 47),
        ("0 0 16 NOV-FEB *", 16),
        ("0 0 30-1 * *", 14 * 24 + 16),
    ] {
        set_schedule(&host, "next", json!({"cron": expression, "zone": "UTC"})).await;
        assert_eq!(
            host.call_without_arguments("Peer/a/list_schedules").await[0][1],
            START_TIME_MS + expected_hours * HOUR_MS,
            "{expression}"
        );
    }
    set_schedule(&host, "next", json!({"cron": "0/5 * * * *", "zone": "UTC"})).await;
    assert_eq!(
        host.call_without_arguments("Peer/a/list_schedules").await[0][1],
        START_TIME_MS + HOUR_MS / 12
    );
}
