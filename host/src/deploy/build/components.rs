//! Runs the build of an app, unless its output is up to date.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::language::Language;
use super::{rust, typescript};
use crate::deploy::freshness;
use crate::deploy::manifest::Manifest;

/// The directory of the built components, relative to the app directory.
pub const OUTPUT_DIRECTORY: &str = "target/dormouse";

/// Returns the path of each class's component, in the order of the manifest's classes.
pub fn build_components(app_directory: &Path, manifest: &Manifest) -> Result<Vec<PathBuf>> {
    let app_directory = &app_directory.canonicalize()?;
    let output_directory = app_directory.join(OUTPUT_DIRECTORY);
    let component_paths: Vec<_> = manifest
        .list_class_names()
        .into_iter()
        .map(|class_name| output_directory.join(format!("{class_name}.wasm")))
        .collect();
    if freshness::is_fresh(&output_directory, &component_paths) {
        return Ok(component_paths);
    }
    let language = Language::detect(app_directory)?;

    // Concurrent builds of one app would write to the same files.
    let _lock = lock_output_directory(&output_directory)
        .with_context(|| format!("cannot write to {}", output_directory.display()))?;
    // The previous holder of the lock may have built the same sources.
    if freshness::is_fresh(&output_directory, &component_paths) {
        return Ok(component_paths);
    }
    let started_at = SystemTime::now();
    // Each component is replaced atomically, because another process may be reading the last build.
    let temporary_paths: Vec<_> = component_paths
        .iter()
        .map(|path| path.with_extension("part"))
        .collect();
    let source_paths = match language {
        Language::Rust => rust::build_app(app_directory, manifest, &temporary_paths)?,
        Language::TypeScript => typescript::build_app(app_directory, manifest, &temporary_paths)?,
    };
    for (temporary_path, component_path) in temporary_paths.iter().zip(&component_paths) {
        fs::rename(temporary_path, component_path)?;
    }
    freshness::record_build(
        &output_directory,
        source_paths,
        &component_paths,
        started_at,
    )?;
    Ok(component_paths)
}

/// Creates `output_directory` if it is missing. Dropping the returned file releases the lock.
fn lock_output_directory(output_directory: &Path) -> io::Result<File> {
    fs::create_dir_all(output_directory)?;
    let lock_file = File::create(output_directory.join("lock"))?;
    lock_file.lock()?;
    Ok(lock_file)
}
