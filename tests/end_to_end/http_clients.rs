//! Compatibility with common HTTP clients, and the error details that they receive.

use serde_json::json;
use tokio::net::TcpStream;

use crate::harness::{
    Dormouse, MockServer, PROBE, PROXY, ProxyHost, ROOT_AUTHORIZATION, ROOT_TOKEN, RawConnection,
    TestHost, assert_contains_all, poll_until, test_in_both_languages,
};

test_in_both_languages!(a_fetch_handler_error_is_a_500_with_details_only_in_the_log);

async fn a_fetch_handler_error_is_a_500_with_details_only_in_the_log(host: ProxyHost) {
    host.dormouse
        .run_admin(&["objects", "put", "Proxy", "broken", "fail", "true"])
        .expect_success();
    for path in [
        "/gateway/fail",
        "/fetch/Proxy/a/fail",
        "/fetch/Proxy/broken/",
    ] {
        let (status, body) = host.server.get(path);
        assert!(
            status == 500 && !body.contains("private"),
            "{path}: {status} {body}"
        );
    }
    host.server.wait_for_log_line("a private detail");
    let response = host
        .create_request("GET", "fail", "")
        .bearer_auth(ROOT_TOKEN)
        .send()
        .await
        .unwrap();
    assert_eq!(response.status(), 422);
    assert_contains_all(&response.text().await.unwrap(), &["a private detail"]);
}

#[tokio::test]
async fn a_client_that_half_closes_receives_the_complete_response() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let held_commits = host.backend.hold_commits();
    let mut connection = client
        .start_request(
            "POST /call/Probe/a/add",
            &[ROOT_AUTHORIZATION, "content-length: 3"],
        )
        .await;
    connection.write("[5]").await;
    connection.half_close().await;
    assert!(connection.has_no_input().await);
    drop(held_commits);
    assert!(connection.read_until_closed().await.ends_with("\r\n\r\n5"));

    // A truncated body is still rejected.
    let mut connection = client
        .start_request(
            "POST /call/Probe/a/add",
            &[ROOT_AUTHORIZATION, "content-length: 4"],
        )
        .await;
    connection.write("[5]").await;
    connection.half_close().await;
    assert_contains_all(&connection.read_until_closed().await, &["400 Bad Request"]);
    assert_eq!(host.call_without_arguments("Probe/a/get").await, 5);
}

#[tokio::test]
async fn a_client_that_half_closes_receives_a_slow_stream_to_its_end() {
    let host = ProxyHost::start(PROXY);
    let upstream = MockServer::start().await;
    let parameter = format!("x-parameter: {}", upstream.get_url("/"));
    let mut connection = host
        .server
        .create_client()
        .start_request("GET /fetch/Proxy/a/body-only", &[&parameter])
        .await;
    connection.half_close().await;
    let mut upstream_connection = upstream.accept().await;
    upstream_connection.read_until("\r\n\r\n").await;
    upstream_connection
        .write("HTTP/1.1 200 OK\r\n\r\nfirst")
        .await;
    connection.read_until("first").await;

    // The second client disconnects later. Once the host detects that, it has also probed the
    // first, half-closed connection.
    let mut disconnecting_client = host
        .server
        .create_client()
        .start_request("GET /fetch/Proxy/a/body-only", &[&parameter])
        .await;
    let mut abandoned_upstream = upstream.accept().await;
    abandoned_upstream.read_until("\r\n\r\n").await;
    abandoned_upstream
        .write("HTTP/1.1 200 OK\r\n\r\nfirst")
        .await;
    disconnecting_client.read_until("first").await;
    drop(disconnecting_client);
    abandoned_upstream.read_until_closed().await;

    upstream_connection.write("last").await;
    drop(upstream_connection);
    assert_contains_all(
        &connection.read_until_closed().await,
        &["last\r\n0\r\n\r\n"],
    );
}

#[tokio::test]
async fn an_upgrade_to_a_protocol_other_than_websocket_is_ignored() {
    let upgrade_headers = [
        "connection: Upgrade, HTTP2-Settings",
        "upgrade: h2c",
        "http2-settings: AAMAAABk",
    ];
    let host = TestHost::with_app_settings("routes = [{ static = 'public' }]").await;
    assert_eq!(
        host.start_server()
            .await
            .send_request("GET /index.html", &upgrade_headers)
            .await
            .status,
        200
    );
    let host = ProxyHost::start(PROXY);
    assert_eq!(
        host.server
            .create_client()
            .send_request("GET /gateway/", &upgrade_headers)
            .await
            .body,
        "cookie 0 upgrade 0"
    );
}

