//! Builds an app's library crate into one component for each class.
//!
//! The crate is compiled once per class, and `DORMOUSE_CLASS` selects the `#[class]` to export. No
//! wrapper crate is generated, so the app's own workspace, lock file and profile all apply.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;
use wasmparser::{Parser, Payload};

use super::toolchain::{self, WASM_TARGET};
use crate::deploy::manifest::Manifest;

/// Writes the components to `output_paths`, and returns the paths of their local source files.
pub fn build_app(
    app_directory: &Path,
    manifest: &Manifest,
    output_paths: &[PathBuf],
) -> Result<BTreeSet<PathBuf>> {
    toolchain::install_target_if_missing(app_directory)?;
    let mut source_paths = BTreeSet::new();
    for (class_name, output_path) in manifest.list_class_names().into_iter().zip(output_paths) {
        let component_path = run_cargo(app_directory, class_name, &mut source_paths)?;
        fs::copy(component_path, output_path)?;
    }
    Ok(source_paths)
}

/// Returns the path of the built component, and adds its local source files to `source_paths`.
fn run_cargo(
    app_directory: &Path,
    class_name: &str,
    source_paths: &mut BTreeSet<PathBuf>,
) -> Result<PathBuf> {
    let output = Command::new("cargo")
        .args([
            "rustc",
            "--lib",
            "--crate-type=cdylib",
            "--release",
            "--target",
            WASM_TARGET,
        ])
        .arg("--message-format=json-render-diagnostics")
        .env("DORMOUSE_CLASS", class_name)
        .current_dir(app_directory)
        .stderr(Stdio::inherit())
        .output()
        .context("building an app needs Rust, but `cargo` cannot be run; see https://rustup.rs")?;
    ensure!(
        output.status.success(),
        "{} does not build; see Cargo's errors above",
        app_directory.display()
    );

    let mut component_path = None;
    for message in Message::parse_stream(&output.stdout[..]) {
        if let Message::CompilerArtifact(artifact) = message?
            && artifact.package_id.repr.starts_with("path+")
        {
            source_paths.insert(artifact.manifest_path.into());
            component_path = artifact
                .filenames
                .into_iter()
                .find(|path| path.extension() == Some("wasm"))
                .or(component_path);
        }
    }
    let component_path = PathBuf::from(component_path.context("Cargo produced no .wasm file")?);
    let dep_info = fs::read_to_string(component_path.with_extension("d"))?;
    source_paths.extend(parse_prerequisites(&dep_info));
    Ok(component_path)
}

/// Parses the single Make rule in Cargo's dep-info file, where a backslash escapes only a space.
fn parse_prerequisites(rule: &str) -> Vec<PathBuf> {
    let rule = rule.trim_end().replace("\\ ", "\0");
    rule.split(' ')
        .skip(1)
        .map(|path| path.replace('\0', " ").into())
        .collect()
}

/// Returns the class names that the `#[class]` attributes of the crate wrote to a custom section.
pub fn list_defined_classes(wasm: &[u8]) -> impl Iterator<Item = &str> {
    let sections = Parser::new(0)
        .parse_all(wasm)
        .filter_map(|payload| match payload {
            Ok(Payload::CustomSection(section)) if section.name() == "dormouse-classes" => {
                str::from_utf8(section.data()).ok()
            }
            _ => None,
        });
    sections.flat_map(str::lines)
}
