//! Loads SQL text, such as the output of `sqlite3 FILE .dump`, into an empty database.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use crate::common::sql_tokens::Tokens;
use crate::sql;

const MIN_READ_BYTES: usize = 1 << 20;
const MAX_MESSAGE_CHARACTERS: usize = 200;
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Runs the statements of the file at `path`. Only the current statement is held in memory.
pub fn load_dump(path: &Path, database: &mut Connection) -> Result<()> {
    // A dump may insert a child row before its parent row.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
    database.execute_batch("PRAGMA journal_mode = MEMORY")?;
    database.authorizer(Some(authorize_action))?;
    sql::math::register_math_functions(database)?;

    let mut loader = DumpLoader {
        database,
        line_number: 1,
    };
    let mut file = File::open(path)?;
    let mut buffer = Vec::new();
    loop {
        // Doubling `buffer` keeps the parse time linear for a statement that spans several reads.
        let read_limit = buffer.len().max(MIN_READ_BYTES);
        let read_count = (&mut file)
            .take(read_limit as u64)
            .read_to_end(&mut buffer)?;
        let consumed_bytes = loader.run_complete_statements(&buffer)?;
        buffer.drain(..consumed_bytes);
        if read_count == 0 {
            break;
        }
    }
    loader.run_statement(&buffer)?;
    ensure!(
        database.is_autocommit(),
        "the dump is truncated: it ends before its COMMIT"
    );
    Ok(())
}

/// Prevents a dump from writing to other files. `VACUUM INTO` also attaches its target.
fn authorize_action(context: AuthContext<'_>) -> Authorization {
    match context.action {
        AuthAction::Attach { filename } if !filename.is_empty() => Authorization::Deny,
        AuthAction::Unknown { .. } => Authorization::Deny,
        AuthAction::Pragma { pragma_name, .. }
            if pragma_name.eq_ignore_ascii_case("foreign_keys") =>
        {
            Authorization::Ignore
        }
        _ => Authorization::Allow,
    }
}

struct DumpLoader<'a> {
    database: &'a Connection,
    /// The line of the first byte that has not been executed.
    line_number: usize,
}

impl DumpLoader<'_> {
    /// Runs the statements in `text` that end with a semicolon, and returns their length in bytes.
    fn run_complete_statements(&mut self, text: &[u8]) -> Result<usize> {
        let mut tokens = Tokens::new(text);
        let mut consumed_bytes = 0;
        while tokens.any(|token| token == b";") {
            let end = text.len() - tokens.remaining().len();
            match self.run_statement(&text[consumed_bytes..end]) {
                Ok(()) => consumed_bytes = end,
                // The semicolon is in the body of a trigger.
                Err(error) if error.root_cause().to_string() == "incomplete input" => {}
                Err(error) => return Err(error),
            }
        }
        Ok(consumed_bytes)
    }

    fn run_statement(&mut self, statement: &[u8]) -> Result<()> {
        let statement = statement
            .strip_prefix(BYTE_ORDER_MARK.as_bytes())
            .unwrap_or(statement);
        let mut tokens = Tokens::new(statement);
        let Some(first_token) = tokens.next() else {
            return Ok(());
        };
        let leading_text = &statement[..statement.len() - tokens.remaining().len()];
        let line_number = self.line_number + count_line_breaks(leading_text);
        if first_token.eq_ignore_ascii_case(b"ROLLBACK") {
            bail!(
                "line {line_number} is a ROLLBACK, \
                 which sqlite3 writes when it cannot read the entire database"
            );
        }
        let text = str::from_utf8(statement)
            .ok()
            .filter(|text| !text.contains('\0'));
        let text =
            text.with_context(|| format!("the statement at line {line_number} is not UTF-8 text"))?;
        self.execute_sql(text)
            .with_context(|| format!("the statement at line {line_number} fails"))?;
        self.line_number += count_line_breaks(statement);
        Ok(())
    }

    fn execute_sql(&self, statement: &str) -> Result<()> {
        match self.database.execute_batch(statement) {
            // The `Display` of rusqlite's error would include the entire statement.
            Err(
                rusqlite::Error::SqlInputError { msg: message, .. }
                | rusqlite::Error::SqliteFailure(_, Some(message)),
            ) => {
                bail!("{message:.MAX_MESSAGE_CHARACTERS$}")
            }
            result => Ok(result?),
        }
    }
}

fn count_line_breaks(text: &[u8]) -> usize {
    text.iter().filter(|byte| **byte == b'\n').count()
}
