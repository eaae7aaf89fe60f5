//! Builds of an app outside the repository.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{assert_contains_all, create_external_app};

#[test]
fn sources_are_rebuilt_only_when_stale() {
    let app = create_external_app("greeter");
    let greet = || app.run(&["call", "--data", "data", "Greeter", "a", "greet"]);
    let first_output = greet();
    assert_eq!(first_output.expect_success(), r#""hello""#);
    assert!(
        !first_output.stderr.contains("warning"),
        "{}",
        first_output.stderr
    );
    assert_eq!(greet().stderr, "", "Cargo must not run");

    let server = app.serve_with(&[]);
    app.write_file(
        "dormouse.toml",
        "name = 'greeter'\n[classes.Greeter]\nlimits.cpu = '1s'",
    );
    assert_contains_all(&greet().stderr, &["the sources differ"]);
    app.write_file("src/the greeting.txt", "howdy");
    let deployed_output = greet();
    assert_eq!(deployed_output.expect_success(), r#""hello""#);
    assert_contains_all(&deployed_output.stderr, &["the sources differ"]);
    drop(server);
    assert_eq!(greet().expect_success(), r#""howdy""#);

    app.write_file("dormouse.toml", "name = 'greeter'\n[classes.Greter]");
    greet().assert_fails_with(&["dormouse.toml", "\"Greter\"", "the nearest is `Greeter`"]);
    app.write_file("src/lib.rs", "\nfn broken(");
    greet().assert_fails_with(&["src/lib.rs:2", "does not build"]);
}

#[test]
fn migrations_are_validated_at_build_time_and_committed_if_nondeterministic() {
    let app = create_external_app("migrated");
    let write_migration = |step: &str| {
        let source = format!(
            "#[derive(Default)] struct Greeter;
             #[dormouse_sdk::class] impl Greeter {{
                 #[migrations] const SCHEMA: [&str; 2] = [\"CREATE TABLE t (x)\", {step:?}];
                 pub fn get(&self) -> i64 {{ dormouse_sdk::sql::one(\"SELECT x FROM t\", ()).unwrap() }}
             }}"
        );
        app.write_file("src/lib.rs", source);
    };
    write_migration("CREATE INDEX i ON missing (x)");
    app.run(&["build"])
        .assert_fails_with(&["`Greeter`", "migration 2", "no such table"]);

    for (name, step) in [
        ("a", "DROP TABLE t; CREATE TABLE t AS SELECT random() AS x"),
        (
            "b",
            "INSERT INTO t VALUES (CAST(unixepoch('subsec') * 1000 AS INT))",
        ),
    ] {
        write_migration(step);
        let get_value = || {
            app.run(&["call", "--data", name, "Greeter", name, "get"])
                .expect_success()
                .to_owned()
        };
        assert_eq!(get_value(), get_value());
    }
}

#[test]
fn a_missing_target_is_added_with_rustup() {
    let app = create_external_app("untargeted");
    let tools_directory = app.directory().join("tools");
    let app = app.env("PATH", tools_directory.to_str().unwrap());
    app.run(&["build"]).assert_fails_with(&["needs Rust"]);

    // Stubs: a `rustc` without the target, and a `rustup` that prints its arguments and fails.
    for (tool, script) in [
        ("rustc", "echo /missing"),
        ("rustup", "echo rustup got \"$@\"; exit 1"),
    ] {
        app.write_file(&format!("tools/{tool}"), format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(
            tools_directory.join(tool),
            std::fs::Permissions::from_mode(0o755),
        )
        .unwrap();
    }
    app.run(&["build"]).assert_fails_with(&[
        "rustup got target add wasm32-wasip2",
        "has no wasm32-wasip2 target",
    ]);
}
