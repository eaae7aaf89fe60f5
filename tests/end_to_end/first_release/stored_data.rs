//! Data written by the first release and opened by the current one without a redeploy.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{CURRENT_BINARY, RUST_APP, TYPESCRIPT_APP, create_first_release};
use crate::harness::{
    Backend, Dormouse, Pooler, Postgres, Server, assert_contains_all, build_preload,
    create_external_app, wait_until,
};

const CLOCK_OFFSET_FILE: &str = "clock-offset";

/// The stored state of a host, as read through its classes and the admin commands.
#[derive(Debug, PartialEq)]
struct State {
    ledger: Value,
    diary: Value,
    keys: [Value; 2],
    alarms: Value,
    failing_schedule: Value,
    sends: Value,
    deployments: Value,
}

impl State {
    fn read(dormouse: &Dormouse, server: &Server) -> Self {
        let failing_alarm = &dormouse.run_admin_json(&["alarms", "list"])[0];
        Self {
            ledger: server.call("Ledger/main/read", ""),
            diary: server.call("Diary/main/read", ""),
            // The first release does not show `bigint` and `undefined`, so `diary` checks those values.
            keys: ["account", "attachment"].map(|key| {
                dormouse
                    .run_admin(&["objects", "get", "Ledger", "main", key])
                    .expect_success()
                    .parse()
                    .unwrap()
            }),
            alarms: dormouse.run_admin_json(&["objects", "show", "Ledger", "main"])["alarms"]
                .take(),
            failing_schedule: json!([
                failing_alarm["object"],
                failing_alarm["schedule"],
                failing_alarm["error"]
            ]),
            sends: dormouse.run_admin_json(&["sends", "list"]),
            deployments: dormouse.run_admin_json(&["deployments"]),
        }
    }
}

/// A host of the first release with every kind of stored record.
struct PopulatedHost {
    server: Server,
    dormouse: Dormouse,
    state: State,
}

