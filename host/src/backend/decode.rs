//! Decodes a [`Row`] into a type that derives `Deserialize`.
//!
//! Each field of a struct is read from the column with the same name, and other columns are ignored. A
//! missing column is an error, even for an `Option` field. Any other type is read from the first column.
//! A `&str` or `&[u8]` borrows from the row, and a string can be read from a blob that holds UTF-8.

use anyhow::{Context, Result};
use serde::de::value::Error;
use serde::de::{DeserializeSeed, Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use super::value::{Row, Value};

pub fn decode_row<'a, T: Deserialize<'a>>(row: &'a dyn Row) -> Result<T> {
    Ok(T::deserialize(RowDeserializer(row))?)
}

pub fn decode_rows<'a, T: Deserialize<'a>>(rows: &'a [impl Row]) -> Result<Vec<T>> {
    rows.iter().map(|row| decode_row(row)).collect()
}

/// Fails if `rows` is empty.
pub fn decode_first_row<'a, T: Deserialize<'a>>(rows: &'a [impl Row]) -> Result<T> {
    decode_row(rows.first().context("the query returned no row")?)
}

fn convert_error(error: anyhow::Error) -> Error {
    Error::custom(format_args!("{error:#}"))
}

struct RowDeserializer<'a>(&'a dyn Row);

impl<'a> RowDeserializer<'a> {
    fn into_first_column(self) -> Result<ValueDeserializer<'a>, Error> {
        let value = self.0.get_first_column().map_err(convert_error)?;
        Ok(ValueDeserializer(value))
    }
}

impl<'a> Deserializer<'a> for RowDeserializer<'a> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        field_names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_seq(FieldAccess {
            row: self.0,
            field_names: field_names.iter(),
        })
    }

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.into_first_column()?.deserialize_any(visitor)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.into_first_column()?.deserialize_bool(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.into_first_column()?.deserialize_option(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq
        tuple tuple_struct map enum identifier ignored_any
    }
}

/// Yields the column for each of `field_names`, in the struct's order of declaration.
struct FieldAccess<'a> {
    row: &'a dyn Row,
    field_names: std::slice::Iter<'static, &'static str>,
}

impl<'a> SeqAccess<'a> for FieldAccess<'a> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(name) = self.field_names.next() else {
            return Ok(None);
        };
        let value = self.row.get_column(name).map_err(convert_error);
        match value.and_then(|value| seed.deserialize(ValueDeserializer(value))) {
            Ok(field) => Ok(Some(field)),
            Err(cause) => Err(Error::custom(format_args!(
                "cannot read the column `{name}`: {cause}"
            ))),
        }
    }
}

struct ValueDeserializer<'a>(Value<'a>);

impl<'a> Deserializer<'a> for ValueDeserializer<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Integer(number) => visitor.visit_i64(number),
            Value::Text(text) => visitor.visit_borrowed_str(text),
            Value::Blob(bytes) => visitor.visit_borrowed_bytes(bytes),
        }
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Integer(number) => visitor.visit_bool(number != 0),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq
        tuple tuple_struct map struct enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::ids::ClassId;

    struct FakeRow(Vec<(&'static str, Value<'static>)>);

    impl Row for FakeRow {
        fn get_column(&self, name: &str) -> Result<Value<'_>> {
            let column = self.0.iter().find(|(column_name, _)| *column_name == name);
            Ok(column.context("no such column")?.1)
        }

        fn get_first_column(&self) -> Result<Value<'_>> {
            Ok(self.0[0].1)
        }
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct SampleColumns<'a> {
        class: ClassId,
        name: &'a str,
        size: u32,
        is_error: bool,
        body: Option<&'a [u8]>,
    }

    fn create_sample_row() -> FakeRow {
        FakeRow(vec![
            ("is_error", Value::Integer(1)),
            ("unused", Value::Text("text")),
            ("name", Value::Blob(b"a\0b")),
            ("size", Value::Integer(3)),
            ("class", Value::Integer(7)),
            ("body", Value::Null),
        ])
    }

    #[test]
    fn fields_are_read_by_column_name() {
        let expected = SampleColumns {
            class: ClassId(7),
            name: "a\0b",
            size: 3,
            is_error: true,
            body: None,
        };
        let row = create_sample_row();
        assert_eq!(decode_row::<SampleColumns>(&row).unwrap(), expected);
    }

    #[test]
    fn a_scalar_is_read_from_the_first_column() {
        let row = create_sample_row();
        assert_eq!(decode_row::<i64>(&row).unwrap(), 1);
        assert_eq!(decode_row::<ClassId>(&row).unwrap(), ClassId(1));
        assert_eq!(decode_row::<Option<bool>>(&row).unwrap(), Some(true));
    }

    #[test]
    fn a_missing_column_is_an_error_even_for_an_optional_field() {
        let mut row = create_sample_row();
        row.0.retain(|(name, _)| *name != "body");
        let error = decode_row::<SampleColumns>(&row).unwrap_err();
        assert!(error.to_string().contains("`body`"), "{error}");
    }

    #[test]
    fn the_error_for_an_invalid_value_names_its_column() {
        for (name, invalid_value) in [
            ("size", Value::Integer(-1)),
            ("size", Value::Null),
            ("name", Value::Blob(b"\xFF")),
        ] {
            let mut row = create_sample_row();
            row.0.insert(0, (name, invalid_value));
            let error = decode_row::<SampleColumns>(&row).unwrap_err();
            assert!(error.to_string().contains(&format!("`{name}`")), "{error}");
        }
    }
}
