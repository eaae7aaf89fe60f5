//! Apps: parsing the manifest, building the classes, validating them and deploying them to a host.

mod app;
mod async_catalog;
mod build;
mod bundle;
mod checks;
mod class_factory;
mod compiled_app;
mod component;
mod deployer;
mod files;
mod freshness;
mod installer;
mod loader;
mod manifest;
mod migration_steps;
mod proposal;
mod readiness;
mod rollback;
mod sources;
mod startup;

pub use self::app::{App, find_app_directory};
pub use self::build::Language;
pub use self::compiled_app::CompiledApp;
pub use self::deployer::Deployer;
pub use self::manifest::{MANIFEST_FILE_NAME, Manifest, Name};
pub use self::sources::SourceSnapshot;
