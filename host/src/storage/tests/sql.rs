//! Compares SQL and keys with a plain SQLite database that has the keys in a table.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use fastrand::Rng;
use rusqlite::Connection;
use rusqlite::backup::Backup;
use rusqlite::types::Value;
use tempfile::TempDir;

use super::fixture::{commit_merged_turns, create_config, load_storage};
use crate::backend::{Backend, Changes, KeyRange, Sqlite};
use crate::common::error::Refusal;
use crate::common::ids::TurnNumber;
use crate::common::temporary::TemporaryDirectory;
use crate::sql::{Script, values};
use crate::storage::{Cursor, Import, Storage, StorageError, TransactionEnd};

const QUOTA_BYTES: u64 = 1 << 40;

const SCHEMA: &str = "
    CREATE TABLE a (id INTEGER PRIMARY KEY, n INTEGER UNIQUE, body TEXT);
    CREATE TABLE b (a REFERENCES a ON DELETE CASCADE, body TEXT);
    CREATE TABLE later (a REFERENCES a DEFERRABLE INITIALLY DEFERRED);
    CREATE VIRTUAL TABLE words USING fts5 (body);
    CREATE TRIGGER indexed AFTER INSERT ON b BEGIN INSERT INTO words VALUES ('w' || new.a); END;";

const DELETE_ALL: &str = "
    DELETE FROM keys; DROP TABLE IF EXISTS c; DROP TABLE later; DROP TABLE b; DROP TABLE a;
    DROP TABLE words;";

const FULL_SCAN_QUERIES: [&str; 5] = [
    "SELECT * FROM a ORDER BY id",
    "SELECT rowid, * FROM b ORDER BY rowid DESC",
    "SELECT * FROM c ORDER BY 1, 2",
    "SELECT rowid, * FROM words('w*') ORDER BY rowid",
    "PRAGMA integrity_check",
];

const BODY_LENGTHS: [usize; 5] = [0, 30, 900, 5000, 20_000];

#[derive(Debug, PartialEq)]
struct StatementOutput {
    /// The values of all rows, in order.
    values: Vec<Value>,
    changed_row_count: u64,
}

/// The error is SQLite's extended result code.
type StatementResult = Result<StatementOutput, i32>;

struct UncommittedTurn {
    changes: Changes,
    number: TurnNumber,
    /// The model before the turn.
    previous_model: Connection,
}

struct TestRun {
    random: Rng,
    data_path: PathBuf,
    backend: Arc<Sqlite>,
    storage: Storage,
    model: Connection,
    transaction_depth: usize,
    uncommitted_turns: VecDeque<UncommittedTurn>,
    last_committed_turn: TurnNumber,
    /// The number of staged sets that turns have adopted.
    adopted_count: usize,
}

fn copy_database(source: &Connection) -> Connection {
    const ALL_PAGES: i32 = -1;
    let mut copy = Connection::open_in_memory().unwrap();
    Backup::new(source, &mut copy)
        .unwrap()
        .step(ALL_PAGES)
        .unwrap();
    copy
}

async fn load_object(backend: &Arc<Sqlite>) -> Storage {
    load_storage(backend, "object", create_config(QUOTA_BYTES, &[SCHEMA])).await
}

impl TestRun {
    fn generate_statement(&mut self) -> String {
        let id = self.random.u32(..60);
        let number = self.random.u32(..400);
        let modulus = self.random.u32(1..9);
        let length = BODY_LENGTHS[self.random.usize(..BODY_LENGTHS.len())];
        let body = format!("printf('%.{length}c', '{}')", self.random.alphabetic());
        let series = format!(
            "WITH RECURSIVE s(i) AS (SELECT {number} UNION ALL SELECT i + 1 FROM s LIMIT {})",
            self.random.u32(..30)
        );
        match self.random.u32(..42) {
            0..5 => format!("INSERT INTO a VALUES ({id}, {number}, {body})"),
            5..8 => format!("{series} INSERT INTO a SELECT NULL, i, {body} FROM s RETURNING id"),
            8 => format!("{series} INSERT OR FAIL INTO a SELECT NULL, i, {body} FROM s"),
            9..11 => format!("REPLACE INTO a VALUES ({id}, {number}, {body})"),
            11..16 => format!("INSERT INTO b VALUES ({id}, {body})"),
            16..19 => format!("UPDATE a SET body = {body} WHERE id % {modulus} = 0"),
            19 => format!("UPDATE a SET n = n + {modulus} WHERE id > {id}"),
            20..24 => format!("DELETE FROM a WHERE id % {modulus} = 0"),
            24 => format!("INSERT INTO later SELECT {id} WHERE {modulus} = 1"),
            25 => "DELETE FROM later".into(),
            26..28 => format!("CREATE TABLE c AS {series} SELECT i, {body} FROM s"),
            28..30 => "DROP TABLE c".into(),
            30 => "CREATE INDEX by_body ON a (body)".into(),
            31 => "DROP INDEX by_body".into(),
            32..35 => format!("SELECT * FROM a WHERE id = {id}"),
            35..37 => "SELECT body, id FROM a ORDER BY 1, 2".into(),
            _ => self.random.choice(FULL_SCAN_QUERIES).unwrap().into(),
        }
    }

