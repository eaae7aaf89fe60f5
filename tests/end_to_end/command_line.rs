//! `call`, `describe` and `build`, and how they share a data directory with `serve`.

use std::thread;

use serde_json::{Value, json};

use crate::harness::{CHAT, COUNTER, Dormouse, PROBE, assert_contains_all, build_app};

#[test]
fn the_readme_command_persists_chat_members() {
    let dormouse = Dormouse::new();
    let join = |user| dormouse.call(CHAT, &["ChatRoom", "lobby", "join", user]);
    assert_eq!(join("alice").expect_success(), r#"["alice"]"#);
    assert_eq!(join("bob").expect_success(), r#"["alice","bob"]"#);
    let repeated_join = join("alice");
    assert_eq!(repeated_join.expect_success(), r#"["alice","bob"]"#);
    assert_contains_all(&repeated_join.stderr, &["alarm pending"]);
}

#[tokio::test]
async fn a_chat_room_expires_by_its_alarm() {
    let data_directory = tempfile::tempdir().unwrap();
    let clock = dormouse::Clock::manual(std::time::SystemTime::now());
    let host = dormouse::Host::builder(data_directory.path())
        .app(dormouse::App::load(build_app(CHAT)).unwrap());
    let host = host
        .clock(clock.clone())
        .max_awake(4)
        .start()
        .await
        .unwrap();
    host.call("ChatRoom", "lobby", "join", r#"["alice"]"#.into())
        .await
        .unwrap();
    clock.advance(std::time::Duration::from_hours(31 * 24));
    assert_eq!(
        host.call("ChatRoom", "lobby", "join", r#"["bob"]"#.into())
            .await
            .unwrap(),
        r#"["bob"]"#
    );
}

#[test]
fn arguments_are_parsed_by_their_declared_types() {
    let dormouse = Dormouse::new();
    let _server = dormouse.serve(PROBE);
    let call = |arguments: &[&str]| dormouse.call(PROBE, &[&["Types", "a"], arguments].concat());
    for (arguments, expected) in [
        (&["echo_text", "42", "true"][..], json!(["42", "true"])),
        (&["echo_text", "null", "null"], json!(["null", null])),
        (&["echo_text", "\"quoted\"", ""], json!(["\"quoted\"", ""])),
        (
            &["echo_text", "--", "--dashes", "[1]"],
            json!(["--dashes", "[1]"]),
        ),
        (
            &[
                "echo_numbers",
                "-9223372036854775808",
                "18446744073709551615",
                "-1.5",
            ],
            json!([i64::MIN, u64::MAX, -1.5]),
        ),
        (&["echo_numbers", "+5", "007", ".5"], json!([5, 7, 0.5])),
        (
            &[
                "count_sizes",
                r#"{"item": "tea", "sizes": ["small", {"custom": 3}]}"#,
            ],
            json!(2),
        ),
        (&["echo_size", "small"], json!("small")),
        (&["echo_size", r#"{"custom": 3}"#], json!({"custom": 3})),
        (&["any", "alice"], json!("alice")),
        (&["any", "42"], json!(42)),
        (&["any", "\"42\""], json!("42")),
    ] {
        assert_eq!(
            serde_json::from_str::<Value>(call(arguments).expect_success()).unwrap(),
            expected,
            "{arguments:?}"
        );
    }
    call(&["echo_numbers", "one", "2", "3"]).assert_fails_with(&["`signed` (i64)"]);
    call(&["echo_numbers", "1,\"2\"", "3"]).assert_fails_with(&["`signed` (i64)"]);
    call(&["count_sizes", "{item: tea}"]).assert_fails_with(&["`order` (Order) must be JSON"]);
    call(&["sell", "4"]).assert_fails_with(&["only 3 left", r#"{"left":3}"#]);
}

#[test]
fn a_failed_call_exits_with_1_and_a_usage_error_with_2() {
    let dormouse = Dormouse::new();
    dormouse
        .call(COUNTER, &["counter", "a", "get"])
        .assert_fails_with(&["the nearest is `Counter`"]);
    dormouse
        .call(COUNTER, &["Counter", "a", "ad", "1"])
        .assert_fails_with(&["the nearest is `add`"]);
    dormouse
        .call(COUNTER, &["Counter", "a", "add"])
        .assert_fails_with(&["`by` (i64) is missing"]);
    assert_eq!(dormouse.call(COUNTER, &["Counter", "a"]).code, Some(2));
}

#[test]
fn concurrent_call_commands_are_serialized() {
    let dormouse = Dormouse::new();
    let add = || {
        dormouse
            .call(COUNTER, &["Counter", "a", "add", "1"])
            .expect_success()
            .to_owned()
    };
    let mut counts = thread::scope(|scope| {
        [(); 6]
            .map(|()| scope.spawn(add))
            .map(|call| call.join().unwrap())
    });
    counts.sort();
    assert_eq!(counts, ["1", "2", "3", "4", "5", "6"]);
}

#[test]
fn call_runs_the_overdue_alarm_of_its_object_first_and_wakes_no_other_object() {
    let dormouse = Dormouse::new();
    for name in ["a", "b"] {
        assert_contains_all(
            &dormouse
                .call(PROBE, &["Probe", name, "add_in", "60000"])
                .stderr,
            &["alarm pending"],
        );
    }
    let database =
        rusqlite::Connection::open(dormouse.directory().join("data/dormouse.db")).unwrap();
    database
        .execute("UPDATE alarms SET due = due - 60000", [])
        .unwrap();
    let output = dormouse.call(PROBE, &["Probe", "a", "get"]);
    assert_eq!(output.expect_success(), "1");
    assert!(!output.stderr.contains("pending"));
    assert_eq!(
        database.query_row("SELECT name FROM alarms", [], |row| row.get(0)),
        Ok(b"b".to_vec())
    );
}

#[test]
fn call_never_deploys_and_serve_serves_every_deployed_app() {
    let dormouse = Dormouse::new();
    dormouse
        .call(COUNTER, &["Counter", "a", "add", "5"])
        .expect_success();
    let server = dormouse.serve(CHAT);
    assert_eq!(server.post("Counter/a/get", "").0, 404);
    server.wait_for_log_line("`Counter` has objects, but no deployed app lists it");
    drop(server);

    drop(dormouse.serve(COUNTER));
    assert_eq!(
        dormouse
            .run(&["call", "--data", "data", "Counter", "a", "add", "1"])
            .expect_success(),
        "6"
    );
    let server = dormouse.serve_with(&[]);
    assert_eq!(server.call("Counter/a/get", ""), 6);
    assert_eq!(server.call("ChatRoom/a/join", r#"["ada"]"#), json!(["ada"]));
}

#[test]
fn call_reaches_a_running_host_by_data_directory_or_url() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    server.call("Probe/a%2F..%3F/calls", "");
    let local_output = dormouse.call(PROBE, &["Probe", "a/..?", "calls"]);
    assert_eq!(local_output.expect_success(), "2");
    assert_eq!(local_output.stderr, "");

    let url_arguments = ["call", "--url", &server.url, "Probe", "a/..?", "calls"];
    assert_eq!(Dormouse::new().run(&url_arguments).expect_success(), "3");
    Dormouse::new()
        .env("DORMOUSE_TOKEN", "wrong")
        .run(&url_arguments)
        .assert_fails_with(&["not this host's root token"]);

    let remote_client = Dormouse::new().without_token();
    remote_client.write_file(".dormouse/token", crate::harness::ROOT_TOKEN);
    remote_client
        .run(&url_arguments)
        .assert_fails_with(&["set DORMOUSE_TOKEN"]);
}

#[test]
fn a_component_is_an_app_named_after_its_class() {
    let dormouse = Dormouse::new();
    let build_output = dormouse.run(&["build", "--app", build_app(COUNTER).to_str().unwrap()]);
    std::fs::copy(
        build_output.expect_success(),
        dormouse.directory().join("any name.wasm"),
    )
    .unwrap();
    let add = || dormouse.run(&["call", "--app", "any name.wasm", "Counter", "a", "add", "1"]);
    assert_eq!(add().expect_success(), "1");

    let counter_app = build_app(COUNTER);
    let other_app_output = dormouse.run(&[
        "call",
        "--app",
        counter_app.to_str().unwrap(),
        "--data",
        ".dormouse",
        "Counter",
        "a",
        "get",
    ]);
    other_app_output.assert_fails_with(&["`Counter` belongs to the app `Counter`"]);
    assert_eq!(add().expect_success(), "2");
}

#[test]
fn describe_shows_methods_docs_and_schemas() {
    let dormouse = Dormouse::new();
    let chat_app = build_app(CHAT);
    let text_output = dormouse.run(&["describe", "--app", chat_app.to_str().unwrap()]);
    assert_contains_all(
        text_output.expect_success(),
        &[
            "ChatRoom",
            "join(user: String) -> Result<Vec<String>, Error>",
            "Adds a member",
        ],
    );
    assert!(!text_output.stdout.contains("expire"));

    let server = dormouse.serve(PROBE);
    let json_output = dormouse.run(&["describe", "--url", &server.url, "--json", "Types"]);
    let classes: Value = serde_json::from_str(json_output.expect_success()).unwrap();
    let methods = classes[0]["methods"].as_array().unwrap();
    let sell_method = methods
        .iter()
        .find(|method| method["name"] == "sell")
        .unwrap();
    assert_eq!(sell_method["parameters"][0]["schema"]["type"], "integer");
    assert_eq!(sell_method["error"]["schema"]["required"], json!(["left"]));
    assert!(!json_output.stdout.contains("compiled_out"));
}
