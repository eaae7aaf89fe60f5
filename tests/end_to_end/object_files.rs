//! `dormouse objects export`, `import` and `sql`, and migrations of imported data.

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::harness::{Dormouse, PROBE, assert_contains_all, create_series_sql};

/// The schema of `Tables` after its first migration, with one parent row and one child row.
const VERSION_1_SQL: &str = "
    CREATE TABLE parents (id INTEGER PRIMARY KEY, name TEXT);
    CREATE TABLE children (parent INTEGER REFERENCES parents ON DELETE CASCADE);
    CREATE TABLE items (id INTEGER PRIMARY KEY, body TEXT);
    INSERT INTO parents VALUES (1, 'ada');
    INSERT INTO children (rowid, parent) VALUES (70, 1);";

/// Opens or creates the SQLite database `file` in the working directory, and executes `script`.
fn open_database(dormouse: &Dormouse, file: &str, script: &str) -> Connection {
    let database = Connection::open(dormouse.directory().join(file)).unwrap();
    database.execute_batch(script).unwrap();
    database
}

/// Runs `query` on the `Tables` object `name`.
fn query_rows(dormouse: &Dormouse, name: &str, query: &str) -> Value {
    let output = dormouse.run_objects_command("sql", &["Tables", name, query, "--json"]);
    serde_json::from_str::<Value>(output.expect_success()).unwrap()["rows"].take()
}

fn import_version_1(dormouse: &Dormouse, extra_sql: &str) {
    open_database(dormouse, "old.db", &format!("{VERSION_1_SQL}{extra_sql}"));
    dormouse
        .run_objects_command(
            "import",
            &["Tables", "a", "old.db", "--schema-version", "1"],
        )
        .expect_success();
}

#[test]
fn an_export_during_writes_is_consistent_and_imports_as_another_object() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    server.call("Tables/a/increment", "");
    let row_count = std::thread::scope(|scope| {
        let export =
            scope.spawn(|| dormouse.run_objects_command("export", &["Tables", "a", "a é.db"]));
        while !export.is_finished() {
            server.call("Tables/a/increment", "");
        }
        export.join().unwrap().expect_success();
        let query =
            "SELECT integrity_check, class, name, schema_version, key, (SELECT count(*) FROM items)
                     FROM pragma_integrity_check, _dormouse_object, _dormouse_keys";
        let database = open_database(&dormouse, "a é.db", "");
        let check_row = |row: &rusqlite::Row<'_>| {
            assert_eq!(row.get::<_, String>(0)?, "ok");
            assert_eq!(row.get::<_, String>(1)?, "Tables");
            assert_eq!(row.get::<_, String>(2)?, "a");
            assert_eq!(row.get::<_, u32>(3)?, 3);
            assert_eq!(row.get::<_, String>(4)?, "count");
            row.get::<_, u32>(5)
        };
        database.query_one(query, [], check_row).unwrap()
    });
    dormouse
        .run_objects_command("import", &["Tables", "b", "a é.db"])
        .expect_success();
    assert_eq!(
        server.call("Tables/b/get_counts", ""),
        json!([row_count, row_count, row_count])
    );
    assert_eq!(
        query_rows(
            &dormouse,
            "b",
            "SELECT 1 FROM sqlite_schema WHERE name LIKE '%dormouse%'"
        ),
        json!([])
    );
}

#[test]
fn overwriting_requires_the_flag_and_an_import_also_resets_memory() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    dormouse
        .run_objects_command("export", &["Probe", "a", "a.db"])
        .assert_fails_with(&["has no data"]);
    server.call("Probe/a/add", "[5]");
    dormouse
        .run_objects_command("export", &["Probe", "a", "a.db"])
        .expect_success();
    server.call("Probe/a/insert", r#"["later"]"#);
    server.call("Probe/a/calls", "");

    dormouse
        .run_objects_command("export", &["Probe", "a", "a.db"])
        .assert_fails_with(&["a.db exists", "--overwrite"]);
    dormouse
        .run_objects_command("import", &["Probe", "a", "a.db"])
        .assert_fails_with(&["has data", "--overwrite"]);
    assert_eq!(server.call("Probe/a/scan", ""), 5);
    dormouse
        .run_objects_command("import", &["Probe", "a", "a.db", "--overwrite"])
        .expect_success();
    assert_eq!(server.call("Probe/a/get", ""), json!(5));
    assert_eq!(server.call("Probe/a/calls", ""), json!(1));
    assert_eq!(server.post("Probe/a/scan", "").0, 422);
    dormouse
        .run_objects_command("export", &["Probe", "a", "a.db", "--overwrite"])
        .expect_success();
}