    async fn run_on_storage(&mut self, text: &str) -> StatementResult {
        let get_result_code = |error| match error {
            StorageError::Rejected(Refusal::Sql { code, .. }) => code,
            error => panic!("{text}: {error:#}"),
        };
        let script = Script {
            text: text.into(),
            parameters: Vec::new(),
            max_rows: 3,
        };
        let mut output = self
            .storage
            .run_sql(script)
            .await
            .map_err(get_result_code)?;
        while let Some(cursor_id) = output.cursor_id {
            let batch = self
                .storage
                .fetch_sql_rows(cursor_id, 7)
                .await
                .map_err(get_result_code)?;
            output.rows.extend(batch.rows);
            output.cursor_id = batch.has_more.then_some(cursor_id);
            if self.random.u8(..4) == 0 {
                self.commit_oldest_turn();
            }
        }
        let mut input = &output.rows[..];
        let mut decoded = Vec::new();
        while !input.is_empty() {
            decoded.push(values::read_value(&mut input).unwrap().try_into().unwrap());
        }
        Ok(StatementOutput {
            values: decoded.split_off(output.column_count as usize),
            changed_row_count: output.changed_row_count,
        })
    }

    fn run_on_model(&self, text: &str) -> StatementResult {
        let run_statement = || {
            let mut statement = self.model.prepare(text)?;
            let column_count = statement.column_count();
            let changes_rows =
                !statement.readonly() && !text.starts_with("CREATE") && !text.starts_with("DROP");
            let mut values = Vec::new();
            let mut rows = statement.query([])?;
            while let Some(row) = rows.next()? {
                values.extend((0..column_count).map(|index| row.get_unwrap::<_, Value>(index)));
            }
            Ok(StatementOutput {
                values,
                changed_row_count: if changes_rows {
                    self.model.changes()
                } else {
                    0
                },
            })
        };
        run_statement().map_err(|error| match error {
            rusqlite::Error::SqliteFailure(error, _)
            | rusqlite::Error::SqlInputError { error, .. } => error.extended_code.get(),
            error => panic!("{text}: {error}"),
        })
    }

    async fn compare_statement(&mut self, text: &str) {
        // `assert_eq!` would print megabytes of rows.
        assert!(
            self.run_on_storage(text).await == self.run_on_model(text),
            "{text}"
        );
    }

    async fn compare_all_data(&mut self) {
        for query in FULL_SCAN_QUERIES {
            self.compare_statement(query).await;
        }
        let mut cursor = Cursor::new(KeyRange::with_prefix(b""), None);
        let mut values = Vec::new();
        while let Some((key, value)) = self.storage.read_next_entry(&mut cursor).await.unwrap() {
            values.extend([Value::Blob(key.to_vec()), Value::Blob(value.into())]);
        }
        let actual = StatementOutput {
            values,
            changed_row_count: 0,
        };
        assert_eq!(
            Ok(actual),
            self.run_on_model("SELECT * FROM keys ORDER BY key")
        );
    }

    async fn run_random_operation(&mut self) {
        match self.random.u32(..100) {
            0..68 => {
                let text = self.generate_statement();
                self.compare_statement(&text).await;
            }
            68..76 => {
                let key = [self.random.u8(b'a'..b'f')];
                let value = vec![self.random.u8(..); 600];
                self.model
                    .execute("REPLACE INTO keys VALUES (?, ?)", (key, &value))
                    .unwrap();
                let entries = vec![(key.into(), value.into())];
                self.storage.put_entries(entries).await.unwrap();
            }
            76..86 => {
                self.transaction_depth += 1;
                self.model.execute_batch("SAVEPOINT nested").unwrap();
                self.storage.begin_transaction().unwrap();
            }
            86..94 if self.transaction_depth > 0 => self.end_transaction().await,
            94 => {
                self.model
                    .execute_batch(&format!("DELETE FROM later; {DELETE_ALL} {SCHEMA}"))
                    .unwrap();
                self.storage.delete_all();
            }
            _ => self.commit_oldest_turn(),
        }
    }

    async fn end_transaction(&mut self) {
        let end = if self.random.bool() {
            TransactionEnd::Commit
        } else {
            self.model.execute_batch("ROLLBACK TO nested").unwrap();
            TransactionEnd::Rollback
        };
        self.model.execute_batch("RELEASE nested").unwrap();
        self.storage.end_transaction(end).await.unwrap();
        self.transaction_depth -= 1;
    }

