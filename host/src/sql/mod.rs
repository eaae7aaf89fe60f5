//! An object's private SQLite database, whose pages are rows of the backend.
//!
//! A turn's statements share one SQLite transaction. When the turn ends, its dirty pages are sealed
//! with its keys, and both commit atomically.
//!
//! Each layer uses the next:
//!
//! - `SqlStore` has the database of one object, across turns and resets.
//! - `Database` opens a `Session` on first use, and runs each of its operations in the `sandbox`.
//! - `Session` has the connection, the statement cache and the cursors.
//! - `PageStore` serves the pages that SQLite reads and writes through the sandbox's VFS.

mod authorizer;
mod compiler;
mod config;
mod connection;
mod cursor_table;
mod database;
mod error;
pub mod math;
mod migration_check;
mod migrations;
mod migrator;
mod pages;
mod pragmas;
mod read_ahead;
mod sandbox;
mod scratch_file;
mod script;
mod script_runner;
mod session;
mod statement_cache;
mod store;
pub mod values;
mod write_limits;

pub use self::authorizer::{RESERVED_PREFIX, is_reserved};
pub use self::config::{DatabaseConfig, PageSettings};
pub use self::connection::{TransactionEnd, apply_restrictions, set_page_layout};
pub use self::error::{StorageError, StorageResult};
pub use self::migration_check::check_migrations;
pub use self::migrations::Migrations;
pub use self::pragmas::SessionPragmas;
pub use self::script::{Access, RowBatch, Script, ScriptOutput, WriteBudget};
pub use self::store::{SqlStore, StorageUsage};
