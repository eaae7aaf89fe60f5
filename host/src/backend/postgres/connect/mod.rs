//! Opens connections to PostgreSQL, from any connection string that `psql` accepts.

mod connector;
mod parameters;
mod password_file;
mod tls;

pub use self::connector::Connector;
