//! Bodies, headers and redirects that a class forwards, transforms or reads.

use std::io::{Read, Write};

use futures::StreamExt;
use reqwest::Response;

use crate::harness::{
    MockServer, PROXY_TS, ProxyHost, assert_contains_all, create_external_app,
    test_in_both_languages,
};

test_in_both_languages!(
    a_changed_body_does_not_keep_the_content_length_of_the_original,
    a_compressed_response_is_decoded_when_read_and_forwarded_unchanged_otherwise,
    a_response_with_a_content_encoding_is_encoded,
    a_forwarded_request_does_not_follow_redirects,
    a_response_can_have_hundreds_of_cookies,
    a_request_to_an_object_that_exceeds_a_limit_is_a_recoverable_error,
);

fn compress(coding: &str, bytes: &[u8]) -> Vec<u8> {
    let mut compressed = Vec::new();
    let mut encoder: Box<dyn Write> = match coding {
        "gzip" => Box::new(flate2::write::GzEncoder::new(
            &mut compressed,
            flate2::Compression::fast(),
        )),
        _ => Box::new(brotli::CompressorWriter::new(&mut compressed, 4096, 1, 22)),
    };
    encoder.write_all(bytes).unwrap();
    drop(encoder);
    compressed
}

/// Returns the decodable prefix of `bytes`, and whether the stream is complete.
fn decompress(coding: &str, bytes: &[u8]) -> (Vec<u8>, bool) {
    let mut plaintext = Vec::new();
    let result = match coding {
        "gzip" => flate2::read::GzDecoder::new(bytes).read_to_end(&mut plaintext),
        _ => brotli::Decompressor::new(bytes, 4096).read_to_end(&mut plaintext),
    };
    (plaintext, result.is_ok())
}

