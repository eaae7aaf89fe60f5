//! `dormouse sdk`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::options::AppOptions;
use super::templates::Templates;
use crate::deploy::{self, Language};

pub fn update_sdk(options: &AppOptions) -> Result<()> {
    let app_directory = deploy::find_app_directory(options.require_path()?)
        .context("select an app's directory with --app")?;
    let language = Language::detect(app_directory)?;
    let sdk_directory = app_directory.join("sdk");
    if sdk_directory.exists() {
        ensure!(
            is_sdk_package(&sdk_directory, language) && !sdk_directory.is_symlink(),
            "{} is not a copy of the SDK; move or rename it",
            sdk_directory.display()
        );
        fs::remove_dir_all(&sdk_directory)
            .with_context(|| format!("cannot replace {}", sdk_directory.display()))?;
    }
    Templates::for_language(language).write_sdk(&sdk_directory)?;
    // Removing this symlink makes the next build install the dependencies of the new SDK.
    _ = fs::remove_file(app_directory.join("node_modules/dormouse-sdk"));
    eprintln!(
        "{} has the SDK of Dormouse {}",
        sdk_directory.display(),
        env!("CARGO_PKG_VERSION")
    );
    Ok(())
}

fn is_sdk_package(directory: &Path, language: Language) -> bool {
    fs::read_to_string(directory.join(language.get_package_file_name())).is_ok_and(|contents| {
        contents
            .lines()
            .any(|line| line.contains("name") && line.contains("\"dormouse-sdk\""))
    })
}
