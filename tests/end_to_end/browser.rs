//! Tests that run in headless Chromium. Screenshots are written to `target/tmp`.

use std::process::Command;

use crate::harness::{CHAT, Dormouse, PROBE, ROOT_TOKEN, Server, get_repository_root};

/// Runs `script`, a file in `tests/browser`, against `server`.
fn run_browser_script(script: &str, server: &Server) {
    let mut node = Command::new("node");
    node.arg(get_repository_root().join("tests/browser").join(script));
    let status = node
        .args([&server.url, ROOT_TOKEN, env!("CARGO_TARGET_TMPDIR")])
        .status()
        .unwrap();
    assert!(status.success(), "{}", server.get_log());
}

#[test]
#[ignore = "needs Chromium, Node and `npm ci`"]
fn two_pages_exchange_chat_messages_before_and_after_hibernation() {
    let dormouse = Dormouse::new();
    run_browser_script("chat.mjs", &dormouse.serve(CHAT));
}

#[test]
#[ignore = "needs Chromium, Node and `npm ci`"]
fn the_inspector_displays_and_edits_objects_and_escapes_html() {
    let dormouse = Dormouse::new();
    run_browser_script("inspector.mjs", &dormouse.serve(PROBE));
}
