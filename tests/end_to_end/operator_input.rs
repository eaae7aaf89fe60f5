//! Values, names and files that an operator passes to `dormouse objects`.

use std::process::Command;

use serde_json::json;

use crate::harness::{
    Backend, Dormouse, PROBE, PROXY_TS, ProxyHost, assert_contains_all, build_app,
    test_on_both_backends,
};

test_on_both_backends!(sql_on_a_nonexistent_object_fails_and_creates_nothing);

fn sql_on_a_nonexistent_object_fails_and_creates_nothing(backend: &Backend) {
    let dormouse = Dormouse::new();
    let _server = backend.serve(&dormouse, &["--app", build_app(PROBE).to_str().unwrap()]);
    let run_command = |arguments: &[&str]| {
        dormouse.run_admin(
            &[
                &["objects", arguments[0], "Tables", "typo"],
                &arguments[1..],
            ]
            .concat(),
        )
    };
    let insert = "INSERT INTO items (body) VALUES ('a')";
    run_command(&["sql", "SELECT count(*) FROM items"]).assert_fails_with(&["has no data"]);
    run_command(&["sql", insert, "--write"]).assert_fails_with(&["has no data", "--create"]);
    run_command(&["get", "key"]).assert_fails_with(&["nor any other data"]);
    for command in ["keys", "show"] {
        assert_contains_all(&run_command(&[command]).stderr, &["has no data"]);
    }
    assert_eq!(
        dormouse.run_admin_json(&["objects", "list", "Tables"]),
        json!([])
    );

    run_command(&["sql", insert, "--write", "--create"]).expect_success();
    assert_eq!(
        dormouse.run_admin_json(&[
            "objects",
            "sql",
            "Tables",
            "typo",
            "SELECT count(*) FROM items"
        ])["rows"],
        json!([[1]])
    );
    assert_eq!(run_command(&["keys"]).stderr, "");
}

#[test]
#[ignore = "needs Node"]
fn a_typescript_value_is_unchanged_by_get_and_then_put() {
    let ProxyHost { server, dormouse } = ProxyHost::start(PROXY_TS);
    server.call("Proxy/a/storeValue", "");
    let get_output = dormouse.run_admin(&["objects", "get", "Proxy", "a", "value"]);
    dormouse
        .run_admin(&[
            "objects",
            "put",
            "Proxy",
            "a",
            "copy",
            get_output.expect_success(),
        ])
        .expect_success();
    let [original, copy] = ["value", "copy"]
        .map(|key| server.call("Proxy/a/describeValue", &json!([key]).to_string()));
    assert_eq!(copy, original);
    assert_contains_all(
        original.as_str().unwrap(),
        &[r#"{"z":"bigint 5","y":"undefined undefined""#],
    );
    assert_contains_all(
        dormouse
            .run_admin(&["objects", "keys", "Proxy", "a", "--json"])
            .expect_success(),
        &[get_output.expect_success()],
    );
}

fn import_dump(dormouse: &Dormouse, dump: impl AsRef<[u8]>) -> crate::harness::Output {
    dormouse.write_file("dump.sql", dump);
    dormouse.run_admin(&["objects", "import", "Probe", "a", "dump.sql", "--overwrite"])
}

#[test]
#[ignore = "needs sqlite3"]
fn a_sqlite3_dump_is_imported_with_all_its_contents() {
    let dormouse = Dormouse::new();
    dormouse.run_with_app(PROBE, &["deploy"]).expect_success();
    let script = "CREATE TABLE children (parent REFERENCES parents, note);
        CREATE TABLE parents (id INTEGER PRIMARY KEY AUTOINCREMENT, picture);
        CREATE VIRTUAL TABLE texts USING fts5 (body);
        INSERT INTO parents VALUES (7, x'00ff');
        INSERT INTO children VALUES (7, 'a;' || char(10) || '-- it''s é'), (7, replace(hex(zeroblob(900000)), '0', ';'));
        INSERT INTO texts VALUES ('green tea');
        CREATE TRIGGER tidy AFTER DELETE ON parents BEGIN DELETE FROM children; DELETE FROM texts; END;
        ANALYZE";
    let mut sqlite = Command::new("sqlite3");
    let dump = sqlite
        .arg(dormouse.directory().join("source.db"))
        .args([script, ".dump"])
        .output()
        .unwrap();
    let dump = String::from_utf8(dump.stdout).unwrap();
    for text in [
        dump.clone(),
        format!("\u{feff}{}", dump.replace('\n', "\r\n")),
    ] {
        import_dump(&dormouse, text).expect_success();
        let query = "SELECT min(note), max(length(note)), max(note), picture, (SELECT body FROM texts('tea')),
            (SELECT count(*) FROM sqlite_schema WHERE type = 'trigger') FROM children JOIN parents ON id = parent";
        let row = &dormouse.run_admin_json(&["objects", "sql", "Probe", "a", query])["rows"][0];
        assert_eq!(
            row.as_array().unwrap()[1..],
            json!([1_800_000, "a;\n-- it's é", {"hex": "00ff"}, "green tea", 1])
                .as_array()
                .unwrap()[..]
        );
    }
}

#[test]
fn a_dump_loads_in_any_table_order_and_an_invalid_one_changes_nothing() {
    let dormouse = Dormouse::new();
    dormouse.run_with_app(PROBE, &["deploy"]).expect_success();
    let dump = "PRAGMA foreign_keys=OFF;\nBEGIN TRANSACTION;\nCREATE TABLE children (parent REFERENCES parents);
        INSERT INTO children VALUES(1);\nCREATE TABLE parents (id INTEGER PRIMARY KEY);\nINSERT INTO parents VALUES(1);\n";
    import_dump(&dormouse, format!("{dump}COMMIT;\n")).expect_success();
    for (suffix, expected) in [
        ("", "truncated"),
        ("ROLLBACK; -- due to errors", "line 7 is a ROLLBACK"),
        (
            "\n\nINSERT INTO missing VALUES(1);\nCOMMIT;",
            "line 9 fails: no such table",
        ),
        ("COMMIT; ATTACH 'other.db' AS other;", "not authorized"),
        ("COMMIT; VACUUM INTO 'other.db';", "authoriz"),
    ] {
        import_dump(&dormouse, format!("{dump}{suffix}")).assert_fails_with(&[expected]);
    }
    let utf16: Vec<u8> = format!("\u{feff}{dump}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    import_dump(&dormouse, utf16).assert_fails_with(&["not UTF-8"]);
    assert!(!dormouse.directory().join("other.db").exists());
    assert_eq!(
        dormouse.run_admin_json(&["objects", "sql", "Probe", "a", "SELECT * FROM children"])["rows"],
        json!([[1]])
    );
}