#[test]
fn a_database_with_any_page_size_or_encoding_is_imported_and_migrated_with_its_child_rows() {
    let dormouse = Dormouse::new();
    for (name, pragmas) in [
        (
            "small",
            "PRAGMA page_size = 512; PRAGMA encoding = 'UTF-16'",
        ),
        (
            "large",
            "PRAGMA page_size = 65536; PRAGMA auto_vacuum = INCREMENTAL",
        ),
        (
            "logged",
            "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL",
        ),
    ] {
        let insert_sql = format!(
            "{} INSERT INTO items SELECT i, hex(randomblob(500)) FROM n",
            create_series_sql(3000)
        );
        // The connection stays open so that the rows remain in the WAL.
        let _source = open_database(
            &dormouse,
            name,
            &format!("{pragmas}; {VERSION_1_SQL} {insert_sql}"),
        );
        dormouse
            .run_objects_command("import", &["Tables", name, name])
            .assert_fails_with(&["--schema-version", "3 migrations"]);
        dormouse
            .run_objects_command("import", &["Tables", name, name, "--schema-version", "1"])
            .expect_success();
        let query =
            "SELECT children.rowid, value, (SELECT count(*) FROM items) FROM children, settings";
        assert_eq!(
            dormouse
                .call(PROBE, &["Tables", name, "query_all", query])
                .expect_success(),
            r#"[[70,"dark",3000]]"#
        );
        assert_eq!(
            query_rows(&dormouse, name, "PRAGMA integrity_check"),
            json!([["ok"]])
        );
    }
}

#[test]
fn a_corrupt_or_unsupported_file_is_rejected_and_changes_nothing() {
    let dormouse = Dormouse::new();
    dormouse
        .call(PROBE, &["Tables", "a", "increment"])
        .expect_success();
    let insert_sql = format!(
        "{} INSERT INTO items SELECT i, hex(randomblob(50)) FROM n",
        create_series_sql(900)
    );
    open_database(&dormouse, "whole", &format!("{VERSION_1_SQL} {insert_sql}"));
    let original_bytes = std::fs::read(dormouse.directory().join("whole")).unwrap();
    dormouse.write_file("cut", &original_bytes[..original_bytes.len() / 2]);
    dormouse.write_file(
        "overwritten",
        [
            &original_bytes[..40_960],
            &[7; 4096],
            &original_bytes[45_056..],
        ]
        .concat(),
    );
    dormouse.write_file("clipped", &original_bytes[..original_bytes.len() - 3]);
    open_database(&dormouse, "unrelated", "CREATE TABLE t (x)");
    open_database(
        &dormouse,
        "view",
        "CREATE VIEW v AS SELECT * FROM generate_series(1, 2)",
    );
    open_database(
        &dormouse,
        "trigger",
        "CREATE TABLE t (x); CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT sha3(1); END",
    );
    dormouse.write_file("text", "id,name\n".repeat(100));
    dormouse.write_file("empty", "");
    open_database(&dormouse, "fts4", "CREATE VIRTUAL TABLE old USING fts4 (x)");
    open_database(
        &dormouse,
        "wide",
        "CREATE TABLE wide AS SELECT zeroblob(17e6)",
    );
    dormouse
        .run_objects_command("export", &["Tables", "a", "newer"])
        .expect_success();
    dormouse
        .run_objects_command("export", &["Tables", "a", "odd key"])
        .expect_success();
    open_database(&dormouse, "newer", "UPDATE _dormouse_object SET format = 2");
    open_database(
        &dormouse,
        "odd key",
        "INSERT INTO _dormouse_keys VALUES (hex(zeroblob(2000)), x'00')",
    );

    for (file, version, expected_message) in [
        ("cut", "1", "malformed"),
        ("overwritten", "1", "damaged"),
        ("clipped", "1", "truncated"),
        ("unrelated", "1", "migration 2 failed"),
        ("view", "0", "generate_series"),
        ("trigger", "0", "sha3"),
        ("text", "1", "neither a SQLite database nor a SQL dump"),
        ("empty", "0", "no tables"),
        ("missing", "1", "No such file"),
        ("fts4", "0", "no such module: fts4"),
        ("wide", "0", "16.0 MiB"),
        ("newer", "3", "format 2"),
        ("odd key", "3", "a key is 2.0 KiB"),
        ("whole", "4", "only 3 migrations"),
    ] {
        let arguments = [
            "Tables",
            "a",
            file,
            "--overwrite",
            "--schema-version",
            version,
        ];
        dormouse
            .run_objects_command("import", &arguments)
            .assert_fails_with(&[expected_message]);
    }
    assert_eq!(
        dormouse
            .call(PROBE, &["Tables", "a", "get_counts"])
            .expect_success(),
        "[1,1,1]"
    );
}

