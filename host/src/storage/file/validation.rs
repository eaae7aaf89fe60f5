//! Checks that an object can use the contents of an imported database.

use anyhow::{Result, bail, ensure};
use rusqlite::{Connection, OptionalExtension};

use crate::common::limits;
use crate::sql::{self, RESERVED_PREFIX};

/// Fails if `source` is corrupt, or has a row that exceeds the size limit.
pub fn check_integrity(source: &Connection) -> Result<()> {
    sql::math::register_math_functions(source)?;
    // An object may have stored rows while this pragma was on.
    source.pragma_update(None, "ignore_check_constraints", true)?;
    let report: String = source.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    ensure!(
        report == "ok",
        "the file is damaged: {}",
        report.replace("*** in database main ***\n", "")
    );
    let query = "SELECT name FROM dbstat('main', true) WHERE mx_payload > ? AND name NOT GLOB ?";
    let parameters = (
        limits::SQL_ROW_SIZE.max.0 as i64,
        format!("*{RESERVED_PREFIX}keys*"),
    );
    let oversized_table: Option<String> = source
        .query_row(query, parameters, |row| row.get(0))
        .optional()?;
    if let Some(table) = oversized_table {
        bail!("{}, and {table} has a larger one", limits::SQL_ROW_SIZE);
    }
    Ok(())
}

/// Compiles statements that use each table, view and trigger of `database`, under an object's
/// restrictions. Returns the number of entries in the schema.
pub fn check_schema(database: &Connection, is_export: bool) -> Result<usize> {
    sql::apply_restrictions(database)?;
    let mut query = database.prepare("SELECT name, type, tbl_name FROM sqlite_schema")?;
    let entries: Vec<(String, String, String)> = query
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    for (name, kind, table) in &entries {
        ensure!(
            !sql::is_reserved(name),
            "{name} has the reserved prefix {RESERVED_PREFIX}"
        );
        let templates: &[&str] = match &**kind {
            "table" => &["SELECT * FROM {}"],
            // An export must be importable even if the object had an invalid view or trigger.
            "view" if !is_export => &["SELECT * FROM {}"],
            "trigger" if !is_export => &["INSERT INTO {} DEFAULT VALUES", "DELETE FROM {}"],
            _ => &[],
        };
        let quoted_table = format!("\"{}\"", table.replace('"', "\"\""));
        for template in templates {
            if let Err(error) = database.prepare(&template.replace("{}", &quoted_table))
                && (kind == "table" || error.to_string().starts_with("no such"))
            {
                bail!("an object could not use the {kind} {name}: {error}");
            }
        }
    }
    Ok(entries.len())
}
