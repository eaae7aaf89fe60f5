//! Validation of the claims and keys of signed tokens, and token revocation.

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::access::{
    SIGNING_SECRET, TOKEN_EXPIRY, get_call_status, load_access_app, sign_token,
    start_host_with_secret,
};
use crate::harness::{
    Cluster, Dormouse, MockServer, NODE_COUNT, PROBE, PROXY, PROXY_TS, Postgres, ProxyHost,
    SIGNING_KEY, TestHost, build_app, load_app_with_manifest,
};

const NEW_KEY: &str = "another secret of thirty-two bytes";

fn create_claims(extra_claims: Value) -> Value {
    let mut claims = json!({"sub": "ada", "exp": TOKEN_EXPIRY});
    claims
        .as_object_mut()
        .unwrap()
        .extend(extra_claims.as_object().unwrap().clone());
    claims
}

#[tokio::test]
async fn a_token_with_an_audience_is_rejected_when_the_manifest_sets_none() {
    let (_host, client, _secrets) = start_host_with_secret("").await;
    for (extra_claims, expected) in [
        (json!({}), 200),
        (json!({"aud": "another-service"}), 401),
        (json!({"aud": ["a", "b"]}), 401),
    ] {
        assert_eq!(
            get_call_status(
                &client,
                "Web/ada/get_caller_with_token",
                &sign_token(create_claims(extra_claims), SIGNING_SECRET)
            )
            .await,
            expected
        );
    }
}

#[tokio::test]
async fn a_name_pattern_can_use_a_nested_claim() {
    let secrets = Dormouse::new();
    secrets.write_file("probe/SIGNING", SIGNING_SECRET);
    let access = "[classes.Web]\naccess = { token = ['get_caller_with_token'], names = ['{app_metadata.team}', '{https://a.test/org.id}'] }";
    let app = load_app_with_manifest(PROBE, |manifest| {
        format!(
            "tokens.secret = 'SIGNING'\n{}",
            manifest.replace("[classes.Web]", access)
        )
    });
    let host = TestHost::with_app(app.unwrap(), |host| {
        host.secrets(secrets.directory().to_owned())
    })
    .await;
    let client = host.start_server().await;
    let token = sign_token(
        create_claims(json!({"app_metadata": {"team": "tea"}, "https://a.test/org": {"id": 7}})),
        SIGNING_SECRET,
    );
    for (name, expected) in [("tea", 200), ("7", 200), ("coffee", 403)] {
        assert_eq!(
            get_call_status(
                &client,
                &format!("Web/{name}/get_caller_with_token"),
                &token
            )
            .await,
            expected,
            "{name}"
        );
    }
}

/// Starts a JWKS endpoint that publishes one key once for each entry of `overrides`. Returns the
/// signing key and the manifest settings for the endpoint.
async fn start_provider(overrides: Value) -> (EncodingKey, String) {
    let key_pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let key = EncodingKey::from_ec_der(&key_pair.serialize_der());
    let create_jwk = |fields: &Value| {
        let mut jwk = json!(Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap());
        jwk.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        jwk
    };
    let document =
        json!({"keys": overrides.as_array().unwrap().iter().map(create_jwk).collect::<Vec<_>>()});
    let provider = MockServer::start().await;
    let settings = format!(
        "tokens.jwks = '{}'\ntokens.issuer = 'us'\n",
        provider.get_url("/")
    );
    tokio::spawn(async move {
        let mut request = provider.accept().await;
        request.read_until("\r\n\r\n").await;
        request.send_response("200 OK", &document.to_string()).await;
    });
    (key, settings)
}

fn sign_as_provider(key: &EncodingKey, key_id: &str, mut claims: Value) -> String {
    claims["iss"] = "us".into();
    let header = Header {
        kid: Some(key_id.into()),
        ..Header::new(Algorithm::ES256)
    };
    jsonwebtoken::encode(&header, &create_claims(claims), key).unwrap()
}

