//! Blocking transactions, for the catalog and for backups.

use anyhow::Result;
use postgres_types::ToSql;

use super::pool::{Connection, Pool, RUNTIME, STATEMENT_TIMEOUT, run_with_timeout};
use crate::backend::catalog::{RowVisitor, SqlConnection};
use crate::backend::value::Parameter;

pub const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

/// Runs `begin_script`, which starts a transaction, then runs `body` and commits. An error closes the
/// connection, which rolls the transaction back.
pub fn run_transaction<T>(
    pool: &Pool,
    begin_script: &str,
    body: impl FnOnce(&Connection) -> Result<T>,
) -> Result<T> {
    let connection = RUNTIME.block_on(pool.acquire_connection())?;
    execute_script(&connection, begin_script)?;
    let output = body(&connection)?;
    execute_script(&connection, "COMMIT")?;
    connection.release();
    Ok(output)
}

fn execute_script(connection: &Connection, script: &str) -> Result<()> {
    RUNTIME.block_on(run_with_timeout(STATEMENT_TIMEOUT, async {
        Ok(connection.client().batch_execute(script).await?)
    }))
}

impl SqlConnection for Connection {
    fn visit_rows(
        &self,
        statement: &str,
        parameters: &[&dyn Parameter],
        visitor: RowVisitor<'_>,
    ) -> Result<()> {
        let statement = statement.replace('?', "$");
        let values: Vec<_> = parameters
            .iter()
            .map(|parameter| parameter.to_value())
            .collect();
        let parameters: Vec<_> = values
            .iter()
            .map(|value| value as &(dyn ToSql + Sync))
            .collect();
        for row in RUNTIME.block_on(self.query(&statement, &parameters))? {
            visitor(&row)?;
        }
        Ok(())
    }
}
