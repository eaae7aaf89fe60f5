//! Serializes a Rust value as one SQL parameter. This is the inverse of `decode`.

use std::any::type_name;
use std::mem::ManuallyDrop;

use serde::de::value::Error;
use serde::ser::{Error as _, Impossible, SerializeTuple};
use serde::{Serialize, Serializer};

use super::value::{JSON_NEWTYPE_NAME, ValueRef};

type Result<T = ()> = std::result::Result<T, Error>;
type Unsupported = Impossible<(), Error>;

/// Appends the parameter to a buffer.
pub(super) struct ParameterEncoder<'a>(pub &'a mut Vec<u8>);

/// Collects the elements of a `[u8; N]` into a blob, and rejects any other element type.
pub(super) struct BlobEncoder<'a> {
    output: &'a mut Vec<u8>,
    blob: Vec<u8>,
}

fn reject_unsupported<T>(description: &str) -> Result<T> {
    Err(Error::custom(format_args!(
        "{description} cannot be a SQL parameter; wrap it in `sql::Json`"
    )))
}

impl ParameterEncoder<'_> {
    fn write_value(self, value: ValueRef<'_>) -> Result {
        value.encode(self.0);
        Ok(())
    }
}

macro_rules! serialize_integers {
    ($($method:ident($integer:ty))*) => {$(
        #[allow(clippy::useless_conversion, clippy::unnecessary_fallible_conversions)]
        fn $method(self, number: $integer) -> Result {
            let number = i64::try_from(number).map_err(|_| {
                Error::custom(format_args!("{number} does not fit in SQLite's signed 64-bit integers"))
            })?;
            self.write_value(ValueRef::Integer(number))
        }
    )*};
}

impl<'a> Serializer for ParameterEncoder<'a> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Unsupported;
    type SerializeTuple = BlobEncoder<'a>;
    type SerializeTupleStruct = Unsupported;
    type SerializeTupleVariant = Unsupported;
    type SerializeMap = Unsupported;
    type SerializeStruct = Unsupported;
    type SerializeStructVariant = Unsupported;

    serialize_integers! {
        serialize_bool(bool)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
    }

    fn serialize_f32(self, number: f32) -> Result {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result {
        if number.is_nan() {
            return Err(Error::custom(
                "SQLite cannot store NaN, and would convert it to NULL",
            ));
        }
        self.write_value(ValueRef::Real(number))
    }

    fn serialize_char(self, character: char) -> Result {
        self.serialize_str(character.encode_utf8(&mut [0; char::MAX_LEN_UTF8]))
    }

    fn serialize_str(self, text: &str) -> Result {
        self.write_value(ValueRef::Text(text.as_bytes()))
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result {
        self.write_value(ValueRef::Blob(bytes))
    }

    fn serialize_none(self) -> Result {
        self.write_value(ValueRef::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result {
        self.write_value(ValueRef::Null)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result {
        self.write_value(ValueRef::Null)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result {
        if name != JSON_NEWTYPE_NAME {
            return value.serialize(self);
        }
        let json = serde_json::to_string(value).map_err(|error| {
            Error::custom(format_args!(
                "a parameter cannot be serialized as JSON_NEWTYPE_NAME: {error}"
            ))
        })?;
        self.serialize_str(&json)
    }

    /// Detects `Vec<u8>` and `[u8]` by the item's type name, because an empty sequence has no item
    /// from which serde could report the type.
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result {
        if type_name::<I::Item>() != type_name::<&u8>() {
            return reject_unsupported("a list");
        }
        let blob: Vec<u8> = items.into_iter().map(|item| extract_byte(&item)).collect();
        self.serialize_bytes(&blob)
    }

    fn serialize_tuple(self, length: usize) -> Result<BlobEncoder<'a>> {
        Ok(BlobEncoder {
            output: self.0,
            blob: Vec::with_capacity(length),
        })
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Unsupported> {
        reject_unsupported("a list")
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Unsupported> {
        reject_unsupported("a map")
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Unsupported> {
        reject_unsupported(&format!("the struct `{name}`"))
    }

    fn serialize_tuple_struct(self, name: &'static str, length: usize) -> Result<Unsupported> {
        self.serialize_struct(name, length)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        _: &T,
    ) -> Result {
        self.serialize_struct_variant(name, index, variant, 1)
            .map(drop)
    }

    fn serialize_tuple_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Unsupported> {
        self.serialize_struct_variant(name, index, variant, length)
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Unsupported> {
        reject_unsupported(&format!("`{name}::{variant}` has fields, so it"))
    }
}

/// `item` is a `u8` or a reference to one. Once this is inlined, a loop over it compiles to a plain
/// copy.
#[inline(always)]
fn extract_byte<T: Serialize + ?Sized>(item: &T) -> u8 {
    // `Value::Number` owns no heap memory, and its destructor call would prevent that optimization.
    match &*ManuallyDrop::new(item.serialize(serde_json::value::Serializer)) {
        Ok(serde_json::Value::Number(number)) => number.as_u64().unwrap_or_default() as u8,
        _ => unreachable!("`item` must be a `u8`"),
    }
}

impl SerializeTuple for BlobEncoder<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result {
        if type_name::<T>() != type_name::<u8>() {
            return reject_unsupported("a tuple or array");
        }
        self.blob.push(extract_byte(item));
        Ok(())
    }

    fn end(self) -> Result {
        ParameterEncoder(self.output).serialize_bytes(&self.blob)
    }
}
