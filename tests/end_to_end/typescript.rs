//! Classes in TypeScript. The scenarios that also run on workerd are in `tests/typescript`.

use std::process::Command;

use serde_json::json;

use crate::harness::{
    Dormouse, PROBE, assert_contains_all, build_app, get_repository_root, load_app_with_manifest,
};

const APP: &str = "tests/typescript";

fn create_runner_with_secret() -> Dormouse {
    Dormouse::new().env("DORMOUSE_SECRET_TYPESCRIPT__KEY", "open sesame")
}

fn run_program(directory: &std::path::Path, arguments: &[&str]) {
    let mut command = Command::new(arguments[0]);
    command
        .args(&arguments[1..])
        .current_dir(directory)
        .env("DORMOUSE", env!("CARGO_BIN_EXE_dormouse"));
    assert!(command.status().unwrap().success(), "{arguments:?}");
}

#[test]
#[ignore = "needs Node and `npm ci`"]
fn scenarios_give_the_same_results_as_on_workerd() {
    let dormouse = create_runner_with_secret();
    let server = dormouse.serve(APP);
    run_program(&build_app(APP), &["node", "compare/main.mjs", &server.url]);
    server.wait_for_log_line("Uncaught Error: nobody handles this");
}

#[test]
#[ignore = "needs Node and `npm ci`"]
fn the_chat_example_passes_its_tests() {
    run_program(
        &build_app("examples/chat-ts"),
        &["node", "--test", "test/app.test.js"],
    );
}

