//! Classes that exercise each feature of the host, for the tests and the benchmark.

mod peer;
mod probe;
mod store;
mod tables;
mod timed;
mod types;
mod web;

use std::time::Duration;

use dormouse_sdk::{Result, storage};

fn get_count() -> Result<i64> {
    Ok(storage::get("count")?.unwrap_or(0))
}

fn add(by: i64) -> Result<i64> {
    let count = get_count()? + by;
    storage::put("count", &count)?;
    Ok(count)
}

fn sleep(delay_ms: u64) -> dormouse_sdk::Sleep {
    dormouse_sdk::sleep(Duration::from_millis(delay_ms))
}
