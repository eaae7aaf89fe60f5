//! The languages in which an app can be written.

use std::path::Path;

use anyhow::{Result, bail};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(name = "ts", alias = "typescript")]
    TypeScript,
}

impl Language {
    /// Detects the language from the package file in `app_directory`. Rust has priority, because a
    /// Rust app may have a `package.json` for its web pages.
    pub fn detect(app_directory: &Path) -> Result<Self> {
        for language in [Self::Rust, Self::TypeScript] {
            if app_directory
                .join(language.get_package_file_name())
                .exists()
            {
                return Ok(language);
            }
        }
        bail!(
            "{} has no Cargo.toml or package.json to build",
            app_directory.display()
        )
    }

    pub fn get_package_file_name(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::TypeScript => "package.json",
        }
    }
}
