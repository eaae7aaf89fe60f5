//! The CBOR request body that uploads an app to a running host.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::manifest::Manifest;
use crate::backend::Content;
use crate::site::StaticFiles;

pub struct Bundle {
    /// `None` for a standalone component.
    pub manifest: Option<Manifest>,
    /// Ordered by class name.
    pub components: Vec<Content>,
    pub files: StaticFiles,
}

/// The field names are part of the admin API.
#[derive(Serialize, Deserialize)]
struct WireBundle {
    manifest: Option<String>,
    components: Vec<ByteBuf>,
    files: BTreeMap<String, ByteBuf>,
}

impl Bundle {
    pub fn encode(self) -> Result<Vec<u8>> {
        let copy_bytes = |content: Content| ByteBuf::from(content.bytes.to_vec());
        let wire_bundle = WireBundle {
            manifest: self.manifest.map(|manifest| manifest.text),
            components: self.components.into_iter().map(copy_bytes).collect(),
            files: self
                .files
                .into_iter()
                .map(|(path, content)| (path, copy_bytes(content)))
                .collect(),
        };
        let mut bytes = Vec::new();
        ciborium::into_writer(&wire_bundle, &mut bytes)?;
        Ok(bytes)
    }

    pub fn decode(reader: impl std::io::Read) -> Result<Self> {
        let WireBundle {
            manifest,
            components,
            files,
        } = ciborium::from_reader(reader)
            .ok()
            .context("the request body is not an app bundle from `dormouse deploy`")?;
        let manifest = manifest.map(Manifest::parse).transpose()?;
        let class_count = manifest
            .as_ref()
            .map_or(1, |manifest| manifest.classes.len());
        ensure!(
            components.len() == class_count,
            "the bundle has {} components for {class_count} classes",
            components.len()
        );
        let to_content = |bytes: ByteBuf| Content::new(bytes.into_vec().into());
        Ok(Self {
            manifest,
            components: components.into_iter().map(to_content).collect(),
            files: files
                .into_iter()
                .map(|(path, bytes)| (path, to_content(bytes)))
                .collect(),
        })
    }
}
