//! Snapshots of an app's source files, which `dormouse dev` compares to detect a change.
//!
//! Polling is cheap because an app has few files, and it works with every editor and file system.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::{DirEntry, WalkDir};

use super::app::find_app_directory;
use super::build::OUTPUT_DIRECTORY;
use super::freshness::{self, FileState, read_file_states};
use super::manifest::{MANIFEST_FILE_NAME, Manifest};

/// Relative to the app directory.
const WATCHED_PATHS: [&str; 4] = [MANIFEST_FILE_NAME, "Cargo.toml", "package.json", "src"];

pub struct SourceSnapshot {
    captured_at: SystemTime,
    /// The files under [`WATCHED_PATHS`] and in the static directories. A new entry is a change.
    app_files: BTreeMap<PathBuf, FileState>,
    /// The inputs of the last build, which may be outside the app directory. A new entry is a
    /// change only if the file was modified after the previous snapshot.
    build_inputs: BTreeMap<PathBuf, FileState>,
}

impl SourceSnapshot {
    /// `app_path` is an app directory, a manifest file or a standalone component.
    pub fn capture(app_path: &Path) -> Self {
        let captured_at = SystemTime::now();
        let Some(app_directory) = find_app_directory(app_path) else {
            return Self {
                captured_at,
                app_files: read_file_states([app_path.into()]),
                build_inputs: BTreeMap::new(),
            };
        };
        let output_directory = app_directory.join(OUTPUT_DIRECTORY);
        Self {
            captured_at,
            app_files: read_file_states(list_app_files(app_directory)),
            build_inputs: read_file_states(freshness::list_build_inputs(&output_directory)),
        }
    }

    pub fn differs_from(&self, previous: &Self) -> bool {
        let has_changed =
            |(path, state): (&PathBuf, &FileState)| match previous.build_inputs.get(path) {
                Some(previous_state) => previous_state != state,
                None => state.is_some_and(|(modified_at, _)| modified_at > previous.captured_at),
            };
        self.app_files != previous.app_files || self.build_inputs.iter().any(has_changed)
    }
}

fn list_app_files(app_directory: &Path) -> Vec<PathBuf> {
    let routes = Manifest::read(app_directory)
        .map(|manifest| manifest.routes)
        .unwrap_or_default();
    let static_directories = routes
        .iter()
        .filter_map(|route| route.static_directory.as_deref());
    let mut paths = Vec::new();
    for relative_path in WATCHED_PATHS.into_iter().chain(static_directories) {
        let entries = WalkDir::new(app_directory.join(relative_path)).into_iter();
        for entry in entries.filter_entry(is_source).flatten() {
            if !entry.file_type().is_dir() {
                paths.push(entry.into_path());
            }
        }
    }
    paths
}

/// Excludes hidden files, and the swap, autosave and backup files of editors.
fn is_source(entry: &DirEntry) -> bool {
    let name = entry.file_name().as_encoded_bytes();
    !name.starts_with(b".") && !name.starts_with(b"#") && !name.ends_with(b"~")
}
