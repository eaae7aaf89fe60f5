//! SQL dialect compatibility, and statement errors that must not abort the turn.

use serde_json::{Value, json};

use crate::harness::{Dormouse, PROBE, TestHost, assert_contains_all, create_external_app};

/// The script that drizzle-kit generates to alter a column of the table `parents`.
const REBUILD_SQL: &str = "PRAGMA foreign_keys=OFF;
    CREATE TABLE __new_parents (id INTEGER PRIMARY KEY, name TEXT);
    INSERT INTO __new_parents SELECT * FROM parents;
    DROP TABLE parents;
    ALTER TABLE __new_parents RENAME TO parents;
    PRAGMA foreign_keys=ON;";

/// Runs `scripts` in one turn, and returns the error kind of each script, or null if it succeeded.
async fn get_error_kinds(host: &TestHost, scripts: &[&str]) -> Value {
    let errors = host.call("Tables/a/execute_each", json!([scripts])).await;
    errors
        .as_array()
        .unwrap()
        .iter()
        .map(|error| error["kind"].clone())
        .collect()
}

#[tokio::test]
async fn an_fts5vocab_table_scans_by_range_and_does_not_affect_later_errors() {
    let host = TestHost::start().await;
    host.run_sql(
        "CREATE VIRTUAL TABLE texts USING fts5 (body);
         CREATE VIRTUAL TABLE terms USING fts5vocab (texts, row);
         INSERT INTO texts VALUES ('apple banana cherry')",
    )
    .await;
    let query = "SELECT term FROM terms WHERE term >= 'b' AND term < 'c'";
    assert_eq!(host.run_sql(query).await, json!([["banana"]]));
    assert_eq!(
        get_error_kinds(&host, &["INSERT INTO settings VALUES ('theme', 'light')"]).await,
        json!(["constraint"])
    );
    let plan = host.run_sql(&format!("EXPLAIN QUERY PLAN {query}")).await;
    let full_scan = host
        .run_sql("EXPLAIN QUERY PLAN SELECT term FROM terms")
        .await;
    assert_ne!(plan[0][3], full_scan[0][3]);
}

#[tokio::test]
async fn an_insert_that_exceeds_a_limit_fails_without_aborting_the_turn() {
    let host = TestHost::start().await;
    host.run_sql("CREATE TABLE blobs (id, content DEFAULT (zeroblob(15000000)))")
        .await;
    let create_rows = |row: &str| [row; 20].join(", ");
    for insert in [
        format!(
            "INSERT INTO blobs VALUES {}",
            create_rows("(1, zeroblob(15000000))")
        ),
        format!("INSERT INTO blobs (id) VALUES {}", create_rows("(1)")),
    ] {
        let scripts = [
            "INSERT INTO items (body) VALUES ('before')",
            &insert,
            "INSERT INTO items (body) VALUES ('after')",
        ];
        assert_eq!(
            get_error_kinds(&host, &scripts).await,
            json!([null, "too_large", null])
        );
    }
    for (insert, expected_message) in [
        (
            "INSERT INTO blobs (id) VALUES (1), (2), (3) RETURNING content",
            "the rows that a write returns",
        ),
        (
            "INSERT INTO blobs VALUES (1, zeroblob(15000000)) RETURNING content, content, content",
            "a SQL value or row",
        ),
    ] {
        assert_contains_all(
            &host
                .call_expecting_error("Tables/a/query_all", json!([insert]))
                .await
                .message,
            &[expected_message],
        );
    }
    assert_eq!(
        host.run_sql("SELECT (SELECT count(*) FROM items), (SELECT count(*) FROM blobs)")
            .await,
        json!([[4, 0]])
    );
}

#[tokio::test]
async fn a_multi_row_write_that_computes_an_oversized_value_fails_without_aborting_the_turn() {
    let host = TestHost::start().await;
    host.run_sql("CREATE TABLE logs (id INTEGER PRIMARY KEY, content, copy)")
        .await;
    host.run_sql("INSERT INTO logs VALUES (1, 'short', NULL), (2, hex(zeroblob(4500000)), NULL)")
        .await;
    let writes = [
        "INSERT INTO logs (content) VALUES ('short'), (zeroblob(17000000))",
        "INSERT INTO logs (content) SELECT content || content FROM logs",
        "UPDATE logs SET content = content || content",
        "UPDATE logs SET content = content || content WHERE id = 2 RETURNING id",
        "UPDATE logs SET copy = content",
        "DELETE FROM logs WHERE length(content || content)",
    ];
    for write in writes {
        let append = "UPDATE logs SET content = content || '+' WHERE id = 1";
        let kinds = get_error_kinds(&host, &[append, write, append]).await;
        assert_eq!(kinds, json!([null, "too_large", null]), "{write}");
    }
    assert_eq!(
        host.run_sql("SELECT id, length(content), copy FROM logs")
            .await,
        json!([[1, 5 + 2 * writes.len(), null], [2, 9_000_000, null]])
    );
}

#[test]
fn local_time_is_utc_regardless_of_the_host_time_zone() {
    let query =
        "SELECT datetime('2027-06-01 12:00', 'localtime'), datetime('2027-06-01 12:00', 'utc')";
    let output = Dormouse::new()
        .env("TZ", "JST-9")
        .call(PROBE, &["Probe", "a", "sql", query]);
    assert_eq!(
        output.expect_success(),
        r#"[["2027-06-01 12:00:00","2027-06-01 12:00:00"]]"#
    );
}

