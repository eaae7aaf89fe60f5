//! The app's configuration: manifest variables and secrets.
//!
//! ```no_run
//! # use dormouse_sdk::config;
//! let model: String = config::var("model")?;
//! let key = config::secret("API_KEY")?;
//! let header = format!("Bearer {}", key.expose());
//! # dormouse_sdk::Result::<()>::Ok(())
//! ```

use std::fmt;

use serde::de::DeserializeOwned;

use crate::runtime::format_type_name;
use crate::runtime::host::config;
use crate::{Error, ErrorKind, Result};

/// Returns the variable `name` from the manifest's `[vars]` table.
pub fn var<T: DeserializeOwned>(name: &str) -> Result<T> {
    serde_json::from_str(&config::var(name)?).map_err(|error| {
        let message = format!(
            "the variable {name:?} cannot be read as {}: {error}",
            format_type_name::<T>()
        );
        Error::with_kind(ErrorKind::WrongType, message)
    })
}

/// Returns the current value of the secret `name`, which the manifest's `secrets` must list. Do not
/// cache the value, because the operator can rotate it.
pub fn secret(name: &str) -> Result<Secret> {
    Ok(Secret(config::secret(name)?))
}

/// A secret's value. It implements neither `Display` nor `Serialize`, and `Debug` redacts it.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// Returns the plaintext.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}
