//! Types and utilities that every other module may use.

pub mod body;
pub mod clock;
pub mod content_coding;
pub mod data_directory;
pub mod error;
#[cfg(test)]
pub mod fuzz;
pub mod ids;
pub mod injected_bugs;
pub mod limits;
pub mod logs;
pub mod metrics;
pub mod principal;
pub mod printable;
pub mod random;
pub mod schema_hash;
pub mod secrets;
pub mod sql_tokens;
pub mod temporary;
pub mod tls;
pub mod yielding;
