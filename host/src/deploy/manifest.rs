//! Parses an app's manifest, `dormouse.toml`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::common::clock::Clock;
use crate::common::secrets::{SecretName, Secrets};
use crate::guest::Grants;
use crate::guest::outbound::{HostRule, OutboundClient};
use crate::object::ClassSettings;
use crate::site::{Origin, Route, TokenAuthority, TokenSettings};

pub const MANIFEST_FILE_NAME: &str = "dormouse.toml";

const MAX_NAME_BYTES: usize = 128;

/// Top-level keys that TOML assigns to `[vars]` if they are written below that table's header.
const TOP_LEVEL_LIST_KEYS: [&str; 3] = ["secrets", "outbound", "origins"];

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: Name,
    #[serde(deserialize_with = "deserialize_classes")]
    pub classes: BTreeMap<Name, ClassSettings>,
    #[serde(default, deserialize_with = "deserialize_vars")]
    pub vars: BTreeMap<String, serde_json::Value>,
    /// Maps each name in a TypeScript app's `env` to a class.
    #[serde(default)]
    pub bindings: BTreeMap<String, Name>,
    #[serde(default)]
    pub secrets: Vec<SecretName>,
    #[serde(default)]
    pub outbound: Vec<HostRule>,
    #[serde(default)]
    pub origins: Vec<Origin>,
    tokens: Option<TokenSettings>,
    #[serde(default)]
    pub routes: Vec<Route>,
    /// The source text. A deployment stores this text, so an omitted setting follows the default
    /// of whichever host release loads it.
    #[serde(skip)]
    pub text: String,
}

/// The name of an app or a class. It is safe in a file name, a URL and a log line.
#[derive(Clone, Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let has_valid_characters = name
            .chars()
            .all(|character| character.is_alphanumeric() || "-_".contains(character));
        if !has_valid_characters || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(format!(
                "the name {name:?} must be 1 to {MAX_NAME_BYTES} letters, digits, `-` or `_`"
            ));
        }
        Ok(Self(name))
    }
}

impl Manifest {
    pub fn read(app_directory: &Path) -> Result<Self> {
        let path = app_directory.join(MANIFEST_FILE_NAME);
        ensure!(
            path.exists(),
            "{} is not an app: it has no {MANIFEST_FILE_NAME}",
            app_directory.display()
        );
        std::fs::read_to_string(&path)
            .map_err(anyhow::Error::from)
            .and_then(Self::parse)
            .with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn parse(text: String) -> Result<Self> {
        Ok(Self {
            text: text.clone(),
            ..toml::from_str(&text)?
        })
    }

    /// Creates the implicit manifest of a standalone component.
    pub fn for_class(class_name: &str) -> Result<Self> {
        let Name(name) = Name::try_from(class_name.to_owned()).map_err(anyhow::Error::msg)?;
        Self::parse(format!("name = \"{name}\"\n\n[classes.\"{name}\"]\n"))
    }

    /// `secrets_directory` has one subdirectory per app.
    pub fn create_grants(&self, secrets_directory: &Path) -> Grants {
        Grants {
            vars: self.vars.clone(),
            secrets: Secrets::new(&self.name.0, self.secrets.clone(), secrets_directory),
            outbound: self.outbound.clone(),
        }
    }

    /// Whether this manifest transfers the class `class_name` from `source_app`.
    pub fn transfers_class(&self, source_app: &str, class_name: &str) -> bool {
        self.classes.iter().any(|(name, settings)| {
            settings.transferred_from.as_deref() == Some(source_app)
                && (name.0 == class_name || settings.renamed_from.as_deref() == Some(class_name))
        })
    }

    pub fn has_tokens(&self) -> bool {
        self.tokens.is_some()
    }

    /// Returns `None` if the manifest has no `[tokens]` table.
    pub fn create_token_authority(
        &self,
        secrets_directory: &Path,
        outbound: Arc<OutboundClient>,
        clock: Clock,
    ) -> Result<Option<TokenAuthority>> {
        let Some(settings) = self.tokens.clone() else {
            return Ok(None);
        };
        let create_secrets = |names| Secrets::new(&self.name.0, names, secrets_directory);
        TokenAuthority::new(settings, create_secrets, outbound, clock)
            .map(Some)
            .context("the manifest's [tokens] table is invalid")
    }

    pub fn list_class_names(&self) -> Vec<&str> {
        self.classes.keys().map(|name| name.0.as_str()).collect()
    }
}

fn deserialize_vars<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, serde_json::Value>, D::Error> {
    let vars = toml::Table::deserialize(deserializer)?;
    for key in TOP_LEVEL_LIST_KEYS {
        if vars.contains_key(key) {
            let message = format!("move `{key}` above the first table");
            return Err(de::Error::custom(message));
        }
    }
    Ok(vars
        .into_iter()
        .map(|(name, value)| (name, convert_to_json(value)))
        .collect())
}

/// JSON has no date type, so a TOML datetime is converted to a string.
fn convert_to_json(value: toml::Value) -> serde_json::Value {
    match value {
        toml::Value::Datetime(datetime) => datetime.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(convert_to_json).collect(),
        toml::Value::Table(table) => table
            .into_iter()
            .map(|(key, item)| (key, convert_to_json(item)))
            .collect(),
        scalar => serde_json::json!(scalar),
    }
}

/// Requires at least one class. The visitor exists to show an example in the error message.
fn deserialize_classes<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<Name, ClassSettings>, D::Error> {
    struct ClassesVisitor;

    impl<'de> de::Visitor<'de> for ClassesVisitor {
        type Value = BTreeMap<Name, ClassSettings>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a table for each class, such as [classes.Counter]")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
            let classes = Self::Value::deserialize(de::value::MapAccessDeserializer::new(map))?;
            if classes.is_empty() {
                return Err(de::Error::invalid_length(0, &self));
            }
            Ok(classes)
        }
    }

    deserializer.deserialize_map(ClassesVisitor)
}
