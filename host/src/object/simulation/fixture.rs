//! The compiled guest and the data file, which all seeds share because they are slow to create.

use std::sync::Arc;

use rusqlite::Connection;
use tempfile::TempDir;

use crate::backend::Sqlite;
use crate::deploy::App;
use crate::guest::{Engine, Program};

pub const MAX_INSTANCES: u32 = 16;

const DATA_TABLES: [&str; 6] = [
    "objects",
    "keys",
    "large_values",
    "alarms",
    "sends",
    "replies",
];

pub struct Fixture {
    /// The `Journal` class of `tests/journal`.
    pub program: Program,
    pub backend: Arc<Sqlite>,
    /// A second connection to the data file, through which the model reads the committed state.
    pub connection: Connection,
    pub directory: TempDir,
}

impl Fixture {
    pub fn new() -> Self {
        let compile_app = async {
            App::load("../tests/journal")?
                .compile(&Engine::without_time_slices(MAX_INSTANCES)?)
                .await
        };
        let mut app = create_runtime().block_on(compile_app).unwrap();
        let (_, program) = app.classes.remove(0);
        // On tmpfs, fsync returns immediately.
        let directory = TempDir::new_in("/dev/shm")
            .or_else(|_| TempDir::new())
            .unwrap();
        let path = directory.path().join("data");
        let backend = Sqlite::open(&path).unwrap().into();
        let connection = Connection::open(path).unwrap();
        connection
            .execute(
                "INSERT INTO classes VALUES (1, 'Journal', 'journal', 0)",
                [],
            )
            .unwrap();
        Self {
            program,
            backend,
            connection,
            directory,
        }
    }

    pub fn clear_data(&self) {
        let statements = DATA_TABLES.map(|table| format!("DELETE FROM {table};"));
        self.connection
            .execute_batch(&format!("BEGIN; {} COMMIT", statements.concat()))
            .unwrap();
    }
}

pub fn create_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap()
}
