//! The app templates and SDK sources that are embedded in this binary.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry, include_dir};

use crate::deploy::Language;

/// Removed from file names on extraction. Cargo would exclude any directory that has a `Cargo.toml`
/// from the package, so templates name that file `Cargo.toml.in`.
const TEMPLATE_SUFFIX: &str = ".in";

pub struct Templates {
    app: Dir<'static>,
    sdk: Dir<'static>,
}

static RUST_TEMPLATES: Templates = Templates {
    app: include_dir!("$CARGO_MANIFEST_DIR/templates/app"),
    sdk: include_dir!("$CARGO_MANIFEST_DIR/templates/sdk"),
};

static TYPESCRIPT_TEMPLATES: Templates = Templates {
    app: include_dir!("$CARGO_MANIFEST_DIR/templates/typescript-app"),
    sdk: include_dir!("$CARGO_MANIFEST_DIR/templates/typescript-sdk"),
};

impl Templates {
    pub fn for_language(language: Language) -> &'static Self {
        match language {
            Language::Rust => &RUST_TEMPLATES,
            Language::TypeScript => &TYPESCRIPT_TEMPLATES,
        }
    }

    pub fn write_app(&self, directory: &Path, app_name: &str, package_name: &str) -> Result<()> {
        extract_files(&self.app, directory, &|template| {
            template
                .replace("{name}", app_name)
                .replace("{crate}", package_name)
        })
    }

    pub fn write_sdk(&self, directory: &Path) -> Result<()> {
        extract_files(&self.sdk, directory, &str::to_owned)
    }
}

/// `render` converts the content of each file.
fn extract_files(source: &Dir, target_root: &Path, render: &dyn Fn(&str) -> String) -> Result<()> {
    for entry in source.entries() {
        match entry {
            DirEntry::Dir(subdirectory) => extract_files(subdirectory, target_root, render)?,
            DirEntry::File(file) => {
                let relative_path = file.path().to_string_lossy();
                let path = target_root.join(relative_path.trim_end_matches(TEMPLATE_SUFFIX));
                let contents = render(file.contents_utf8().unwrap_or_default());
                fs::create_dir_all(path.parent().unwrap_or(target_root))
                    .and_then(|()| fs::write(&path, contents))
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
    }
    Ok(())
}
