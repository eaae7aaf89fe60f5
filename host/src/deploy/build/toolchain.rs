//! Installs Rust's WebAssembly target.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub const WASM_TARGET: &str = "wasm32-wasip2";

/// Runs the commands in `app_directory`, whose `rust-toolchain.toml` may select another toolchain.
pub fn install_target_if_missing(app_directory: &Path) -> Result<()> {
    let output = Command::new("rustc")
        .args(["--print", "target-libdir", "--target", WASM_TARGET])
        .current_dir(app_directory)
        .output()
        .context("building an app needs Rust, but `rustc` cannot be run; see https://rustup.rs")?;
    if Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir() {
        return Ok(());
    }
    eprintln!("Adding the {WASM_TARGET} target with rustup");
    let result = Command::new("rustup")
        .args(["target", "add", WASM_TARGET])
        .current_dir(app_directory)
        .stdout(std::io::stderr())
        .status();
    ensure!(
        result.is_ok_and(|status| status.success()),
        "Rust has no {WASM_TARGET} target, and `rustup target add {WASM_TARGET}` failed"
    );
    Ok(())
}