/// Runs `action` against an upstream server that responds with `head` and `body`.
async fn fetch_through(host: &ProxyHost, action: &str, head: &str, body: &[u8]) -> Response {
    let upstream = MockServer::start().await;
    let request = host
        .create_request("GET", action, &upstream.get_url("/"))
        .send();
    let head = format!(
        "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    let message = [head.as_bytes(), body].concat();
    tokio::spawn(async move {
        let mut connection = upstream.accept().await;
        connection.read_until("\r\n\r\n").await;
        connection.write_bytes(&message).await;
    });
    request.await.unwrap()
}

async fn a_changed_body_does_not_keep_the_content_length_of_the_original(host: ProxyHost) {
    let response = fetch_through(&host, "double", "200 OK", b"abc").await;
    assert_eq!(response.text().await.unwrap(), "aabbcc");
    let response = fetch_through(&host, "rewrap", "200 OK", b"abc").await;
    assert_eq!(
        response.content_length(),
        Some(3),
        "an unread body must keep its content length"
    );

    let response = fetch_through(&host, "head", "200 OK", b"abc").await;
    assert_eq!(
        response.text().await.unwrap(),
        "",
        "a HEAD response returned for a GET must have an empty body"
    );

    let upstream = MockServer::start().await;
    let upload = host
        .create_request("POST", "double-upload", &upstream.get_url("/"))
        .body("ab!")
        .send();
    let receive = async {
        let mut connection = upstream.accept().await;
        let head = connection.read_until("\r\n\r\n").await;
        assert!(!head.contains("content-length"), "{head}");
        assert_contains_all(&connection.read_until("0\r\n\r\n").await, &["aabb!!"]);
        connection.send_response("200 OK", "").await;
    };
    assert_eq!(tokio::join!(upload, receive).0.unwrap().status(), 200);
}

async fn a_compressed_response_is_decoded_when_read_and_forwarded_unchanged_otherwise(
    host: ProxyHost,
) {
    for coding in ["gzip", "br"] {
        let head = format!("200 OK\r\ncontent-encoding: {coding}");
        let compressed = compress(coding, b"plain");
        let get_body = async |action, body: &[u8]| {
            fetch_through(&host, action, &head, body)
                .await
                .bytes()
                .await
                .unwrap()
        };
        assert_eq!(get_body("text", &compressed).await, "plain");
        assert_eq!(get_body("body-only", &compressed).await, "plain");
        assert_eq!(get_body("pass", &compressed).await, compressed);
        assert_eq!(get_body("rewrap", &compressed).await, compressed);
        assert_eq!(
            decompress(coding, &get_body("double", &compressed).await),
            (b"ppllaaiinn".into(), true)
        );
        assert_eq!(get_body("text", b"").await, "");

        let truncated = get_body("text", &compressed[..compressed.len() - 1]).await;
        assert_contains_all(str::from_utf8(&truncated).unwrap(), &["truncated"]);
        let oversized = get_body("text", &compress(coding, &vec![b'a'; 40 << 20])).await;
        assert_contains_all(str::from_utf8(&oversized).unwrap(), &["limit", "32 MiB"]);
    }
}

async fn a_response_with_a_content_encoding_is_encoded(host: ProxyHost) {
    for coding in ["gzip", "br"] {
        for plaintext in [b"short".to_vec(), b"long ".repeat(100_000)] {
            let response = host
                .create_request("POST", "encode", coding)
                .body(plaintext.clone())
                .send()
                .await;
            assert!(
                decompress(coding, &response.unwrap().bytes().await.unwrap()) == (plaintext, true)
            );
        }

        // The encoder flushes written data while the stream is still open.
        let infinite_stream =
            futures::stream::iter([std::io::Result::Ok("first")]).chain(futures::stream::pending());
        let request = host
            .create_request("POST", "encode", coding)
            .body(reqwest::Body::wrap_stream(infinite_stream));
        let mut response = request.send().await.unwrap();
        let mut received = Vec::new();
        while decompress(coding, &received).0 != b"first" {
            received.extend(response.chunk().await.unwrap().unwrap());
        }
    }
    let response = host
        .create_request("POST", "encode", "zstd")
        .body("as it is")
        .send()
        .await;
    assert_eq!(response.unwrap().text().await.unwrap(), "as it is");
}

async fn a_forwarded_request_does_not_follow_redirects(host: ProxyHost) {
    let target = MockServer::start().await;
    let head = format!(
        "302 Found\r\nset-cookie: session=1\r\nlocation: {}",
        target.get_url("/")
    );
    tokio::spawn(async move {
        loop {
            let mut connection = target.accept().await;
            connection.read_until("\r\n\r\n").await;
            connection
                .send_response("200 OK\r\nconnection: close", "followed")
                .await;
        }
    });
    let response = fetch_through(&host, "pass", &head, b"").await;
    assert_eq!(response.status(), 302);
    assert_eq!(response.headers()["set-cookie"], "session=1");
    let response = fetch_through(&host, "text", &head, b"").await;
    assert_eq!(
        response.text().await.unwrap(),
        "followed",
        "a new request must follow redirects"
    );
}

async fn a_response_can_have_hundreds_of_cookies(host: ProxyHost) {
    let create_head = |count| format!("200 OK{}", "\r\nset-cookie: a=1".repeat(count));
    let response = fetch_through(&host, "pass", &create_head(900), b"").await;
    assert_eq!(response.headers().get_all("set-cookie").iter().count(), 900);
    assert_eq!(
        fetch_through(&host, "pass", &create_head(1001), b"")
            .await
            .status(),
        500
    );
    host.server.wait_for_log_line("1000 headers");
}

async fn a_request_to_an_object_that_exceeds_a_limit_is_a_recoverable_error(host: ProxyHost) {
    assert_eq!(host.server.call("Proxy/a/count_calls", ""), 1);
    for (header_count, expected) in [
        ("1000", "ok"),
        ("1001", "the limit for the number of headers is 1000"),
    ] {
        let response = host
            .create_request("GET", "stub", header_count)
            .send()
            .await
            .unwrap();
        assert_contains_all(&response.text().await.unwrap(), &[expected]);
    }
    assert_eq!(host.server.call("Proxy/a/count_calls", ""), 2);
}

#[tokio::test]
#[ignore = "needs Node"]
async fn a_long_or_malformed_url_for_a_stub_does_not_reset_its_caller() {
    let host = ProxyHost::start(PROXY_TS);
    assert_eq!(host.server.call("Proxy/a/count_calls", ""), 1);
    for (url, expected) in [
        (
            format!("http://a/{}", "x".repeat(70_000)),
            "the limit for a URL",
        ),
        (format!("http://a/{}", "x".repeat(60_000)), "ok"),
        ("http://a/é {b}|^`?<q>=\"[]\"#top".into(), "ok"),
        ("http://a{b}/".into(), "malformed"),
        ("no URL".into(), "TypeError"),
    ] {
        let response = host
            .create_request("POST", "stub-url", "")
            .body(url)
            .send()
            .await
            .unwrap();
        assert_contains_all(&response.text().await.unwrap(), &[expected]);
    }
    assert_eq!(host.server.call("Proxy/a/count_calls", ""), 2);
}

#[tokio::test]
#[ignore = "needs Node"]
async fn typescript_can_send_a_pre_encoded_body() {
    let host = ProxyHost::start(PROXY_TS);
    let compressed = compress("gzip", b"plain");
    let response = host
        .create_request("POST", "encoded-already", "gzip")
        .body(compressed.clone())
        .send()
        .await;
    assert_eq!(response.unwrap().bytes().await.unwrap(), compressed);
}

#[tokio::test]
async fn rust_can_declare_the_length_and_encoding_of_a_body() {
    let app = create_external_app("stated-length");
    app.write_file(
        "dormouse.toml",
        "name = 'greeter'\n[classes.Greeter]\naccess.public = ['fetch']",
    );
    app.write_file(
        "src/lib.rs",
        r#"use dormouse_sdk::http::{Body, EncodeBody, Request, Response};
        #[derive(Default)] struct Greeter;
        #[dormouse_sdk::class] impl Greeter {
            #[fetch] fn fetch(&self, request: Request<Body>) -> dormouse_sdk::Result<Response<Body>> {
                let body = Body::streamed(async |writer| writer.write("ab").await.and(writer.write("cd").await));
                let body = body.with_length(request.uri().path()[1..].parse().unwrap());
                Ok(Response::builder().header("content-encoding", "br").extension(EncodeBody::Manual).body(body)?)
            }
        }"#,
    );
    app.run(&["build"]).expect_success();
    let server = app.serve_with(&[]);
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let download = async |length: u64| {
        let response = client
            .get(format!("{}/fetch/Greeter/a/{length}", server.url))
            .send()
            .await?;
        assert_eq!(response.content_length(), Some(length));
        response.text().await
    };
    assert_eq!(download(4).await.unwrap(), "abcd");
    for wrong_length in [2, 3, 5] {
        assert!(download(wrong_length).await.is_err(), "{wrong_length}");
    }
}

#[tokio::test]
#[ignore = "needs Node"]
async fn typescript_can_declare_the_length_of_a_stream() {
    let host = ProxyHost::start(PROXY_TS);
    let send = async |length| {
        host.create_request("POST", "fixed-length", length)
            .body("abc")
            .send()
            .await
    };
    let response = send("6").await.unwrap();
    assert_eq!(response.content_length(), Some(6));
    assert_eq!(response.text().await.unwrap(), "aabbcc");
    for wrong_length in ["5", "7"] {
        assert!(
            async { send(wrong_length).await?.text().await }
                .await
                .is_err()
        );
    }
}
