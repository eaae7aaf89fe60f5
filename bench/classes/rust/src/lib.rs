//! The Rust version of `../typescript/src/work.ts`. Every write increments the key `count`.

use std::time::Duration;

use dormouse_sdk::http::{Body, Request, Response};
use dormouse_sdk::{Handle, Result, alarm, class, sql, storage};

const ROW_TEXT: &str = "A line of about a hundred bytes, such as a message in a chat or the title and author of a document.";
const VALUE_KEY_COUNT: u64 = 16;
/// The number of leading digits that make each stored value unique.
const VALUE_PREFIX_LENGTH: usize = 8;
const DOCUMENTS_PER_TERM: u64 = 10;
const RESPONSE_CHUNK_BYTES: usize = 64 << 10;
const FNV_PRIME: u32 = 16_777_619;
/// A prime, so that its multiples are spread evenly modulo any key or row count.
const INDEX_STRIDE: u64 = 7919;

#[derive(Default)]
pub struct Work {
    text: String,
    call_count: u64,
}

#[class]
impl Work {
    #[migrations]
    const SCHEMA: &[&str] = &["CREATE TABLE rows (id INTEGER PRIMARY KEY, body TEXT)"];

    pub fn get(&self) -> Result<u64> {
        Ok(storage::get("count")?.unwrap_or(0))
    }

    pub fn add(&mut self) -> Result<u64> {
        let count = self.get()? + 1;
        storage::put("count", &count)?;
        Ok(count)
    }

    /// Writes a unique value of `bytes` bytes to the next key, in round-robin order.
    pub fn put_value(&mut self, bytes: usize) -> Result<u64> {
        if self.text.len() != bytes {
            self.text = "x".repeat(bytes);
        }
        let count = self.add()?;
        self.text.replace_range(
            ..VALUE_PREFIX_LENGTH,
            &format!("{count:0VALUE_PREFIX_LENGTH$}"),
        );
        storage::put(&format!("value{}", count % VALUE_KEY_COUNT), &self.text)?;
        Ok(count)
    }

    pub fn put_values(&mut self, bytes: usize) -> Result<u64> {
        let mut count = 0;
        for _ in 0..VALUE_KEY_COUNT {
            count = self.put_value(bytes)?;
        }
        Ok(count)
    }

    pub fn get_value(&mut self) -> Result<usize> {
        let key = format!("value{}", self.next_index(VALUE_KEY_COUNT));
        let value: String = storage::get(&key)?.ok_or("the value is missing")?;
        Ok(value.len())
    }

    pub fn put_batch(&mut self, keys: u64) -> Result<u64> {
        let count = self.add()?;
        storage::put_many((0..keys).map(|key| (format!("batch{key}"), count)))?;
        Ok(count)
    }

    pub fn put_keys(&mut self, keys: u64) -> Result<u64> {
        let count = self.add()?;
        storage::put_many((0..keys).map(|key| (format!("key{count}/{key}"), 1)))?;
        Ok(count)
    }

    pub fn list(&self) -> Result<u64> {
        storage::list::<u64>()
            .prefix("key")
            .into_iter()
            .map(|entry| Ok(entry?.1))
            .sum()
    }

    pub fn insert_rows(&mut self, rows: u64) -> Result<u64> {
        for _ in 0..rows {
            sql::execute("INSERT INTO rows (body) VALUES (?)", [ROW_TEXT])?;
        }
        self.add()
    }

    pub fn read_row(&mut self, rows: u64) -> Result<usize> {
        let id = self.next_index(rows) + 1;
        let body: String = sql::one("SELECT body FROM rows WHERE id = ?", [id])?;
        Ok(body.len())
    }

    pub fn scan(&self) -> Result<usize> {
        let mut row_count = 0;
        for row in sql::query::<(u64, String)>("SELECT id, body FROM rows", ())? {
            let (_id, body) = row?;
            if body.len() == ROW_TEXT.len() {
                row_count += 1;
            }
        }
        Ok(row_count)
    }

    /// Creates a full-text index in which each search term occurs in `DOCUMENTS_PER_TERM`
    /// documents.
    pub fn index(&mut self, documents: u64) -> Result<u64> {
        sql::execute("CREATE VIRTUAL TABLE documents USING fts5(body)", ())?;
        for index in 0..documents {
            sql::execute(
                "INSERT INTO documents VALUES (?)",
                [format!("word{} {ROW_TEXT}", index / DOCUMENTS_PER_TERM)],
            )?;
        }
        self.add()
    }

    pub fn search(&mut self, documents: u64) -> Result<usize> {
        let term = format!("word{}", self.next_index(documents / DOCUMENTS_PER_TERM));
        Ok(sql::all::<String>("SELECT body FROM documents(?) ORDER BY rank", [term])?.len())
    }

    pub fn echo(&self, text: String) -> String {
        text
    }

    pub fn set_alarm(&mut self) -> Result<u64> {
        alarm::set_in(Duration::from_hours(1))?;
        self.add()
    }

    #[alarm]
    fn handle_alarm(&mut self) {}

    /// Runs a CPU-bound hash loop for `rounds` iterations, and returns the top bit of the hash.
    pub fn compute(&self, rounds: u32) -> u32 {
        let mut hash = 1_u32;
        for round in 0..rounds {
            hash = (hash ^ round).wrapping_mul(FNV_PRIME);
        }
        hash >> (u32::BITS - 1)
    }

    /// Reads the request body, and streams the number of bytes that the path specifies. If that is
    /// 0, responds with the request body's length.
    #[fetch]
    async fn handle_fetch(_: Handle<Self>, request: Request<Body>) -> Result<Response<Body>> {
        let (head, mut body) = request.into_parts();
        let mut remaining_bytes: usize = head.uri.path()[1..].parse().unwrap_or(0);
        let mut received_bytes = 0;
        while let Some(chunk) = body.chunk().await? {
            received_bytes += chunk.len();
        }
        if remaining_bytes == 0 {
            return Ok(Response::new(received_bytes.to_string().into()));
        }
        Ok(Response::new(Body::streamed(async move |writer| {
            let chunk = vec![b'x'; RESPONSE_CHUNK_BYTES];
            while remaining_bytes > 0 {
                writer
                    .write(&chunk[..remaining_bytes.min(chunk.len())])
                    .await?;
                remaining_bytes = remaining_bytes.saturating_sub(chunk.len());
            }
            Ok(())
        })))
    }

    /// Returns the next index of a deterministic sequence that covers `0..count` out of order.
    fn next_index(&mut self, count: u64) -> u64 {
        self.call_count += 1;
        self.call_count * INDEX_STRIDE % count
    }
}
