//! Admin commands that inspect and repair objects without running guest code.

use serde_json::{Value, json};

use crate::harness::{
    Dormouse, PROBE, ROOT_AUTHORIZATION, START_TIME_MS, TestHost, VERSION_ONE, assert_contains_all,
    poll_until, wait_until,
};

#[test]
fn an_object_with_a_failing_constructor_is_repairable_with_the_host_running_or_stopped() {
    for is_running in [true, false] {
        let dormouse = Dormouse::new();
        let server = dormouse.serve(PROBE);
        server.call("Timed/a/set_at", &format!("[{}]", START_TIME_MS * 2));
        server.call(
            "Timed/a/break_constructor",
            &format!("[{}, true]", START_TIME_MS * 2),
        );
        dormouse
            .run_admin(&["objects", "evict", "Timed", "a"])
            .expect_success();
        assert_eq!(server.post("Timed/a/get_alarm", "").0, 500);
        let _server = is_running.then_some(server);

        let run_command = |subcommand, arguments: &[&str]| {
            dormouse.run_admin(&[&["objects", subcommand, "Timed", "a"], arguments].concat())
        };
        assert_eq!(
            run_command("get", &["broken"]).expect_success(),
            format!("[{},true]", START_TIME_MS * 2)
        );
        run_command("get", &["nothing"]).assert_fails_with(&["no key \"nothing\""]);
        run_command("put", &["note", "hello"]).assert_fails_with(&["not JSON"]);
        run_command("put", &["\u{1b}[2J", r#"{"a\u009b": {"$bytes": "00"}}"#]).expect_success();
        for output in [
            run_command("keys", &[]),
            run_command("keys", &["--json"]),
            run_command("get", &["\u{1b}[2J"]),
        ] {
            assert!(
                output.expect_success().contains("$bytes")
                    && !output.stdout.contains(['\u{1b}', '\u{9b}'])
            );
        }
        assert_eq!(
            dormouse.run_admin_json(&["objects", "show", "Timed", "a"])["alarms"][0]["due"],
            START_TIME_MS * 2
        );
        run_command("delete", &["--key", "broken"]).expect_success();
        assert_eq!(
            dormouse
                .run_admin(&["call", "Timed", "a", "get_alarm"])
                .expect_success(),
            (START_TIME_MS * 2).to_string()
        );
        run_command("delete", &[]).assert_fails_with(&["--yes"]);
        run_command("delete", &["--yes"]).expect_success();
        assert_eq!(
            dormouse.run_admin_json(&["objects", "list", "Timed"]),
            json!([])
        );
    }
}

#[test]
fn a_repair_runs_no_alarm_and_needs_no_sources() {
    let dormouse = Dormouse::new();
    dormouse.serve(PROBE).call("Probe/a/add_in", "[3600000]");
    dormouse.query_integer("UPDATE alarms SET due = 1 RETURNING due");
    dormouse.write_file("dormouse.toml", "this is no manifest");
    dormouse
        .run_admin(&["objects", "put", "Probe", "a", "count", "-5"])
        .expect_success();
    assert_eq!(
        dormouse
            .run_admin(&["objects", "get", "Probe", "a", "count"])
            .expect_success(),
        "-5"
    );
    assert_eq!(dormouse.query_integer("SELECT due FROM alarms"), 1);
}

#[test]
fn a_listing_is_paginated_by_name_and_wakes_no_object() {
    let dormouse = Dormouse::new();
    drop(dormouse.serve(VERSION_ONE));
    dormouse.insert_objects("VersionedCounter", 250);
    let server = dormouse.serve_with(&[]);
    server.call("VersionedCounter/0000102/get_version", "");
    let list_objects = |options: &[&str]| {
        dormouse
            .run_admin_json(&[&["objects", "list", "VersionedCounter"], options].concat())
            .as_array()
            .unwrap()
            .clone()
    };
    let list_names = |options: &[&str]| {
        Value::from_iter(
            list_objects(options)
                .iter()
                .map(|object| object["name"].clone()),
        )
    };
    assert_eq!(
        list_names(&["--prefix", "000010", "--after", "0000107"]),
        json!(["0000108", "0000109"])
    );
    assert_eq!(
        list_names(&["--prefix", "000025", "--after", "0"]),
        json!(["0000250"])
    );
    assert_eq!(
        list_names(&["--prefix", "000010", "--after", "1"]),
        json!([])
    );
    let awake_objects = Value::from_iter(
        list_objects(&["--limit", "1000"])
            .into_iter()
            .filter(|object| object["awake"] == true),
    );
    assert_eq!(
        awake_objects,
        json!([{"name": "0000102", "bytes": 38, "schema_version": null, "next_alarm": START_TIME_MS * 2, "awake": true}])
    );
    assert_contains_all(
        &dormouse
            .run_admin(&["objects", "list", "VersionedCounter"])
            .stderr,
        &["--after \"0000100\""],
    );
}

#[tokio::test]
async fn a_failing_alarm_is_listed_and_can_be_retried_or_discarded() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let list_failing_alarms = async || {
        client
            .send_request("GET /admin/alarms", &[ROOT_AUTHORIZATION])
            .await
            .parse_json()
    };
    let post = async |action: &str| {
        client
            .send_request(
                &format!("POST /admin/objects/Timed/a/{action}"),
                &[ROOT_AUTHORIZATION],
            )
            .await
            .status
    };
    host.call(
        "Timed/a/set_at",
        json!([START_TIME_MS, [{"fail_before": 99}]]),
    )
    .await;
    poll_until(async || list_failing_alarms().await[0]["failures"] == 1).await;
    assert_contains_all(
        &list_failing_alarms().await.to_string(),
        &["Timed", "failing"],
    );
    assert_eq!(post("retry-alarm").await, 200);
    poll_until(async || list_failing_alarms().await[0]["failures"] == 2).await;
    assert_eq!(
        [
            post("discard-alarm?schedule=other").await,
            post("discard-alarm").await
        ],
        [404, 200]
    );
    assert_eq!(list_failing_alarms().await, json!([]));
    assert_eq!(
        host.call_without_arguments("Timed/a/get_alarm").await,
        Value::Null
    );
}

#[test]
fn failed_and_parked_sends_are_listed_and_can_be_retried_or_discarded() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    let sends = json!([[
        [["Peer", "b", "run_action"], ["fail"]],
        [["Peer", "c", "missing"], []],
        [["Peer", "c", "append_entry"], ["held"]]
    ]]);
    server.call("Peer/a/send", &sends.to_string());
    wait_until(|| {
        dormouse
            .run_admin_json(&["sends", "list"])
            .as_array()
            .unwrap()
            .len()
            == 2
    });
    let listed_sends = dormouse.run_admin_json(&["sends", "list"]);
    assert_contains_all(
        dormouse.run_admin(&["sends", "list"]).expect_success(),
        &["failed", "run_action [\"fail\"]", "told to", "parked"],
    );
    let [failed_id, parked_id] = [0, 1].map(|index| listed_sends[index]["id"].to_string());
    dormouse
        .run_admin(&["sends", "retry", &parked_id])
        .assert_fails_with(&["no Peer method \"missing\""]);
    dormouse
        .run_admin(&["sends", "discard", &parked_id])
        .expect_success();
    dormouse
        .run_admin(&["sends", "discard", &parked_id])
        .assert_fails_with(&["no failed or parked send"]);
    dormouse
        .run_admin(&["sends", "retry", &failed_id])
        .expect_success();
    wait_until(|| server.call("Peer/b/list_entries", "") == json!(["fail", "fail"]));
    wait_until(|| server.call("Peer/c/list_entries", "") == json!(["held"]));
}
