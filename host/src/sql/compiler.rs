//! Compiles the statements of a guest's script, and describes SQLite's errors.

use std::ffi::CStr;

use rusqlite::ffi;

use super::connection::Connection;
use super::sandbox::{CompileError, StatementProfile};
use super::statement_cache::{PreparedStatement, StatementMetadata};
use crate::common::error::Refusal;
use crate::common::limits;
use crate::common::sql_tokens::{Tokens, get_top_level_tokens, has_row_separator};

/// A write with a larger text or parameters may exceed the row limit, since each index and each
/// returned column copies them.
pub const MAX_SMALL_INPUT_BYTES: usize = 256 << 10;

/// Compiles the first statement of `remainder`, a suffix of `script`, and advances `remainder` past it.
/// Returns `None` for an empty statement.
pub fn compile_next_statement<'a>(
    connection: &'a Connection,
    script: &CStr,
    remainder: &mut &CStr,
) -> Result<Option<PreparedStatement<'a>>, Refusal> {
    connection.sandbox().lock_state().profile = StatementProfile::default();
    connection.sandbox().clear_refusal();
    let input = *remainder;
    let (statement, tail) = connection
        .arena()
        .prepare_statement(input)
        .map_err(|error| {
            let statement_offset = script.count_bytes() - input.count_bytes();
            describe_compile_error(connection, error, script.to_bytes(), statement_offset)
        })?;
    *remainder = tail;
    let Some(statement) = statement else {
        return Ok(None);
    };

    let mut profile = connection.sandbox().lock_state().profile;
    if !statement.is_read_only() {
        // SQLite reports neither additional rows of `VALUES` nor the operator `||` to the authorizer.
        let text = &input.to_bytes()[..input.count_bytes() - tail.count_bytes()];
        profile.is_expanding |=
            text.len() > MAX_SMALL_INPUT_BYTES || Tokens::new(text).any(|token| token == b"|");
        profile.is_single_row_insert =
            profile.is_single_row_insert && !profile.is_expanding && !has_row_separator(text);
    }
    Ok(Some(PreparedStatement {
        statement,
        metadata: StatementMetadata {
            profile,
            cache_key: None,
        },
    }))
}

/// Replaces SQLite's message if one of the host's own limits or rules caused `refusal`.
pub fn translate_refusal(connection: &Connection, refusal: Refusal) -> Refusal {
    let Refusal::Sql { code, message } = &refusal else {
        return refusal;
    };
    if let Some(callback_refusal) = connection.sandbox().take_refusal()
        && !refusal.is_constraint_violation()
    {
        return callback_refusal;
    }
    match *code {
        ffi::SQLITE_TOOBIG => Refusal::TooLarge(limits::SQL_ROW_SIZE.to_string()),
        ffi::SQLITE_ERROR if message.starts_with("LIKE or GLOB pattern too") => {
            Refusal::TooLarge(limits::LIKE_PATTERN_SIZE.to_string())
        }
        ffi::SQLITE_ERROR if message.starts_with("cannot VACUUM") => Refusal::NotAllowed(
            "VACUUM is not allowed; free pages are reclaimed at the end of each turn, and \
             `dormouse objects export` makes a copy"
                .into(),
        ),
        _ => refusal,
    }
}

/// `statement_offset` is the position in `script` of the statement that failed to compile.
fn describe_compile_error(
    connection: &Connection,
    error: CompileError,
    script: &[u8],
    statement_offset: usize,
) -> Refusal {
    match (error.refusal, error.offset) {
        (Refusal::Sql { code, .. }, _) if code == ffi::SQLITE_TOOBIG => Refusal::TooLarge(format!(
            "{}; pass long values as parameters",
            limits::SQL_STATEMENT_SIZE
        )),
        (Refusal::Sql { code, message }, Some(offset)) => {
            let text = &script[statement_offset..];
            let (parsed, unparsed) = text.split_at(offset.min(text.len()));
            let position = format_end_position(&script[..statement_offset + parsed.len()]);
            let mut message = format!("{message} at {position}");
            if let Some(hint) = describe_limited_write(parsed, unparsed) {
                message += &format!(": {hint}");
            }
            translate_refusal(connection, Refusal::Sql { code, message })
        }
        (refusal, _) => translate_refusal(connection, refusal),
    }
}

/// Formats the line and column of the character that follows `prefix`.
fn format_end_position(prefix: &[u8]) -> String {
    let prefix = String::from_utf8_lossy(prefix);
    let line = prefix.matches('\n').count() + 1;
    let last_line = prefix.rsplit('\n').next().unwrap_or_default();
    format!("line {line}, column {}", last_line.chars().count() + 1)
}

/// Returns a hint for a `DELETE` or `UPDATE` with `ORDER BY` or `LIMIT`, which needs a parser that
/// SQLite's amalgamation does not have. The syntax error is between `parsed` and `unparsed`.
fn describe_limited_write(parsed: &[u8], unparsed: &[u8]) -> Option<String> {
    let clause = Tokens::new(unparsed).next()?.to_ascii_uppercase();
    if clause != b"ORDER" && clause != b"LIMIT" {
        return None;
    }
    // The first keyword after any WITH clause determines the kind of statement.
    for token in get_top_level_tokens(parsed) {
        let (keyword, example) = match &token.to_ascii_uppercase()[..] {
            b"DELETE" => ("DELETE", "DELETE FROM t"),
            b"UPDATE" => ("UPDATE", "UPDATE t SET …"),
            b"CREATE" | b"INSERT" | b"REPLACE" | b"SELECT" => return None,
            _ => continue,
        };
        return Some(format!(
            "{keyword} does not take ORDER BY or LIMIT; write `{example} WHERE rowid IN (SELECT \
             rowid FROM t WHERE … ORDER BY … LIMIT …)`, with the primary key in place of rowid for \
             a WITHOUT ROWID table"
        ));
    }
    None
}
