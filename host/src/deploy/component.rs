//! The WebAssembly component of one class.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::build;
use super::manifest::MANIFEST_FILE_NAME;
use crate::backend::Content;
use crate::common::error::describe_unknown_name;
use crate::guest::{Engine, NotAClassError, Program};

#[derive(Clone)]
pub struct Component {
    pub path: PathBuf,
    pub(super) wasm: Content,
}

impl Component {
    pub(super) fn read(path: PathBuf) -> Result<Self> {
        let wasm =
            std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            path,
            wasm: Content::new(wasm.into()),
        })
    }

    /// `expected_class` is the class name in the manifest, or `None` for a standalone component.
    pub(super) async fn compile(
        &self,
        engine: &Arc<Engine>,
        expected_class: Option<&str>,
    ) -> Result<Program> {
        let result = Program::load(engine, self.wasm.bytes.clone()).await;
        if let Some(class_name) = expected_class {
            match &result {
                Err(error) if error.is::<NotAClassError>() => {
                    let defined_classes = build::list_defined_classes(&self.wasm.bytes);
                    bail!(
                        "{MANIFEST_FILE_NAME} lists a class that the crate does not define: {}",
                        describe_unknown_name("#[class] named", class_name, defined_classes)
                    );
                }
                Ok(program) if program.description.class != class_name => {
                    bail!("{} is not the class `{class_name}`", self.path.display());
                }
                _ => {}
            }
        }
        result.with_context(|| format!("cannot load {}", self.path.display()))
    }
}
