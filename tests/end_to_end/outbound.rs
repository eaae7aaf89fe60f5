//! Outbound HTTP requests, variables and secrets.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader};

use crate::harness::{
    Dormouse, MockServer, PROBE, PendingReply, TestHost, assert_contains_all, read_until,
};

/// Makes `Peer/a` POST `chunks` to `url`.
fn start_post(host: &TestHost, url: &str, chunks: &[&str]) -> PendingReply {
    host.start_call("Peer/a/post", json!([url, chunks]))
}

async fn start_host_with_outbound(allowed_hosts: &str) -> TestHost {
    TestHost::with_app_settings(&format!("outbound = [{allowed_hosts}]")).await
}

#[track_caller]
fn assert_error(outcome: &Value, kind: &str, retryable: bool, expected_message: &str) {
    assert_eq!(outcome["kind"], json!(kind), "{outcome}");
    assert_eq!(outcome["retryable"], json!(retryable), "{outcome}");
    assert_contains_all(outcome["message"].as_str().unwrap(), &[expected_message]);
}

#[tokio::test]
async fn a_request_waits_for_the_commit_and_a_streamed_request_reuses_the_connection() {
    let host = start_host_with_outbound("'127.0.0.1'").await;
    let mock = MockServer::start().await;
    let commits = host.backend.hold_commits();
    let reply = start_post(&host, &mock.get_url("/x?y"), &["hello"]);
    commits.wait_until_reached().await;
    assert!(mock.has_no_connection().await);
    drop(commits);
    let mut connection = mock.accept().await;
    assert_contains_all(
        &connection.read_until("hello").await,
        &["POST /x?y", "content-length: 5", "x-key: private"],
    );
    connection.send_response("404 Not Found", "gone").await;
    assert_eq!(reply.await.unwrap(), json!([404, "gone"]));

    let reply = start_post(&host, &mock.get_url("/"), &["one", "", "two"]);
    assert_contains_all(
        &connection.read_until("\r\n0\r\n\r\n").await,
        &["chunked", "3\r\none\r\n3\r\ntwo"],
    );
    connection
        .write("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n")
        .await;
    connection.write("1\r\nb\r\n0\r\n\r\n").await;
    assert_eq!(reply.await.unwrap(), json!([200, "ab"]));
}

#[tokio::test]
async fn requests_beyond_the_concurrency_limit_are_queued_and_all_complete() {
    let host = start_host_with_outbound("'127.0.0.1'").await;
    let mock = MockServer::start().await;
    let statuses = host.start_call(
        "Peer/a/fan_out",
        json!([mock.get_url("/").replace("//", "//u:p@"), 130]),
    );
    for _ in 0..130 {
        let mut connection = mock.accept().await;
        assert_contains_all(
            &connection.read_until("\r\n\r\n").await,
            &["content-length: 0", "Basic dTpw"],
        );
        connection
            .send_response("202 Accepted\r\nconnection: close", "unread")
            .await;
    }
    assert_eq!(statuses.await.unwrap(), json!(vec![202; 130]));
}

#[tokio::test]
async fn only_allowed_hosts_are_reachable_and_a_wildcard_is_checked_after_dns_resolution() {
    let mock = MockServer::start().await;
    let localhost_url = format!("http://localhost:{}/?key=hidden", mock.port);
    for allowed_hosts in ["", "'*'", "'127.0.0.1:1', '*.localhost'"] {
        let host = start_host_with_outbound(allowed_hosts).await;
        for url in [&mock.get_url("/?key=hidden"), &localhost_url] {
            let error = start_post(&host, url, &[""]).await.unwrap();
            assert_error(&error, "forbidden", false, "`outbound`");
            assert!(!error.to_string().contains("hidden"));
        }
        assert_error(
            &start_post(&host, "/path", &[""]).await.unwrap(),
            "bad_request",
            false,
            "http://",
        );
    }
    assert!(mock.has_no_connection().await);
}

#[tokio::test]
async fn each_redirect_is_checked_and_another_origin_gets_no_credentials() {
    let first = MockServer::start().await;
    let second = MockServer::start().await;
    let unlisted = MockServer::start().await;
    let host = start_host_with_outbound(&format!(
        "'127.0.0.1:{}', '127.0.0.1:{}', '*'",
        first.port, second.port
    ))
    .await;
    let reply = start_post(&host, &first.get_url("/"), &["body"]);
    struct Redirect<'a> {
        mock: &'a MockServer,
        status: u16,
        location: String,
        expected_start: &'a str,
        has_key: bool,
    }
    let redirects = [
        Redirect {
            mock: &first,
            status: 307,
            location: "/again".to_owned(),
            expected_start: "POST / ",
            has_key: true,
        },
        Redirect {
            mock: &first,
            status: 303,
            location: second.get_url("/other"),
            expected_start: "POST /again ",
            has_key: true,
        },
        Redirect {
            mock: &second,
            status: 302,
            location: format!("http://localhost:{}/", unlisted.port),
            expected_start: "GET /other ",
            has_key: false,
        },
    ];
    for Redirect {
        mock,
        status,
        location,
        expected_start,
        has_key,
    } in redirects
    {
        let mut connection = mock.accept().await;
        let request = connection
            .read_until(if has_key { "body" } else { "\r\n\r\n" })
            .await;
        assert!(request.starts_with(expected_start), "{request}");
        assert_eq!(request.contains("x-key"), has_key, "{request}");
        connection
            .send_response(
                &format!("{status} Moved\r\nconnection: close\r\nlocation: {location}"),
                "",
            )
            .await;
    }
    assert_error(
        &reply.await.unwrap(),
        "forbidden",
        false,
        "no public address",
    );
    assert!(unlisted.has_no_connection().await);
}

