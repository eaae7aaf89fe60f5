//! Access control: public methods, signed tokens and CORS origins.

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::harness::{
    Dormouse, HttpClient, MockServer, PROBE, ROOT_AUTHORIZATION, START_TIME_MS, TestHost,
    assert_contains_all, load_app_with_manifest,
};

pub const SIGNING_SECRET: &str = "a secret of thirty-two bytes....";
const ACCESS_SETTINGS: &str = "access = { public = ['get_caller_public'], token = ['get_caller_with_token', 'fetch'], names = ['{sub}'] }";
pub const TOKEN_EXPIRY: u64 = START_TIME_MS / 1000 + 3600;

pub fn load_access_app(app_settings: &str) -> dormouse::App {
    load_app_with_manifest(PROBE, |manifest| {
        format!(
            "{app_settings}\n{}",
            manifest.replace(
                "[classes.Web]",
                &format!("[classes.Web]\n{ACCESS_SETTINGS}")
            )
        )
    })
    .unwrap()
}

pub async fn start_host_with_secret(app_settings: &str) -> (TestHost, HttpClient, Dormouse) {
    let secrets = Dormouse::new();
    secrets.write_file("probe/SIGNING", SIGNING_SECRET);
    let app = load_access_app(&format!("tokens.secret = 'SIGNING'\n{app_settings}"));
    let host = TestHost::with_app(app, |host| host.secrets(secrets.directory().to_owned())).await;
    let client = host.start_server().await;
    (host, client, secrets)
}

pub fn sign_token(claims: Value, secret: &str) -> String {
    jsonwebtoken::encode(
        &Header::default(),
        &claims,
        &EncodingKey::from_secret(secret.as_bytes()).unwrap(),
    )
    .unwrap()
}

pub async fn get_call_status(client: &HttpClient, path: &str, token: &str) -> u16 {
    client
        .send_request(
            &format!("POST /call/{path}"),
            &[&format!("authorization: bearer {token}")],
        )
        .await
        .status
}

#[tokio::test]
async fn only_methods_exposed_by_the_manifest_are_reachable_and_a_rejection_wakes_no_object() {
    let (host, client, _secrets) = start_host_with_secret("").await;
    let user_token = sign_token(json!({"sub": "ada", "exp": TOKEN_EXPIRY}), SIGNING_SECRET);
    for path in [
        "Web/ada/get_caller_with_token",
        "Web/ada/list_closes",
        "Web/ada/missing",
        "Missing/a/b",
    ] {
        assert_eq!(
            client
                .send_request(&format!("POST /call/{path}"), &[])
                .await
                .status,
            401,
            "{path}"
        );
    }
    for (path, expected) in [
        ("Web/bob/get_caller_with_token", 403),
        ("Web/ada/list_closes", 403),
        ("Probe/ada/get", 403),
    ] {
        assert_eq!(
            get_call_status(&client, path, &user_token).await,
            expected,
            "{path}"
        );
    }
    let unsigned_token = format!(
        "eyJhbGciOiJub25lIn0.{}.",
        user_token.split('.').nth(1).unwrap()
    );
    for token in [
        sign_token(
            json!({"sub": "ada", "exp": START_TIME_MS / 1000}),
            SIGNING_SECRET,
        ),
        sign_token(json!({"sub": "ada"}), SIGNING_SECRET),
        sign_token(
            json!({"sub": "ada", "exp": TOKEN_EXPIRY, "nbf": TOKEN_EXPIRY}),
            SIGNING_SECRET,
        ),
        sign_token(
            json!({"sub": "ada", "exp": TOKEN_EXPIRY}),
            &SIGNING_SECRET.to_uppercase(),
        ),
        unsigned_token,
    ] {
        assert_eq!(
            get_call_status(&client, "Web/ada/get_caller_with_token", &token).await,
            401
        );
    }
    assert_eq!(
        client
            .send_request(
                "GET /admin/classes",
                &[&format!("authorization: Bearer {user_token}")]
            )
            .await
            .status,
        401
    );
    assert_eq!(
        client
            .send_request("GET /fetch/Web/a?access_token=a-token-for-tests", &[])
            .await
            .status,
        401
    );
    assert_eq!(host.backend.get_read_count(), 0);
    assert_eq!(host.host.awake_objects(), 0);

    assert_eq!(
        client
            .send_request("POST /call/Web/bob/get_caller_public", &[])
            .await
            .parse_json()["root"],
        false
    );
    assert_eq!(
        client
            .send_request(
                "POST /call/Web/bob/get_caller_with_token",
                &[ROOT_AUTHORIZATION]
            )
            .await
            .parse_json()["root"],
        true
    );
    let echoed_request = client
        .send_request(
            &format!("GET /fetch/Web/ada/who?a&access_token={user_token}&b"),
            &[],
        )
        .await
        .parse_json();
    assert_eq!(echoed_request[0], json!("http://here.test/who?a&b"));
    assert_eq!(echoed_request[3]["sub"], json!("ada"));
}

