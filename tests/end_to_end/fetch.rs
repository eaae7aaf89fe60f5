//! Fetch handlers, routes to stateless classes, static files and connection handling.

use serde_json::json;

use crate::harness::{
    Dormouse, PROBE, ROOT_AUTHORIZATION, ROOT_TOKEN, RawConnection, TestHost, assert_contains_all,
    build_app, generate_certificate, poll_until,
};

const ROUTES: &str = "routes = [
    { path = 'gateway/', handler = 'Gateway' },
    { path = '/site', static = 'public' },
    { host = '*.Tenants.test', handler = 'Gateway', static = 'public' },
]";

#[tokio::test]
async fn a_fetch_handler_receives_the_path_suffix_but_not_the_token() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let response = client
        .send_request(
            "PUT /fetch/Web/a%2Fb/x/y%20z?q=1",
            &[ROOT_AUTHORIZATION, "cookie: a=1", "cookie: b=2"],
        )
        .await;
    let expected_caller = json!({"root": true, "sub": null, "address": "127.0.0.1"});
    assert_eq!(response.status, 201);
    assert_eq!(
        response.parse_json(),
        json!([
            "http://here.test/x/y%20z?q=1",
            null,
            "a=1; b=2",
            expected_caller
        ])
    );
    assert_contains_all(
        &response.head,
        &["content-type: application/json", "nosniff"],
    );
    for (request_line, expected_status) in [
        ("GET /fetch/Store/a/", 404),
        ("GET /fetch/Gateway/0/", 403),
        ("GET /fetch/Web/a/socket", 422),
    ] {
        assert_eq!(
            client
                .send_request(request_line, &[ROOT_AUTHORIZATION])
                .await
                .status,
            expected_status,
            "{request_line}"
        );
    }
}

#[tokio::test]
async fn bodies_stream_in_both_directions_behind_the_output_gate_and_a_failed_body_is_truncated() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let mut connection = client
        .start_request(
            "POST /fetch/Web/a/uppercase",
            &[ROOT_AUTHORIZATION, "transfer-encoding: chunked"],
        )
        .await;
    connection.read_until("\r\n\r\n").await;
    let commits = host.backend.hold_commits();
    connection.write("4\r\none\n\r\n").await;
    commits.wait_until_reached().await;
    assert!(connection.has_no_input().await);
    drop(commits);
    connection.read_until("ONE\n").await;
    connection.write("3\r\ntwo\r\n0\r\n\r\n").await;
    connection.read_until("TWO\n\r\n0\r\n\r\n").await;

    let truncated_response = client
        .start_request("GET /fetch/Web/a/truncated", &[ROOT_AUTHORIZATION])
        .await
        .read_until_closed()
        .await;
    assert!(
        !truncated_response.ends_with("0\r\n\r\n"),
        "{truncated_response}"
    );
}

#[tokio::test]
async fn an_event_stream_keeps_its_object_awake_until_the_client_disconnects() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let mut connection = client
        .start_request("GET /fetch/Web/a/events", &[ROOT_AUTHORIZATION])
        .await;
    let stream = connection.read_until("two\n\n").await;
    assert_contains_all(
        &stream,
        &[
            "text/event-stream",
            "event: message\ndata: one\ndata: \ndata: event: two\n\n",
        ],
    );
    host.advance_clock(3_600_000).await;
    assert_eq!(host.host.awake_objects(), 1);
    drop(connection);
    poll_until(async || host.query_integer("SELECT count(*) FROM keys") == 1).await;
    host.hibernate_all().await;
}

