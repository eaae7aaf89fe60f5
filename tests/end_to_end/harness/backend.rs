//! Runs the same test on a single host and on a cluster node.

use super::{Dormouse, Postgres, Server};

pub enum Backend {
    Sqlite,
    Postgres(Postgres),
}

impl Backend {
    /// Commands with `--data data` reach the server on either backend.
    pub fn serve(&self, dormouse: &Dormouse, arguments: &[&str]) -> Server {
        dormouse.serve_with(&[arguments, &self.get_store_arguments()].concat())
    }

    pub fn get_store_arguments(&self) -> Vec<&str> {
        match self {
            Self::Sqlite => Vec::new(),
            Self::Postgres(postgres) => vec!["--store", &postgres.url],
        }
    }

    /// Runs `sqlite_statement` or `postgres_statement` directly on the backend's tables.
    pub fn execute(&self, dormouse: &Dormouse, sqlite_statement: &str, postgres_statement: &str) {
        match self {
            Self::Sqlite => {
                let database =
                    rusqlite::Connection::open(dormouse.directory().join("data/dormouse.db"))
                        .unwrap();
                database.execute_batch(sqlite_statement).unwrap();
            }
            Self::Postgres(postgres) => {
                postgres.run_sql(postgres_statement);
            }
        }
    }
}

/// Generates a SQLite test and a PostgreSQL test for each function, which takes a [`Backend`].
macro_rules! test_on_both_backends {
    ($($function:ident),+ $(,)?) => {$(
        mod $function {
            use crate::harness::{Backend, Postgres};

            #[test]
            fn on_sqlite() {
                super::$function(&Backend::Sqlite);
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn on_postgres() {
                super::$function(&Backend::Postgres(Postgres::start(&[])));
            }
        }
    )+};
}

pub(crate) use test_on_both_backends;