#[tokio::test]
async fn a_manifest_can_require_other_claims_instead_of_an_audience() {
    let (key, settings) = start_provider(json!([{"kid": "a"}])).await;
    let claims = "tokens.claims = { azp = ['https://a.test', 'https://b.test'], app_metadata.plan = 'paid' }";
    let host =
        TestHost::with_app(load_access_app(&format!("{settings}{claims}")), |host| host).await;
    let client = host.start_server().await;
    let paid_plan = json!({"plan": "paid"});
    for (claims, expected) in [
        (
            json!({"azp": "https://b.test", "app_metadata": paid_plan}),
            200,
        ),
        (
            json!({"azp": "https://c.test", "app_metadata": paid_plan}),
            401,
        ),
        (
            json!({"azp": "https://b.test", "app_metadata": {"plan": "free"}}),
            401,
        ),
        (
            json!({"azp": "https://b.test", "app_metadata": paid_plan, "aud": "other"}),
            401,
        ),
        (json!({"app_metadata": paid_plan}), 401),
    ] {
        let token = sign_as_provider(&key, "a", claims.clone());
        assert_eq!(
            get_call_status(&client, "Web/ada/get_caller_with_token", &token).await,
            expected,
            "{claims}"
        );
    }
    let error = Dormouse::new()
        .try_deploy(PROBE, &settings)
        .await
        .unwrap_err();
    assert!(format!("{error:#}").contains("`audience`"), "{error:#}");
}

#[tokio::test]
async fn a_published_key_verifies_only_what_its_use_and_algorithm_allow() {
    let (key, settings) = start_provider(json!([
        {"kid": "encryption", "use": "enc"},
        {"kid": "wrapping", "key_ops": ["wrapKey"]},
        {"kid": "other-algorithm", "alg": "ES384"},
        {"kid": "twice", "use": "enc"},
        {"kid": "twice", "use": "sig"},
    ]))
    .await;
    let host = TestHost::with_app(
        load_access_app(&format!("{settings}tokens.audience = 'app'")),
        |host| host,
    )
    .await;
    let client = host.start_server().await;
    for (key_id, expected) in [
        ("twice", 200),
        ("encryption", 401),
        ("wrapping", 401),
        ("other-algorithm", 401),
    ] {
        let token = sign_as_provider(&key, key_id, json!({"aud": "app"}));
        assert_eq!(
            get_call_status(&client, "Web/ada/get_caller_with_token", &token).await,
            expected,
            "{key_id}"
        );
    }
}

fn create_authorization(key: &str) -> String {
    format!(
        "authorization: Bearer {}",
        sign_token(json!({"sub": "ada", "exp": 1_u64 << 36}), key)
    )
}

#[tokio::test]
async fn replacing_the_signing_key_closes_the_sockets_and_streams_of_its_tokens() {
    let host = ProxyHost::start(PROXY);
    let client = host.server.create_client();
    let authorization = create_authorization(SIGNING_KEY);
    let mut revoked = client
        .try_open_socket("/fetch/Proxy/a/socket", &[&authorization])
        .await
        .unwrap();
    let mut anonymous = client
        .try_open_socket("/fetch/Proxy/a/socket", &["x-parameter: open"])
        .await
        .unwrap();
    let upstream = MockServer::start().await;
    let mut streams = Vec::new();
    for (content_type, is_complete) in [("text/event-stream", true), ("text/plain", false)] {
        let headers = [
            &*authorization,
            &format!("x-parameter: {}", upstream.get_url("/")),
        ];
        let mut connection = client.start_request("GET /gateway/rewrap", &headers).await;
        let mut upstream_connection = upstream.accept().await;
        upstream_connection.read_until("\r\n\r\n").await;
        upstream_connection
            .write(&format!(
                "HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\n\r\nfirst"
            ))
            .await;
        connection.read_until("first").await;
        streams.push((connection, upstream_connection, is_complete));
    }

    host.dormouse
        .write_file("data/secrets/proxy/SIGNING", NEW_KEY);
    let headers = [&*create_authorization(NEW_KEY), "x-parameter: renewed"];
    let mut renewed = client
        .try_open_socket("/fetch/Proxy/a/socket", &headers)
        .await
        .unwrap();
    assert_eq!(revoked.receive_close_code().await, 1008);
    for (connection, _upstream_connection, is_complete) in streams {
        assert_eq!(
            connection.read_until_closed().await.ends_with("0\r\n\r\n"),
            is_complete
        );
    }
    assert_eq!(
        [
            anonymous.send_and_receive("tags").await,
            renewed.send_and_receive("tags").await
        ],
        ["open", "renewed"]
    );
}

