//! An app's secrets, which the operator supplies. The host keeps them only in memory.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::common::error::describe_unknown_name;

/// Redacting a shorter string would also match unrelated text.
const MIN_REDACTED_BYTES: usize = 6;

/// Contains no `__` and no leading or trailing `_`, so the name of an environment variable splits
/// unambiguously into an app name and a secret name.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SecretName(String);

impl TryFrom<String> for SecretName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_word = |word: &str| {
            !word.is_empty()
                && word
                    .bytes()
                    .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
        };
        if !name.split('_').all(is_word) {
            return Err(format!(
                "the secret name {name:?} must be in upper snake case, such as API_KEY"
            ));
        }
        Ok(Self(name))
    }
}

impl SecretName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

pub struct UnusableSecret<'a> {
    pub name: &'a str,
    /// May contain file paths, so it is only for operators.
    pub error: anyhow::Error,
}

#[derive(Default)]
pub struct Secrets {
    names: Vec<SecretName>,
    /// Contains one file per secret of this app.
    directory: PathBuf,
    variable_prefix: String,
    /// Every encoding of every value that has been read, longest first.
    redaction_patterns: RwLock<Vec<String>>,
    /// The last value of each secret, by name, so that each new value is processed only once.
    last_values: RwLock<HashMap<String, String>>,
}

impl Secrets {
    /// `secrets_directory` has one subdirectory per app.
    pub fn new(app_name: &str, names: Vec<SecretName>, secrets_directory: &Path) -> Self {
        Self {
            names,
            directory: secrets_directory.join(app_name),
            variable_prefix: Self::get_variable_prefix(app_name),
            ..Self::default()
        }
    }

    /// Returns the prefix of the app's environment variables, which must be unique on a host.
    pub fn get_variable_prefix(app_name: &str) -> String {
        let normalized_name = app_name.to_uppercase().replace('-', "_");
        format!("DORMOUSE_SECRET_{normalized_name}__")
    }

    /// Returns the secrets that are missing, empty or unreadable.
    pub fn list_unusable(&self) -> Vec<UnusableSecret<'_>> {
        let mut unusable = Vec::new();
        for name in self.names.iter().map(SecretName::as_str) {
            if let Err(error) = self.read(name) {
                unusable.push(UnusableSecret { name, error });
            }
        }
        unusable
    }

    /// Reads the secret `name` from its file, or from its environment variable if there is no file.
    /// The file is read on every call, so a change needs no restart.
    pub fn read(&self, name: &str) -> Result<String> {
        let known_names = self.names.iter().map(SecretName::as_str);
        if !known_names.clone().any(|known_name| known_name == name) {
            bail!(
                "in the manifest, {}",
                describe_unknown_name("secret", name, known_names)
            );
        }
        let path = self.directory.join(name);
        let variable_name = format!("{}{name}", self.variable_prefix);
        let (text, source) = match std::fs::read_to_string(&path) {
            Ok(text) => (text, &*path),
            Err(error) if error.kind() == ErrorKind::NotFound => (
                std::env::var(&variable_name).unwrap_or_default(),
                Path::new(&variable_name),
            ),
            Err(error) => {
                return Err(error).with_context(|| format!("cannot read {}", path.display()));
            }
        };
        let value = text
            .trim_start_matches('\u{feff}')
            .trim_end_matches(['\r', '\n']);
        ensure!(
            !value.trim().is_empty(),
            "the secret {name} is missing or empty; write it to {}, or set {variable_name}",
            path.display()
        );
        let is_new_value = self
            .last_values
            .read()
            .get(name)
            .is_none_or(|last_value| last_value != value);
        if is_new_value {
            self.add_redaction_patterns(value);
            self.last_values.write().insert(name.into(), value.into());
            if value.trim() != value {
                tracing::warn!(
                    "{} begins or ends with white space, which is a part of the secret {name}; \
                     remove it unless that is intended",
                    source.display()
                );
            }
        }
        Ok(value.to_owned())
    }

    /// Adds `value`, its JSON and `{:?}` escapes, and each of its lines, because the log receives a
    /// guest's output line by line.
    fn add_redaction_patterns(&self, value: &str) {
        let quoted_values = [
            serde_json::Value::from(value).to_string(),
            format!("{value:?}"),
        ];
        let new_patterns = quoted_values
            .iter()
            .map(|quoted| &quoted[1..quoted.len() - 1])
            .chain([value, value.trim()])
            .chain(value.lines())
            .filter(|pattern| pattern.len() >= MIN_REDACTED_BYTES)
            .map(str::to_owned);
        let mut patterns = self.redaction_patterns.write();
        patterns.extend(new_patterns);
        patterns.sort_by(|left, right| right.len().cmp(&left.len()).then(left.cmp(right)));
        patterns.dedup();
    }

    /// Replaces each secret that has been read with `[secret]`. The host applies this to a guest's
    /// `text` before it logs or stores it.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut redacted = Cow::Borrowed(text);
        for pattern in self.redaction_patterns.read().iter() {
            if redacted.contains(pattern) {
                redacted = redacted.replace(pattern, "[secret]").into();
            }
        }
        redacted
    }
}
