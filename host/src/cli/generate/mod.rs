//! Generates clients and API documents from class descriptions.

mod command;
mod openapi;
mod schemas;
mod typescript;
mod typescript_types;

pub use self::command::GenerateCommand;
