//! Apps and scripts written against the manual of the first release.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use super::{CURRENT_BINARY, RUST_APP, copy_entries, create_first_release, get_release_path};
use crate::harness::Dormouse;
use crate::public_names::{list_admin_fields, list_commands, list_manifest_keys, list_metrics};

/// Creates an app in the directory `app` with the first release, calls it, and upgrades its SDK.
fn create_upgraded_app(language: &str) -> Dormouse {
    let mut dormouse = create_first_release();
    let add = ["call", "--app", "app", "Counter", "visits", "add", "1"];
    dormouse
        .run(&["new", "app", "--lang", language])
        .expect_success();
    assert_eq!(dormouse.run(&add).expect_success(), "1");
    dormouse.set_binary(CURRENT_BINARY);
    dormouse.run(&["sdk", "--app", "app"]).expect_success();
    assert_eq!(dormouse.run(&add).expect_success(), "2");
    dormouse
}

/// Runs `script` in `directory`, and asserts that its output contains each of `expected_parts`.
#[track_caller]
fn run_tests(directory: &Path, script: &str, expected_parts: &[&str]) {
    let output = Command::new("bash")
        .args(["-c", &format!("({script}) 2>&1")])
        .current_dir(directory)
        .env("DORMOUSE", CURRENT_BINARY)
        .env("CARGO_TARGET_DIR", get_release_path("app-builds"))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{text}");
    crate::harness::assert_contains_all(&text, expected_parts);
}

#[test]
#[ignore = "needs the first release"]
fn the_rust_template_tutorial_examples_and_manual_pass_with_the_new_sdk() {
    let dormouse = create_upgraded_app("rust");
    let app = dormouse.directory().join("app");
    run_tests(&app, "cargo test", &["1 passed"]);

    // A code block whose first line names a file holds the contents of that file.
    let source = get_release_path("source");
    let tutorial = std::fs::read_to_string(source.join("docs/tutorial.md")).unwrap();
    for block in tutorial.split("```").skip(1).step_by(2) {
        let contents = block.split_once('\n').unwrap().1;
        let name = contents
            .lines()
            .next()
            .and_then(|line| line.split(' ').nth(1))
            .unwrap_or_default();
        if [".rs", ".toml", ".html"]
            .iter()
            .any(|extension| name.ends_with(extension))
        {
            dormouse.write_file(&format!("app/{name}"), contents);
        }
    }
    run_tests(
        &app,
        "cargo test",
        &["votes_survive_a_crash_and_expire_after_a_day ... ok"],
    );

    let workspace = dormouse.directory().join("workspace");
    let manifest = std::fs::read_to_string(source.join("Cargo.toml")).unwrap();
    let shared_settings = &manifest[manifest.find("[workspace.package]").unwrap()..];
    let members = r#"members = ["examples/*", "tests/docs"]
        exclude = ["examples/chat-ts", "examples/cluster", "guest-sdk"]"#;
    dormouse.write_file(
        "workspace/Cargo.toml",
        format!("[workspace]\nresolver = '3'\n{members}\n{shared_settings}"),
    );
    copy_entries(
        &source,
        &workspace,
        &["examples", "docs", "tests", "README.md"],
    );
    std::fs::rename(app.join("sdk"), workspace.join("guest-sdk")).unwrap();
    let packages = [
        "agent", "bank", "chat", "counter", "manual", "notes", "queue",
    ];
    run_tests(&workspace, "cargo test --workspace", &packages);
}

#[test]
#[ignore = "needs the first release and Node"]
fn the_typescript_template_and_example_pass_with_the_new_sdk() {
    let dormouse = create_upgraded_app("ts");
    let app = dormouse.directory().join("app");
    run_tests(&app, "npm install && npm test", &["pass 1"]);
    copy_entries(
        &get_release_path("source/examples/chat-ts"),
        &app,
        &["src", "test", "dormouse.toml"],
    );
    run_tests(&app, "npm install ws && npm test", &["fail 0"]);
}

#[test]
#[ignore = "needs the first release"]
fn no_public_name_of_the_first_release_is_removed() {
    let list_names = |dormouse: Dormouse| {
        let server = dormouse.serve_with(&["--app", &RUST_APP]);
        let admin_fields = list_admin_fields(&server);
        let lists = [
            list_commands(&dormouse),
            list_manifest_keys(&dormouse),
            admin_fields,
            list_metrics(&server),
        ];
        assert!(lists.iter().all(|list| list.len() > 10), "{lists:?}");
        lists.into_iter().flatten().collect::<BTreeSet<_>>()
    };
    let removed_names = &list_names(create_first_release()) - &list_names(Dormouse::new());
    assert_eq!(removed_names, BTreeSet::new());
}