#[test]
fn a_failed_migration_changes_nothing_and_succeeds_after_the_data_is_repaired() {
    let dormouse = Dormouse::new();
    import_version_1(
        &dormouse,
        "INSERT INTO parents VALUES (2, NULL); INSERT INTO children VALUES (2)",
    );
    let get_size = || dormouse.call(PROBE, &["Tables", "a", "size"]);
    let repair = |statement| {
        dormouse
            .run_objects_command("sql", &["Tables", "a", statement, "--write"])
            .expect_success()
            .to_owned()
    };
    let list_tables = || {
        query_rows(
            &dormouse,
            "a",
            "SELECT group_concat(name ORDER BY name) FROM sqlite_schema",
        )
    };

    get_size().assert_fails_with(&[
        "migration 2 failed",
        "NOT NULL constraint failed: rebuilt.name",
    ]);
    assert_eq!(list_tables(), json!([["children,items,parents"]]));
    repair("UPDATE parents SET name = 'obsolete' WHERE id = 2");
    get_size().assert_fails_with(&[
        "migration 3 failed",
        "a row of children refers to a missing row of parents",
    ]);
    assert_eq!(list_tables(), json!([["children,items,parents"]]));
    repair("DELETE FROM children WHERE parent = 2");
    get_size().expect_success();
    get_size().expect_success();
    assert_eq!(
        query_rows(
            &dormouse,
            "a",
            "SELECT parents.name, value FROM parents, settings"
        ),
        json!([["ada", "dark"]])
    );
}

#[test]
fn foreign_key_violations_that_predate_a_migration_do_not_fail_it() {
    let dormouse = Dormouse::new();
    import_version_1(
        &dormouse,
        "PRAGMA foreign_keys = OFF; INSERT INTO children VALUES (9);
        CREATE TABLE loose (k); CREATE TABLE mismatched (k REFERENCES loose (k))",
    );
    assert_eq!(
        dormouse
            .call(
                PROBE,
                &[
                    "Tables",
                    "a",
                    "one",
                    "SELECT count(*) FROM children, settings"
                ]
            )
            .expect_success(),
        "2"
    );
}

#[test]
fn admin_sql_is_read_only_by_default_and_atomic() {
    let dormouse = Dormouse::new();
    import_version_1(&dormouse, "");
    let run_sql = |arguments: &[&str]| {
        dormouse.run_objects_command("sql", &[&["Tables", "a"], arguments].concat())
    };
    for statement in [
        "DELETE FROM children",
        "PRAGMA optimize",
        "DROP TABLE items",
    ] {
        run_sql(&[statement]).assert_fails_with(&["--write"]);
    }
    run_sql(&["DELETE FROM children; SELECT nonsense", "--write"])
        .assert_fails_with(&["no such column"]);
    let output =
        run_sql(&["SELECT parent, x'00ff' AS b, NULL AS n, char(27, 10) AS t FROM children"]);
    let expected = "| parent | b       | n    | t        |
|--------|---------|------|----------|
| 1      | x'00ff' | NULL | \\u{1b}\\n |";
    assert_eq!(output.expect_success(), expected);
    assert_contains_all(
        &run_sql(&["DELETE FROM parents", "--write"]).stderr,
        &["rows changed: 1"],
    );
    assert_eq!(
        query_rows(&dormouse, "a", "SELECT * FROM children"),
        json!([])
    );
}

#[test]
fn guest_pragmas_survive_admin_commands_and_delete_all_but_not_a_reset() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    let script = "PRAGMA case_sensitive_like = ON; PRAGMA ignore_check_constraints = yes;
               CREATE TABLE t (x CHECK (x > 0)); INSERT INTO t VALUES (-1)";
    server.call("Tables/a/execute", &json!([script]).to_string());
    let evaluate_like = || server.call("Tables/a/one", r#"["SELECT 'a' LIKE 'A'"]"#);
    dormouse
        .run_objects_command("export", &["Tables", "a", "a.db"])
        .expect_success();
    assert_eq!(
        query_rows(&dormouse, "a", "-- its own\nSELECT 'a' LIKE 'A'"),
        json!([[1]])
    );
    assert_eq!(evaluate_like(), 0);
    server.call("Tables/a/delete_all_then_increment", "");
    assert_eq!(evaluate_like(), 0);
    server.post("Tables/a/increment_then_panic", "");
    assert_eq!(evaluate_like(), 1);

    dormouse
        .run_objects_command("import", &["Tables", "b", "a.db"])
        .expect_success();
    dormouse
        .run_objects_command("import", &["Probe", "b", "a.db"])
        .assert_fails_with(&["an export of \"Tables\""]);
}
