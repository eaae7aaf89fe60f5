//! The object's private SQLite database.
//!
//! ```no_run
//! # use dormouse_sdk::sql;
//! #[derive(serde::Deserialize)]
//! struct Person {
//!     name: String,
//!     born: Option<u32>,
//! }
//!
//! sql::execute("INSERT INTO people (name, born) VALUES (?, ?)", ("Ada", 1815))?;
//! let count: u64 = sql::one("SELECT count(*) FROM people", ())?;
//! let ada: Option<Person> = sql::optional("SELECT * FROM people WHERE name = ?", ["Ada"])?;
//!
//! for row in sql::query("SELECT name, born FROM people", ())? {
//!     let (name, born): (String, Option<u32>) = row?;
//! }
//! # dormouse_sdk::Result::<()>::Ok(())
//! ```
//!
//! Create tables with [`#[migrations]`](crate::class). SQL writes commit with the turn's other
//! writes, and [`storage::transaction`](crate::storage::transaction) rolls them back together.
//!
//! `script` may contain several statements. The last one binds the [parameters](Parameters) and
//! returns the rows. A row deserializes as a struct or map by column name, or as a tuple or `Vec`
//! by column order. A single-column row also deserializes as that column's value.

mod decode;
mod encode;
mod parameters;
mod rows;
mod value;

use serde::de::DeserializeOwned;

pub use self::parameters::{Parameter, Parameters};
pub use self::rows::Rows;
pub use self::value::{Json, Value};
use crate::runtime::host::sql::{self, Answer};
use crate::{Error, ErrorKind, Result};

/// Runs `script`, discards any rows, and returns the number of rows inserted, updated or deleted.
/// Changes by triggers and foreign key actions are not counted.
pub fn execute(script: &str, parameters: impl Parameters) -> Result<u64> {
    Ok(run_script(script, &parameters, 0)?.changed)
}

/// Runs `script`, and returns a lazy iterator over its rows. A statement that writes runs to
/// completion before this returns. The iterator is valid only in the current turn, so reading it
/// after an `.await` is an error.
pub fn query<T: DeserializeOwned>(script: &str, parameters: impl Parameters) -> Result<Rows<T>> {
    Rows::start_query(script, &parameters, 1)
}

/// Runs `script`, and returns all of its rows.
pub fn all<T: DeserializeOwned>(script: &str, parameters: impl Parameters) -> Result<Vec<T>> {
    Rows::start_query(script, &parameters, u32::MAX)?.collect()
}

/// Runs a `script` that must return exactly one row, such as `INSERT … RETURNING id`.
pub fn one<T: DeserializeOwned>(script: &str, parameters: impl Parameters) -> Result<T> {
    optional(script, parameters)?
        .ok_or_else(|| Error::with_kind(ErrorKind::NoRow, "the query returned no row".into()))
}

/// Runs a `script` that must return at most one row.
pub fn optional<T: DeserializeOwned>(
    script: &str,
    parameters: impl Parameters,
) -> Result<Option<T>> {
    // A batch of two detects a surplus row without a second host call.
    let mut rows = Rows::start_query(script, &parameters, 2)?;
    let first_row = rows.next().transpose()?;
    if rows.next().transpose()?.is_some() {
        let message = "the query returned more than one row";
        return Err(Error::with_kind(ErrorKind::ManyRows, message.into()));
    }
    Ok(first_row)
}

/// Returns the size of the database in bytes.
pub fn size() -> u64 {
    sql::size()
}

/// Returns at most `max_rows` rows of a read-only statement, and a cursor for the remainder.
fn run_script(script: &str, parameters: &dyn Parameters, max_rows: u32) -> Result<Answer> {
    let mut encoded_parameters = Vec::new();
    parameters.write_all(&mut encoded_parameters)?;
    Ok(sql::run(script, &encoded_parameters, max_rows)?)
}
