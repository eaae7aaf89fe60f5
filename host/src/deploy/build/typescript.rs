//! Builds a TypeScript app with the build script in its copy of the SDK.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;
use wasmparser::{Parser, Payload};

use crate::deploy::manifest::Manifest;

const SDK_PACKAGE: &str = "dormouse-sdk";

/// Writes the components to `output_paths`, and returns the paths of their source files.
pub fn build_app(
    app_directory: &Path,
    manifest: &Manifest,
    output_paths: &[PathBuf],
) -> Result<BTreeSet<PathBuf>> {
    let classes =
        manifest
            .classes
            .iter()
            .zip(output_paths)
            .map(|((name, settings), output_path)| {
                json!({
                    "name": name,
                    "stateless": settings.stateless,
                    "heartbeat": settings.heartbeat,
                    "file": output_path,
                })
            });
    let build_config = json!({
        "classes": Vec::from_iter(classes),
        "bindings": manifest.bindings,
        "vars": Vec::from_iter(manifest.vars.keys()),
        "secrets": manifest.secrets,
    });
    let output = Command::new("node")
        .arg(install_sdk(app_directory)?.join("build/main.js"))
        .arg(build_config.to_string())
        .current_dir(app_directory)
        .stderr(Stdio::inherit())
        .output()
        .context("building a TypeScript app needs Node.js 26 or later, but `node` cannot be run")?;
    ensure!(
        output.status.success(),
        "{} does not build; see the errors above",
        app_directory.display()
    );
    for output_path in output_paths {
        let wrapper = fs::read(output_path)?;
        fs::write(output_path, extract_inner_component(&wrapper)?)?;
    }
    serde_json::from_slice(&output.stdout)
        .context("the build script did not print its source files")
}

/// Installs any missing npm dependencies of the app and of the SDK. Returns the SDK's directory.
fn install_sdk(app_directory: &Path) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Package {
        dependencies: BTreeMap<String, String>,
    }

    if find_package(app_directory, SDK_PACKAGE).is_none() {
        run_npm_install(app_directory)?;
    }
    let sdk_directory = find_package(app_directory, SDK_PACKAGE).context(
        r#"run `dormouse sdk`, and add "dormouse-sdk": "output_path:sdk" to the dependencies"#,
    )?;

    // npm does not install the dependencies of a linked package that is outside the app.
    let package: Package = serde_json::from_slice(&fs::read(sdk_directory.join("package.json"))?)?;
    if package
        .dependencies
        .keys()
        .any(|name| find_package(&sdk_directory, name).is_none())
    {
        run_npm_install(&sdk_directory)?;
    }
    Ok(sdk_directory)
}

/// Resolves the package `name` from `directory` as Node.js does, following links.
fn find_package(directory: &Path, name: &str) -> Option<PathBuf> {
    directory
        .ancestors()
        .find_map(|ancestor| ancestor.join("node_modules").join(name).canonicalize().ok())
}

fn run_npm_install(directory: &Path) -> Result<()> {
    let status = Command::new("npm")
        .args(["install", "--no-audit", "--no-fund"])
        .current_dir(directory)
        .stdout(std::io::stderr())
        .status()
        .context("building a TypeScript app needs npm, but `npm` cannot be run")?;
    ensure!(
        status.success(),
        "`npm install` failed in {}",
        directory.display()
    );
    Ok(())
}

/// componentize-qjs composes the class's component with a stub for an import that only the build
/// uses. The stub has its own linear memory, which would halve the maximum number of awake objects.
fn extract_inner_component(wrapper: &[u8]) -> Result<&[u8]> {
    let inner = Parser::new(0)
        .parse_all(wrapper)
        .find_map(|payload| match payload {
            Ok(Payload::ComponentSection {
                unchecked_range: range,
                ..
            }) => wrapper.get(range.start as usize..range.end as usize),
            _ => None,
        });
    inner.context("the output of componentize-qjs has no nested component; run `dormouse sdk`")
}
