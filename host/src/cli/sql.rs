//! `dormouse objects sql`.

use anyhow::Result;
use hyper::Method;
use serde_json::Value;
use serde_json::value::RawValue;

use super::arguments::read_argument_or_stdin;
use super::listing::print_table;
use super::object_options::ObjectOptions;
use super::output::print_json;
use crate::api::{SqlOptions, Table};
use crate::common::body::Body;

#[derive(clap::Args)]
pub struct SqlCommand {
    #[command(flatten)]
    object: ObjectOptions,

    /// One or more statements, or - to read them from standard input
    #[arg(allow_hyphen_values = true)]
    sql: String,

    /// Allow statements that write. They commit atomically
    #[arg(long)]
    write: bool,

    /// Allow the statements to create an object that has no data
    #[arg(long, requires = "write")]
    create: bool,

    /// Print the columns and rows as JSON
    #[arg(long)]
    json: bool,
}

impl SqlCommand {
    pub async fn run(self) -> Result<()> {
        let request = self
            .object
            .create_request(Method::POST, "sql")
            .with_query(SqlOptions {
                write: self.write,
                create: self.create,
            })
            .with_body(Body::Buffered(read_argument_or_stdin(self.sql)?.into()));
        let json: Box<RawValue> = self.object.request_json(request).await?;
        if self.json {
            return print_json(json.get());
        }
        let table: Table = serde_json::from_str(json.get())?;
        if self.write {
            eprintln!("rows changed: {}", table.changed_row_count);
        }
        if table.columns.is_empty() {
            return Ok(());
        }
        print_table(
            table.columns.iter().map(format_value),
            table.rows.iter().map(|row| row.iter().map(format_value)),
        )
    }
}

fn format_value(value: &Value) -> String {
    match value {
        Value::Null => "NULL".to_owned(),
        Value::String(text) => text.clone(),
        _ if let Some(hex) = value["hex"].as_str() => format!("x'{hex}'"),
        _ if let Some(real) = value["real"].as_str() => real.to_owned(),
        _ => value.to_string(),
    }
}
