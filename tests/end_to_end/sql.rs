//! The SQL database of an object, through the SDK.

use dormouse::ErrorCode;
use serde_json::{Value, json};

use crate::harness::{
    Dormouse, NOTES, START_TIME_MS, TestHost, assert_contains_all, create_series_sql, poll_until,
};

#[tokio::test]
async fn rows_persist_across_a_restart_and_are_isolated_per_object() {
    let host = TestHost::start().await;
    assert_eq!(host.call("Probe/a/insert", json!(["one"])).await, 1);
    assert_eq!(host.call("Probe/a/insert", json!(["two"])).await, 2);
    assert_eq!(host.call("Probe/b/insert", json!(["other"])).await, 1);
    let host = host.restart_after(0).await;
    let notes = host
        .call("Probe/a/sql", json!(["SELECT * FROM notes"]))
        .await;
    assert_eq!(notes, json!([[1, "one"], [2, "two"]]));
}

#[tokio::test]
async fn values_round_trip_exactly_and_a_type_mismatch_error_names_the_column() {
    let host = TestHost::start().await;
    assert_eq!(
        host.call_without_arguments("Tables/a/round_trip_types")
            .await,
        json!([true, true, true])
    );
    let values = json!([i64::MAX, -0.5, "é", null, [1, 2]]);
    assert_eq!(
        host.call(
            "Tables/a/query_all",
            json!(["VALUES (?, ?, ?, ?, ?)", values])
        )
        .await[0],
        values
    );
    for (method, argument, kind, expected_message) in [
        (
            "bind_unsigned",
            json!(u64::MAX),
            "wrong_type",
            "18446744073709551615",
        ),
        (
            "one",
            json!("SELECT 'x' AS word"),
            "wrong_type",
            "column `word`",
        ),
        (
            "one",
            json!("SELECT NULL AS n"),
            "wrong_type",
            "`n` is NULL",
        ),
        ("one", json!("SELECT 1.5"), "wrong_type", "1.5"),
        ("one", json!("SELECT 1, 2"), "wrong_type", "2 columns"),
        ("one", json!("SELECT 1 WHERE false"), "no_row", "no row"),
        (
            "one",
            json!("VALUES (1), (2)"),
            "many_rows",
            "more than one",
        ),
    ] {
        let error = host
            .call_expecting_error(&format!("Tables/a/{method}"), json!([argument]))
            .await;
        assert_contains_all(error.data.unwrap().get(), &[kind, expected_message]);
    }
}

#[tokio::test]
async fn the_documented_sqlite_features_are_available() {
    let host = TestHost::start().await;
    let script = "\u{feff}CREATE VIRTUAL TABLE words USING FTS5 (body);\r
        CREATE VIRTUAL TABLE boxes USING rtree (id, low, high); -- a comment; with a semicolon
        CREATE VIEW names AS SELECT name FROM parents;
        CREATE TRIGGER copy AFTER INSERT ON parents BEGIN INSERT INTO words VALUES (new.name); END;
        INSERT INTO parents VALUES (1, 'sleepy dormouse'), (2, 'hare');;
        INSERT INTO boxes VALUES (7, 0, 10);
        ALTER TABLE items ADD COLUMN n CHECK (n > 0); ALTER TABLE items RENAME COLUMN n TO m;
        ALTER TABLE items DROP COLUMN m; ANALYZE; REINDEX; PRAGMA optimize;
        INSERT INTO boxes VALUES (8, 20, 30); DROP TABLE IF EXISTS missing; EXPLAIN DELETE FROM boxes;
        /* the end */ -- really";
    assert_eq!(host.call("Tables/a/execute", json!([script])).await, 4);
    let host = host.restart_after(0).await;
    for (query, expected) in [
        (
            "SELECT highlight(words, 0, '[', ']') FROM words('dorm*')",
            json!("sleepy [dormouse]"),
        ),
        ("SELECT id FROM boxes WHERE low < 5 AND high > 5", json!(7)),
        (
            "SELECT json_group_array(name) ->> 1 FROM names",
            json!("hare"),
        ),
        (
            "SELECT sum(value) OVER () FROM json_each('[1, 2]') LIMIT 1",
            json!(3),
        ),
        (
            "SELECT pow(2, 10) + floor('1.5') + log(2, 8) + ceil(1)",
            json!(1029.0),
        ),
        (
            "SELECT coalesce(ln(0), sqrt(-1), sin('x'), log(1, 2))",
            json!(null),
        ),
        ("SELECT unixepoch()", json!(START_TIME_MS / 1000)),
        ("SELECT count(*) FROM pragma_table_info('items')", json!(2)),
        ("PRAGMA foreign_keys", json!(1)),
        ("PRAGMA integrity_check", json!("ok")),
    ] {
        assert_eq!(host.run_sql(query).await, json!([[expected]]), "{query}");
    }
    assert_eq!(host.run_sql("; -- nothing").await, json!([]));
}

