use std::collections::BTreeMap;
use std::time::Duration;

use dormouse_sdk::sql::{self, Json, Value};
use dormouse_sdk::{Handle, Result, alarm, class, storage};
use serde::Deserialize;

#[derive(Default)]
pub struct Tables;

/// Exercises SQL through the SDK, in a class with migrations.
#[class]
impl Tables {
    #[migrations]
    const SCHEMA: &[&str] = &[
        "CREATE TABLE parents (id INTEGER PRIMARY KEY, name TEXT);
         CREATE TABLE children (parent INTEGER REFERENCES parents ON DELETE CASCADE);
         CREATE TABLE items (id INTEGER PRIMARY KEY, body TEXT);",
        "CREATE TABLE rebuilt (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
         INSERT INTO rebuilt SELECT * FROM parents;
         DROP TABLE parents;
         ALTER TABLE rebuilt RENAME TO parents;",
        "DELETE FROM parents WHERE name = 'obsolete';
         CREATE TABLE settings (name TEXT PRIMARY KEY, value);
         INSERT INTO settings VALUES ('theme', 'dark');
         CREATE INDEX items_by_start ON items (substr(body, 1, 24));",
    ];

    pub fn query_all(
        &mut self,
        text: &str,
        parameters: Option<Vec<Value>>,
    ) -> Result<Vec<Vec<Value>>> {
        sql::all(text, parameters.unwrap_or_default())
    }

    pub fn execute(&mut self, text: &str) -> Result<u64> {
        sql::execute(text, ())
    }

    /// Runs `scripts` in one turn, and returns the error of each script that fails.
    pub fn execute_each(&mut self, scripts: Vec<String>) -> Vec<Option<dormouse_sdk::Error>> {
        scripts
            .iter()
            .map(|text| sql::execute(text, ()).err())
            .collect()
    }

    pub fn one(&mut self, text: &str) -> Result<i64> {
        sql::one(text, ())
    }

    /// Returns the column names and up to `max_rows` rows, each of which may be an error.
    pub fn take_rows(
        &mut self,
        text: &str,
        max_rows: usize,
    ) -> Result<(Vec<String>, Vec<Result<i64>>)> {
        let query = sql::query(text, ())?;
        Ok((query.columns().to_vec(), query.take(max_rows).collect()))
    }

    pub fn size(&self) -> u64 {
        sql::size()
    }

    pub async fn query_across_turns(_: Handle<Self>) -> Result<Vec<i64>> {
        let rows = sql::query("VALUES (1), (2), (3)", ())?;
        crate::sleep(0).await;
        rows.collect()
    }

    /// Returns whether parameters of every type round-trip into a struct, a tuple and a map.
    pub fn round_trip_types(&self) -> Result<[bool; 3]> {
        let expected = AllTypes {
            min: i64::MIN,
            max: i64::MAX as u64,
            real: 0.1,
            flag: true,
            text: "a\0é🐭".into(),
            bytes: vec![0, 255],
            absent: None,
            status: Status::Active,
            json: Json(vec![1, 2]),
        };
        let AllTypes {
            min,
            max,
            real,
            flag,
            text,
            bytes,
            absent,
            json,
            ..
        } = &expected;
        let as_struct: AllTypes = sql::one(
            "SELECT ? AS min, ? AS max, ? AS real, ? AS flag, ? AS text, ? AS bytes, 0 AS extra,
                    ? AS absent, 'Active' AS status, json_extract(?, '$') AS json",
            (min, max, real, flag, text, bytes, absent, json),
        )?;
        let as_tuple: (String, Vec<u8>, Value) = sql::one("SELECT ?, ?2, ?2", ("", &[0u8; 0]))?;
        let as_map: BTreeMap<String, u8> = sql::one("SELECT :n AS a, :n + 1 AS b", [1])?;
        Ok([
            as_struct == expected,
            as_tuple == (String::new(), Vec::new(), Value::Blob(Vec::new())),
            as_map == [("a".into(), 1), ("b".into(), 2)].into(),
        ])
    }

    pub fn bind_unsigned(&self, number: u64) -> Result<u64> {
        sql::one("SELECT ?", [number])
    }

    /// Increments a key, a table's row count and the alarm time in one turn.
    pub fn increment(&mut self) -> Result<i64> {
        let count = crate::add(1)?;
        sql::execute("INSERT INTO items (body) VALUES (hex(randomblob(300)))", ())?;
        alarm::set_at(std::time::UNIX_EPOCH + ALARM_BASE_TIME + Duration::from_secs(count as u64))?;
        Ok(count)
    }

    /// Returns the count as stored in the key, the table and the alarm time.
    pub fn get_counts(&self) -> Result<[u64; 3]> {
        let time = alarm::get().and_then(|time| {
            time.duration_since(std::time::UNIX_EPOCH + ALARM_BASE_TIME)
                .ok()
        });
        let row_count = sql::one("SELECT count(*) FROM items", ())?;
        Ok([
            crate::get_count()? as u64,
            row_count,
            time.unwrap_or_default().as_secs(),
        ])
    }

    #[alarm]
    fn handle_alarm(&self) {}

    /// Nests one transaction per element of `commit_flags`. Each calls `increment`. If its flag is
    /// false, it then calls `delete_all_then_increment` and fails.
    pub fn nest_transactions(&mut self, commit_flags: &[bool]) -> Result<()> {
        let Some((&should_commit, inner_flags)) = commit_flags.split_first() else {
            return Ok(());
        };
        storage::transaction(|| {
            self.increment()?;
            _ = self.nest_transactions(inner_flags);
            if !should_commit {
                self.delete_all_then_increment()?;
                return Err("undone".into());
            }
            Ok(())
        })
    }

    pub fn increment_then_panic(&mut self) -> Result<()> {
        self.increment()?;
        panic!("boom");
    }

    /// Calls `increment`, and then inserts a row of two values of `value_length` bytes.
    pub fn increment_then_bind(&mut self, value_length: usize) -> Result<u64> {
        self.increment()?;
        let text = "x".repeat(value_length);
        sql::execute("INSERT INTO settings VALUES (?, ?)", [&text, &text])
    }

    pub fn execute_and_roll_back(&mut self, text: &str) -> Result<()> {
        storage::transaction(|| {
            sql::execute(text, ())?;
            Err("undone".into())
        })
    }

    pub fn delete_all_then_increment(&mut self) -> Result<i64> {
        storage::delete_all()?;
        self.increment()
    }

    pub fn delete_all(&mut self) -> Result<()> {
        storage::delete_all()
    }

    pub fn put(&mut self, key: &str, value_length: usize) -> Result<()> {
        storage::put(key, &"x".repeat(value_length))
    }
}

/// A Unix time so distant that the alarm never fires.
const ALARM_BASE_TIME: Duration = Duration::from_secs(4_000_000_000);

#[derive(PartialEq, Deserialize)]
struct AllTypes {
    min: i64,
    max: u64,
    real: f64,
    flag: bool,
    text: String,
    bytes: Vec<u8>,
    absent: Option<u8>,
    status: Status,
    json: Json<Vec<u8>>,
}

#[derive(PartialEq, Deserialize)]
enum Status {
    Active,
}
