//! One object as a plain SQLite file: its own tables, and three more for its other data.
//! `docs/sql.md` specifies the layout.
//!
//! A blocking thread reads or writes the file, and exchanges slices with the object over a channel.

mod export;
mod format;
mod import;
mod validation;

pub use self::export::Export;
pub use self::import::Import;
