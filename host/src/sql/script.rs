//! The input and output of a guest's SQL.

/// One or more SQL statements.
pub struct Script {
    pub text: String,
    /// The encoded parameters of the last statement.
    pub parameters: Vec<u8>,
    /// The maximum number of rows in the first batch. With 0, the last statement runs to completion
    /// and returns no rows.
    pub max_rows: u32,
}

/// The part of the object's limits that its keys and messages leave for its database.
#[derive(Clone, Copy)]
pub struct WriteBudget {
    pub max_size_bytes: u64,
    /// Applies to all statements of the turn together.
    pub max_written_bytes: u64,
}

#[derive(Clone, Copy)]
pub enum Access {
    ReadOnly,
    ReadWrite(WriteBudget),
}

#[derive(Clone, Copy)]
pub struct ScriptContext {
    /// The number of open guest transactions.
    pub transaction_depth: usize,
    pub access: Access,
    /// The id for the script's cursor, if it needs one.
    pub cursor_id: u32,
    /// A migration step ignores `PRAGMA foreign_keys`, since foreign keys must stay off during it.
    pub is_migration: bool,
}

#[derive(Default)]
pub struct ScriptOutput {
    /// If this is not 0, the first row of `rows` has the column names.
    pub column_count: u32,
    pub rows: Vec<u8>,
    pub changed_row_count: u64,
    /// The cursor for the remaining rows, if there may be any.
    pub cursor_id: Option<u32>,
}

pub struct RowBatch {
    pub rows: Vec<u8>,
    /// Whether the cursor is still open. Its next batch may be empty.
    pub has_more: bool,
}
