//! Schema migrations that are edited, dry-run before a deploy, or rolled back.

use crate::harness::{
    Backend, Dormouse, VERSION_ONE, VERSION_TWO, assert_contains_all, build_app,
    create_external_app, test_on_both_backends,
};

test_on_both_backends!(
    a_migration_that_objects_have_applied_cannot_change,
    a_dry_run_uses_the_migrations_in_the_sources,
    an_object_with_a_newer_schema_is_restored_after_a_forced_rollback,
);

const CREATE_TABLE: &str = "CREATE TABLE items (name)";
const CREATE_UNIQUE_INDEX: &str = "CREATE UNIQUE INDEX by_name ON items (name)";

/// Writes the class `Greeter` with the migrations `steps` into `app`, and builds it.
pub fn write_migrations(app: &Dormouse, steps: &[&str]) {
    let source = format!(
        "#[derive(Default)] struct Greeter;
         #[dormouse_sdk::class] impl Greeter {{
             #[migrations] const SCHEMA: &[&str] = &{steps:?};
             pub fn read(&self) {{}}
             pub async fn wait(_: dormouse_sdk::Handle<Self>) {{
                 dormouse_sdk::log::info!(\"waiting\");
                 dormouse_sdk::sleep(std::time::Duration::from_hours(1)).await
             }}
             pub fn add(&self) -> dormouse_sdk::Result<u64> {{ dormouse_sdk::sql::execute(\"INSERT INTO items (name) VALUES ('a')\", ()) }}
         }}"
    );
    app.write_file("src/lib.rs", source);
    app.run(&["build"]).expect_success();
}

fn create_app(name: &str, backend: &Backend) -> Dormouse {
    create_external_app(&format!("{name}-{}", backend.get_store_arguments().len()))
}

fn a_migration_that_objects_have_applied_cannot_change(backend: &Backend) {
    let app = create_app("changed-steps", backend);
    write_migrations(&app, &[CREATE_TABLE]);
    let server = backend.serve(&app, &[]);
    for name in ["one", "duplicates", "duplicates"] {
        server.call(&format!("Greeter/{name}/add"), "");
    }
    let deploy = |steps: &[&str], options: &[&str]| {
        write_migrations(&app, steps);
        app.run_admin(&[&["deploy"], options].concat())
    };
    deploy(
        &[
            CREATE_TABLE,
            "CREATE INDEX nobody_has_applied_this ON items (name)",
        ],
        &[],
    )
    .expect_success();
    deploy(&[CREATE_TABLE, CREATE_UNIQUE_INDEX], &[]).expect_success();
    app.run_admin(&["objects", "migrate", "Greeter"]);

    let repaired_step = format!("DELETE FROM items WHERE rowid > 1; {CREATE_UNIQUE_INDEX}");
    let rejected_deploy = deploy(&[CREATE_TABLE, &repaired_step], &[]);
    rejected_deploy.assert_fails_with(&[
        "migration 2 of `Greeter`",
        "1 object has",
        CREATE_UNIQUE_INDEX,
        "--force",
    ]);
    app.run_admin(&["objects", "migrate", "Greeter", "--dry-run"])
        .assert_fails_with(&["migration 2 of `Greeter`"]);
    let forced_dry_run = app.run_admin(&["objects", "migrate", "Greeter", "--dry-run", "--force"]);
    assert_eq!(
        forced_dry_run.expect_success(),
        "would migrate 1 of 2 objects"
    );
    app.run_admin(&["deploy", "--force"]).expect_success();
    assert_eq!(
        app.run_admin(&["objects", "migrate", "Greeter"])
            .expect_success(),
        "migrated 1 of 2 objects"
    );
    app.run_admin(&["rollback"]).assert_fails_with(&[
        "migration 2 of `Greeter`",
        "2 objects have",
        "rollback --force",
    ]);
    deploy(
        &[
            "-- Formatted again.\r\nCREATE TABLE items(\r\n  name\r\n);",
            &repaired_step,
        ],
        &[],
    )
    .expect_success();
}

#[test]
fn a_migration_applied_without_a_deploy_cannot_change() {
    let app = create_external_app("undeployed-steps");
    write_migrations(&app, &[CREATE_TABLE]);
    app.run_admin(&["call", "Greeter", "a", "add"])
        .expect_success();
    write_migrations(&app, &["CREATE TABLE items (name, size)"]);
    app.run_admin(&["call", "Greeter", "a", "add"])
        .assert_fails_with(&["migration 1 of `Greeter`", "classes delete"]);
    app.run_admin(&["classes", "delete", "Greeter", "--yes"])
        .expect_success();
    app.run_admin(&["call", "Greeter", "a", "add"])
        .expect_success();
}

const CHANGED_CREATE_TABLE: &str = "CREATE TABLE items (name, size)";

#[test]
fn a_call_with_undeployed_migrations_does_not_mask_a_change_to_the_deployed_ones() {
    let app = create_external_app("tried-steps");
    write_migrations(&app, &[CREATE_TABLE]);
    app.run_admin(&["deploy"]).expect_success();
    write_migrations(&app, &[CHANGED_CREATE_TABLE]);
    app.run_admin(&["call", "Greeter", "a", "read"])
        .expect_success();
    let data_directory = app.directory().join("data");
    let serve = [
        "serve",
        "--data",
        data_directory.to_str().unwrap(),
        "--listen",
        "127.0.0.1:0",
    ];
    let without_sources = Dormouse::new();
    let mut server = without_sources.spawn_server_without_data(&serve);
    server.wait_until_listening();
    server.call("Greeter/a/add", "");
    app.run_admin(&["deploy"])
        .assert_fails_with(&["migration 1 of `Greeter`", "1 object has"]);

    app.run_admin(&["backup", "backup"]).expect_success();
    app.run_admin(&["objects", "delete", "Greeter", "a", "--yes"])
        .expect_success();
    server.stop();
    app.run_admin(&["call", "Greeter", "b", "add"])
        .expect_success();
    without_sources
        .run(&serve)
        .assert_fails_with(&["migration 1 of `Greeter`", "deploy those sources"]);
    app.run_admin(&["deploy"]).expect_success();
    let restore = ["restore", "backup", "--object", "Greeter", "a"];
    app.run_admin(&restore)
        .assert_fails_with(&["differs from those of `Greeter`", "--force"]);
    app.run_admin(&[&restore[..], &["--force"]].concat())
        .expect_success();
}

#[test]
fn an_export_with_different_migration_text_is_imported_only_if_a_forced_deploy_replaced_that_text()
{
    let app = create_external_app("exported-steps");
    write_migrations(&app, &[CREATE_TABLE]);
    app.run_admin(&["deploy"]).expect_success();
    app.run_admin(&["call", "Greeter", "a", "add"])
        .expect_success();
    app.run_admin(&["objects", "export", "Greeter", "a", "export"])
        .expect_success();
    app.run_admin(&["objects", "delete", "Greeter", "a", "--yes"])
        .expect_success();
    write_migrations(&app, &[CHANGED_CREATE_TABLE]);
    app.run_admin(&["deploy"]).expect_success();
    let import = ["objects", "import", "Greeter", "a", "export"];
    let assert_rejected = |options: &[&str]| {
        app.run_admin(&[&import[..], options].concat())
            .assert_fails_with(&["differs from those of `Greeter`", "--force"]);
    };
    let deploy = |step: &str, options: &[&str]| {
        write_migrations(&app, &[step]);
        app.run_admin(&[&["deploy"], options].concat())
            .expect_success();
    };
    assert_rejected(&[]);
    assert_rejected(&["--schema-version", "1"]);
    deploy(CHANGED_CREATE_TABLE, &["--force"]);
    assert_rejected(&[]);

    deploy(CREATE_TABLE, &[]);
    deploy(CHANGED_CREATE_TABLE, &["--force"]);
    app.run_admin(&import).expect_success();
    app.run_admin(&["call", "Greeter", "a", "add"])
        .expect_success();

    app.run_admin(&["objects", "delete", "Greeter", "a", "--yes"])
        .expect_success();
    deploy("CREATE TABLE items (name, color)", &[]);
    assert_rejected(&[]);
}

#[test]
fn an_object_that_commits_a_migration_concurrently_with_a_deploy_that_changes_it_is_blocked() {
    let app = create_external_app("concurrent-steps");
    write_migrations(&app, &[CREATE_TABLE]);
    app.run_admin(&["deploy"]).expect_success();
    app.run_admin(&["call", "Greeter", "a", "add"])
        .expect_success();
    // Simulate a deploy that reads the object's row before the migration commits.
    let set_schema_version = |version: u32| {
        let database =
            rusqlite::Connection::open(app.directory().join("data/dormouse.db")).unwrap();
        assert_eq!(
            database.execute("UPDATE objects SET schema_version = ?", [version]),
            Ok(1)
        );
    };
    set_schema_version(0);
    write_migrations(&app, &[CHANGED_CREATE_TABLE]);
    app.run_admin(&["deploy"]).expect_success();
    set_schema_version(1);

    app.run_admin(&["call", "Greeter", "b", "add"])
        .expect_success();
    app.run_admin(&["call", "Greeter", "a", "add"])
        .assert_fails_with(&["concurrent deploy", "--overwrite --force"]);
    app.run_admin(&[
        "objects",
        "sql",
        "Greeter",
        "a",
        "ALTER TABLE items ADD size",
        "--write",
    ])
    .expect_success();
    write_migrations(&app, &[CHANGED_CREATE_TABLE, "CREATE TABLE others (name)"]);
    let dry_run = app.run_admin(&["objects", "migrate", "Greeter", "--dry-run"]);
    assert_eq!(dry_run.code, Some(1));
    assert_contains_all(&dry_run.stderr, &["concurrent deploy"]);
    app.run_admin(&["objects", "export", "Greeter", "a", "export"])
        .expect_success();
    app.run_admin(&[
        "objects",
        "import",
        "Greeter",
        "a",
        "export",
        "--overwrite",
        "--force",
    ])
    .expect_success();
    app.run_admin(&["call", "Greeter", "a", "add"])
        .expect_success();
}

#[test]
fn a_backup_from_before_a_rename_restores_an_object_of_the_renamed_class() {
    let app = create_external_app("renamed-steps");
    write_migrations(&app, &[CREATE_TABLE]);
    app.run_admin(&["deploy"]).expect_success();
    app.run_admin(&["call", "Greeter", "a", "add"])
        .expect_success();
    app.run_admin(&["backup", "backup"]).expect_success();
    for (file, old_text, new_text) in [
        ("src/lib.rs", "Greeter", "Renamed"),
        (
            "dormouse.toml",
            "[classes.Greeter]",
            "[classes.Renamed]\nrenamed_from = 'Greeter'",
        ),
    ] {
        let path = app.directory().join(file);
        let text = std::fs::read_to_string(&path).unwrap();
        std::fs::write(path, text.replace(old_text, new_text)).unwrap();
    }
    app.run_admin(&["deploy"]).expect_success();
    app.run_admin(&["restore", "backup", "--object", "Greeter", "a", "--as", "b"])
        .expect_success();
    let rows = app.run_admin(&[
        "objects",
        "sql",
        "Renamed",
        "b",
        "SELECT name || '!' FROM items",
    ]);
    assert_contains_all(rows.expect_success(), &["a!"]);
}

#[test]
fn a_migration_cannot_change_while_a_busy_object_may_still_commit_it() {
    let app = create_external_app("busy-steps");
    write_migrations(&app, &[CREATE_TABLE]);
    let server = app.serve_with(&[]);
    write_migrations(&app, &[CHANGED_CREATE_TABLE]);
    std::thread::scope(|scope| {
        scope.spawn(|| server.try_post("Greeter/a/wait", ""));
        server.wait_for_log_line("waiting");
        app.run_admin(&["deploy"])
            .assert_fails_with(&["migration 1 of `Greeter`", "running with the old text"]);
        app.run_admin(&["objects", "evict", "Greeter", "a", "--now"])
            .expect_success();
    });
    crate::harness::wait_until(|| app.run_admin(&["deploy"]).code == Some(0));
}

fn a_dry_run_uses_the_migrations_in_the_sources(backend: &Backend) {
    let dormouse = Dormouse::new();
    let server = backend.serve(
        &dormouse,
        &["--app", build_app(VERSION_ONE).to_str().unwrap()],
    );
    for name in ["one", "duplicates", "duplicates"] {
        server.call(&format!("Cart/{name}/put"), r#"["tea"]"#);
    }
    let updated_app = build_app(VERSION_TWO);
    let check_dry_run = || {
        let output = dormouse.run_admin(&[
            "objects",
            "migrate",
            "Cart",
            "--dry-run",
            "--app",
            updated_app.to_str().unwrap(),
        ]);
        assert_eq!(output.code, Some(1), "{}", output.stderr);
        assert_eq!(
            output.stdout, "would migrate 1 of 2 objects\n",
            "{}",
            output.stderr
        );
        assert_contains_all(
            &output.stderr,
            &[r#""duplicates": migration 2 failed"#, "UNIQUE"],
        );
    };
    check_dry_run();
    server.call("Cart/one/put", r#"["tea"]"#);
    assert_eq!(
        dormouse.run_admin_json(&["objects", "show", "Cart", "one"])["schema_version"],
        1
    );
}

fn an_object_with_a_newer_schema_is_restored_after_a_forced_rollback(backend: &Backend) {
    let dormouse = Dormouse::new();
    let server = backend.serve(
        &dormouse,
        &["--app", build_app(VERSION_ONE).to_str().unwrap()],
    );
    server.call("Cart/a/put", r#"["tea"]"#);
    dormouse
        .run_with_app(VERSION_TWO, &["deploy"])
        .expect_success();
    assert_eq!(server.call("Cart/a/count_items", ""), 1);
    dormouse.run_admin(&["backup", "backup"]).expect_success();
    dormouse
        .run_admin(&["objects", "delete", "Cart", "a", "--yes"])
        .expect_success();
    dormouse
        .run_admin(&["rollback", "--force"])
        .expect_success();
    dormouse
        .run_admin(&["restore", "backup", "--object", "Cart", "a"])
        .expect_success();
    assert_eq!(
        dormouse.run_admin_json(&["objects", "show", "Cart", "a"])["schema_version"],
        2
    );
    assert_eq!(server.call("Cart/a/put", r#"["coffee"]"#), 1);

    // A host that never ran the newer code requires `--force`.
    let other_host = Dormouse::new();
    other_host
        .run_with_app(VERSION_ONE, &["deploy"])
        .expect_success();
    let backup = dormouse.directory().join("backup");
    let restore = ["restore", backup.to_str().unwrap(), "--object", "Cart", "a"];
    other_host
        .run_admin(&restore)
        .assert_fails_with(&["schema version is 2", "--force"]);
    other_host
        .run_admin(&[&restore[..], &["--force"]].concat())
        .expect_success();
}
