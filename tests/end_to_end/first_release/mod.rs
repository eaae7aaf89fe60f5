//! Compatibility with release 0.1.0: its stored data opens intact, and apps written for it still
//! work.
//!
//! `.ci/build-first-release` builds the binary of that release.

mod apps;
mod stored_data;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::{Dormouse, get_repository_root, get_target_directory};

const CURRENT_BINARY: &str = env!("CARGO_BIN_EXE_dormouse");

/// `tests/ledger`, built by the first release with its own SDK.
static RUST_APP: LazyLock<String> = LazyLock::new(|| build_with_first_release("ledger", "rust"));

/// `tests/ledger-ts`, built by the first release with its own SDK.
static TYPESCRIPT_APP: LazyLock<String> =
    LazyLock::new(|| build_with_first_release("ledger-ts", "ts"));

fn get_release_path(relative_path: &str) -> PathBuf {
    get_target_directory()
        .join("first-release")
        .join(relative_path)
}

/// Returns a runner for the binary of the first release, in a new temporary directory.
fn create_first_release() -> Dormouse {
    let binary = get_release_path("dormouse");
    assert!(
        binary.exists(),
        "{} is missing; run .ci/build-first-release",
        binary.display()
    );
    // These apps reuse package names of the repository, so they need a separate target directory.
    let build_directory = get_release_path("app-builds");
    let mut dormouse = Dormouse::new().env("CARGO_TARGET_DIR", build_directory.to_str().unwrap());
    dormouse.set_binary(binary);
    dormouse
}

fn build_with_first_release(name: &str, language: &str) -> String {
    let directory = get_release_path("apps").join(name);
    let path = directory.to_str().unwrap();
    let dormouse = create_first_release();
    if !directory.exists() {
        dormouse
            .run(&["new", path, "--lang", language])
            .expect_success();
    }
    copy_entries(
        &get_repository_root().join("tests").join(name),
        &directory,
        &["src", "public", "dormouse.toml"],
    );
    if language == "ts" {
        // Node would otherwise find this release's SDK in the repository's node_modules.
        assert!(
            Command::new("npm")
                .args(["install", "--silent"])
                .current_dir(&directory)
                .status()
                .unwrap()
                .success()
        );
    }
    dormouse.run(&["build", "--app", path]).expect_success();
    path.to_owned()
}

/// Copies each entry of `names` that exists in `source` into `destination`.
fn copy_entries(source: &Path, destination: &Path, names: &[&str]) {
    let paths = names
        .iter()
        .map(|name| source.join(name))
        .filter(|path| path.exists());
    assert!(
        Command::new("cp")
            .arg("-r")
            .args(paths)
            .arg(destination)
            .status()
            .unwrap()
            .success()
    );
}
