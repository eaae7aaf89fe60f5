//! Reads an app's static directories. Their files are stored in the deployment, so no request
//! accesses the file system.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::{DirEntry, WalkDir};

use crate::backend::Content;
use crate::common::limits::STATIC_FILES_SIZE;
use crate::site::{Route, StaticFiles};

pub fn read_static_files(app_directory: &Path, routes: &[Route]) -> Result<StaticFiles> {
    let mut files = StaticFiles::new();
    let mut total_bytes = 0;
    for directory_name in routes.iter().flat_map(|route| &route.static_directory) {
        let directory = resolve_static_directory(app_directory, directory_name)?;
        let entries = WalkDir::new(&directory)
            .min_depth(1)
            .follow_links(true)
            .into_iter()
            .filter_entry(is_public);
        for entry in entries {
            let entry = entry?;
            let path = entry.path();
            ensure!(
                path.canonicalize()?.starts_with(&directory),
                "{} resolves to a path outside the static directory",
                path.display()
            );
            if !entry.file_type().is_file() {
                continue;
            }
            total_bytes += entry.metadata()?.len();
            STATIC_FILES_SIZE
                .check(total_bytes)
                .map_err(anyhow::Error::msg)?;
            let relative_path = path
                .strip_prefix(&directory)?
                .to_str()
                .with_context(|| format!("the name of {} is not UTF-8", path.display()))?;
            let bytes =
                std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            files.insert(
                format!("{directory_name}/{relative_path}"),
                Content::new(bytes.into()),
            );
        }
    }
    Ok(files)
}

/// Returns the canonical path of the static directory `name`.
fn resolve_static_directory(app_directory: &Path, name: &str) -> Result<PathBuf> {
    let directory = app_directory
        .join(name)
        .canonicalize()
        .with_context(|| format!("cannot read the static directory {name:?}"))?;
    ensure!(
        directory.is_dir(),
        "the `static` path {name:?} is not a directory"
    );
    ensure!(
        !app_directory.canonicalize()?.starts_with(&directory),
        "the static directory {name:?} contains the app's sources; use a subdirectory such as \
         \"public\""
    );
    Ok(directory)
}

/// Hidden entries such as `.env` and `.git` must not be served.
fn is_public(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    !name.as_encoded_bytes().starts_with(b".") || name == ".well-known"
}
