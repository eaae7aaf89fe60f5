//! The claims that an app's tokens must have: `issuer`, `audience` and the manifest's `tokens.claims`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::common::principal::Claims;

/// The allowed values of each claim, by claim path. No list is empty.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct RequiredClaims(BTreeMap<String, Vec<Value>>);

impl TryFrom<Map<String, Value>> for RequiredClaims {
    type Error = String;

    fn try_from(table: Map<String, Value>) -> Result<Self, String> {
        let mut required_claims = Self::default();
        let mut pending_entries = Vec::from_iter(table);
        while let Some((path, value)) = pending_entries.pop() {
            let values = match value {
                // TOML reads `a.b = 1` as a nested table.
                Value::Object(table) if !table.is_empty() => {
                    for (key, value) in table {
                        pending_entries.push((format!("{path}.{key}"), value));
                    }
                    continue;
                }
                Value::Array(values) => values,
                value => vec![value],
            };
            if values.is_empty()
                || values
                    .iter()
                    .any(|value| value.is_array() || value.is_object())
            {
                return Err(format!(
                    "the claim `{path}` must be a string, a number, a boolean, or a list of them"
                ));
            }
            required_claims.0.insert(path, values);
        }
        Ok(required_claims)
    }
}

impl RequiredClaims {
    /// Requires the claim `name`, and makes `value` the first of its allowed values.
    pub fn require_claim(&mut self, name: &str, value: String) {
        let allowed_values = self.0.entry(name.into()).or_default();
        allowed_values.insert(0, value.into());
    }

    pub fn contains(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns each claim with its first allowed value.
    pub fn list_defaults(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0.iter().map(|(path, values)| (path, &values[0]))
    }

    /// An array claim must contain at least one allowed value. The error is the reason for
    /// rejecting the token.
    pub fn check(&self, claims: &Claims) -> Result<(), String> {
        // RFC 7519, 4.1.3: a recipient that is not named in `aud` must reject the token.
        if claims
            .get("aud")
            .is_some_and(|audience| !audience.is_null())
            && !self.contains("aud")
        {
            return Err(
                "it has an `aud` claim, and the manifest's [tokens] has no `audience`".into(),
            );
        }
        for (path, allowed_values) in &self.0 {
            let is_allowed = match claims.get(path) {
                None => return Err(format!("it has no `{path}` claim")),
                Some(Value::Array(values)) => {
                    values.iter().any(|value| allowed_values.contains(value))
                }
                Some(value) => allowed_values.contains(value),
            };
            if !is_allowed {
                return Err(describe_mismatch(path));
            }
        }
        Ok(())
    }
}

fn describe_mismatch(claim_path: &str) -> String {
    match claim_path {
        "iss" => "its `iss` claim does not match the manifest's `issuer`".into(),
        "aud" => "its `aud` claim does not match the manifest's `audience`".into(),
        _ => format!("its `{claim_path}` claim has a value that the manifest does not allow"),
    }
}