#[test]
#[ignore = "needs Node and `npm ci`"]
fn external_arguments_are_parsed_and_validated_by_their_types() {
    let dormouse = create_runner_with_secret();
    let server = dormouse.serve(APP);
    let order = r#"{"size": "small", "due": "1970-01-01T00:00:01Z",
        "parts": [{"size": "large", "due": null, "parts": []}]}"#;
    assert_eq!(
        server.call(
            "Typed/a/describeArguments",
            &format!(r#"[{order}, 9007199254740993, [1, 2], {{"1": ["x", "x"]}}, null, [true]]"#)
        ),
        json!([1000, 9_007_199_254_740_994_u64, [2], {"1": ["x"]}, "none", [true]])
    );
    for (body, expected_message) in [
        (
            r#"[{"size": "small", "parts": [{"size": 1, "parts": []}]}]"#,
            "`order` (Order) is wrong at .parts[0].size",
        ),
        (&format!("[{order}, 1.5]"), "`id` (bigint) is wrong"),
        (&format!("[{order}, 1, [256]]"), "256 does not fit"),
        (
            &format!("\u{feff}{{\"order\": {order}}}"),
            "`id` (bigint) is missing",
        ),
        (r#"{"$cbor": "80"}"#, "is unknown"),
        ("[", "not valid JSON"),
        (&"[".repeat(100_000), "128 levels"),
    ] {
        let (status, reply) = server.post("Typed/a/describeArguments", body);
        assert_eq!(status, 400);
        assert_contains_all(
            reply["error"]["message"].as_str().unwrap(),
            &[expected_message],
        );
    }
    let arguments = json!(["1970-01-01", "http://a/", {"b": "1970-01-01T00:00:02Z"}, [0.1], {"1": null, "a": null}, []]);
    assert_eq!(
        server.call("Typed/a/convertArguments", &arguments.to_string()),
        json!([0, "a", 2000, 4, [1, "a"], []])
    );
    for (index, invalid_value) in [
        (0, json!("2021-02-31")),
        (0, json!("foo 1")),
        (1, json!("a")),
        (4, json!({"b": null})),
    ] {
        let mut arguments = arguments.clone();
        arguments[index] = invalid_value;
        assert_eq!(
            server
                .post("Typed/a/convertArguments", &arguments.to_string())
                .0,
            400,
            "{arguments}"
        );
    }
    for method in ["hidden", "callCount", "constructor", "alarm"] {
        assert_eq!(server.post(&format!("Typed/a/{method}"), "").0, 404);
    }
    assert_contains_all(
        dormouse.run_with_app(APP, &["describe"]).expect_success(),
        &[
            "Says what each argument has become.",
            "note: string | undefined",
        ],
    );
    assert_contains_all(
        dormouse
            .run_with_app(APP, &["generate", "typescript"])
            .expect_success(),
        &[
            "/** What a customer wants. */",
            r#"size: "small" | "large";"#,
            "id: bigint | number",
            "note?: ",
        ],
    );
}

#[test]
#[ignore = "needs Node and `npm ci`"]
fn errors_do_not_reset_the_object_and_unsupported_apis_are_named_in_the_error() {
    let dormouse = create_runner_with_secret();
    let server = dormouse.serve(APP);
    let (status, reply) = server.post("Typed/a/fail", r#"["error"]"#);
    assert_eq!(status, 422);
    assert_eq!(
        reply["error"]["data"],
        json!({"name": "Error", "message": "sold out"})
    );
    assert_eq!(
        server.post("Typed/a/fail", r#"["text"]"#).1["error"]["message"],
        "just text"
    );
    server.post("Typed/a/fail", r#"["type-error"]"#);
    server.wait_for_log_line("at fail (src/typed.ts:29)");
    server.call("Typed/a/leakCursors", "");
    assert_eq!(server.call("Typed/a/getCallCount", ""), 3);

    let unsupported_apis = [
        "caches",
        "generateKey",
        "formData",
        "toLocaleString",
        "eval",
        "getCurrentBookmark",
        "heartbeat",
        "addEventListener",
        "transaction",
    ];
    for api in unsupported_apis {
        let reply = server
            .post("Typed/a/useUnsupportedApi", &format!(r#"["{api}"]"#))
            .1;
        assert_contains_all(reply["error"]["message"].as_str().unwrap(), &[api]);
    }
    assert_ne!(
        server.call("Typed/b/getRandom", ""),
        server.call("Typed/c/getRandom", "")
    );
    assert_eq!(server.call("Typed/b/countRows", ""), json!({"count": 0}));
    assert_eq!(
        server.call("Typed/b/getCaller", ""),
        json!({"isRoot": true, "address": "127.0.0.1"})
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node and `npm ci`"]
async fn typescript_and_rust_classes_call_each_other_and_read_each_others_values() {
    let dormouse = create_runner_with_secret();
    let probe_app = load_app_with_manifest(PROBE, |manifest| {
        manifest.replace("[classes.Peer]", "[classes.Peer]\ncallers = ['typescript']")
    });
    let host = dormouse::Host::builder(dormouse.directory().join("data")).app(probe_app.unwrap());
    host.start().await.unwrap().shutdown().await.unwrap();
    let server = dormouse.serve(APP);
    assert_eq!(
        [
            server.call("Typed/a/halve", "[8]"),
            server.call("Typed/a/halve", "[7]")
        ],
        [json!(4), json!(["7 is odd", 7])]
    );
    assert_eq!(
        server.call("Peer/b/call", r#"[["Typed", "a", "halve"], [6]]"#),
        3
    );

    let value = json!({"integer": 1_700_000_000_000_u64, "real": 2, "list": ["é", null, 0.5]});
    server.call("Typed/a/store", &json!(["plain", value]).to_string());
    server.call("Typed/b/sendStore", r#"["a"]"#);
    crate::harness::wait_until(|| server.call("Typed/a/load", r#"["sent"]"#) == json!([1]));
    assert_eq!(
        dormouse
            .run_admin(&["objects", "get", "Typed", "a", "plain"])
            .expect_success()
            .parse::<serde_json::Value>()
            .unwrap(),
        value
    );
    server.call("Store/a/put", &json!(["plain", value]).to_string());
    dormouse
        .run_admin(&["objects", "export", "Store", "a", "file"])
        .expect_success();
    dormouse
        .run_admin(&[
            "objects",
            "import",
            "Typed",
            "copy",
            "file",
            "--schema-version=0",
        ])
        .expect_success();
    assert_eq!(server.call("Typed/copy/load", r#"["plain"]"#), value);
    let get_output = dormouse.run_admin(&["objects", "get", "Typed", "a", "plain"]);
    dormouse
        .run_admin(&[
            "objects",
            "put",
            "Store",
            "b",
            "plain",
            get_output.expect_success(),
        ])
        .expect_success();
    assert_eq!(
        server.call("Store/b/get_numeric_fields", r#"["plain"]"#),
        json!([1_700_000_000_000_u64, 2.0])
    );
}

#[test]
#[ignore = "needs Node and npm's registry"]
fn a_new_app_builds_passes_its_test_reloads_and_reports_error_locations() {
    let dormouse = Dormouse::new();
    dormouse
        .run(&["new", "app", "--lang", "ts"])
        .expect_success();
    assert_eq!(
        dormouse
            .run(&["call", "--app", "app", "Counter", "a", "add", "2"])
            .expect_success(),
        "2"
    );
    dormouse.run(&["sdk", "--app", "app"]).expect_success();
    let source = std::fs::read_to_string(
        get_repository_root().join("host/templates/typescript-app/src/index.ts"),
    )
    .unwrap();
    for (line, expected_parts) in [
        ("const = 1;", ["src/index.ts:1:", "Expected"]),
        (
            "import 'node:fs';",
            ["src/index.ts:1:", "does not offer node:fs"],
        ),
        (
            "import { RpcTarget } from 'dormouse-sdk'; new RpcTarget();",
            ["src/index.ts:1:", "RpcTarget"],
        ),
        ("crypto.randomUUID();", ["src/index.ts:1", "top level"]),
    ] {
        dormouse.write_file("app/src/index.ts", format!("{line}\n{source}"));
        dormouse
            .run(&["build", "--app", "app"])
            .assert_fails_with(&expected_parts);
    }
    dormouse.write_file(
        "app/src/index.ts",
        source.replace("class Counter", "class Renamed"),
    );
    dormouse
        .run(&["build", "--app", "app"])
        .assert_fails_with(&["`Counter`", "it exports Renamed"]);

    dormouse.write_file("app/src/index.ts", &source);
    run_program(&dormouse.directory().join("app"), &["npm", "test"]);
    let mut server = dormouse.spawn_server_without_data(&["dev", "--app", "app"]);
    server.wait_until_listening();
    dormouse.write_file(
        "app/src/index.ts",
        source.replace("return count;", "return -count;"),
    );
    crate::harness::wait_until(|| server.call("Counter/a/add", "[0]") == -2);
}
