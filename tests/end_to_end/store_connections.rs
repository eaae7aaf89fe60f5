//! PostgreSQL connections: psql-compatible URLs, poolers, and settings that change at run time.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{
    COUNTER, Dormouse, Pooler, Postgres, Server, assert_contains_all, build_app, wait_until,
};

fn serve_counter(dormouse: &Dormouse, store: &str) -> Server {
    dormouse.serve_with(&[
        "--store",
        store,
        "--app",
        build_app(COUNTER).to_str().unwrap(),
    ])
}

fn reload_setting(postgres: &Postgres, setting: &str, value: &str) {
    postgres.run_sql(&format!("ALTER SYSTEM SET {setting} = {value}"));
    postgres.run_sql("SELECT pg_reload_conf()");
    wait_until(|| postgres.run_sql(&format!("SHOW {setting}")) == value);
}

fn get_data_directory(postgres: &Postgres) -> PathBuf {
    postgres.run_sql("SHOW data_directory").into()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_reload_that_disables_synchronous_commit_loses_no_acknowledged_write() {
    let postgres = Postgres::start(&["wal_writer_delay=10s", "bgwriter_delay=10s"]);
    let dormouse = Dormouse::new();
    let server = serve_counter(&dormouse, &postgres.url);
    server.call("Counter/a/add", "[1]");
    reload_setting(&postgres, "synchronous_commit", "off");
    for _ in 1..50 {
        server.call("Counter/a/add", "[1]");
    }
    drop(server);
    postgres.run_control_script("stop", &[]);
    postgres.run_control_script("start", &[]);
    reload_setting(&postgres, "synchronous_commit", "on");
    assert_eq!(
        serve_counter(&dormouse, &postgres.url).call("Counter/a/get", ""),
        50
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_write_is_acknowledged_while_reloaded_settings_make_commits_unsafe() {
    let postgres = Postgres::start(&[]);
    let dormouse = Dormouse::new();
    let server = serve_counter(&dormouse, &postgres.url);
    for setting in ["fsync", "full_page_writes"] {
        reload_setting(&postgres, setting, "off");
        assert_eq!(server.post("Counter/a/add", "[1]").0, 503);
        server.wait_for_log_line(&format!("`{setting}` off"));
        assert_eq!(server.get("/healthz").0, 503);
        reload_setting(&postgres, setting, "on");
        wait_until(|| server.post("Counter/a/get", "") == (200, 0.into()));
    }
}

/// Returns the command's stderr if it cannot open `store`. It runs `restore`, which connects first
/// and then fails on its missing backup file.
fn try_connecting(dormouse: &Dormouse, store: &str) -> Result<(), String> {
    let error = dormouse
        .run(&["restore", "missing", "--store", store])
        .stderr;
    if error.contains("cannot restore missing") {
        Ok(())
    } else {
        Err(error)
    }
}

/// Creates certificates with the commands from the PostgreSQL manual, so the host name is only in
/// the common name.
fn create_certificates(directory: &Path) {
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let script = format!(
        "openssl req -x509 {key} -subj /CN=localhost -keyout server.key -out server.crt
         openssl req -x509 {key} -subj /CN=other -keyout other.key -out other.crt
         chmod 600 server.key && chown --reference=. server.key"
    );
    assert!(
        Command::new("sh")
            .args(["-ec", &script])
            .current_dir(directory)
            .output()
            .unwrap()
            .status
            .success()
    );
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn each_sslmode_verifies_certificates_as_psql_does() {
    let postgres = Postgres::start(&[]);
    let directory = get_data_directory(&postgres);
    create_certificates(&directory);
    std::fs::write(directory.join("pg_hba.conf"), "hostssl all all all trust").unwrap();
    postgres.run_control_script("stop", &[]);
    let url = postgres.run_control_script("start", &["ssl=on"]);
    let [server_root, other_root] = ["server.crt", "other.crt"]
        .map(|name| format!("sslrootcert={}", directory.join(name).display()));
    for (host, query, is_accepted) in [
        ("localhost", String::new(), true),
        ("localhost", "sslmode=prefer&connect_timeout=3".into(), true),
        ("127.0.0.1", "sslmode=require".into(), true),
        (
            "127.0.0.1",
            format!("sslmode=verify-ca&{server_root}"),
            true,
        ),
        (
            "localhost",
            format!("sslmode=verify-full&{server_root}"),
            true,
        ),
        (
            "127.0.0.1",
            format!("sslmode=verify-full&{server_root}"),
            false,
        ),
        (
            "localhost",
            format!("sslmode=verify-ca&{other_root}"),
            false,
        ),
        ("localhost", format!("sslmode=require&{other_root}"), false),
        ("localhost", "sslmode=verify-full".into(), false),
        ("localhost", "sslmode=disable".into(), false),
        ("127.0.0.1", server_root.clone(), true),
        (
            "localhost",
            "target_session_attrs=primary&sslpassword=unused".into(),
            true,
        ),
        (
            "localhost",
            "requiressl=1&ssl_min_protocol_version=TLSv1.3".into(),
            true,
        ),
    ] {
        let store = format!("{}?{query}", url.replace("127.0.0.1", host));
        let psql = Command::new("psql")
            .args([&store, "-c", ""])
            .output()
            .unwrap();
        assert_eq!(psql.status.success(), is_accepted, "psql {store}");
        let outcome = try_connecting(&Dormouse::new(), &store);
        assert_eq!(outcome.is_ok(), is_accepted, "{store}: {outcome:?}");
    }

    let home = Dormouse::new();
    home.write_file(
        ".postgresql/root.crt",
        std::fs::read(directory.join("server.crt")).unwrap(),
    );
    let dormouse = Dormouse::new().env("HOME", home.directory().to_str().unwrap());
    try_connecting(&dormouse, &format!("{url}?sslmode=verify-ca")).unwrap();
}

/// The proxy terminates TLS as PostgreSQL 17 does for `sslnegotiation=direct`: without an
/// SSLRequest, and only with the ALPN protocol `postgresql`.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn direct_tls_connects_with_the_system_root_certificates() {
    let postgres = Postgres::start(&[]);
    let certified_key = crate::harness::generate_certificate();
    let key = rustls::pki_types::PrivateKeyDer::try_from(certified_key.signing_key.serialize_der())
        .unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = rustls::ServerConfig::builder_with_provider(provider.into());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let mut config = config
        .with_single_cert(vec![certified_key.cert.der().clone()], key)
        .unwrap();
    config.alpn_protocols = vec![b"postgresql".into()];
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let target = postgres.url.split(['@', '/']).nth(3).unwrap().to_owned();
    tokio::spawn(async move {
        loop {
            let Ok(mut client) = acceptor.accept(listener.accept().await.unwrap().0).await else {
                continue;
            };
            assert_eq!(client.get_ref().1.alpn_protocol(), Some(&b"postgresql"[..]));
            let mut server = tokio::net::TcpStream::connect(&target).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    let store = format!(
        "postgres://dormouse@localhost:{port}/postgres?sslrootcert=system&sslnegotiation=direct"
    );
    assert_contains_all(
        &try_connecting(&Dormouse::new(), &store).unwrap_err(),
        &["invalid peer certificate"],
    );
    let trusting_client = Dormouse::new().env("SSL_CERT_FILE", "root.pem");
    trusting_client.write_file("root.pem", certified_key.cert.pem());
    assert_eq!(try_connecting(&trusting_client, &store), Ok(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_password_can_come_from_the_environment_or_a_file() {
    let postgres = Postgres::start(&[]);
    postgres.run_sql("ALTER ROLE dormouse PASSWORD 'a:b c'");
    std::fs::write(
        get_data_directory(&postgres).join("pg_hba.conf"),
        "host all all all scram-sha-256",
    )
    .unwrap();
    postgres.run_control_script("stop", &[]);
    let url = postgres.run_control_script("start", &[]);
    assert_eq!(
        try_connecting(&Dormouse::new().env("PGPASSWORD", "a:b c"), &url),
        Ok(())
    );
    let error_message =
        try_connecting(&Dormouse::new().env("PGPASSWORD", "wrong"), &url).unwrap_err();
    assert_contains_all(&error_message, &["password authentication failed"]);

    let dormouse = Dormouse::new().env("PGPASSFILE", "passwords");
    dormouse.write_file(
        "passwords",
        "other:*:*:*:wrong\n127.0.0.1:*:postgres:dormouse:a\\:b c\n",
    );
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o600);
    std::fs::set_permissions(dormouse.directory().join("passwords"), permissions).unwrap();
    assert_eq!(try_connecting(&dormouse, &url), Ok(()));
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_pooler_in_session_mode_works_whether_it_ignores_or_rejects_startup_options() {
    for settings in ["ignore_startup_parameters = options", ""] {
        let postgres = Postgres::start(&[]);
        let pooler = Pooler::start(&postgres, settings);
        let dormouse = Dormouse::new();
        for expected_count in 1..=2 {
            let server = serve_counter(&dormouse, &pooler.url);
            assert_eq!(server.call("Counter/a/add", "[1]"), expected_count);
            assert_eq!(
                postgres.run_sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"),
                "0"
            );
            server.stop();
        }
    }
}
