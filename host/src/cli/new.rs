//! `dormouse new`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::templates::Templates;
use crate::deploy::{Language, Name};

#[derive(clap::Args)]
pub struct NewCommand {
    /// The directory to create. The last component of its path is the app's name
    #[arg(value_name = "NAME")]
    directory: PathBuf,

    /// The language of the app's classes
    #[arg(long, default_value = "rust")]
    lang: Language,
}

impl NewCommand {
    pub fn run(self) -> Result<()> {
        let directory = &self.directory;
        ensure!(
            !directory.exists() || is_empty_except_for_git(directory),
            "{} exists, and is not an empty directory",
            directory.display()
        );
        let app_name = derive_app_name(directory)?;
        // The prefix prevents collisions with Rust's keywords and with the app's dependencies.
        let package_name = format!(
            "app-{}",
            app_name
                .replace(|character: char| !character.is_ascii_alphanumeric(), "-")
                .to_lowercase()
        );
        let templates = Templates::for_language(self.lang);
        templates.write_app(directory, &app_name, &package_name)?;
        templates.write_sdk(&directory.join("sdk"))?;

        let test_command = match self.lang {
            Language::Rust => "cargo test",
            Language::TypeScript => "npm test",
        };
        eprintln!(
            "Created the app `{app_name}`. In {}, try:\n  \
             dormouse call Counter visits add 1\n  {test_command}\n  dormouse dev",
            directory.display()
        );
        Ok(())
    }
}

fn is_empty_except_for_git(directory: &Path) -> bool {
    directory.read_dir().is_ok_and(|mut entries| {
        entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == ".git"))
    })
}

/// Returns the last component of `directory`, with hyphens instead of whitespace.
fn derive_app_name(directory: &Path) -> Result<String> {
    let absolute_path = std::path::absolute(directory)?;
    let directory_name = absolute_path
        .file_name()
        .and_then(|name| name.to_str())
        .context("the path must end with the app's name")?;
    let words: Vec<_> = directory_name.split_whitespace().collect();
    let Name(app_name) = Name::try_from(words.join("-")).map_err(anyhow::Error::msg)?;
    Ok(app_name)
}