#[tokio::test]
async fn foreign_keys_stay_disabled_until_enabled_or_the_turn_ends() {
    let host = TestHost::start().await;
    host.run_sql("INSERT INTO parents VALUES (1, 'a'); INSERT INTO children VALUES (1)")
        .await;
    let insert_orphan = "INSERT INTO children VALUES (9)";
    let mut scripts: Vec<_> = REBUILD_SQL.split_inclusive(';').collect();
    scripts.extend([insert_orphan, REBUILD_SQL, insert_orphan]);
    let expected = json!([
        null,
        null,
        null,
        null,
        null,
        null,
        "constraint",
        null,
        "constraint"
    ]);
    assert_eq!(get_error_kinds(&host, &scripts).await, expected);
    assert_eq!(host.run_sql("SELECT * FROM children").await, json!([[1]]));

    // The second iteration uses cached statements.
    for _ in 0..2 {
        assert_eq!(
            get_error_kinds(&host, &["PRAGMA foreign_keys = 'false'", insert_orphan]).await,
            json!([null, null])
        );
        assert_eq!(host.run_sql("PRAGMA foreign_keys").await, json!([[1]]));
        assert_eq!(
            get_error_kinds(&host, &[insert_orphan]).await,
            json!(["constraint"])
        );
    }
}

#[test]
fn a_migration_runs_with_foreign_keys_disabled_regardless_of_its_pragmas() {
    let app = create_external_app("rebuilt-parents");
    // drizzle-kit re-enables foreign keys after the first of several tables.
    let second_rebuild = REBUILD_SQL.replace("PRAGMA foreign_keys=OFF;", "");
    app.write_file(
        "src/lib.rs",
        format!(
            r#"#[derive(Default)] struct Greeter;
            #[dormouse_sdk::class] impl Greeter {{
                #[migrations] const SCHEMA: &[&str] = &[
                    "CREATE TABLE parents (id INTEGER PRIMARY KEY, name);
                     CREATE TABLE children (parent REFERENCES parents ON DELETE CASCADE);
                     INSERT INTO parents VALUES (1, 'a'); INSERT INTO children VALUES (1)",
                    "{REBUILD_SQL}{second_rebuild}",
                ];
                pub fn count(&self) -> i64 {{ dormouse_sdk::sql::one("SELECT count(*) FROM children", ()).unwrap() }}
            }}"#
        ),
    );
    assert_eq!(
        app.run(&["call", "Greeter", "a", "count"]).expect_success(),
        "1"
    );
}

#[tokio::test]
async fn the_error_for_delete_or_update_with_limit_suggests_a_valid_rewrite() {
    let host = TestHost::start().await;
    host.run_sql("INSERT INTO items (body) VALUES ('a'), ('b'), ('c')")
        .await;
    for (statement, rewrite) in [
        (
            "DELETE FROM items ORDER BY id LIMIT 1",
            "DELETE FROM t WHERE rowid IN (SELECT rowid FROM t",
        ),
        (
            "with x as (select 1) delete from items where id > 0 limit 1",
            "DELETE FROM t WHERE rowid IN",
        ),
        (
            "SELECT 1; UPDATE items SET body = 'z' ORDER BY id LIMIT 1",
            "UPDATE t SET … WHERE rowid IN",
        ),
    ] {
        assert_contains_all(
            &host
                .call_expecting_error("Tables/a/execute", json!([statement]))
                .await
                .message,
            &[rewrite],
        );
    }
    let error = host
        .call_expecting_error("Tables/a/execute", json!(["SELECT * FROM ORDER BY 1"]))
        .await;
    assert!(!error.message.contains("rowid"), "{error}");
    host.run_sql("DELETE FROM items WHERE rowid IN (SELECT rowid FROM items ORDER BY id LIMIT 1)")
        .await;
    assert_eq!(
        host.run_sql("SELECT body FROM items").await,
        json!([["b"], ["c"]])
    );
}

#[test]
fn an_enum_is_bound_and_read_by_the_same_serde_name() {
    let app = create_external_app("bound-enums");
    let cargo_manifest = std::fs::read_to_string(app.directory().join("Cargo.toml")).unwrap();
    app.write_file(
        "Cargo.toml",
        cargo_manifest + "\nserde = { version = '1', features = ['derive'] }",
    );
    app.write_file(
        "src/lib.rs",
        r#"use dormouse_sdk::{Result, sql};
        #[derive(Debug, serde::Serialize, serde::Deserialize)] #[serde(rename_all = "snake_case")]
        enum Status { InReview, Rejected(String) }
        #[derive(serde::Serialize)] struct UserId(u32);
        #[derive(Default)] struct Greeter;
        #[dormouse_sdk::class] impl Greeter {
            pub fn bind(&self) -> Result<Vec<String>> {
                let status: Status = sql::one("SELECT ?", [Status::InReview])?;
                let parameters = (Some(&status), UserId(7), Vec::<u8>::new(), [1_u8, 255], sql::Json(&status));
                let (a, b, c, d, e) = sql::one("SELECT quote(?), quote(?), quote(?), quote(?), quote(?)", parameters)?;
                let with_fields = sql::execute("SELECT ?", [Status::Rejected("why".into())]).unwrap_err();
                let list = sql::execute("SELECT ?", [Vec::<String>::new()]).unwrap_err();
                Ok(vec![format!("{status:?}"), a, b, c, d, e, with_fields.to_string(), list.to_string()])
            }
        }"#,
    );
    let results: Vec<String> =
        serde_json::from_str(app.run(&["call", "Greeter", "a", "bind"]).expect_success()).unwrap();
    assert_eq!(
        results[..6],
        [
            "InReview",
            "'in_review'",
            "7",
            "X''",
            "X'01FF'",
            r#"'"in_review"'"#
        ]
    );
    assert_contains_all(&results[6], &["`Status::rejected` has fields", "sql::Json"]);
    assert_contains_all(&results[7], &["a list", "sql::Json"]);
}