#[tokio::test]
async fn a_deploy_closes_the_sockets_of_tokens_that_it_no_longer_accepts() {
    let (host, client, _secrets) = start_host_with_secret("").await;
    let open_socket = async |issuer| {
        let authorization = format!(
            "authorization: Bearer {}",
            sign_token(create_claims(json!({"iss": issuer})), SIGNING_SECRET)
        );
        client
            .try_open_socket("/fetch/Web/ada/socket", &[&authorization])
            .await
            .unwrap()
    };
    let mut accepted = open_socket("us").await;
    let mut revoked = open_socket("them").await;
    host.host
        .deploy(load_access_app(
            "tokens = { secret = 'SIGNING', issuer = 'us' }",
        ))
        .await
        .unwrap();
    assert_eq!(revoked.receive_close_code().await, 1008);
    assert_eq!(accepted.send_and_receive("add").await, "1");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replacing_the_signing_key_closes_sockets_through_every_node() {
    let cluster = Cluster::new(Postgres::start(&[]));
    cluster
        .dormouse
        .write_file("secrets/proxy/SIGNING", SIGNING_KEY);
    for node in 0..NODE_COUNT {
        cluster.start_node(
            node,
            &[
                "--app",
                build_app(PROXY).to_str().unwrap(),
                "--secrets",
                "secrets",
            ],
        );
    }
    cluster.wait_until_balanced();
    let mut sockets = Vec::new();
    for node in 0..NODE_COUNT {
        let headers = [&*create_authorization(SIGNING_KEY)];
        sockets.push(
            cluster
                .get_node(node)
                .create_client()
                .try_open_socket("/fetch/Proxy/a/socket", &headers)
                .await
                .unwrap(),
        );
    }
    cluster
        .dormouse
        .write_file("secrets/proxy/SIGNING", NEW_KEY);
    for mut socket in sockets {
        assert_eq!(socket.receive_close_code().await, 1008);
    }
}

#[tokio::test]
async fn the_security_of_each_openapi_operation_matches_its_access_rule() {
    let (_host, client, _secrets) = start_host_with_secret("").await;
    let generate = move || {
        Dormouse::new()
            .run(&["generate", "openapi", "--url", &client.address])
            .expect_success()
            .parse()
    };
    let document: Value = tokio::task::spawn_blocking(generate)
        .await
        .unwrap()
        .unwrap();
    let get_security =
        |method| &document["paths"][format!("/call/Web/{{name}}/{method}")]["post"]["security"];
    assert_eq!(document["security"], Value::Null);
    assert_eq!(*get_security("list_closes"), json!([{"root": []}]));
    assert_eq!(
        *get_security("get_caller_with_token"),
        json!([{"token": []}, {"root": []}])
    );
    assert_eq!(
        *get_security("get_caller_public"),
        json!([{}, {"token": []}, {"root": []}])
    );
}

#[test]
#[ignore = "needs Node"]
fn openapi_does_not_require_an_optional_or_defaulted_parameter() {
    let document: Value = Dormouse::new()
        .run_with_app(PROXY_TS, &["generate", "openapi"])
        .expect_success()
        .parse()
        .unwrap();
    let body = &document["paths"]["/call/Proxy/{name}/optional"]["post"]["requestBody"];
    assert_eq!(
        body["content"]["application/json"]["schema"]["required"],
        json!(["a"])
    );
}

#[test]
fn the_token_command_writes_nested_claims_as_nested_objects() {
    use base64::Engine;

    let dormouse = crate::harness::Dormouse::new();
    dormouse.write_file(".dormouse/secrets/app/KEY", crate::harness::SIGNING_KEY);
    dormouse.write_file(
        "dormouse.toml",
        "name = 'app'\n[classes.A]\n[tokens]\nsecret = 'KEY'\nclaims.metadata.plan = 'pro'",
    );
    for (claim, name, expected) in [
        (
            "metadata.team=tea",
            "metadata",
            json!({"plan": "pro", "team": "tea"}),
        ),
        (
            r#"metadata={"plan": "free"}"#,
            "metadata",
            json!({"plan": "free"}),
        ),
        (
            "https://example.com/role=admin",
            "https://example.com/role",
            json!("admin"),
        ),
    ] {
        let token = dormouse.run(&["token", "ada", "--claim", claim]);
        let payload = token.expect_success().split('.').nth(1).unwrap();
        let payload = base64::prelude::BASE64_URL_SAFE_NO_PAD
            .decode(payload)
            .unwrap();
        let claims: Value = serde_json::from_slice(&payload).unwrap();
        assert_eq!(claims[name], expected);
        assert_eq!(claims.get("metadata.plan"), None);
    }
}
