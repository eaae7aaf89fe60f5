//! The transactions and statements that the catalog requires of a backend.

use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use crate::backend::decode::decode_row;
use crate::backend::value::{Parameter, Row};

pub trait CatalogStore: Send + Sync {
    /// Runs `body` on one consistent snapshot.
    fn run_read_transaction<T: Send + 'static>(
        &self,
        body: impl FnOnce(&dyn SqlConnection) -> Result<T> + Send + 'static,
    ) -> Result<T>;

    /// Runs `body`, and commits its writes durably if it succeeds. Write transactions run serially.
    fn run_write_transaction<T>(
        &self,
        body: impl FnOnce(&dyn SqlConnection) -> Result<T>,
    ) -> Result<T>;

    /// Writes a consistent snapshot of all data to a new SQLite data file at `path`.
    fn export_data_file(&self, path: &Path) -> Result<()>;
}

pub type RowVisitor<'a> = &'a mut dyn FnMut(&dyn Row) -> Result<()>;

/// A blocking connection to either backend.
pub trait SqlConnection {
    /// Runs `statement` to completion, and passes each result row to `visitor`. The placeholders of
    /// `parameters` are `?1`, `?2` and so on.
    fn visit_rows(
        &self,
        statement: &str,
        parameters: &[&dyn Parameter],
        visitor: RowVisitor<'_>,
    ) -> Result<()>;
}

impl dyn SqlConnection + '_ {
    pub fn execute(&self, statement: &str, parameters: &[&dyn Parameter]) -> Result<()> {
        self.visit_rows(statement, parameters, &mut |_| Ok(()))
    }

    /// Returns the result of `convert_row` for each row of `query`.
    pub fn query_map<T>(
        &self,
        query: &str,
        parameters: &[&dyn Parameter],
        convert_row: impl Fn(&dyn Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        self.visit_rows(query, parameters, &mut |row| {
            results.push(convert_row(row)?);
            Ok(())
        })?;
        Ok(results)
    }

    /// Returns each row of `query`, decoded by [`decode_row`].
    pub fn query_all<T: DeserializeOwned>(
        &self,
        query: &str,
        parameters: &[&dyn Parameter],
    ) -> Result<Vec<T>> {
        self.query_map(query, parameters, |row| decode_row(row))
    }

    /// Returns the first row of `query`, if it has one.
    pub fn query_optional<T: DeserializeOwned>(
        &self,
        query: &str,
        parameters: &[&dyn Parameter],
    ) -> Result<Option<T>> {
        Ok(self.query_all(query, parameters)?.into_iter().next())
    }

    /// Returns the first row of `query`, and fails if it has none.
    pub fn query_one<T: DeserializeOwned>(
        &self,
        query: &str,
        parameters: &[&dyn Parameter],
    ) -> Result<T> {
        self.query_optional(query, parameters)?
            .context("the query returned no row")
    }

    pub fn has_rows(&self, query: &str, parameters: &[&dyn Parameter]) -> Result<bool> {
        Ok(!self.query_map(query, parameters, |_| Ok(()))?.is_empty())
    }
}
