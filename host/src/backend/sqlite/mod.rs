//! The embedded backend: one SQLite file in WAL mode, synced at every commit.

mod check;
mod data_file;
pub mod format;
mod keys;
mod messages;
mod pages;
mod read;
mod reclaim;
mod store;
mod values;
mod wal;
mod write;

pub use self::check::{Checker, check_data_file};
pub use self::format::copy_data_file;
pub use self::keys::KeyWriter;
pub use self::store::Sqlite;
