//! Invalid input produces one specific error message and changes no state.

use std::net::TcpListener;

use crate::harness::{COUNTER, Dormouse, build_app};

#[test]
fn an_invalid_component_file_is_rejected_with_the_specific_cause() {
    let dormouse = Dormouse::new();
    let component_bytes =
        std::fs::read(build_app(COUNTER).join("target/dormouse/Counter.wasm")).unwrap();
    let create_component_exporting = |name: &str| {
        wat::parse_str(format!(
            r#"(component (instance $i) (export "{name}" (instance $i)))"#
        ))
        .unwrap()
    };
    for (contents, expected_message) in [
        (Vec::new(), "not a WebAssembly component"),
        (b"fn main() {}".to_vec(), "not a WebAssembly component"),
        (
            wat::parse_str("(module)").unwrap(),
            "core WebAssembly module",
        ),
        (
            component_bytes[..component_bytes.len() / 2].to_vec(),
            "damaged",
        ),
        (
            create_component_exporting("wasi:cli/run@0.2.0"),
            "another world",
        ),
        (
            create_component_exporting("dormouse:class/events@0.2.0"),
            "version 0.2.0 of the Dormouse interface",
        ),
        (
            create_component_exporting("dormouse:class/events@0.1.1"),
            "does not fit",
        ),
    ] {
        dormouse.write_file("class.wasm", contents);
        dormouse
            .run(&["call", "--app", "class.wasm", "Counter", "a", "get"])
            .assert_fails_with(&["class.wasm", expected_message]);
    }
    dormouse
        .run(&["serve", "--app", "missing"])
        .assert_fails_with(&["cannot read missing"]);
    dormouse
        .run(&["serve", "--app", "."])
        .assert_fails_with(&["has no dormouse.toml"]);
    dormouse
        .run(&["call", "Counter", "a", "get"])
        .assert_fails_with(&["pass --app, --data or --url"]);
    assert!(!dormouse.directory().join(".dormouse").exists());
}

#[test]
fn a_malformed_manifest_is_reported_with_its_line_and_key() {
    let dormouse = Dormouse::new();
    for (manifest, expected_parts) in [
        ("name = counter", &["line 1", "name = counter"][..]),
        ("[classes.A]", &["missing field `name`"]),
        ("name = 'a'", &["missing field `classes`"]),
        (
            "name = 'a'\nclasses = ['A']",
            &["line 2", "[classes.Counter]"],
        ),
        ("name = 'a'\n[classes]", &["line 2", "[classes.Counter]"]),
        (
            "name = 'a'\n[class.A]",
            &["line 2", "unknown field `class`"],
        ),
        (
            "name = 'a'\n[classes.'../A']",
            &["line 2", "letters, digits"],
        ),
        (
            "name = 'a'\n[classes.A]\nhibernate = '1s'",
            &["line 3", "`hibernate`", "`hibernate_after`"],
        ),
        (
            "name = 'a'\n[classes.A]\nhibernate_after = 10",
            &["line 3", "hibernate_after", "a time with its unit"],
        ),
        (
            "name = 'a'\n[classes.A]\n\nlimits.memory = 128",
            &["line 4", "memory", "\"128 MiB\""],
        ),
        (
            "name = 'a'\n[classes.A]\nlimits.memory = '5 GiB'",
            &["line 3", "at most 4 GiB"],
        ),
        (
            "name = 'a'\n[classes.A]\nlimits.cpu = '0s'",
            &["line 3", "cpu"],
        ),
    ] {
        dormouse.write_file("dormouse.toml", manifest);
        dormouse
            .run(&["build"])
            .assert_fails_with(&[&["dormouse.toml"], expected_parts].concat());
    }
}

#[test]
fn a_port_in_use_is_reported_and_nothing_is_deployed() {
    let dormouse = Dormouse::new();
    let app_directory = build_app(COUNTER);
    let occupying_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = occupying_listener.local_addr().unwrap().to_string();
    let serve = |address| {
        dormouse.run(&[
            "serve",
            "--app",
            app_directory.to_str().unwrap(),
            "--data",
            "data",
            "--listen",
            address,
        ])
    };
    serve(&address).assert_fails_with(&[&address, "port is in use"]);
    serve("8787").assert_fails_with(&["an address and a port"]);
    assert!(!dormouse.directory().join("data/dormouse.db").exists());
}

#[test]
fn a_second_host_on_a_data_directory_is_rejected_with_the_pid_and_url_of_the_first() {
    let dormouse = Dormouse::new();
    let first_server = dormouse.serve(COUNTER);
    let second_output = dormouse.run(&[
        "serve",
        "--data",
        "data",
        "--listen",
        first_server.address(),
    ]);
    second_output.assert_fails_with(&[
        "data directory data is in use",
        &format!("process {}", first_server.pid()),
        &first_server.url,
    ]);
    assert_eq!(first_server.call("Counter/a/add", "[1]"), 1);
}

#[test]
fn an_unwritable_data_directory_is_named_in_the_error() {
    let dormouse = Dormouse::new();
    dormouse.write_file("data", "a file");
    dormouse
        .call(COUNTER, &["Counter", "a", "get"])
        .assert_fails_with(&["cannot write to the data directory data"]);
    dormouse
        .run(&["serve", "--data", "data/below"])
        .assert_fails_with(&["cannot write to the data directory data/below"]);
}

#[test]
fn a_newer_foreign_or_corrupt_data_file_is_rejected_and_left_unchanged() {
    let dormouse = Dormouse::new();
    let data_file = dormouse.directory().join("data/dormouse.db");
    let add = || dormouse.call(COUNTER, &["Counter", "a", "add", "1"]);
    let execute_sql = |sql| {
        rusqlite::Connection::open(&data_file)
            .unwrap()
            .execute_batch(sql)
            .unwrap()
    };
    let assert_rejected = |expected_message| {
        let original_bytes = std::fs::read(&data_file).unwrap();
        add().assert_fails_with(&["dormouse.db", expected_message]);
        assert!(std::fs::read(&data_file).unwrap() == original_bytes);
    };
    add().expect_success();
    execute_sql("PRAGMA user_version = 3");
    assert_rejected("in format 3");
    execute_sql("PRAGMA user_version = 2");
    assert_eq!(add().expect_success(), "2");
    execute_sql("PRAGMA application_id = 0");
    assert_rejected("not one of Dormouse's");
    dormouse.write_file("data/dormouse.db", [7; 8192]);
    assert_rejected("not a database");
}

#[test]
fn an_empty_root_token_is_rejected_at_startup() {
    Dormouse::new()
        .env("DORMOUSE_TOKEN", " ")
        .run(&["serve"])
        .assert_fails_with(&["DORMOUSE_TOKEN is empty"]);
}
