//! Validates a class's migrations before it is deployed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use super::config::{DatabaseConfig, PageSettings};
use super::database::Database;
use super::migrations::Migrations;
use crate::common::clock::Clock;
use crate::common::error::CallError;
use crate::common::limits::Limits;

const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

/// Applies `scripts` to an empty database, to find an error before any object runs them.
pub async fn check_migrations(scripts: &[String]) -> Result<()> {
    if scripts.is_empty() {
        return Ok(());
    }
    let config = DatabaseConfig {
        migrations: Migrations::new(scripts, Vec::new()),
        limits: Limits::default(),
        clock: Clock::system(),
        scratch_directory: std::env::temp_dir(),
    };
    let mut database = Database::new(Arc::new(config), PageSettings::default());
    let Ok(result) = tokio::time::timeout(CHECK_TIMEOUT, database.open_session()).await else {
        bail!("the migrations timed out after {CHECK_TIMEOUT:?}");
    };
    Ok(result.map_err(CallError::from)?)
}
