//! Adapts PostgreSQL's values and rows to the driver-independent types.

use std::error::Error;

use anyhow::Result;
use bytes::{BufMut, BytesMut};
use postgres_types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::backend::value::{Row, Value};

type ConversionResult<T> = Result<T, Box<dyn Error + Sync + Send>>;

/// A string that is written with `?` in place of each NUL. PostgreSQL's `text` cannot contain NUL, and one
/// guest's error message must not fail the commit of all objects.
#[derive(Debug)]
pub struct SanitizedText<'a>(pub &'a str);

impl ToSql for SanitizedText<'_> {
    fn to_sql(&self, _: &Type, output: &mut BytesMut) -> ConversionResult<IsNull> {
        output.extend(
            self.0
                .bytes()
                .map(|byte| if byte == 0 { b'?' } else { byte }),
        );
        Ok(IsNull::No)
    }

    fn accepts(sql_type: &Type) -> bool {
        *sql_type == Type::TEXT
    }

    to_sql_checked!();
}

impl ToSql for Value<'_> {
    fn to_sql(&self, sql_type: &Type, output: &mut BytesMut) -> ConversionResult<IsNull> {
        match *self {
            Self::Null => return Ok(IsNull::Yes),
            Self::Text(text) => return SanitizedText(text).to_sql(sql_type, output),
            Self::Integer(number) => output.put_i64(number),
            Self::Blob(bytes) => output.put_slice(bytes),
        }
        Ok(IsNull::No)
    }

    fn accepts(sql_type: &Type) -> bool {
        matches!(*sql_type, Type::INT8 | Type::TEXT | Type::BYTEA)
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Value<'a> {
    fn from_sql(sql_type: &Type, bytes: &'a [u8]) -> ConversionResult<Self> {
        Ok(match *sql_type {
            Type::BOOL => Self::Integer(bool::from_sql(sql_type, bytes)?.into()),
            Type::INT8 => Self::Integer(i64::from_sql(sql_type, bytes)?),
            Type::BYTEA => Self::Blob(bytes),
            _ => Self::Text(str::from_utf8(bytes)?),
        })
    }

    fn from_sql_null(_: &Type) -> ConversionResult<Self> {
        Ok(Self::Null)
    }

    fn accepts(sql_type: &Type) -> bool {
        matches!(
            *sql_type,
            Type::BOOL | Type::INT8 | Type::BYTEA | Type::TEXT
        )
    }
}

impl Row for tokio_postgres::Row {
    fn get_column(&self, name: &str) -> Result<Value<'_>> {
        Ok(self.try_get(name)?)
    }

    fn get_first_column(&self) -> Result<Value<'_>> {
        Ok(self.try_get(0)?)
    }
}
