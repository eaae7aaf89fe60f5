//! Snapshots of the names that the manual documents. User programs depend on them, so removing a
//! line from a snapshot requires an upgrade step in `CHANGELOG.md`. `INSTA_UPDATE=always` accepts
//! changes.

use std::collections::BTreeSet;

use dormouse::ErrorCode;
use serde_json::Value;

use crate::harness::{
    Dormouse, LEDGER, Postgres, Server, build_app, get_repository_root, wait_until,
};

type Names = BTreeSet<String>;

fn join_lines(names: Names) -> String {
    Vec::from_iter(names).join("\n")
}

/// Parses the valid names from `error`, a serde error for an unknown field or variant.
fn parse_expected_names(error: &str) -> Vec<&str> {
    let (_, list) = error
        .split_once(", expected ")
        .unwrap_or_else(|| panic!("no list in {error}"));
    list.lines()
        .next()
        .unwrap()
        .split('`')
        .skip(1)
        .step_by(2)
        .collect()
}

/// Returns one line for each argument and option of each command, with its environment variable.
pub fn list_commands(dormouse: &Dormouse) -> Names {
    let mut names = Names::new();
    let mut pending = vec![Vec::<String>::new()];
    while let Some(command) = pending.pop() {
        let arguments: Vec<_> = command.iter().map(String::as_str).chain(["-h"]).collect();
        let help = dormouse.run(&arguments);
        let prefix = format!("dormouse {}", command.join(" "));
        let mut section = "";
        for line in help.expect_success().lines() {
            if !line.starts_with(' ') {
                section = line;
                continue;
            }
            let (syntax, description) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
            if section == "Commands:" && syntax != "help" {
                pending.push([&command[..], &[syntax.to_owned()]].concat());
            } else if section.ends_with(':')
                && syntax.starts_with(['-', '<', '['])
                && !section.starts_with("Example")
            {
                let variable = description
                    .split_once("[env: ")
                    .and_then(|(_, suffix)| suffix.split(['=', ']']).next());
                let variable = variable.map(|name| format!(" ${name}")).unwrap_or_default();
                names.insert(format!("{} {syntax}{variable}", prefix.trim_end()));
            }
        }
    }
    names
}

pub fn list_manifest_keys(dormouse: &Dormouse) -> Names {
    let tables = [
        "[tokens]",
        "[[routes]]",
        "[classes.A]",
        "[classes.A.access]",
        "[classes.A.heartbeat]",
        "[classes.A.limits]",
    ];
    let mut names = Names::new();
    for table in tables.into_iter().chain([""]) {
        dormouse.write_file("keys/dormouse.toml", format!("{table}\nunknown = 1"));
        let error = dormouse.run(&["build", "--app", "keys"]).stderr;
        names.extend(
            parse_expected_names(&error)
                .iter()
                .map(|key| format!("{table} {key}").trim().to_owned()),
        );
    }
    names
}

