//! The host functions that a guest imports.
//!
//! Each WIT interface has a file with a view, which borrows the parts of `StoreData` that the interface
//! needs, and an `add_to_linker` function. The names of the trait methods come from the WIT.
//!
//! A method that returns `Err` traps, which resets the object. `error` converts rejections and faults.

mod alarm;
mod calls;
mod config;
mod error;
mod http;
mod linker;
mod object;
mod schedules;
mod sockets;
mod sql;
mod storage;
mod storage_access;
mod tasks;
mod text;

pub use self::linker::create_linker;
