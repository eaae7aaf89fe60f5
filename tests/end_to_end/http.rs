//! `dormouse serve` and its routes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::{
    CHAT, COUNTER, Dormouse, PROBE, ROOT_TOKEN, Server, assert_contains_all,
    raise_file_descriptor_limit,
};

/// Writes `head` and `body` verbatim to a new connection, without reading the response.
fn send_raw_request(server: &Server, head: &str, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    write!(
        stream,
        "{head}\r\nhost: test\r\nconnection: close\r\n\r\n{body}"
    )
    .unwrap();
    stream
}

fn send_call(server: &Server, path: &str, body: &str) -> TcpStream {
    let headers = format!(
        "authorization: Bearer {ROOT_TOKEN}\r\ncontent-length: {}",
        body.len()
    );
    send_raw_request(
        server,
        &format!("POST /call/{path} HTTP/1.1\r\n{headers}"),
        body,
    )
}

fn read_response(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn concurrent_joins_by_1000_users_store_1000_members() {
    _ = raise_file_descriptor_limit();

    let dormouse = Dormouse::new();
    let server = dormouse.serve(CHAT);
    let joins: Vec<_> = (0..1000)
        .map(|index| send_call(&server, "ChatRoom/lobby/join", &format!("[\"u{index}\"]")))
        .collect();
    assert!(
        joins
            .into_iter()
            .all(|join| read_response(join).starts_with("HTTP/1.1 200"))
    );

    let members = server.call("ChatRoom/lobby/join", r#"["u0"]"#);
    let mut members: Vec<u32> = members
        .as_array()
        .unwrap()
        .iter()
        .map(|user| user.as_str().unwrap()[1..].parse().unwrap())
        .collect();
    members.sort();
    assert_eq!(members, Vec::from_iter(0..1000));
}

#[test]
fn with_the_real_clock_racy_calls_lose_updates_and_exclusive_calls_do_not() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve_with(&[
        "--app",
        crate::harness::build_app(PROBE).to_str().unwrap(),
        "--threads",
        "2",
    ]);
    let run_calls_and_get_count = |method: &str| {
        let calls =
            [(); 50].map(|()| send_call(&server, &format!("Probe/{method}/{method}"), "[20]"));
        assert!(
            calls
                .into_iter()
                .all(|call| read_response(call).starts_with("HTTP/1.1 200"))
        );
        server
            .call(&format!("Probe/{method}/get"), "")
            .as_u64()
            .unwrap()
    };
    assert!(run_calls_and_get_count("racy_add") < 50);
    assert_eq!(run_calls_and_get_count("exclusive_add"), 50);
}

#[test]
fn a_call_body_is_an_array_an_object_or_empty_with_any_bom_or_whitespace() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    for body in [
        r#"["a"]"#,
        r#"["a", null]"#,
        r#"{"text": "a"}"#,
        "\u{feff}{\r\n\t\"suffix\": null,\r\n\t\"te\\u0078t\": \"a\"\r\n}\r\n",
    ] {
        assert_eq!(server.call("Types/a/echo_text", body), json!(["a", null]));
    }
    for body in ["", " \r\n", "[]", "{}"] {
        assert_eq!(server.call("Probe/a/get", body), 0);
    }
    let numbers = json!([i64::MIN, u64::MAX, 0.1 + 0.2]);
    assert_eq!(
        server.call("Types/a/echo_numbers", &numbers.to_string()),
        numbers
    );
    assert_eq!(server.call("Types/a/any", r#"{"type": [1]}"#), json!([1]));
    assert_eq!(
        server.call("Probe/a%2Fb%20%C3%A9+%00/get_identity?ignored", ""),
        json!(["Probe", "a/b é+\0"])
    );
}

#[test]
fn each_failure_has_its_status_error_code_and_a_message_that_names_the_cause() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    let long_name_path = format!("Probe/{}/get", "n".repeat(1025));
    struct Case<'a> {
        path: &'a str,
        body: &'a str,
        status: u16,
        code: &'a str,
        message: &'a str,
    }
    let cases = [
        Case {
            path: "Prob/a/get",
            body: "",
            status: 404,
            code: "unknown_class",
            message: "the nearest is `Probe`",
        },
        Case {
            path: "Probe/a/gte",
            body: "",
            status: 404,
            code: "unknown_method",
            message: "the nearest is `get`",
        },
        Case {
            path: "Probe/a/handle_alarm",
            body: "",
            status: 404,
            code: "unknown_method",
            message: "no Probe method \"handle_alarm\"",
        },
        Case {
            path: "Probe/a/b/get",
            body: "",
            status: 404,
            code: "not_found",
            message: "%2F",
        },
        Case {
            path: "Probe/%FF/get",
            body: "",
            status: 400,
            code: "bad_request",
            message: "UTF-8",
        },
        Case {
            path: "Probe/a/add",
            body: "",
            status: 400,
            code: "bad_arguments",
            message: "`by` (i64) is missing",
        },
        Case {
            path: "Probe/a/add",
            body: r#"["1"]"#,
            status: 400,
            code: "bad_arguments",
            message: "`by` (i64) is wrong",
        },
        Case {
            path: "Probe/a/add",
            body: "[1.5]",
            status: 400,
            code: "bad_arguments",
            message: "`by` (i64) is wrong",
        },
        Case {
            path: "Probe/a/add",
            body: "[1, 2]",
            status: 400,
            code: "bad_arguments",
            message: "too many arguments (2); the method takes `by`",
        },
        Case {
            path: "Probe/a/add",
            body: r#"{"bye": 1}"#,
            status: 400,
            code: "bad_arguments",
            message: "\"bye\" is unknown",
        },
        Case {
            path: "Probe/a/add",
            body: r#"{"by": 1, "by": 2}"#,
            status: 400,
            code: "bad_arguments",
            message: "given twice",
        },
        Case {
            path: "Probe/a/add",
            body: "[1,\n]",
            status: 400,
            code: "bad_arguments",
            message: "not valid JSON: trailing comma at line 2",
        },
        Case {
            path: "Probe/a/add",
            body: "[1] [2]",
            status: 400,
            code: "bad_arguments",
            message: "not valid JSON",
        },
        Case {
            path: "Probe/a/add",
            body: "1",
            status: 400,
            code: "bad_arguments",
            message: "expected a JSON array of arguments",
        },
        Case {
            path: "Types/a/count_sizes",
            body: r#"[{"item": "", "sizes": ["huge"]}]"#,
            status: 400,
            code: "bad_arguments",
            message: "`order` (Order) is wrong at sizes[0]",
        },
        Case {
            path: &long_name_path,
            body: "",
            status: 413,
            code: "too_large",
            message: "name is 1.0 KiB",
        },
        Case {
            path: "Types/a/sell",
            body: "[4]",
            status: 422,
            code: "method_error",
            message: "only 3 left",
        },
        Case {
            path: "Probe/a/add_then_panic",
            body: "",
            status: 500,
            code: "reset",
            message: "boom",
        },
    ];
    for Case {
        path,
        body,
        status,
        code,
        message,
    } in cases
    {
        let (actual_status, Value::Object(reply)) = server.post(path, body) else {
            panic!("{path}")
        };
        let error = &reply["error"];
        assert_eq!(actual_status, status, "{error}");
        assert_eq!(error["code"], json!(code), "{error}");
        assert_eq!(error["retryable"], json!(false), "{error}");
        assert_contains_all(error["message"].as_str().unwrap(), &[message]);
        assert_eq!(
            error.get("data"),
            (status == 422).then_some(&json!({"left": 3}))
        );
    }
    assert_eq!(server.call("Probe/a/get", ""), 0);
}

