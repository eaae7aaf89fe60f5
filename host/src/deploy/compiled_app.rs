//! An app that is ready to be deployed.

use super::component::Component;
use super::manifest::Manifest;
use crate::guest::{Description, Program};
use crate::site::{OpenMethods, StaticFiles};

/// An app whose classes have all been compiled and validated.
pub struct CompiledApp {
    pub(super) manifest: Manifest,
    /// In the order of the manifest's classes.
    pub classes: Vec<(Component, Program)>,
    pub(super) files: StaticFiles,
}

impl CompiledApp {
    /// Returns one entry per class, in the order of `classes`.
    pub fn list_open_methods(&self) -> Vec<OpenMethods> {
        self.manifest
            .classes
            .values()
            .map(|settings| settings.access.list_open_methods())
            .collect()
    }

    /// Returns the class called `name`, or else the class whose `renamed_from` is `name`.
    pub fn find_class(&self, name: &str) -> Option<&Description> {
        let classes = &self.manifest.classes;
        let index = classes
            .keys()
            .position(|class_name| class_name.0 == name)
            .or_else(|| {
                classes
                    .values()
                    .position(|settings| settings.renamed_from.as_deref() == Some(name))
            })?;
        let (_, program) = &self.classes[index];
        Some(&program.description)
    }
}
