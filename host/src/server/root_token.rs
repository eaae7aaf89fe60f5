//! The root token.

use anyhow::{Result, ensure};
use subtle::ConstantTimeEq;

/// Implements neither `Debug` nor `Display`, so that the token cannot be logged.
#[derive(Clone)]
pub struct RootToken(String);

impl RootToken {
    /// `source` names the origin of `text` in error messages.
    pub fn new(text: &str, source: &str) -> Result<Self> {
        let token = text.trim();
        ensure!(!token.is_empty(), "{source} is empty");
        ensure!(
            token.bytes().all(|byte| byte.is_ascii_graphic()),
            "{source} must be printable ASCII without spaces, to be valid in an HTTP header"
        );
        Ok(Self(token.to_owned()))
    }

    pub fn to_authorization_header(&self) -> String {
        format!("Bearer {}", self.0)
    }

    /// Compares `candidate` with the token in constant time.
    pub(super) fn matches(&self, candidate: &str) -> bool {
        candidate.as_bytes().ct_eq(self.0.as_bytes()).into()
    }
}
