//! Prints lists as tables or as JSON.

use anyhow::Result;
use serde::Serialize;

use super::host_options::HostOptions;
use super::output::{print_json, print_line};
use crate::api::Address;
use crate::common::clock::Timestamp;
use crate::common::printable::Printable;

#[derive(clap::Args)]
pub struct ListOptions {
    #[command(flatten)]
    pub host_options: HostOptions,

    #[command(flatten)]
    pub format_options: FormatOptions,
}

#[derive(clap::Args)]
pub struct FormatOptions {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl FormatOptions {
    pub fn print_list<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        headings: [&str; N],
        format_row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        if self.json {
            print_json(&serde_json::to_string(items)?)
        } else {
            print_table(headings.map(String::from), items.iter().map(format_row))
        }
    }
}

pub fn print_table<Row: IntoIterator<Item = String>>(
    headings: Row,
    rows: impl Iterator<Item = Row>,
) -> Result<()> {
    let escape_row = |row: Row| row.into_iter().map(|cell| Printable(&cell).to_string());
    let mut table = comfy_table::Table::new();
    table
        .load_style(comfy_table::presets::ASCII_MARKDOWN)
        .set_header(escape_row(headings))
        .add_rows(rows.map(escape_row));
    print_line(table.to_string())
}

/// Returns an empty string for `None`.
pub fn format_optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn format_time(unix_millis: u64) -> String {
    Timestamp(unix_millis).min(Timestamp::MAX).to_string()
}

pub fn format_size(byte_count: u64) -> String {
    bytesize::ByteSize(byte_count).display().si().to_string()
}

pub fn format_address(address: &Address) -> String {
    format!("{} {:?}", address.class, address.name)
}
