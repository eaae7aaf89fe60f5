//! An app that has been built, but not yet compiled to machine code.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::bundle::Bundle;
use super::compiled_app::CompiledApp;
use super::component::Component;
use super::manifest::{MANIFEST_FILE_NAME, Manifest};
use super::{build, checks, files};
use crate::backend::Content;
use crate::guest::Engine;
use crate::site::StaticFiles;
use crate::sql;

/// An app's manifest and the components of its classes.
#[derive(Clone)]
pub struct App {
    /// `None` for a standalone component, whose class name is also the app name.
    manifest: Option<Manifest>,
    /// In the order of the manifest's classes.
    components: Vec<Component>,
    /// `None` unless the app was built from sources.
    source_directory: Option<PathBuf>,
    files: StaticFiles,
}

impl App {
    /// Loads an app directory or a `.wasm` file. The sources in a directory are built if they have
    /// changed.
    ///
    /// Blocks during the build, whose output goes to standard error.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let Some(app_directory) = find_app_directory(path) else {
            return Ok(Self {
                manifest: None,
                components: vec![Component::read(path.into())?],
                source_directory: None,
                files: StaticFiles::new(),
            });
        };
        let manifest = Manifest::read(app_directory)?;
        let files = files::read_static_files(app_directory, &manifest.routes)?;
        let components = build::build_components(app_directory, &manifest)?
            .into_iter()
            .map(Component::read)
            .collect::<Result<_>>()?;
        Ok(Self {
            manifest: Some(manifest),
            components,
            source_directory: Some(app_directory.into()),
            files,
        })
    }

    /// Replaces the manifest with `text`, which must list the same classes.
    pub fn with_manifest(self, text: &str) -> Result<Self> {
        let manifest = Manifest::parse(text.to_owned())?;
        ensure!(
            manifest.classes.len() == self.components.len(),
            "the manifest lists {} classes, but the app has {} components",
            manifest.classes.len(),
            self.components.len()
        );
        let files = match &self.source_directory {
            Some(directory) => files::read_static_files(directory, &manifest.routes)?,
            None => StaticFiles::new(),
        };
        Ok(Self {
            manifest: Some(manifest),
            files,
            ..self
        })
    }

    /// `contents` has the components in the order of the manifest's classes.
    pub(super) fn from_parts(
        manifest: Option<Manifest>,
        contents: Vec<Content>,
        files: StaticFiles,
    ) -> Self {
        let class_names = manifest
            .iter()
            .flat_map(Manifest::list_class_names)
            .chain(std::iter::repeat("class"));
        let components = class_names
            .zip(contents)
            .map(|(class_name, wasm)| Component {
                path: format!("{class_name}.wasm").into(),
                wasm,
            })
            .collect();
        Self {
            manifest,
            components,
            source_directory: None,
            files,
        }
    }

    pub(crate) fn from_bundle(reader: impl std::io::Read) -> Result<Self> {
        let bundle = Bundle::decode(reader)?;
        Ok(Self::from_parts(
            bundle.manifest,
            bundle.components,
            bundle.files,
        ))
    }

    pub(crate) fn to_bundle(&self) -> Result<Vec<u8>> {
        let contents = self.components.iter().map(|component| &component.wasm);
        let bundle = Bundle {
            manifest: self.manifest.clone(),
            components: contents.cloned().collect(),
            files: self.files.clone(),
        };
        bundle.encode()
    }

    /// Whether a host serves this app. `served_hashes` has the component hash and the manifest hash
    /// of each of the host's classes, in hexadecimal.
    pub(crate) fn is_served_by<'a>(
        &self,
        served_hashes: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    ) -> bool {
        let expected_manifest_hash = self
            .manifest
            .as_ref()
            .map(|manifest| blake3::hash(manifest.text.as_bytes()).to_hex());
        self.components.iter().all(|component| {
            served_hashes
                .clone()
                .any(|(component_hash, manifest_hash)| {
                    *component.wasm.hash.to_hex() == *component_hash
                        && expected_manifest_hash.is_none_or(|expected| *expected == *manifest_hash)
                })
        })
    }

    /// Compiles each component, tests its migrations, and validates the manifest against the classes.
    pub(crate) async fn compile(self, engine: &Arc<Engine>) -> Result<CompiledApp> {
        let class_names = self.manifest.as_ref().map(Manifest::list_class_names);
        let mut classes = Vec::new();
        for (index, component) in self.components.into_iter().enumerate() {
            let expected_class = class_names.as_ref().map(|names| names[index]);
            let program = component.compile(engine, expected_class).await?;
            let class_name = &program.description.class;
            sql::check_migrations(&program.description.migrations)
                .await
                .with_context(|| {
                    format!("the migrations of `{class_name}` fail on an empty database")
                })?;
            classes.push((component, program));
        }
        let manifest = match self.manifest {
            Some(manifest) => manifest,
            None => {
                let (_, program) = &classes[0];
                Manifest::for_class(&program.description.class)?
            }
        };
        let descriptions = classes.iter().map(|(_, program)| &program.description);
        checks::validate_manifest(&manifest, descriptions)?;
        Ok(CompiledApp {
            manifest,
            classes,
            files: self.files,
        })
    }
}

/// Returns the app directory if `path` is a directory or a manifest file, and otherwise `None`.
pub fn find_app_directory(path: &Path) -> Option<&Path> {
    if path.is_dir() {
        return Some(path);
    }
    if !path.ends_with(MANIFEST_FILE_NAME) {
        return None;
    }
    let parent = path.parent()?;
    if parent == Path::new("") {
        Some(Path::new("."))
    } else {
        Some(parent)
    }
}