#[test]
fn an_oversized_body_is_rejected_before_it_is_sent() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(COUNTER);
    let head = format!(
        "POST /call/Counter/a/add HTTP/1.1\r\nauthorization: Bearer {ROOT_TOKEN}\r\ncontent-length: 33554433"
    );
    assert_contains_all(
        &read_response(send_raw_request(&server, &head, "")),
        &["HTTP/1.1 413", "arguments is 32.0 MiB"],
    );
}

#[test]
fn a_host_at_capacity_responds_with_retry_after() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve_with(&[
        "--app",
        crate::harness::build_app(PROBE).to_str().unwrap(),
        "--max-awake",
        "1",
    ]);
    let _busy_connection = send_call(&server, "Probe/a/log_then_add", "[600000]");
    server.wait_for_log_line("adding");
    assert_contains_all(
        &read_response(send_call(&server, "Probe/b/get", "")),
        &["HTTP/1.1 503", "retry-after: 1", r#""retryable":true"#],
    );
}

#[test]
fn only_the_health_check_is_public_and_the_generated_token_is_private_and_persistent() {
    let dormouse = Dormouse::new().without_token();
    let server = dormouse.serve(COUNTER);
    let token_file = dormouse.directory().join("data/token");
    let token = std::fs::read_to_string(&token_file)
        .unwrap()
        .trim()
        .to_owned();
    assert_eq!(
        token_file.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert!(!server.get_log().contains(&token));

    drop(server);
    let server = dormouse.serve(COUNTER);
    let get_status = |request: &str, authorization: &str| {
        let stream = send_raw_request(
            &server,
            &format!("{request} HTTP/1.1\r\nauthorization: {authorization}"),
            "",
        );
        BufReader::new(stream).lines().next().unwrap().unwrap()[9..12].to_owned()
    };
    assert_eq!(get_status("GET /healthz", ""), "200");
    for request in [
        "POST /call/Counter/a/get",
        "POST /call/Unknown/a/get",
        "GET /admin/classes",
        "GET /metrics",
    ] {
        for invalid_authorization in [
            "",
            "Bearer ",
            &token,
            &format!("Bearer {}", &token[1..]),
            &format!("Bearer {token}0"),
        ] {
            assert_eq!(
                get_status(request, invalid_authorization),
                "401",
                "{request} with {invalid_authorization:?}"
            );
        }
    }
    assert_eq!(
        get_status("POST /call/Counter/a/get", &format!("bearer {token}")),
        "200"
    );
    assert_eq!(
        get_status("GET /call/Counter/a/get", &format!("Bearer {token}")),
        "405"
    );
    assert_eq!(
        dormouse
            .call(COUNTER, &["Counter", "a", "add", "2"])
            .expect_success(),
        "2"
    );
}

#[test]
fn logs_and_panics_include_class_and_name_and_escape_control_characters() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    server.call("Probe/x%0Ay/log_text", r#"["one\ntwo\u001b[2J"]"#);
    server.post("Probe/x%0Ay/add_then_panic", "");
    let object_fields = r#"class=Probe name="x\ny""#;
    assert_contains_all(
        &server.wait_for_log_line("logged"),
        &["WARN", r"one\ntwo\u{1b}[2J", object_fields],
    );
    assert_contains_all(
        &server.wait_for_log_line("printed 11"),
        &["INFO", object_fields],
    );
    assert_contains_all(
        &server.wait_for_log_line("complained 11"),
        &["WARN", object_fields],
    );
    assert_contains_all(
        &server.wait_for_log_line("boom"),
        &["ERROR", "src/probe.rs:", object_fields],
    );
    assert!(!server.get_log().contains("detail"));
}

#[test]
fn an_early_rejection_reaches_a_client_that_sends_its_entire_body_first() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    let (status, reply) = server.post("Probe/a/get", &" ".repeat(33 << 20));
    assert_eq!(status, 413);
    assert_eq!(reply["error"]["code"], json!("too_large"));
}