    fn commit_oldest_turn(&mut self) {
        if let Some(turn) = self.uncommitted_turns.pop_front() {
            self.backend.commit(&[turn.changes]).unwrap();
            self.last_committed_turn = turn.number;
        }
    }

    fn commit_all_turns(&mut self) {
        let turns = self.uncommitted_turns.drain(..).map(|turn| turn.changes);
        commit_merged_turns(&self.backend, turns);
    }

    async fn run_turn(&mut self) {
        self.storage.mark_committed(self.last_committed_turn);
        let previous_model = copy_database(&self.model);
        self.model.execute_batch("BEGIN").unwrap();
        for _ in 0..self.random.u8(..14) {
            self.run_random_operation().await;
        }
        let mut is_successful = self.random.u8(..8) > 0;
        if is_successful {
            while self.transaction_depth > 0 {
                self.end_transaction().await;
            }
            is_successful = self.model.execute_batch("COMMIT").is_ok();
            assert_eq!(
                self.storage.finish_turn().await.is_ok(),
                is_successful,
                "the turn must fail exactly if it violates a deferred constraint"
            );
        }
        if !is_successful {
            self.model.execute_batch("ROLLBACK").unwrap();
            self.storage.discard_turn();
            self.transaction_depth = 0;
        }
        self.seal_turn(previous_model);
    }

    fn seal_turn(&mut self, previous_model: Connection) {
        if let Some((changes, number)) = self.storage.seal() {
            self.adopted_count += changes.adopted_storage_ids.len();
            self.uncommitted_turns.push_back(UncommittedTurn {
                changes,
                number,
                previous_model,
            });
        }
    }

    async fn export_and_import(&mut self) {
        if self.storage.get_row().is_none() {
            return;
        }
        let directory = TemporaryDirectory::create_in(&std::env::temp_dir()).unwrap();
        let path = directory.path().join("export");
        self.storage
            .export_object("Class", path.clone())
            .await
            .unwrap();
        let config = create_config(QUOTA_BYTES, &[SCHEMA]);
        let import =
            Import::validate_file(directory, &path, None, false, "Class", &[], &config).unwrap();
        self.storage.import_object(import, true).await.unwrap();
        self.storage.finish_turn().await.unwrap();
        self.seal_turn(copy_database(&self.model));
    }

    /// Simulates either hibernation, or a crash that loses the uncommitted turns.
    async fn reload_object(&mut self) {
        if self.random.bool() {
            self.commit_all_turns();
        } else {
            if let Some(oldest_turn) = self.uncommitted_turns.drain(..).next() {
                self.model = oldest_turn.previous_model;
            }
            self.backend.close();
            self.backend = Arc::new(Sqlite::open(&self.data_path).unwrap());
        }
        self.storage = load_object(&self.backend).await;
        self.last_committed_turn = TurnNumber::default();
        self.compare_all_data().await;
        self.storage.discard_turn();
    }
}

#[tokio::test]
async fn sql_matches_plain_sqlite_and_leaks_no_pages() {
    let seed_count = std::env::var("SEEDS").map_or(8, |text| text.parse().unwrap());
    let mut adopted_count = 0;
    for seed in 0..seed_count {
        println!("seed {seed}");
        let directory = TempDir::new().unwrap();
        let data_path = directory.path().join("data");
        let backend = Arc::new(Sqlite::open(&data_path).unwrap());
        let model = Connection::open_in_memory().unwrap();
        model
            .execute_batch(&format!(
                "CREATE TABLE keys (key PRIMARY KEY, value); {SCHEMA}"
            ))
            .unwrap();
        let mut run = TestRun {
            random: Rng::with_seed(seed),
            storage: load_object(&backend).await,
            data_path,
            backend,
            model,
            transaction_depth: 0,
            uncommitted_turns: VecDeque::new(),
            last_committed_turn: TurnNumber::default(),
            adopted_count: 0,
        };
        for _ in 0..60 {
            match run.random.u8(..24) {
                0..3 => run.reload_object().await,
                3 => run.export_and_import().await,
                _ => run.run_turn().await,
            }
        }
        run.commit_all_turns();
        run.reload_object().await;
        adopted_count += run.adopted_count;

        let orphan_count_query = "
            SELECT (SELECT count(*) FROM staged) + (SELECT count(*) FROM discarded)
                + (SELECT count(*) FROM keys WHERE storage NOT IN (SELECT storage FROM objects))
                + (SELECT count(*) FROM pages WHERE NOT EXISTS
                    (SELECT 1 FROM objects WHERE database = pages.storage AND number <= pages))";
        let db = Connection::open(&run.data_path).unwrap();
        assert_eq!(
            db.query_one(orphan_count_query, [], |row| row.get(0)),
            Ok(0)
        );
    }
    assert!(
        adopted_count as u64 > seed_count,
        "the seeds must include turns that are too large for one commit"
    );
}
