//! Logs and metrics.

use serde_json::{Value, json};

use crate::harness::{
    Dormouse, HttpClient, ROOT_AUTHORIZATION, TestHost, VERSION_ONE, assert_contains_all,
    poll_until,
};

#[tokio::test(flavor = "multi_thread")]
async fn logs_are_filtered_by_object_and_a_request_id_propagates_through_calls() {
    let dormouse = Dormouse::new().env("DORMOUSE_LOG_FORMAT", "json");
    dormouse
        .run_admin(&["logs"])
        .assert_fails_with(&["no host is running"]);
    let server = dormouse.serve(VERSION_ONE);
    let mut log_stream = server
        .create_client()
        .start_request(
            "GET /admin/logs?follow=true&name=a%0Ab",
            &[ROOT_AUTHORIZATION],
        )
        .await;
    log_stream.read_until("\r\n\r\n").await;
    for name in ["c", "a%0Ab"] {
        server.call(
            &format!("VersionedCounter/{name}/sleep_then_get_version"),
            "[1]",
        );
    }
    assert_contains_all(
        &log_stream.read_until("}\n").await,
        &[r#""message":"asking""#, r#""name":"a\nb""#],
    );

    let output = dormouse.run_admin(&["logs", "VersionedCounter", "--no-follow", "--json"]);
    let lines: Vec<Value> = output
        .expect_success()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    assert_eq!(
        Value::from_iter(lines.iter().map(|line| line["name"].clone())),
        json!(["c", "other", "a\nb", "other"])
    );
    let request_ids: Vec<_> = lines
        .iter()
        .map(|line| line["request"].as_str().unwrap())
        .collect();
    assert!(
        request_ids[0] == request_ids[1]
            && request_ids[1] != request_ids[2]
            && request_ids[2] == request_ids[3]
    );
    assert_eq!(
        dormouse
            .run_admin(&["logs", "VersionedCounter", "a\nb", "--no-follow"])
            .expect_success()
            .lines()
            .count(),
        1
    );
    assert!(
        server
            .get_log()
            .lines()
            .all(|line| line.parse::<Value>().is_ok())
    );
}

async fn get_metric(client: &HttpClient, name: &str) -> f64 {
    let metrics = client
        .send_request("GET /metrics", &[ROOT_AUTHORIZATION])
        .await
        .body;
    let prefix = format!("dormouse_{name} ");
    let value = metrics.lines().find_map(|line| line.strip_prefix(&prefix));
    value
        .unwrap_or_else(|| panic!("{name} is not in:\n{metrics}"))
        .parse()
        .unwrap()
}

#[tokio::test]
async fn metrics_count_events_and_an_idle_object_accrues_no_memory_time() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let get_probe_metric =
        async |name: &str| get_metric(&client, &format!("{name}{{class=\"Probe\"}}")).await;
    let _socket = client.open_socket("/fetch/Probe/a/").await;
    host.call("Probe/a/add_in", json!([1000])).await;
    host.call_expecting_error("Probe/a/add_then_fail", json!([]))
        .await;
    host.advance_clock(3000).await;
    poll_until(async || host.call_without_arguments("Probe/a/get").await == 2).await;
    assert_eq!(
        get_metric(
            &client,
            r#"errors_total{class="Probe",code="method_error"}"#
        )
        .await,
        1.0
    );
    assert_eq!(
        get_probe_metric("calls_total").await,
        get_probe_metric("call_seconds_count").await
    );
    assert!(
        get_probe_metric("calls_total").await >= 4.0
            && get_metric(&client, "commit_objects_count").await >= 3.0
    );
    for (name, expected) in [
        ("alarm_lag_seconds_sum", 2.0),
        ("sockets", 1.0),
        ("awake_objects", 1.0),
        ("stored_objects", 1.0),
        ("stored_bytes", 38.0),
        ("awake_gb_seconds_total", 0.0),
    ] {
        assert_eq!(get_probe_metric(name).await, expected, "{name}");
    }

    let calls = [
        host.start_call("Probe/a/exclusive_add", json!([5000])),
        host.start_call("Probe/a/get", json!([])),
    ];
    poll_until(async || get_probe_metric("mailbox_events").await == 1.0).await;
    host.advance_clock(5000).await;
    futures::future::try_join_all(calls).await.unwrap();
    let megabytes = get_probe_metric("awake_gb_seconds_total").await * 1000.0 / 5.0;
    assert!((0.5..4.0).contains(&megabytes), "{megabytes}");
}