#[tokio::test]
async fn an_invalid_or_disallowed_statement_is_a_recoverable_error_and_the_turn_continues() {
    let host = TestHost::start().await;
    let oversized_statement = format!("SELECT '{}'", "x".repeat(1 << 20));
    let cases = [
        (
            "SELECT 1;\nSELECT é FORM items",
            "sql",
            "syntax error at line 2, column 15",
        ),
        ("SELECT * FROM missing", "sql", "no such table: missing"),
        ("SELECT ?, ?", "sql", "takes 2 parameters, and was given 0"),
        ("SELECT ?; SELECT 1", "sql", "last statement"),
        ("SELECT 1\0; DROP TABLE items", "sql", "NUL"),
        (
            "UPDATE sqlite_schema SET sql = ''",
            "sql",
            "may not be modified",
        ),
        ("SELECT * FROM dbstat", "sql", "no such table"),
        (
            "INSERT INTO items VALUES (2, ''), (1, '')",
            "constraint",
            "1555",
        ),
        (
            "INSERT INTO children VALUES (9)",
            "constraint",
            "FOREIGN KEY",
        ),
        ("BEGIN", "not_allowed", "storage::transaction"),
        ("COMMIT", "not_allowed", "storage::transaction"),
        ("RELEASE t1", "not_allowed", "storage::transaction"),
        ("ATTACH 'other.db' AS other", "not_allowed", "one database"),
        ("VACUUM", "not_allowed", "reclaimed"),
        ("VACUUM INTO 'copy.db'", "not_allowed", "objects export"),
        ("PRAGMA journal_mode = OFF", "not_allowed", "omit it"),
        ("PRAGMA foreign_keys = maybe", "not_allowed", "ON or OFF"),
        ("PRAGMA user_version", "not_allowed", "#[migrations]"),
        ("PRAGMA hard_heap_limit = 1", "not_allowed", "table_info"),
        (
            "SELECT * FROM pragma_database_list",
            "not_allowed",
            "database_list",
        ),
        (
            "SELECT load_extension('x')",
            "not_allowed",
            "load_extension",
        ),
        (
            "SELECT fts3_tokenizer('simple')",
            "not_allowed",
            "fts3_tokenizer",
        ),
        (
            "CREATE VIRTUAL TABLE old USING fts4 (x)",
            "not_allowed",
            "use fts5",
        ),
        ("CREATE TEMP TABLE t (x)", "not_allowed", "use WITH"),
        ("CREATE TABLE temp.t (x)", "not_allowed", "use WITH"),
        (
            "CREATE TRIGGER temp.t AFTER INSERT ON items BEGIN SELECT 1; END",
            "not_allowed",
            "WITH",
        ),
        (
            "ALTER TABLE items RENAME TO _dormouse_keys",
            "not_allowed",
            "_dormouse_",
        ),
        (
            "CREATE TRIGGER _dormouse_t AFTER INSERT ON items BEGIN SELECT 1; END",
            "not_allowed",
            "_dormouse_",
        ),
        (
            "CREATE TABLE _Dormouse_keys (x)",
            "not_allowed",
            "_dormouse_",
        ),
        (
            "UPDATE items SET body = hex(zeroblob(9e6))",
            "too_large",
            "row is 16.0 MiB",
        ),
        (
            "SELECT 'a' LIKE printf('%.2000c', 'a')",
            "too_large",
            "pattern is 1.0 KiB",
        ),
        (&oversized_statement, "too_large", "a statement is 1.0 MiB"),
    ];
    let mut scripts = vec!["INSERT INTO items VALUES (1, 'before')"];
    scripts.extend(cases.map(|(statement, ..)| statement));
    scripts.push("INSERT INTO items VALUES (3, 'after')");
    let errors = host.call("Tables/a/execute_each", json!([scripts])).await;
    for ((statement, kind, expected_message), error) in
        cases.iter().zip(&errors.as_array().unwrap()[1..])
    {
        assert_eq!(error["kind"], *kind, "{statement:.60}: {error}");
        assert_contains_all(&error.to_string(), &[expected_message]);
    }
    let host = host.restart_after(0).await;
    assert_eq!(
        host.run_sql("SELECT body FROM items").await,
        json!([["before"], ["after"]])
    );
}