#[tokio::test]
async fn a_stateless_handler_responds_calls_objects_and_forwards_requests_and_sockets() {
    let host = TestHost::with_app_settings(ROUTES).await;
    let client = host.start_server().await;
    assert_eq!(
        client.send_request("GET /gateway", &[]).await.body,
        "no cookie"
    );
    assert_eq!(client.send_request("GET /gateways", &[]).await.status, 404);
    assert_eq!(
        client.send_request("POST /gateway/add", &[]).await.body,
        "1"
    );
    assert_contains_all(
        &client
            .send_request("GET /gateway/store", &[ROOT_AUTHORIZATION])
            .await
            .body,
        &["a stateless class has no storage"],
    );

    let app_authorization = "authorization: Bearer the-apps-own";
    let echoed_request = client
        .send_request(
            "GET /who",
            &[
                "host: acme.tenants.test:80",
                "cookie: tenant=acme",
                app_authorization,
            ],
        )
        .await
        .parse_json();
    assert_eq!(echoed_request[0], json!("http://acme.tenants.test:80/who"));
    assert_eq!(echoed_request[1], json!("Bearer the-apps-own"));
    assert_eq!(
        echoed_request[3],
        json!({"root": false, "sub": null, "address": "127.0.0.1"})
    );

    let mut upload = client
        .start_request(
            "POST /gateway/echo",
            &["cookie: tenant=acme", "transfer-encoding: chunked"],
        )
        .await;
    upload.write("5\r\nhello\r\n").await;
    upload.read_until("hello").await;
    drop(upload);
    let mut socket = client
        .try_open_socket("/gateway/socket", &["cookie: tenant=acme"])
        .await
        .unwrap();
    poll_until(async || {
        host.advance_clock(10).await;
        host.advance_clock(10_000).await;
        host.host.awake_objects() == 0
    })
    .await;
    assert_eq!(socket.send_and_receive("add").await, "1");
    assert_eq!(
        host.call_without_arguments("Web/acme/count_sockets").await,
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn static_files_are_deployed_with_the_app_and_path_traversal_is_rejected() {
    let dormouse = Dormouse::new();
    dormouse.deploy(PROBE, ROUTES).await;
    let server = dormouse.serve_with(&[]);
    let client = server.create_client();
    let response = client.send_request("GET /site/a%20b.txt", &[]).await;
    assert_eq!(response.body, "é\n");
    assert_contains_all(&response.head, &["text/plain; charset=utf-8"]);
    let conditional_header = response
        .head
        .lines()
        .find(|line| line.starts_with("etag"))
        .unwrap()
        .replace("etag", "if-none-match");
    assert_eq!(
        client
            .send_request("GET /site/a%20b.txt", &[&conditional_header])
            .await
            .status,
        304
    );
    assert_eq!(
        client
            .send_request("GET /", &["host: a.tenants.test"])
            .await
            .body,
        "<p>home</p>\n"
    );
    assert_eq!(
        client.send_request("GET /site/guide/", &[]).await.body,
        "<p>guide</p>\n"
    );
    assert_contains_all(
        &client.send_request("GET /site?x", &[]).await.head,
        &["location: /site/?x"],
    );
    assert_eq!(client.send_request("POST /site/", &[]).await.status, 405);
    for path in [
        "../dormouse.toml",
        "..%2Fdormouse.toml",
        "%2e%2e/Cargo.toml",
        "/etc/passwd",
        ".hidden",
        "%00",
        "%ff",
    ] {
        assert_eq!(
            client
                .send_request(&format!("GET /site/{path}"), &[])
                .await
                .status,
            404,
            "{path}"
        );
    }
}

#[tokio::test]
async fn an_invalid_or_unsafe_route_fails_the_deploy() {
    let dormouse = Dormouse::new();
    for (routes, expected_message) in [
        ("{ handler = 'Web' }", "stateless = true"),
        ("{ path = '/' }", "`handler` or `static`"),
        (
            "{ path = '/call/x', handler = 'Gateway' }",
            "is reserved for the host's API",
        ),
        ("{ host = 'a.test:80', handler = 'Gateway' }", "no port"),
        (
            "{ handler = 'Gateway' }, { path = '/*', static = 'public' }",
            "two routes",
        ),
        ("{ static = '.' }", "sources"),
        ("{ static = 'missing' }", "cannot read the static directory"),
    ] {
        let error = dormouse
            .try_deploy(PROBE, &format!("routes = [{routes}]"))
            .await
            .unwrap_err();
        assert_contains_all(&format!("{error:#}"), &[expected_message]);
    }
    dormouse.write_file(
        "dormouse.toml",
        "name = 'a'\nroutes = [{ static = 'public' }]\n[classes.A]",
    );
    dormouse.write_file("public/index.html", "");
    std::os::unix::fs::symlink("../dormouse.toml", dormouse.directory().join("public/link"))
        .unwrap();
    dormouse
        .run(&["build"])
        .assert_fails_with(&["link resolves to a path outside the static directory"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_client_is_disconnected_and_forwarded_headers_require_a_trusted_proxy() {
    let dormouse = Dormouse::new();
    dormouse.deploy(PROBE, "").await;
    let forwarded_headers = [
        ROOT_AUTHORIZATION,
        "x-forwarded-for: 1.1.1.1, 192.0.2.7",
        "x-forwarded-for: 10.0.0.2",
        "x-forwarded-proto: https",
    ];
    let server = dormouse.serve_with(&["--client-timeout", "300ms"]);
    let client = server.create_client();
    let echoed_request = client
        .send_request("GET /fetch/Web/a", &forwarded_headers)
        .await
        .parse_json();
    assert_eq!(echoed_request[0], json!("http://here.test/"));
    assert_eq!(echoed_request[3]["address"], json!("127.0.0.1"));
    for partial_request in ["", "GET / HTTP/1.1\r\nhost:"] {
        let mut connection = crate::harness::RawConnection::new(
            tokio::net::TcpStream::connect(&client.address)
                .await
                .unwrap(),
        );
        connection.write(partial_request).await;
        connection.read_until_closed().await;
    }
    let mut stalled_connection = client
        .start_request(
            "POST /call/Probe/a/add",
            &[ROOT_AUTHORIZATION, "content-length: 3"],
        )
        .await;
    stalled_connection.read_until("request_timeout").await;
    drop(server);

    let server = dormouse.serve_with(&["--trusted-proxy", "127.0.0.1,10.0.0.0/8"]);
    let echoed_request = server
        .create_client()
        .send_request("GET /fetch/Web/a", &forwarded_headers)
        .await
        .parse_json();
    assert_eq!(echoed_request[0], json!("https://here.test/"));
    assert_eq!(echoed_request[3]["address"], json!("192.0.2.7"));
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_supports_http1_and_http2_and_reloads_a_renewed_certificate() {
    let dormouse = Dormouse::new().env("SSL_CERT_FILE", "cert.pem");
    dormouse.deploy(PROBE, "").await;
    let renew_certificate = || {
        let certified_key = generate_certificate();
        dormouse.write_file("cert.pem", certified_key.cert.pem());
        dormouse.write_file("key.pem", certified_key.signing_key.serialize_pem());
        reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([reqwest::Certificate::from_der(certified_key.cert.der()).unwrap()])
    };
    let initial_client = renew_certificate();
    let server = dormouse.serve_with(&["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let url = server.url.replace("127.0.0.1", "localhost");
    let add = async |client: reqwest::ClientBuilder| {
        let request = client
            .build()
            .unwrap()
            .post(format!("{url}/call/Probe/a/add"));
        let response = request
            .bearer_auth(ROOT_TOKEN)
            .body("[1]")
            .send()
            .await
            .unwrap();
        (response.version(), response.text().await.unwrap())
    };
    assert_eq!(
        add(initial_client).await,
        (hyper::Version::HTTP_2, "1".into())
    );
    assert_eq!(
        add(renew_certificate().http1_only()).await,
        (hyper::Version::HTTP_11, "2".into())
    );
    for target_option in [["--url", &url], ["--data", "data"]] {
        assert_eq!(
            dormouse
                .run(&[
                    "call",
                    target_option[0],
                    target_option[1],
                    "Probe",
                    "a",
                    "get"
                ])
                .expect_success(),
            "2"
        );
    }
    drop(server);
    dormouse.write_file(
        "key.pem",
        generate_certificate().signing_key.serialize_pem(),
    );
    let arguments = [
        "serve",
        "--data",
        "data",
        "--listen",
        "127.0.0.1:0",
        "--tls-cert",
        "cert.pem",
        "--tls-key",
        "key.pem",
    ];
    dormouse
        .run(&arguments)
        .assert_fails_with(&["key.pem is not the key of cert.pem"]);
}

#[tokio::test]
async fn a_stateless_handler_preserves_the_error_status_and_redacts_details_for_non_root_callers() {
    let routes = "routes = [{ static = 'public' }, { path = '/guide', handler = 'Gateway' }]";
    let host = TestHost::with_app_settings(routes).await;
    let client = host.start_server().await;
    let anonymous_headers = &["cookie: tenant=a"];
    let root_headers = &["cookie: tenant=a", ROOT_AUTHORIZATION];
    let response = client
        .send_request("GET /guide/panic", anonymous_headers)
        .await;
    assert_eq!(response.status, 500);
    assert!(!response.body.contains("a detail"));
    assert_contains_all(
        &client
            .send_request("GET /guide/panic", root_headers)
            .await
            .body,
        &["a detail"],
    );
    for path in [
        "/guide/index.html",
        "/%67uide/index.html",
        "/guide%2Findex.html",
    ] {
        assert_eq!(
            client
                .send_request(&format!("GET {path}"), &[])
                .await
                .status,
            403,
            "{path}"
        );
    }
}

#[tokio::test]
async fn an_event_stream_does_not_block_shutdown() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let mut events = client
        .start_request("GET /fetch/Web/a/events", &[ROOT_AUTHORIZATION])
        .await;
    events.read_until("two").await;
    client.shut_down(host).await;
    assert!(events.read_until_closed().await.ends_with("0\r\n\r\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn http2_serves_head_and_disconnects_idle_or_stalled_clients() {
    use hyper_util::rt::{TokioExecutor, TokioIo};

    let dormouse = Dormouse::new();
    let server = dormouse.serve_with(&[
        "--app",
        build_app(PROBE).to_str().unwrap(),
        "--client-timeout",
        "300ms",
    ]);
    let connect = || tokio::net::TcpStream::connect(server.address());
    let mut partial_preface = RawConnection::new(connect().await.unwrap());
    partial_preface.write("PRI ").await;

    let mut builder = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
    let handshake = builder
        .initial_stream_window_size(1000)
        .handshake(TokioIo::new(connect().await.unwrap()));
    let (mut client, connection) = handshake.await.unwrap();
    let connection = tokio::spawn(connection);
    let mut responses = Vec::new();
    for method in ["HEAD", "GET"] {
        let request = hyper::Request::builder()
            .method(method)
            .uri(format!("{}/fetch/Web/a/large", server.url));
        let request = request
            .header("authorization", format!("Bearer {ROOT_TOKEN}"))
            .body(String::new());
        responses.push(client.send_request(request.unwrap()).await.unwrap());
    }
    assert!(
        responses
            .iter()
            .all(|response| response.headers()["content-length"] == "1048576")
    );
    http_body_util::BodyExt::collect(responses.remove(0))
        .await
        .unwrap();
    _ = tokio::time::timeout(std::time::Duration::from_secs(60), connection)
        .await
        .unwrap();
    partial_preface.read_until_closed().await;
}
