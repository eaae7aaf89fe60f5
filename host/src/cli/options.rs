//! The options that select an app and a data directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::common::data_directory::DataDirectory;
use crate::deploy::{self, App, CompiledApp, MANIFEST_FILE_NAME};
use crate::guest::Engine;

const DEFAULT_DATA_DIRECTORY_NAME: &str = ".dormouse";

#[derive(clap::Args)]
pub struct AppOptions {
    /// An app's directory, or a class's .wasm file [default: the current directory, if it has a
    /// dormouse.toml]
    #[arg(long, value_name = "PATH")]
    app: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct DataOptions {
    #[command(flatten)]
    pub app_options: AppOptions,

    /// The data directory [default: .dormouse in the app's directory, or in the current directory]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,

    /// The directory of secrets, with one file APP/NAME for each [default: secrets in the data
    /// directory]
    #[arg(long, env = "DORMOUSE_SECRETS", value_name = "DIR")]
    pub secrets: Option<PathBuf>,
}

impl AppOptions {
    /// Returns `--app`, or otherwise the current directory if that has a manifest.
    pub fn find_path(&self) -> Option<&Path> {
        self.app.as_deref().or_else(|| {
            Path::new(MANIFEST_FILE_NAME)
                .exists()
                .then_some(Path::new("."))
        })
    }

    /// Returns `None` if there is no app, or if the app is a `.wasm` file.
    pub fn find_directory(&self) -> Option<&Path> {
        self.find_path().and_then(deploy::find_app_directory)
    }

    pub fn require_path(&self) -> Result<&Path> {
        self.find_path().with_context(|| {
            format!(
                "there is no {MANIFEST_FILE_NAME} here; select an app with --app, \
                 or create one with `dormouse new`"
            )
        })
    }

    /// Returns `None` if there is no app.
    pub fn load_app(&self) -> Result<Option<App>> {
        self.find_path().map(App::load).transpose()
    }

    pub fn require_app(&self) -> Result<App> {
        App::load(self.require_path()?)
    }

    pub async fn compile_app(&self) -> Result<CompiledApp> {
        self.require_app()?.compile(&Engine::new(0)?).await
    }
}

impl DataOptions {
    pub fn resolve_data_directory(&self) -> DataDirectory {
        if let Some(path) = &self.data {
            return DataDirectory::new(path);
        }
        match self.app_options.find_directory() {
            Some(app_directory) if app_directory != Path::new(".") => {
                DataDirectory::new(app_directory.join(DEFAULT_DATA_DIRECTORY_NAME))
            }
            _ => DataDirectory::new(DEFAULT_DATA_DIRECTORY_NAME),
        }
    }

    pub fn resolve_secrets_directory(&self) -> PathBuf {
        self.resolve_data_directory()
            .get_secrets_directory(self.secrets.clone())
    }
}