#[tokio::test]
async fn an_oversized_row_is_a_recoverable_error() {
    let host = TestHost::start().await;
    let oversized_insert = "INSERT INTO items VALUES (1, zeroblob(16777216))";
    let errors = host.call(
        "Tables/a/execute_each",
        json!([[oversized_insert, "INSERT INTO items VALUES (2, '')"]]),
    );
    assert_contains_all(&errors.await.to_string(), &["row is 16.0 MiB", "},null]"]);
    let bind_error = host
        .call_expecting_error("Tables/a/increment_then_bind", json!([9 << 20]))
        .await;
    assert_contains_all(bind_error.data.unwrap().get(), &["too_large"]);
    assert_eq!(
        host.run_sql("SELECT id FROM items").await,
        json!([[2], [3]])
    );
}

#[tokio::test]
async fn a_turn_that_sqlite_rolls_back_or_cannot_commit_resets_the_object() {
    let host = TestHost::start().await;
    host.run_sql("INSERT INTO items VALUES (1, 'kept')").await;
    for (last_statement, expected_message) in [
        (
            "INSERT OR ROLLBACK INTO items VALUES (1, '')",
            "UNIQUE constraint failed: items.id",
        ),
        (
            "PRAGMA defer_foreign_keys = ON; INSERT INTO children VALUES (9)",
            "a row of children",
        ),
    ] {
        let scripts = json!([["INSERT INTO items VALUES (2, 'lost')", last_statement]]);
        let error = host
            .call_expecting_error("Tables/a/execute_each", scripts)
            .await;
        assert_eq!(error.code, ErrorCode::Reset);
        assert_contains_all(&error.message, &[expected_message]);
        assert_eq!(
            host.run_sql("SELECT body FROM items").await,
            json!([["kept"]])
        );
    }
}

#[tokio::test]
async fn a_query_is_lazy_and_ends_with_its_turn_but_a_write_runs_to_completion() {
    let host = TestHost::start().await;
    let infinite_query = format!("{} SELECT i FROM n", create_series_sql(-1));
    let result = host
        .call("Tables/a/take_rows", json!([infinite_query, 3]))
        .await;
    assert_eq!(result, json!([["i"], [{"Ok": 1}, {"Ok": 2}, {"Ok": 3}]]));

    let failing_query = format!(
        "{} SELECT iif(i < 5, i, json('{{' || i)) FROM n",
        create_series_sql(9)
    );
    let result = host
        .call("Tables/a/take_rows", json!([failing_query, 9]))
        .await;
    assert_eq!(result[1][3], json!({"Ok": 4}));
    assert_eq!(result[1][5], Value::Null);
    assert_contains_all(&result[1][4].to_string(), &["malformed JSON"]);

    let write = format!(
        "{} INSERT INTO items SELECT i, '' FROM n RETURNING id",
        create_series_sql(100)
    );
    host.call("Tables/a/take_rows", json!([write, 1])).await;
    assert_eq!(
        host.run_sql("SELECT count(*) FROM items").await,
        json!([[100]])
    );

    let expired_cursor_error = host
        .call_expecting_error("Tables/a/query_across_turns", json!([]))
        .await;
    assert_contains_all(expired_cursor_error.data.unwrap().get(), &["cursor_ended"]);
}