#[tokio::test]
async fn an_upstream_timeout_disconnect_or_refusal_is_an_error_with_a_retryable_flag() {
    let host = start_host_with_outbound("'127.0.0.1'").await;
    let mock = MockServer::start().await;
    for (timeout_ms, elapsed_ms, expected_message) in [
        (Some(50), 50, "after 50ms"),
        (None, 120_000, "`silence` limit of 2m"),
    ] {
        let reply = host.start_call(
            "Peer/a/post",
            json!([mock.get_url("/"), ["body"], timeout_ms]),
        );
        let mut connection = mock.accept().await;
        connection.read_until("body").await;
        host.advance_clock(elapsed_ms).await;
        assert_error(&reply.await.unwrap(), "timed_out", false, expected_message);
        connection.read_until_closed().await;
    }
    for (partial_response, expected_message) in [
        ("", "closed"),
        (
            "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf",
            "truncated",
        ),
    ] {
        let reply = start_post(&host, &mock.get_url("/"), &["body"]);
        let mut connection = mock.accept().await;
        connection.read_until("body").await;
        connection.write(partial_response).await;
        drop(connection);
        assert_error(
            &reply.await.unwrap(),
            "disconnected",
            false,
            expected_message,
        );
    }
    // A socket that is bound but not listening refuses connections and reserves the port.
    let unlistening_socket = tokio::net::TcpSocket::new_v4().unwrap();
    unlistening_socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/", unlistening_socket.local_addr().unwrap());
    assert_error(
        &start_post(&host, &url, &[""]).await.unwrap(),
        "disconnected",
        true,
        "refused",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn https_verifies_the_certificate() {
    let mock = MockServer::start().await;
    let [trusted, untrusted] = [(); 2].map(|()| crate::harness::generate_certificate());
    let dormouse = Dormouse::new().env("SSL_CERT_FILE", "roots.pem");
    dormouse.write_file("roots.pem", trusted.cert.pem());
    dormouse.deploy(PROBE, "outbound = ['localhost']").await;
    let server = Arc::new(dormouse.serve_with(&[]));
    for (certified_key, expected) in [(trusted, "[200,\"secure\"]"), (untrusted, "certificate")] {
        let server = server.clone();
        let body = json!([format!("https://localhost:{}/", mock.port), ["body"]]);
        let reply =
            tokio::task::spawn_blocking(move || server.call("Peer/a/post", &body.to_string()));
        let config = (rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth())
        .with_single_cert(
            vec![certified_key.cert.der().clone()],
            certified_key
                .signing_key
                .serialize_der()
                .try_into()
                .unwrap(),
        );
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
        if let Ok(mut connection) = acceptor
            .accept(mock.accept_stream().await)
            .await
            .map(BufReader::new)
        {
            read_until(&mut connection, "body").await;
            connection
                .write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\nsecure")
                .await
                .unwrap();
            connection.shutdown().await.unwrap();
        }
        assert_contains_all(&reply.await.unwrap().to_string(), &[expected]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn secrets_are_read_from_files_or_the_environment_reload_without_a_restart_and_are_redacted()
{
    let dormouse = Dormouse::new().env("DORMOUSE_SECRET_PROBE__KEY", "from the\n\"environment\"");
    let app_settings = "secrets = ['KEY']\n[vars]\nsize = 3\ntags = ['a', 2027-01-02]";
    let missing_secret_error = dormouse.try_deploy(PROBE, app_settings).await.unwrap_err();
    assert_contains_all(
        &missing_secret_error.to_string(),
        &["secrets/probe/KEY", "DORMOUSE_SECRET_PROBE__KEY"],
    );
    dormouse.write_file("data/secrets/probe/KEY", "\u{feff}from a file\r\n");
    dormouse.write_file("data/secrets/probe/UNLISTED", "x");
    dormouse.deploy(PROBE, app_settings).await;

    let server = dormouse.serve_with(&[]);
    assert_eq!(
        server.call("Peer/a/get_var", r#"["tags"]"#),
        json!(["a", "2027-01-02"])
    );
    assert_contains_all(
        &server.post("Peer/a/get_var", r#"["Size"]"#).1.to_string(),
        &["not_configured", "`size`"],
    );
    assert_eq!(
        server.call("Peer/a/get_secret", r#"["KEY"]"#),
        "from a file"
    );
    for name in ["UNLISTED", "../../token", "DORMOUSE_TOKEN"] {
        assert_eq!(
            server
                .post("Peer/a/get_secret", &json!([name]).to_string())
                .0,
            422
        );
    }
    std::fs::remove_file(dormouse.directory().join("data/secrets/probe/KEY")).unwrap();
    assert_eq!(
        server.call("Peer/a/get_secret", r#"["KEY"]"#),
        "from the\n\"environment\""
    );

    let errors =
        ["[false]", "[true]"].map(|body| server.post("Peer/a/leak_secret", body).1.to_string());
    server.wait_for_log_line("panicked");
    for text in errors.into_iter().chain([server.get_log()]) {
        assert!(
            text.contains("[secret]") && !text.contains("environment"),
            "{text}"
        );
    }
    drop(server);
    let conflicting_app =
        dormouse::App::load(crate::harness::build_app(crate::harness::COUNTER)).unwrap();
    let conflicting_app = conflicting_app
        .with_manifest("name = 'Probe'\n[classes.Counter]")
        .unwrap();
    let start_result = dormouse::Host::builder(dormouse.directory().join("data"))
        .app(conflicting_app)
        .start()
        .await;
    assert_contains_all(
        &start_result.err().unwrap().to_string(),
        &["would share its secrets"],
    );
}
