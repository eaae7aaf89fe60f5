//! SQL values, rows and parameters that are independent of the database driver.

use anyhow::Result;

use crate::common::ids::{ClassId, SendId};

/// The value of a column or a parameter. A boolean is the integer 0 or 1.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    Blob(&'a [u8]),
}

/// A result row of either driver. Its values borrow from the driver's buffer.
pub trait Row {
    /// Fails if the row has no column called `name`.
    fn get_column(&self, name: &str) -> Result<Value<'_>>;

    fn get_first_column(&self) -> Result<Value<'_>>;
}

/// A type that can be bound to a parameter of a statement.
pub trait Parameter {
    fn to_value(&self) -> Value<'_>;
}

impl Parameter for i64 {
    fn to_value(&self) -> Value<'_> {
        Value::Integer(*self)
    }
}

impl Parameter for u32 {
    fn to_value(&self) -> Value<'_> {
        Value::Integer((*self).into())
    }
}

impl Parameter for ClassId {
    fn to_value(&self) -> Value<'_> {
        Value::Integer(self.0)
    }
}

impl Parameter for SendId {
    fn to_value(&self) -> Value<'_> {
        Value::Integer(self.0)
    }
}

impl Parameter for &str {
    fn to_value(&self) -> Value<'_> {
        Value::Text(self)
    }
}

impl Parameter for String {
    fn to_value(&self) -> Value<'_> {
        Value::Text(self)
    }
}

impl Parameter for &[u8] {
    fn to_value(&self) -> Value<'_> {
        Value::Blob(self)
    }
}

impl Parameter for Vec<u8> {
    fn to_value(&self) -> Value<'_> {
        Value::Blob(self)
    }
}

impl Parameter for blake3::Hash {
    fn to_value(&self) -> Value<'_> {
        Value::Blob(self.as_bytes())
    }
}

impl<T: Parameter> Parameter for Option<T> {
    fn to_value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}