/// Adds a line for each leaf of `value`, with its path and its type.
fn add_fields(names: &mut Names, path: &str, value: &Value) {
    let is_user_data = ["schema", "value", "attachment", "arguments", "data"]
        .iter()
        .any(|key| path.ends_with(&format!(".{key}")));
    let type_name = match value {
        _ if is_user_data => "any",
        Value::Object(fields) => {
            for (key, field) in fields {
                add_fields(names, &format!("{path}.{key}"), field);
            }
            return;
        }
        Value::Array(items) if items.is_empty() => "array",
        Value::Array(items) => {
            for item in items {
                add_fields(names, &format!("{path}[]"), item);
            }
            return;
        }
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    names.insert(format!("{path}: {type_name}"));
}

/// Returns the query options and response fields of each admin route. `server` must serve
/// `tests/ledger`.
pub fn list_admin_fields(server: &Server) -> Names {
    let send_request = |route: &str, body| {
        let (method, path) = route.split_once(' ').unwrap();
        let text = server.request_as_root(method, &format!("/admin/{path}"), body);
        text.lines().last().unwrap().parse::<Value>().unwrap()
    };
    server.call("Ledger/a/fill", r#"["ada"]"#);
    server.call("Ledger/a/set_timers", "");
    server.call("Ledger/a/send_to", r#"["b"]"#);
    server.call("Ledger/b/set_failing_schedule", "");
    wait_until(|| {
        send_request("GET sends", "")[1].is_object()
            && send_request("GET alarms", "")[0].is_object()
    });
    let _socket = server.open_socket("/fetch/Ledger/a/");

    let mut names = Names::new();
    for (route, body) in [
        ("GET classes", ""),
        ("GET stored", ""),
        ("GET deployments", ""),
        ("GET alarms", ""),
        ("GET sends", ""),
        ("GET logs?class=Ledger&name=b&follow=false", ""),
        ("GET objects/Ledger?limit=1", ""),
        ("GET objects/Ledger/a/show", ""),
        ("GET objects/Ledger/a/keys", ""),
        ("POST objects/Ledger/a/sql", "SELECT 1"),
        ("POST objects/Ledger/a/evict", ""),
        ("POST classes/Ledger/migrate", ""),
        ("GET unknown", ""),
    ] {
        add_fields(
            &mut names,
            &format!("{} ", route.split('?').next().unwrap()),
            &send_request(route, body),
        );
    }
    for route in [
        "POST classes/Ledger/migrate",
        "POST deployments",
        "POST rollback",
        "GET objects/Ledger",
        "GET sends",
        "GET logs",
        "GET objects/Ledger/a/keys",
        "GET objects/Ledger/a/key",
        "POST objects/Ledger/a/sql",
        "PUT objects/Ledger/a/import",
        "POST objects/Ledger/a/evict",
        "POST objects/Ledger/a/retry-alarm",
    ] {
        let reply = send_request(&format!("{route}?unknown=1"), "");
        let options = parse_expected_names(reply["error"]["message"].as_str().unwrap());
        names.extend(options.iter().map(|option| format!("{route}?{option}")));
    }
    names
}

/// Returns each metric with its type, and each series with its labels. Call [`list_admin_fields`]
/// first, because its calls create the series.
pub fn list_metrics(server: &Server) -> Names {
    server.post("Ledger/a/record", r#"[""]"#);
    let describe = |line: &str| match line.strip_prefix("# TYPE ") {
        Some(name_and_type) => Some(name_and_type.to_owned()),
        None if line.starts_with('#') => None,
        None => Some(line.rsplit_once(' ')?.0.split('"').step_by(2).collect()),
    };
    server.get_metrics().lines().filter_map(describe).collect()
}

#[test]
fn commands_and_options() {
    insta::assert_snapshot!(join_lines(list_commands(&Dormouse::new())));
}

#[test]
fn manifest_keys() {
    insta::assert_snapshot!(join_lines(list_manifest_keys(&Dormouse::new())));
}

#[test]
fn admin_routes_and_metrics() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(LEDGER);
    insta::assert_snapshot!("admin_routes", join_lines(list_admin_fields(&server)));
    insta::assert_snapshot!("metrics", join_lines(list_metrics(&server)));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn cluster_route() {
    let postgres = Postgres::start(&[]);
    let dormouse = Dormouse::new();
    let server = dormouse.serve_with(&[
        "--store",
        &postgres.url,
        "--app",
        build_app(LEDGER).to_str().unwrap(),
    ]);
    server.call("Ledger/a/read", "");
    let mut names = Names::new();
    add_fields(
        &mut names,
        "GET cluster ",
        &server
            .request_as_root("GET", "/admin/cluster", "")
            .parse()
            .unwrap(),
    );
    insta::assert_snapshot!(join_lines(names));
}

#[test]
fn error_codes() {
    let error = serde_json::from_str::<ErrorCode>(r#""unknown""#)
        .unwrap_err()
        .to_string();
    let codes = parse_expected_names(&error);
    let manual = std::fs::read_to_string(get_repository_root().join("docs/http.md")).unwrap();
    let undocumented: Vec<_> = codes
        .iter()
        .filter(|code| !manual.contains(&format!("`{code}`")))
        .collect();
    assert!(
        undocumented.is_empty(),
        "docs/http.md lacks {undocumented:?}"
    );
    insta::assert_snapshot!(join_lines(codes.into_iter().map(String::from).collect()));
}

#[test]
fn wit() {
    let read_wit_file = |name| {
        std::fs::read_to_string(get_repository_root().join(format!("wit/{name}.wit"))).unwrap()
    };
    let text = ["class", "storage", "web"].map(read_wit_file).concat();
    let declarations: Vec<_> = text
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.trim().starts_with("//"))
        .collect();
    insta::assert_snapshot!(declarations.join("\n"));
}
