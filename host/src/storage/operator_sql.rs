//! SQL that an operator runs on an object's database, with its rows as JSON.

use bytes::Bytes;
use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::store::Storage;
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits;
use crate::sql::{Script, ScriptOutput, StorageError, StorageResult, values};

/// The field names are the admin API's JSON.
#[derive(Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<Value>,
    pub rows: Vec<Vec<Value>>,
    #[serde(rename = "changed")]
    pub changed_row_count: u64,
}

/// Runs `text`, and returns a [`Table`] as JSON. Every rejection has the code `sql_error`.
pub async fn run_script(
    storage: &mut Storage,
    text: String,
    may_write: bool,
) -> Result<Bytes, CallError> {
    let output = read_all_rows(storage, text, may_write)
        .await
        .map_err(|error| match error {
            StorageError::Rejected(refusal) => {
                CallError::new(ErrorCode::SqlError, refusal.to_string())
            }
            fault => fault.into(),
        })?;
    if !may_write {
        storage.discard_turn();
    }
    let encoding = async { tokio::task::spawn_blocking(move || encode_table(&output)).await? };
    Ok(encoding.await.map_err(StorageError::Unavailable)?)
}

async fn read_all_rows(
    storage: &mut Storage,
    text: String,
    may_write: bool,
) -> StorageResult<ScriptOutput> {
    let script = Script {
        text,
        parameters: Vec::new(),
        max_rows: u32::MAX,
    };
    let mut output = if may_write {
        storage.run_sql(script).await?
    } else {
        storage.run_read_only_sql(script).await?
    };
    while let Some(cursor_id) = output.cursor_id {
        let mut batch = storage.fetch_sql_rows(cursor_id, u32::MAX).await?;
        output.rows.append(&mut batch.rows);
        output.cursor_id = batch.has_more.then_some(cursor_id);
        if output.rows.len() as u64 > limits::REPLY_SIZE.max.0 {
            let message = format!("{}; add a LIMIT", limits::REPLY_SIZE);
            return Err(CallError::new(ErrorCode::TooLarge, message).into());
        }
        tokio::task::yield_now().await;
    }
    Ok(output)
}

fn encode_table(output: &ScriptOutput) -> anyhow::Result<Bytes> {
    let mut input = &output.rows[..];
    let mut rows = Vec::new();
    while !input.is_empty() {
        let row =
            (0..output.column_count).map(|_| values::read_value(&mut input).map(convert_to_json));
        rows.push(row.collect::<anyhow::Result<Vec<_>>>()?);
    }
    let columns = if rows.is_empty() {
        Vec::new()
    } else {
        rows.remove(0)
    };
    let table = Table {
        columns,
        rows,
        changed_row_count: output.changed_row_count,
    };
    Ok(serde_json::to_vec(&table)?.into())
}

fn convert_to_json(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) if number.is_finite() => number.into(),
        ValueRef::Real(infinite) => json!({ "real": infinite.to_string() }),
        ValueRef::Text(text) if let Ok(text) = str::from_utf8(text) => text.into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => json!({ "hex": hex::encode(bytes) }),
    }
}
