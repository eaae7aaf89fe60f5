//! Deserializes SQL rows with serde.

use serde::de::value::{BorrowedStrDeserializer, Error, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::value::{JSON_NEWTYPE_NAME, ValueRef};
use crate::ErrorKind;
use crate::runtime::format_type_name;

/// Deserializes the first row of `bytes`. Advances `bytes` past that row even on an error.
pub fn decode_row<T: DeserializeOwned>(columns: &[String], bytes: &mut &[u8]) -> crate::Result<T> {
    let mut deserializer = RowDeserializer { columns, bytes };
    let result = T::deserialize(&mut deserializer);
    deserializer.skip_remaining_columns();
    *bytes = deserializer.bytes;
    result.map_err(|error| {
        let message = format!(
            "a row cannot be read as {}: {error}",
            format_type_name::<T>()
        );
        crate::Error::with_kind(ErrorKind::WrongType, message)
    })
}

struct RowDeserializer<'a, 'b> {
    /// The names of the unread columns.
    columns: &'a [String],
    /// The encoded values, starting at the first unread column.
    bytes: &'b [u8],
}

impl<'b> RowDeserializer<'_, 'b> {
    fn read_column<T>(
        &mut self,
        deserialize: impl FnOnce(ValueRef<'b>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let name = self
            .columns
            .split_off_first()
            .ok_or_else(|| Error::custom("too few columns"))?;
        let value = ValueRef::decode(&mut self.bytes);
        deserialize(value).map_err(|error| match value {
            ValueRef::Null => Error::custom(format_args!(
                "column `{name}` is NULL, which requires an `Option`"
            )),
            _ => Error::custom(format_args!("column `{name}`: {error}")),
        })
    }

    fn skip_remaining_columns(&mut self) {
        for _ in self.columns {
            ValueRef::decode(&mut self.bytes);
        }
    }

    fn check_column_count(&self, expected_count: usize) -> Result<(), Error> {
        let column_count = self.columns.len();
        if column_count != expected_count {
            return Err(Error::custom(format_args!(
                "found {column_count} columns, expected {expected_count}"
            )));
        }
        Ok(())
    }
}

/// Implements `Deserializer` methods that require exactly one column and delegate to its value.
macro_rules! forward_to_single_column {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Error> {
            self.check_column_count(1)?;
            self.read_column(|value| value.$method($($argument,)* visitor))
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut RowDeserializer<'_, 'de> {
    type Error = Error;

    forward_to_single_column! {
        deserialize_any() deserialize_bool() deserialize_option() deserialize_unit()
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit_struct
        identifier
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.check_column_count(length)?;
        visitor.visit_seq(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.columns.len() == 1 && name == JSON_NEWTYPE_NAME {
            self.read_column(|value| value.deserialize_newtype_struct(name, visitor))
        } else {
            visitor.visit_newtype_struct(self)
        }
    }
}

impl<'de> SeqAccess<'de> for RowDeserializer<'_, 'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        if self.columns.is_empty() {
            return Ok(None);
        }
        self.read_column(|value| seed.deserialize(value)).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.columns.len())
    }
}

impl<'de> MapAccess<'de> for RowDeserializer<'_, 'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(name) = self.columns.first() else {
            return Ok(None);
        };
        seed.deserialize(StrDeserializer::new(name)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.read_column(|value| seed.deserialize(value))
    }
}

impl<'de> Deserializer<'de> for ValueRef<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Null => visitor.visit_unit(),
            Self::Integer(number) => visitor.visit_i64(number),
            Self::Real(number) => visitor.visit_f64(number),
            Self::Text(text) if let Ok(text) = str::from_utf8(text) => {
                visitor.visit_borrowed_str(text)
            }
            Self::Text(bytes) | Self::Blob(bytes) => visitor.visit_borrowed_bytes(bytes),
        }
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct tuple_struct map struct identifier ignored_any
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Integer(number @ 0..=1) => visitor.visit_bool(number == 1),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    /// Deserializes a blob as a sequence of bytes, for `Vec<u8>` and `[u8; N]`.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Blob(bytes) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    /// Deserializes text as the name of a unit variant.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self {
            Self::Text(name) if let Ok(name) = str::from_utf8(name) => {
                visitor.visit_enum(BorrowedStrDeserializer::new(name))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self {
            Self::Text(_) if name == JSON_NEWTYPE_NAME => self.deserialize_any(visitor),
            _ => visitor.visit_newtype_struct(self),
        }
    }
}
