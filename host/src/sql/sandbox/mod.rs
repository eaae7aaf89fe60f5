//! The environment of SQLite's callbacks while it runs one object's SQL: the pages, clock and limits.
//!
//! This directory has the host's `unsafe` code, apart from the one call of [`run_on_side_stack`]. No
//! panic unwinds out of a callback, and no lock is held across a call into SQLite or a suspension.

mod allocator;
mod context;
mod controls;
mod side_stack;
mod statement;
mod time_zone;
mod vfs;

pub use self::context::{PageLimits, Sandbox, StatementProfile};
pub use self::controls::{
    enable_statement_journals, fill_random_bytes, reserve_page_bytes, retain_modules,
};
pub use self::side_stack::{run_on_side_stack, with_current_sandbox, yield_if_due};
pub use self::statement::{CompileError, Statement, StatementArena, StatementKey};
pub use self::vfs::VFS_NAME;
