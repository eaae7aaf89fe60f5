//! Detects that the last build is up to date, without the cost of running Cargo or Node.js.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

const STAMP_FILE_NAME: &str = "stamp.json";

/// Files that affect a build from any ancestor directory of the sources.
const CARGO_CONFIG_FILES: [&str; 5] = [
    "Cargo.toml",
    "Cargo.lock",
    ".cargo/config.toml",
    "rust-toolchain.toml",
    "rust-toolchain",
];

/// A file's modification time and length, or `None` if it does not exist.
pub type FileState = Option<(SystemTime, u64)>;

/// The state of a build's input and output files.
#[derive(PartialEq, Serialize, Deserialize)]
struct Stamp {
    /// Invalidates the stamp in a copy of the app, where it would list the original's sources.
    #[serde(rename = "output")]
    output_directory: PathBuf,
    rustflags: Option<String>,
    files: BTreeMap<PathBuf, FileState>,
}

impl Stamp {
    fn capture(output_directory: &Path, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        Self {
            output_directory: output_directory.to_owned(),
            rustflags: std::env::var("RUSTFLAGS").ok(),
            files: read_file_states(paths),
        }
    }

    /// Returns `None` if the stamp file is missing or invalid.
    fn read(output_directory: &Path) -> Option<Self> {
        let json = std::fs::read(output_directory.join(STAMP_FILE_NAME)).ok()?;
        serde_json::from_slice(&json).ok()
    }
}

pub fn read_file_states(paths: impl IntoIterator<Item = PathBuf>) -> BTreeMap<PathBuf, FileState> {
    let mut states = BTreeMap::new();
    for path in paths {
        let state = path
            .metadata()
            .and_then(|metadata| Ok((metadata.modified()?, metadata.len())));
        states.insert(path, state.ok());
    }
    states
}

/// Returns the inputs of the last build, except the files that Cargo itself writes.
pub fn list_build_inputs(output_directory: &Path) -> Vec<PathBuf> {
    let Some(stamp) = Stamp::read(output_directory) else {
        return Vec::new();
    };
    let is_generated = |path: &PathBuf| {
        path.ends_with("Cargo.lock") || path.iter().any(|segment| segment == "target")
    };
    let paths = stamp.files.into_keys();
    paths.filter(|path| !is_generated(path)).collect()
}

/// Whether the last build produced all of `component_paths`, and none of its files has changed.
pub fn is_fresh(output_directory: &Path, component_paths: &[PathBuf]) -> bool {
    let Some(stamp) = Stamp::read(output_directory) else {
        return false;
    };
    let has_all_components = component_paths
        .iter()
        .all(|path| stamp.files.contains_key(path));
    has_all_components && stamp == Stamp::capture(output_directory, stamp.files.keys().cloned())
}

/// Writes the stamp of a build that began at `started_at`. If the build may have missed a change to
/// one of `source_paths`, writes an invalid stamp instead, which forces the next build.
pub fn record_build(
    output_directory: &Path,
    source_paths: BTreeSet<PathBuf>,
    component_paths: &[PathBuf],
    started_at: SystemTime,
) -> Result<()> {
    let stamp_path = output_directory.join(STAMP_FILE_NAME);
    // A build script may depend on a directory, whose modification time does not cover its files.
    let is_unmodified_file = |path: &PathBuf| {
        path.metadata().is_ok_and(|metadata| {
            metadata.is_file() && metadata.modified().is_ok_and(|time| time < started_at)
        })
    };
    if !source_paths.iter().all(is_unmodified_file) {
        return Ok(std::fs::write(stamp_path, "")?);
    }
    let config_paths = output_directory
        .ancestors()
        .flat_map(|directory| CARGO_CONFIG_FILES.map(|name| directory.join(name)));
    let paths = source_paths
        .into_iter()
        .chain(config_paths)
        .chain(component_paths.to_vec());
    let stamp = Stamp::capture(output_directory, paths);
    Ok(std::fs::write(stamp_path, serde_json::to_vec(&stamp)?)?)
}
