//! Locates and runs the executables under test.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The root token, which is also the secret that signs client tokens.
pub const TOKEN: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// Returns the path of `file_name` in the Cargo output directory that contains this executable.
pub fn get_artifact_path(file_name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(file_name))
}

pub fn create_dormouse_command() -> Result<Command> {
    let mut command = Command::new(get_artifact_path("dormouse")?);
    for variable in [
        "DORMOUSE_TOKEN",
        "DORMOUSE_SECRET_BENCH__SIGNING",
        "DORMOUSE_SECRET_BENCH__TOKEN",
    ] {
        command.env(variable, TOKEN);
    }
    Ok(command)
}

/// Runs `dormouse` with `arguments`, and returns its trimmed standard output.
pub fn run_dormouse(arguments: &[&str]) -> Result<String> {
    run_command(create_dormouse_command()?.args(arguments))
}

/// Returns the trimmed standard output of `command`, or its standard error as the error.
pub fn run_command(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

/// Returns the native executable. With npm's launcher, the measured process would be Node.
pub fn find_workerd_binary() -> Result<PathBuf> {
    let mut packages = std::fs::read_dir("node_modules/@cloudflare")?;
    let package = packages.next().context("workerd is not installed")??;
    Ok(package.path().join("bin/workerd"))
}
