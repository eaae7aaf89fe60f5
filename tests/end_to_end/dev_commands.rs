//! `dormouse new`, `dev` and `completions`. `.ci/first-hour` builds and tests a new app.

use crate::harness::{
    COUNTER, Dormouse, PROBE, assert_contains_all, build_app, create_external_app, wait_until,
};

#[test]
fn new_creates_an_app_with_a_vendored_sdk_and_overwrites_nothing() {
    let dormouse = Dormouse::new();
    let read_file = |file: &str| {
        std::fs::read_to_string(dormouse.directory().join("Thé time").join(file)).unwrap()
    };
    dormouse.run(&["new", "Thé time"]).expect_success();
    assert_contains_all(
        &(read_file("dormouse.toml") + &read_file("Cargo.toml")),
        &["name = \"Thé-time\"", "name = \"app-th--time\""],
    );
    assert_contains_all(
        &read_file("sdk/testing/Cargo.toml"),
        &[&format!("version = \"{}\"", env!("CARGO_PKG_VERSION"))],
    );
    dormouse
        .run(&["new", "Thé time"])
        .assert_fails_with(&["exists"]);
    dormouse
        .run(&["new", "what?"])
        .assert_fails_with(&["letters, digits"]);
    assert!(!dormouse.directory().join("what?").exists());

    dormouse.write_file("Thé time/sdk/wit/class.wit", "stale");
    dormouse.run(&["sdk", "--app", "Thé time"]).expect_success();
    assert_contains_all(&read_file("sdk/wit/class.wit"), &["package dormouse:class"]);
    dormouse.write_file("Thé time/sdk/Cargo.toml", "the user's own");
    dormouse
        .run(&["sdk", "--app", "Thé time"])
        .assert_fails_with(&["not a copy of the SDK"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn dev_reloads_on_save_and_keeps_data_sockets_and_the_last_successful_build() {
    let app = create_external_app("developed");
    let save_version = |version: &str| {
        app.write_file(
            "src/lib.rs",
            format!(
                "{}\ndefine_counter!(Greeter, {version});",
                include_str!("../versions/one/src/counter.rs").replace("//!", "//")
            ),
        )
    };
    save_version("'x'");
    let mut server = app.spawn_server(&["dev"]);
    server.wait_for_log_line("waiting for a change");
    save_version("1");
    server.wait_until_listening();
    let mut socket = server
        .create_client()
        .try_open_socket("/fetch/Greeter/a/", &[])
        .await
        .unwrap();
    assert_eq!(socket.send_and_receive("").await, "1");

    save_version("2");
    server.wait_for_log_line("reloaded in");
    assert_eq!(socket.send_and_receive("").await, "2");
    save_version("2.5");
    server.wait_for_log_line("the last good code is still serving");
    assert_eq!(socket.send_and_receive("").await, "2");
    assert_eq!(server.call("Greeter/a/add", "[0]"), 3);
    assert_contains_all(
        &server.get_log(),
        &["mismatched types", "src/lib.rs:", "/admin"],
    );
    assert_contains_all(
        &server.wait_for_log_line("POST /call/Greeter/a/add in"),
        &["200 OK"],
    );
    save_version("3");
    wait_until(|| server.call("Greeter/a/get_version", "") == 3);
    assert_eq!(app.query_integer("SELECT count(*) FROM deployments"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn dev_requires_no_token_on_loopback_and_rejects_cross_site_requests() {
    let dormouse = Dormouse::new();
    let check_dev_server = async |arguments: &[&str], requests: &[(&str, &str, u16)]| {
        let mut server = dormouse.spawn_server(
            &[
                &["dev", "--app", build_app(PROBE).to_str().unwrap()],
                arguments,
            ]
            .concat(),
        );
        server.wait_until_listening();
        for (request_line, header, expected_status) in requests {
            let headers = if header.starts_with("host") {
                vec![*header]
            } else {
                vec!["host: localhost", header]
            };
            assert_eq!(
                server
                    .create_client()
                    .send_request(request_line, &headers)
                    .await
                    .status,
                *expected_status,
                "{request_line} with {header}"
            );
        }
    };
    let call_request = "POST /call/Probe/a/get";
    let admin_request = "GET /admin/classes";
    let requests = [
        (call_request, "host: 127.0.0.1:1", 200),
        (admin_request, "host: app.localhost", 200),
        (call_request, "origin: http://localhost", 200),
        (call_request, "authorization: Bearer wrong", 401),
        (call_request, "host: localhost.other.test", 403),
        (call_request, "origin: http://other.test", 403),
        (admin_request, "origin: null", 403),
        ("GET /fetch/Web/a/", "sec-fetch-site: cross-site", 401),
    ];
    check_dev_server(&[], &requests).await;
    check_dev_server(
        &["--enforce-access"],
        &[
            (call_request, "host: localhost", 401),
            (admin_request, "host: localhost", 401),
        ],
    )
    .await;
    dormouse
        .run_with_app(COUNTER, &["dev", "--listen", "0.0.0.0:0"])
        .assert_fails_with(&["only on loopback"]);
}

#[test]
fn shell_completions_include_commands_and_options() {
    assert_contains_all(
        Dormouse::new()
            .run(&["completions", "bash"])
            .expect_success(),
        &["rollback", "--enforce-access"],
    );
}