impl PopulatedHost {
    fn start(store_arguments: &[&str]) -> Self {
        let dormouse = create_first_release();
        let server = dormouse.serve_with(&[&["--app", &RUST_APP], store_arguments].concat());
        dormouse
            .run_admin(&["deploy", "--app", &TYPESCRIPT_APP])
            .expect_success();
        for (path, arguments) in [
            ("Ledger/main/fill", r#"["ada"]"#),
            ("Ledger/main/set_timers", ""),
            ("Ledger/main/send_to", r#"["receiver"]"#),
            ("Ledger/failing/set_failing_schedule", ""),
            ("Diary/main/fill", ""),
            ("Diary/main/setTimers", ""),
        ] {
            server.call(path, arguments);
        }
        check_idempotent_calls(&server);
        let count_entries = |kind| {
            dormouse
                .run_admin_json(&[kind, "list"])
                .as_array()
                .unwrap()
                .len()
        };
        wait_until(|| count_entries("sends") == 2 && count_entries("alarms") == 1);

        let state = State::read(&dormouse, &server);
        assert_eq!(state.ledger["entries"].as_array().unwrap().len(), 301);
        assert_eq!(state.alarms.as_array().unwrap().len(), 5);
        assert_eq!(state.diary["childEntries"], json!(["from the parent"]));
        assert_contains_all(
            &state.diary["values"].to_string(),
            &["bigint 5", "Date 1970-01-02", "Map"],
        );
        assert_contains_all(&state.failing_schedule.to_string(), &["the note is empty"]);
        Self {
            server,
            dormouse,
            state,
        }
    }

    /// Kills the host, and returns a runner for the current release in the same directory.
    fn crash(self) -> (Dormouse, State) {
        let Self {
            server,
            dormouse,
            state,
        } = self;
        server.send_signal(Signal::KILL);
        server.wait();
        (upgrade(dormouse), state)
    }
}

fn upgrade(mut dormouse: Dormouse) -> Dormouse {
    dormouse.set_binary(CURRENT_BINARY);
    dormouse
        .env("LD_PRELOAD", build_preload("clock").to_str().unwrap())
        .env("CLOCK_OFFSET", CLOCK_OFFSET_FILE)
}

/// Makes calls with fixed idempotency keys. Every invocation after the first must get the stored
/// replies.
fn check_idempotent_calls(server: &Server) {
    let call = |path, arguments, key| server.try_post_with_key(path, arguments, key).unwrap();
    assert_eq!(
        call("Ledger/main/record", r#"["once"]"#, "result"),
        (200, json!(301))
    );
    assert_eq!(
        call("Diary/main/record", r#"["once"]"#, "result"),
        (200, json!(2))
    );
    let (status, reply) = call("Ledger/main/record", r#"[""]"#, "error");
    assert_eq!(status, 422);
    assert_eq!(reply["error"]["message"], json!("the note is empty"));
    for key in ["result", "error"] {
        assert_eq!(
            call("Ledger/main/record", r#"["other"]"#, key).1["error"]["code"],
            "key_reused"
        );
    }
}

fn list_entries(server: &Server, object: &str) -> Vec<String> {
    serde_json::from_value(server.call(&format!("{object}/read"), "")["entries"].take()).unwrap()
}

/// Starts the current release without an app, and checks that its state equals `expected` and that
/// sends and timers still run.
fn check_stored_data(dormouse: &Dormouse, store_arguments: &[&str], expected: &State) {
    let server = dormouse.serve_with(store_arguments);
    check_idempotent_calls(&server);
    assert_eq!(&State::read(dormouse, &server), expected);
    assert_contains_all(&server.get("/ledger/").1, &["<title>Ledger"]);
    let mut socket = server.open_socket("/fetch/Ledger/a/");
    socket.send("echo".into()).unwrap();
    assert_eq!(socket.read().unwrap(), "echo".into());

    assert_eq!(list_entries(&server, "Ledger/receiver"), [""; 0]);
    dormouse
        .run_admin(&["sends", "discard", &expected.sends[1]["id"].to_string()])
        .expect_success();
    wait_until(|| list_entries(&server, "Ledger/receiver") == ["sent"]);

    check_timers(dormouse, &server, "main");
    assert_eq!(list_entries(&server, "Ledger/receiver"), ["sent"]);
    if store_arguments.is_empty() {
        dormouse.run_admin(&["check"]).expect_success();
    }
}

/// Advances the clock past the alarms and schedules of the objects named `name`, and checks that
/// each runs once.
fn check_timers(dormouse: &Dormouse, server: &Server, name: &str) {
    dormouse.write_file(CLOCK_OFFSET_FILE, vec![0; 90 * 60]);
    let list_runs = || list_entries(server, &format!("Ledger/{name}")).split_off(301);
    wait_until(|| list_runs().len() >= 5);
    let mut runs = list_runs();
    // The timers are due at the same time, and their order is unspecified.
    runs.sort();
    assert_eq!(runs, ["after", "alarm", "at", "cron", "every"]);
    let schedules = &server.call(&format!("Ledger/{name}/read"), "")["schedules"];
    assert_eq!(
        [&schedules[0][0], &schedules[1][0], &schedules[2]],
        [&json!("cron"), &json!("every"), &Value::Null]
    );

    wait_until(|| list_entries(server, &format!("Diary/{name}")) == ["first", "once", "alarm"]);
    wait_until(|| list_entries(server, "Ledger/from-diary") == ["sent by the alarm"]);
}

#[test]
#[ignore = "needs the first release and Node"]
fn a_data_directory_left_by_a_crash_opens_intact() {
    let (dormouse, state) = PopulatedHost::start(&[]).crash();
    assert!(
        dormouse
            .directory()
            .join("data/dormouse.db-wal")
            .metadata()
            .unwrap()
            .len()
            > 0
    );
    dormouse.run_admin(&["check"]).expect_success();

    // The first release can restore a backup that the current release takes before its first start.
    dormouse.run_admin(&["backup", "backup"]).expect_success();
    let first_release = create_first_release();
    first_release
        .run_admin(&[
            "restore",
            dormouse.directory().join("backup").to_str().unwrap(),
        ])
        .expect_success();
    assert_eq!(
        State::read(&first_release, &first_release.serve_with(&[])),
        state
    );

    check_stored_data(&dormouse, &[], &state);
}

#[test]
#[ignore = "needs the first release, Node and PostgreSQL"]
fn a_postgres_schema_opens_intact_after_the_old_nodes_stop() {
    let postgres = Postgres::start(&[]);
    let store_arguments = ["--store", &postgres.url];
    let host = PopulatedHost::start(&store_arguments);
    let early_node = Dormouse::new();
    early_node
        .run(&["serve", "--store", &postgres.url, "--listen", "127.0.0.1:0"])
        .assert_fails_with(&["format 1", "stop all"]);
    assert_eq!(State::read(&host.dormouse, &host.server), host.state);

    let (dormouse, state) = host.crash();
    check_stored_data(&dormouse, &store_arguments, &state);
}

#[test]
#[ignore = "needs the first release, Node, PostgreSQL and PgBouncer"]
fn tables_that_a_pooler_created_in_the_public_schema_open_intact() {
    let postgres = Postgres::start(&[]);
    let pooler = Pooler::start(&postgres, "ignore_startup_parameters = options");
    let store_arguments = ["--store", &pooler.url];
    let count_public_tables =
        || postgres.run_sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'");
    let (dormouse, state) = PopulatedHost::start(&store_arguments).crash();
    assert_ne!(count_public_tables(), "0");
    check_stored_data(&dormouse, &store_arguments, &state);
    assert_eq!(count_public_tables(), "0");
}

#[test]
#[ignore = "needs the first release, Node and PostgreSQL"]
fn a_backup_is_restored_intact_on_both_backends() {
    let host = PopulatedHost::start(&[]);
    host.dormouse
        .run_admin(&["backup", "old.backup"])
        .expect_success();
    let backup = host.dormouse.directory().join("old.backup");
    for backend in [Backend::Sqlite, Backend::Postgres(Postgres::start(&[]))] {
        let dormouse = upgrade(Dormouse::new());
        let store_arguments = backend.get_store_arguments();
        let destination = if store_arguments.is_empty() {
            &["--data", "data"]
        } else {
            &store_arguments[..]
        };
        dormouse
            .run(&[&["restore", backup.to_str().unwrap()], destination].concat())
            .expect_success();
        check_stored_data(&dormouse, &store_arguments, &host.state);
    }
}

#[test]
#[ignore = "needs the first release and Node"]
fn an_export_is_imported_intact() {
    let host = PopulatedHost::start(&[]);
    for class in ["Ledger", "Diary"] {
        host.dormouse
            .run_admin(&["objects", "export", class, "main", class])
            .expect_success();
    }
    let (dormouse, state) = host.crash();
    let server = dormouse.serve_with(&[]);
    for (class, expected) in [("Ledger", &state.ledger), ("Diary", &state.diary)] {
        dormouse
            .run_admin(&["objects", "delete", class, "main", "--yes"])
            .expect_success();
        dormouse
            .run_admin(&["objects", "import", class, "copy", class])
            .expect_success();
        assert_eq!(&server.call(&format!("{class}/copy/read"), ""), expected);
    }
    assert_eq!(
        dormouse.run_admin_json(&["objects", "show", "Ledger", "copy"])["alarms"],
        state.alarms
    );
    check_timers(&dormouse, &server, "copy");
}

#[test]
#[ignore = "needs the first release"]
fn a_migration_that_the_first_release_applied_cannot_change() {
    let first_release = create_first_release();
    let server = first_release.serve_with(&["--app", &RUST_APP]);
    server.call("Ledger/a/record", r#"["note"]"#);
    server.stop();

    let app = create_external_app("upgraded-ledger");
    app.write_file("dormouse.toml", "name = 'ledger'\n[classes.Ledger]");
    app.write_file(
        "src/lib.rs",
        r#"#[derive(Default)] struct Ledger;
           #[dormouse_sdk::class] impl Ledger {
               #[migrations] const SCHEMA: &[&str] = &["CREATE TABLE other (note)", "SELECT 1"];
           }"#,
    );
    let data_directory = first_release.directory().join("data");
    app.run(&["deploy", "--data", data_directory.to_str().unwrap()])
        .assert_fails_with(&["migration 1 of `Ledger`", "CREATE TABLE entries"]);
}
