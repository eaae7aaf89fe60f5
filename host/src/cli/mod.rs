//! The command line. Results go to standard output, and all other messages to standard error.
//!
//! Clap derives flags, argument names and help text from the fields of the `*Command` and
//! `*Options` types and from their doc comments.

mod admin_request;
mod alarms;
mod arguments;
mod backup;
mod build;
mod call;
mod check;
mod classes;
mod client;
mod cluster;
mod command;
mod deployments;
mod describe;
mod dev;
mod download;
mod dump;
mod endpoint;
mod generate;
mod host_options;
mod import;
mod listing;
mod logging;
mod logs;
mod migrate;
mod new;
mod object_options;
mod objects;
mod options;
mod output;
mod progress;
mod restore;
mod root_token;
mod runtime;
mod sdk;
mod sends;
mod serve;
mod sql;
mod startup;
mod templates;
mod test_host;
mod token;

pub use self::command::main;
