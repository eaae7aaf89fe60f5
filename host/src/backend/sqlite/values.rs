//! Adapts rusqlite's values, rows and connections to the driver-independent types.

use anyhow::{Error, Result, bail};
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};

use crate::backend::catalog::{RowVisitor, SqlConnection};
use crate::backend::value::{Parameter, Row, Value};

impl<'a> TryFrom<ValueRef<'a>> for Value<'a> {
    type Error = Error;

    fn try_from(value: ValueRef<'a>) -> Result<Self> {
        Ok(match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Text(text) => Self::Text(str::from_utf8(text)?),
            ValueRef::Blob(bytes) => Self::Blob(bytes),
            ValueRef::Real(number) => bail!("unexpected floating-point value {number}"),
        })
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        let value = match *self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(parameter)
    }
}

impl Row for rusqlite::Row<'_> {
    fn get_column(&self, name: &str) -> Result<Value<'_>> {
        self.get_ref(name)?.try_into()
    }

    fn get_first_column(&self) -> Result<Value<'_>> {
        self.get_ref(0)?.try_into()
    }
}

impl SqlConnection for Connection {
    fn visit_rows(
        &self,
        statement: &str,
        parameters: &[&dyn Parameter],
        visitor: RowVisitor<'_>,
    ) -> Result<()> {
        let values = parameters.iter().map(|parameter| parameter.to_value());
        let mut statement = self.prepare_cached(statement)?;
        let mut rows = statement.query(params_from_iter(values))?;
        while let Some(row) = rows.next()? {
            visitor(row)?;
        }
        Ok(())
    }
}