#[tokio::test]
async fn transactions_panics_and_delete_all_apply_equally_to_keys_rows_and_the_alarm() {
    let host = TestHost::start().await;
    host.call(
        "Tables/a/nest_transactions",
        json!([[true, true, false, true, false]]),
    )
    .await;
    host.call_expecting_error("Tables/a/increment_then_panic", json!([]))
        .await;
    let host = host.restart_after(0).await;
    assert_eq!(
        host.call_without_arguments("Tables/a/get_counts").await,
        json!([2, 2, 2])
    );

    host.run_sql("CREATE TABLE extra (x)").await;
    host.call_without_arguments("Tables/a/delete_all_then_increment")
        .await;
    let host = host.restart_after(0).await;
    assert_eq!(
        host.call_without_arguments("Tables/a/get_counts").await,
        json!([1, 1, 1])
    );
    host.run_sql("CREATE TABLE extra (x)").await;
}

#[tokio::test]
async fn an_object_that_only_migrates_or_rolls_back_its_writes_stores_nothing() {
    let host = TestHost::start().await;
    assert_eq!(
        host.run_sql("SELECT value FROM settings").await,
        json!([["dark"]])
    );
    host.call_expecting_error(
        "Tables/a/execute_and_roll_back",
        json!(["INSERT INTO items VALUES (1, '')"]),
    )
    .await;
    host.call_expecting_error(
        "Tables/a/execute",
        json!(["INSERT INTO children VALUES (9)"]),
    )
    .await;
    host.call(
        "Probe/a/sql",
        json!(["CREATE TABLE t (x); DROP TABLE t; SELECT 1"]),
    )
    .await;
    assert_eq!(host.backend.get_commit_count(), 0);

    host.run_sql("INSERT INTO items VALUES (1, '')").await;
    let host = host.restart_after(0).await;
    assert_eq!(
        host.run_sql("SELECT value FROM settings, items").await,
        json!([["dark"]])
    );
}

#[tokio::test]
async fn the_space_of_freed_pages_is_reclaimed() {
    let host = TestHost::start().await;
    let insert_sql = format!(
        "{} INSERT INTO items SELECT i, hex(randomblob(5000)) FROM n",
        create_series_sql(2000)
    );
    for (method, arguments) in [
        ("execute", json!(["DELETE FROM items"])),
        ("delete_all", json!([])),
    ] {
        host.run_sql(&insert_sql).await;
        assert!(host.call_without_arguments("Tables/a/size").await.as_u64() > Some(20_000_000));
        host.call(&format!("Tables/a/{method}"), arguments).await;
        assert!(host.call_without_arguments("Tables/a/size").await.as_u64() < Some(50_000));
        poll_until(async || host.query_integer("SELECT count(*) FROM discarded") == 0).await;
        assert!(host.count_data_pages() < 1200);
    }
    assert_eq!(
        host.query_integer("SELECT (SELECT count(*) FROM pages) + count(*) FROM objects"),
        0
    );
}

#[test]
fn the_notes_example_keeps_a_searchable_database_for_each_tenant() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(NOTES);
    let call = |path: &str, arguments: Value| {
        server.call(&format!("Notebook/{path}"), &arguments.to_string())
    };
    assert_eq!(
        call(
            "acme/add",
            json!(["Tea", "The hatter's tea party", ["fun"]])
        ),
        1
    );
    assert_eq!(call("acme/add", json!(["Croquet", "With the queen"])), 2);
    let expected_match = json!({"id": 1, "title": "Tea", "excerpt": "The [hatter's] tea [party]"});
    assert_eq!(
        call("acme/search", json!([" PARTY  hatter's"])),
        json!([expected_match])
    );
    for unusual_query in ["", "\"", "NEAR( AND *", "a\0b"] {
        assert_eq!(call("acme/search", json!([unusual_query])), json!([]));
    }
    assert_eq!(call("other/search", json!(["tea"])), json!([]));
    assert_eq!(call("acme/get", json!([1]))["tags"], json!(["fun"]));
    assert_eq!(server.post("Notebook/acme/tag", r#"[9, "x"]"#).0, 422);

    call("acme/edit", json!([2, "Flamingos"]));
    call("acme/remove", json!([1]));
    assert_eq!(call("acme/search", json!(["flamingos"]))[0]["id"], 2);
    assert_eq!(call("acme/search", json!(["tea"])), json!([]));
    assert_eq!(call("acme/tagged", json!(["fun"])), json!([]));
}
