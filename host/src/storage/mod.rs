//! One object's view of its data: the open turn's writes, over a cache, over the backend.
//!
//! A write is visible to reads immediately. Sealing a turn yields all of its writes as one set of
//! changes. A [`Storage`] outlives resets, so a new instance sees every sealed turn, committed or not.
//!
//! After a [`StorageError`] other than a rejection, the open turn must be discarded.

mod alarm;
mod cache;
mod cron;
mod cursor;
mod error_text;
mod file;
mod key_store;
mod message_log;
pub mod operator_sql;
mod page_slices;
pub mod readable;
mod rule;
mod settings;
mod store;
#[cfg(test)]
mod tests;
mod write_set;

pub use self::alarm::{DEFAULT_ALARM_NAME, correct_for_clock_step, create_retry};
pub use self::cursor::Cursor;
pub use self::error_text::truncate_error;
pub use self::file::Import;
pub use self::rule::Rule;
pub use self::settings::StorageSettings;
pub use self::store::Storage;
pub use crate::sql::{StorageError, TransactionEnd};
