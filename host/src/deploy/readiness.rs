//! Checks that an app has a usable value for each of its secrets.

use std::collections::HashSet;

use anyhow::{Result, ensure};

use crate::common::error::{CallError, ErrorCode};
use crate::common::secrets::UnusableSecret;
use crate::guest::Grants;
use crate::object::ClassSet;
use crate::site::{Site, TokenAuthority};

/// The error describes each unusable secret. It contains file paths, so it is only for operators.
pub fn check_secrets(grants: &Grants, site: &Site) -> Result<()> {
    let messages: Vec<_> = list_unusable_secrets(grants, site)
        .iter()
        .map(|secret| format!("{:#}", secret.error))
        .collect();
    ensure!(messages.is_empty(), messages.join("; "));
    Ok(())
}

/// Fails if any app in `classes` has an unusable secret. The error is public, so it contains no
/// file path.
pub fn check_apps_ready(classes: &ClassSet) -> Result<(), CallError> {
    let mut checked_apps = HashSet::new();
    for class in classes.iter() {
        if !checked_apps.insert(&class.site.app) {
            continue;
        }
        let mut names: Vec<_> = list_unusable_secrets(&class.context.grants, &class.site)
            .iter()
            .map(|secret| secret.name)
            .collect();
        if !names.is_empty() {
            names.sort();
            let message = format!(
                "the app `{}` has no usable value for the secret {}; see the host's log for how \
                 to set it",
                class.site.app,
                names.join(", ")
            );
            return Err(CallError::new(ErrorCode::NotConfigured, message).into_retryable());
        }
    }
    Ok(())
}

/// Returns one entry per secret name. The signing secret may also be in the manifest's `secrets`.
fn list_unusable_secrets<'a>(grants: &'a Grants, site: &'a Site) -> Vec<UnusableSecret<'a>> {
    let mut secrets = grants.secrets.list_unusable();
    secrets.extend(
        site.tokens
            .as_ref()
            .and_then(TokenAuthority::find_unusable_secret),
    );
    let mut seen_names = HashSet::new();
    secrets.retain(|secret| seen_names.insert(secret.name));
    secrets
}