#[tokio::test]
async fn http1_and_http2_have_the_same_header_limits() {
    let host = ProxyHost::start(PROXY);
    let create_builder = || reqwest::Client::builder().no_proxy();
    for client in [
        create_builder().http2_prior_knowledge(),
        create_builder().http1_only(),
    ] {
        let client = client.build().unwrap();
        let send = async |name: &str, count: usize, length: usize| {
            let mut request = client.get(format!("{}/gateway/", host.server.url));
            for _ in 0..count {
                request = request.header(name, "x".repeat(length));
            }
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        };
        assert_eq!(
            send("cookie", 1, 17_000).await,
            (200, "cookie 17000 upgrade 0".into())
        );
        assert_eq!(
            send("cookie", 500, 200).await,
            (200, "cookie 100998 upgrade 0".into())
        );
        assert_eq!(send("x-item", 990, 1).await.0, 200);
        assert_eq!(send("x-item", 1001, 1).await.0, 431);
        let (status, body) = send("cookie", 1, 132_000).await;
        assert_eq!(status, 431);
        assert_contains_all(&body, &["128.0 KiB"]);
    }
}

#[tokio::test]
async fn a_cors_request_with_credentials_can_read_the_response_headers() {
    let host = ProxyHost::start(PROXY);
    let response = host
        .create_request("GET", "", "")
        .header("origin", "https://app.test")
        .send()
        .await
        .unwrap();
    assert_eq!(
        response.headers()["access-control-allow-credentials"],
        "true"
    );
    let exposed_headers: Vec<_> = response.headers()["access-control-expose-headers"]
        .to_str()
        .unwrap()
        .split(", ")
        .collect();
    assert!(
        exposed_headers.contains(&"etag") && exposed_headers.contains(&"x-app"),
        "{exposed_headers:?}"
    );
}

#[tokio::test]
async fn a_route_path_matches_any_percent_encoding() {
    for path in ["/caf%C3%A9", "/caf%c3%a9/", "/café"] {
        let dormouse = Dormouse::new();
        dormouse
            .deploy(
                PROBE,
                &format!("routes = [{{ path = '{path}', static = 'public' }}]"),
            )
            .await;
        let server = dormouse.serve_with(&[]);
        let statuses = ["/caf%C3%A9/", "/%63af%c3%a9/guide/", "/caf%25C3%25A9/"]
            .map(|path| server.get(path).0);
        assert_eq!(statuses, [200, 200, 404], "{path}");
    }
}

#[tokio::test]
async fn a_websocket_handshake_is_validated_per_rfc_6455() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let key = "sec-websocket-key: AQIDBAUGBwgJCgsMDQ4PEC==";
    let send_handshake = async |headers: &[&str]| {
        let mut stream = RawConnection::new(TcpStream::connect(&client.address).await.unwrap());
        let request = format!(
            "GET /fetch/Web/a/socket HTTP/1.1\r\nhost: a\r\n{ROOT_AUTHORIZATION}\r\nupgrade: WebSocket\r\n{}\r\n\r\n",
            headers.join("\r\n")
        );
        stream.write(&request).await;
        stream.read_until("\r\n\r\n").await
    };
    let connection = "connection: keep-alive, Upgrade";
    let version = "sec-websocket-version: 13";
    let response = send_handshake(&[connection, "sec-websocket-version: 8", key]).await;
    assert_contains_all(&response, &["426", version]);
    for headers in [
        &[connection, version, "sec-websocket-key: not base64"][..],
        &[connection, version, "sec-websocket-key: c2hvcnQ="],
        &[connection, version, key, key],
        &[connection, version],
        &[connection, key],
        &[version, key],
    ] {
        assert_contains_all(&send_handshake(headers).await, &["400 Bad Request"]);
    }
    assert_contains_all(&send_handshake(&[connection, version, key]).await, &["101"]);
}

#[tokio::test]
async fn only_registered_close_codes_reach_the_object() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    for (sent_code, expected) in [
        (1014_u16, 1014),
        (1013, 1013),
        (1015, 1002),
        (1004, 1002),
        (2999, 1002),
    ] {
        let mut socket = client
            .open_socket(&format!("/fetch/Web/{sent_code}/socket"))
            .await;
        let [high, low] = sent_code.to_be_bytes();
        socket
            .send_raw(&[0x88, 0x82, 1, 2, 3, 4, high ^ 1, low ^ 2])
            .await;
        let get_closes = async || {
            host.call_without_arguments(&format!("Web/{sent_code}/list_closes"))
                .await
        };
        poll_until(async || get_closes().await != json!([])).await;
        assert_eq!(get_closes().await[0][0], expected);
    }
}

#[tokio::test]
async fn a_half_closed_client_is_disconnected_after_the_client_timeout() {
    let dormouse = Dormouse::new();
    dormouse.write_file("data/secrets/proxy/SIGNING", crate::harness::SIGNING_KEY);
    let app = crate::harness::build_app(PROXY);
    let server = dormouse.serve_with(&["--app", app.to_str().unwrap(), "--client-timeout", "1s"]);
    let silent_upstream = MockServer::start().await;
    let parameter = format!("x-parameter: {}", silent_upstream.get_url("/"));
    let mut connection = server
        .create_client()
        .start_request("GET /fetch/Proxy/a/rewrap", &[&parameter])
        .await;
    let _upstream_connection = silent_upstream.accept().await;
    connection.half_close().await;
    assert_eq!(connection.read_until_closed().await, "");
}