#[tokio::test]
async fn an_idempotency_key_survives_token_renewal_and_is_rejected_for_another_user() {
    let (_host, client, _secrets) = start_host_with_secret("").await;
    for (user, expires_at, expected) in [
        ("ada", TOKEN_EXPIRY, 200),
        ("ada", TOKEN_EXPIRY + 1, 200),
        ("bob", TOKEN_EXPIRY, 409),
    ] {
        let authorization = format!(
            "authorization: Bearer {}",
            sign_token(json!({"sub": user, "exp": expires_at}), SIGNING_SECRET)
        );
        assert_eq!(
            client
                .send_request(
                    "POST /call/Web/a/get_caller_public",
                    &[&authorization, "idempotency-key: k"]
                )
                .await
                .status,
            expected
        );
    }
}

#[tokio::test]
async fn a_socket_keeps_its_claims_across_hibernation_and_closes_when_the_token_expires() {
    let (host, client, _secrets) = start_host_with_secret("").await;
    let token = sign_token(
        json!({"sub": "ada", "exp": START_TIME_MS / 1000 + 20}),
        SIGNING_SECRET,
    );
    let mut socket = client
        .try_open_socket(&format!("/fetch/Web/ada/socket?access_token={token}"), &[])
        .await
        .unwrap();
    host.hibernate_all().await;
    host.advance_clock(9_999).await;
    assert_contains_all(
        &socket.send_and_receive("describe").await,
        &["[[],", r#""sub":"ada""#],
    );
    host.advance_clock(1).await;
    assert_eq!(socket.receive_close_code().await, 1008);
}

#[tokio::test]
async fn listed_origins_get_cors_headers_and_other_origins_cannot_open_sockets() {
    let (host, client, _secrets) =
        start_host_with_secret("origins = ['https://App.test:443/']").await;
    let listed_origin = "origin: https://app.test";
    let other_origin = "origin: https://app.test.other.test";
    let preflight_headers = [
        "access-control-request-method: POST",
        "access-control-request-headers: authorization",
    ];
    let preflight = client
        .send_request(
            "OPTIONS /call/Web/a/get_caller_with_token",
            &[listed_origin, preflight_headers[0], preflight_headers[1]],
        )
        .await;
    assert_eq!(preflight.status, 204);
    assert_contains_all(
        &preflight.head,
        &[
            "allow-origin: https://app.test",
            "allow-headers: authorization",
        ],
    );
    assert_eq!(
        client
            .send_request(
                "OPTIONS /fetch/Web/a",
                &[other_origin, preflight_headers[0]]
            )
            .await
            .status,
        403
    );
    assert_eq!(
        client
            .try_open_socket("/fetch/Web/a/socket", &[ROOT_AUTHORIZATION, other_origin])
            .await
            .err(),
        Some(403)
    );
    assert_eq!(host.backend.get_read_count(), 0);

    for path in [
        "Web/a/get_caller_public",
        "Web/a/list_closes",
        "Missing/a/b",
    ] {
        let is_allowed = async |origin| {
            client
                .send_request(&format!("POST /call/{path}"), &[origin])
                .await
                .head
                .contains("allow-origin")
        };
        assert!(is_allowed(listed_origin).await, "{path}");
        assert!(!is_allowed(other_origin).await, "{path}");
    }
    assert!(
        !client
            .send_request("GET /admin/classes", &[ROOT_AUTHORIZATION, listed_origin])
            .await
            .head
            .contains("allow-origin")
    );
    for origin in [listed_origin, &format!("origin: http://{}", client.address)] {
        client
            .try_open_socket("/fetch/Web/a/socket", &[ROOT_AUTHORIZATION, origin])
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn jwks_is_cached_and_refetched_for_an_unknown_key_id() {
    let provider = MockServer::start().await;
    let settings = format!(
        "tokens = {{ jwks = '{}', issuer = 'us', audience = 'app' }}",
        provider.get_url("/keys")
    );
    let host = TestHost::with_app(load_access_app(&settings), |host| host).await;
    let client = host.start_server().await;
    let [old_key, new_key] = [(); 2].map(|()| {
        let key_pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        EncodingKey::from_ec_der(&key_pair.serialize_der())
    });
    let get_status_for_token =
        async |key: &EncodingKey, key_id: &str, issuer: &str, audience: Value| {
            let header = Header {
                kid: Some(key_id.into()),
                ..Header::new(Algorithm::ES256)
            };
            let claims = json!({"sub": "ada", "exp": TOKEN_EXPIRY, "iss": issuer, "aud": audience});
            get_call_status(
                &client,
                "Web/ada/get_caller_with_token",
                &jsonwebtoken::encode(&header, &claims, key).unwrap(),
            )
            .await
        };
    let serve_jwks = async |key, key_id: &str| {
        let mut jwk = json!(Jwk::from_encoding_key(key, Algorithm::ES256).unwrap());
        jwk["kid"] = key_id.into();
        let mut request = provider.accept().await;
        request.read_until("\r\n\r\n").await;
        request
            .send_response(
                "200 OK\r\nconnection: close",
                &json!({"keys": [{"kty": "odd"}, jwk]}).to_string(),
            )
            .await;
    };
    assert_eq!(
        tokio::join!(
            get_status_for_token(&old_key, "old", "us", json!(["app"])),
            serve_jwks(&old_key, "old")
        )
        .0,
        200
    );
    for (key, key_id, issuer, audience) in [
        (&old_key, "old", "them", json!("app")),
        (&old_key, "old", "us", json!("other")),
        (&old_key, "old", "us", json!(null)),
        (&new_key, "old", "us", json!("app")),
        (&new_key, "new", "us", json!("app")),
    ] {
        assert_eq!(
            get_status_for_token(key, key_id, issuer, audience).await,
            401
        );
    }
    assert!(provider.has_no_connection().await);
    host.advance_clock(30_000).await;
    assert_eq!(
        tokio::join!(
            get_status_for_token(&new_key, "new", "us", json!("app")),
            serve_jwks(&new_key, "new")
        )
        .0,
        200
    );
    assert_eq!(
        get_status_for_token(&old_key, "old", "us", json!("app")).await,
        401
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_token_command_issues_a_token_that_the_host_accepts_and_never_logs() {
    let dormouse = Dormouse::new();
    let app_settings = "tokens = { secret = 'SIGNING', audience = 'app' }";
    let deploy = async |app| {
        dormouse::Host::builder(dormouse.directory().join("data"))
            .app(app)
            .start()
            .await
    };
    dormouse.write_file("data/secrets/probe/SIGNING", "short");
    assert_contains_all(
        &deploy(load_access_app(app_settings))
            .await
            .err()
            .unwrap()
            .to_string(),
        &["32 bytes"],
    );
    dormouse.write_file("data/secrets/probe/SIGNING", SIGNING_SECRET);
    assert_contains_all(
        &deploy(load_access_app("")).await.err().unwrap().to_string(),
        &["needs [tokens]"],
    );
    deploy(load_access_app(app_settings))
        .await
        .unwrap()
        .shutdown()
        .await
        .unwrap();

    dormouse.write_file(
        "app/dormouse.toml",
        format!("name = 'probe'\n{app_settings}\n[classes.Web]"),
    );
    let token_output = dormouse.run(&[
        "token", "--app", "app", "--data", "data", "ada", "--claim", "team=tea",
    ]);
    let server = dormouse.serve_with(&["--log", "trace"]);
    let path = format!(
        "/fetch/Web/ada/socket?access_token={}",
        token_output.expect_success()
    );
    drop(
        server
            .create_client()
            .try_open_socket(&path, &[])
            .await
            .unwrap(),
    );
    server.wait_for_log_line("a socket closed");
    assert!(
        !server
            .get_log()
            .contains(&token_output.expect_success()[20..])
    );
}

#[tokio::test]
async fn an_event_stream_ends_at_token_expiry_and_a_wildcard_origin_gets_no_cookies() {
    let (host, client, _secrets) = start_host_with_secret("origins = ['*']").await;
    let token = sign_token(json!({"sub": "ada", "exp": TOKEN_EXPIRY}), SIGNING_SECRET);
    for (origin, expected_cookie) in [
        ("origin: http://here.test", json!("a=1")),
        ("origin: https://other.test", json!(null)),
    ] {
        let request_line = format!("GET /fetch/Web/ada/?access_token={token}");
        assert_eq!(
            client
                .send_request(&request_line, &[origin, "cookie: a=1"])
                .await
                .parse_json()[2],
            expected_cookie
        );
    }
    let mut events = client
        .start_request(
            &format!("GET /fetch/Web/ada/events?access_token={token}"),
            &[],
        )
        .await;
    events.read_until("two").await;
    host.advance_clock(3_600_000).await;
    events.read_until_closed().await;
}
