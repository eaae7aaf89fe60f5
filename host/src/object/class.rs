//! One deployed version of a class.

use std::sync::Arc;

use super::services::HostServices;
use super::settings::ClassSettings;
use crate::backend::{DeployedClass, Deployment};
use crate::common::error::{CallError, ErrorCode};
use crate::common::ids::ClassId;
use crate::common::metrics::ClassMetrics;
use crate::guest::{ClassContext, Grants, Handler, Program};
use crate::site::Site;
use crate::sql::{DatabaseConfig, Migrations};
use crate::storage::StorageSettings;

/// Immutable. Each deploy creates a new `Class` with the same `id`.
pub struct Class {
    pub id: ClassId,
    /// `None` for code that is served without being deployed.
    pub deployment_id: Option<i64>,
    pub name: Arc<str>,
    pub site: Arc<Site>,
    pub component_hash: blake3::Hash,
    pub manifest_hash: blake3::Hash,
    pub program: Program,
    pub settings: ClassSettings,
    pub context: Arc<ClassContext>,
    pub database_config: Arc<DatabaseConfig>,
    pub storage_settings: StorageSettings,
    pub metrics: Arc<ClassMetrics>,
}

impl Class {
    pub fn new(
        deployment: &Deployment,
        deployed: &DeployedClass,
        program: Program,
        settings: ClassSettings,
        grants: Arc<Grants>,
        site: Arc<Site>,
        services: &HostServices,
    ) -> Self {
        let database_config = DatabaseConfig {
            migrations: Migrations::new(
                &program.description.migrations,
                deployed.replaced_schemas.clone(),
            ),
            limits: settings.limits.clone(),
            clock: services.clock.clone(),
            scratch_directory: services.scratch_directory.clone(),
        };
        let context = ClassContext {
            class: deployed.name.as_str().into(),
            handlers: program.description.handlers.clone(),
            limits: settings.limits.clone(),
            is_stateless: settings.stateless,
            grants,
            clock: services.clock.clone(),
            outbound: services.outbound.clone(),
        };
        Self {
            id: deployed.id,
            deployment_id: deployment.id,
            name: context.class.clone(),
            site,
            component_hash: deployed.component,
            manifest_hash: blake3::hash(deployment.manifest.as_bytes()),
            program,
            settings,
            context: Arc::new(context),
            database_config: Arc::new(database_config),
            storage_settings: StorageSettings::default(),
            metrics: services.metrics.get_class_metrics(&deployed.name),
        }
    }

    pub(super) fn has_handler(&self, handler: Handler) -> bool {
        self.context.handlers.contains(&handler)
    }

    pub(super) fn check_has_fetch(&self) -> Result<(), CallError> {
        if self.has_handler(Handler::Fetch) {
            return Ok(());
        }
        let message = format!("{} has no #[fetch] handler", self.name);
        Err(CallError::new(ErrorCode::UnknownMethod, message))
    }

    pub fn check_has_objects(&self) -> Result<(), CallError> {
        if !self.settings.stateless {
            return Ok(());
        }
        let message = format!(
            "{} is stateless, so only its app's routes reach it",
            self.name
        );
        Err(CallError::new(ErrorCode::Forbidden, message))
    }

    /// Returns the index of the method `name` in the class's description.
    pub fn find_method(&self, name: &str) -> Result<usize, CallError> {
        self.check_has_objects()?;
        self.program
            .description
            .find_method(name)
            .map_err(|message| CallError::new(ErrorCode::UnknownMethod, message))
    }
}
