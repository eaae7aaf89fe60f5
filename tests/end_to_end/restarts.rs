//! Validation and retained state when a host starts on existing data.

use serde_json::json;

use crate::harness::{
    Backend, Dormouse, PROXY, ProxyHost, SIGNING_KEY, Server, VERSION_ONE, VERSION_TWO,
    assert_contains_all, build_app, test_on_both_backends,
};

test_on_both_backends!(
    a_restart_with_an_unchanged_app_keeps_a_later_deployment,
    a_corrupt_component_is_rejected_until_it_is_redeployed,
    a_missing_secret_is_named_in_the_log_and_the_health_check,
);

fn serve_app(backend: &Backend, dormouse: &Dormouse, app: &str) -> Server {
    backend.serve(dormouse, &["--app", build_app(app).to_str().unwrap()])
}

fn a_restart_with_an_unchanged_app_keeps_a_later_deployment(backend: &Backend) {
    let dormouse = Dormouse::new();
    let mut server = serve_app(backend, &dormouse, VERSION_ONE);
    let later_app = build_app(VERSION_TWO);
    let deploy = ["deploy", "--app", later_app.to_str().unwrap()];
    for (command, app_at_restart, expected_version) in [
        (&deploy[..], VERSION_ONE, 2),
        (&[], VERSION_ONE, 2),
        (&[], VERSION_TWO, 2),
        (&["rollback"], VERSION_TWO, 1),
        (&deploy, VERSION_ONE, 1),
        (&[], VERSION_TWO, 2),
    ] {
        if !command.is_empty() {
            dormouse.run_admin(command).expect_success();
        }
        server.stop();
        server = serve_app(backend, &dormouse, app_at_restart);
        assert_eq!(
            server.call("VersionedCounter/a/get_version", ""),
            expected_version,
            "{command:?} {app_at_restart}"
        );
    }
}

fn a_corrupt_component_is_rejected_until_it_is_redeployed(backend: &Backend) {
    let dormouse = Dormouse::new();
    serve_app(backend, &dormouse, VERSION_ONE).stop();
    // The last byte is in a custom section, so the component would still run.
    let corrupt_component = || {
        backend.execute(
            &dormouse,
            "UPDATE contents SET bytes = unhex(hex(substr(bytes, 1, length(bytes) - 1)) || '21')",
            "UPDATE dormouse.contents SET bytes = set_byte(bytes, length(bytes) - 1, 33)",
        );
    };
    corrupt_component();
    let server = dormouse.spawn_server(&[&["serve"], &backend.get_store_arguments()[..]].concat());
    assert_contains_all(
        &server.wait_for_log_line("the deployed app `shop`"),
        &["does not match its hash"],
    );
    assert!(!server.wait().success());

    serve_app(backend, &dormouse, VERSION_ONE).stop();
    if matches!(backend, Backend::Sqlite) {
        corrupt_component();
        dormouse
            .run_with_app(VERSION_ONE, &["deploy"])
            .expect_success();
    }
    assert_eq!(
        backend
            .serve(&dormouse, &[])
            .call("VersionedCounter/a/get_version", ""),
        1
    );
}

fn a_missing_secret_is_named_in_the_log_and_the_health_check(backend: &Backend) {
    let original = ProxyHost::start(PROXY);
    let dormouse = Dormouse::new();
    let backup = dormouse.directory().join("backup");
    original
        .dormouse
        .run_admin(&["backup", backup.to_str().unwrap()])
        .expect_success();
    let restore_output = match backend {
        Backend::Sqlite => dormouse.run_admin(&["restore", "backup"]),
        Backend::Postgres(postgres) => {
            dormouse.run(&["restore", "backup", "--store", &postgres.url])
        }
    };
    restore_output.expect_success();

    let server = backend.serve(&dormouse, &[]);
    assert_contains_all(
        &server.get_log(),
        &["the app proxy is not ready", "secrets/proxy/SIGNING"],
    );
    let (status, body) = server.get("/healthz");
    assert_eq!(status, 503);
    assert!(
        body.contains("SIGNING") && !body.contains("secrets/"),
        "{body}"
    );
    let token = crate::access::sign_token(json!({"exp": 1_u64 << 36}), SIGNING_KEY);
    let path = format!("/gateway/?access_token={token}");
    assert_contains_all(&server.get(&path).1, &["not_configured", "SIGNING"]);

    dormouse.write_file("data/secrets/proxy/SIGNING", SIGNING_KEY);
    assert_eq!([server.get("/healthz").0, server.get(&path).0], [200, 200]);
}

#[test]
fn whitespace_around_a_secret_logs_one_warning_that_names_its_file() {
    let dormouse = Dormouse::new();
    dormouse.write_file("data/secrets/proxy/SIGNING", format!("{SIGNING_KEY}  \r\n"));
    let server = dormouse.serve(PROXY);
    assert_eq!(server.get("/healthz").0, 200);
    let log = server.get_log();
    assert_eq!(
        log.matches("secrets/proxy/SIGNING begins or ends with white space")
            .count(),
        1,
        "{log}"
    );
    assert!(!log.contains(SIGNING_KEY));
}
