//! The binary encoding of parameters and rows, which `wit/storage.wit` specifies.

use anyhow::{Context, Result, bail};
use bytes::Buf;
use rusqlite::types::ValueRef;

const NULL_TAG: u8 = 0;
const INTEGER_TAG: u8 = 1;
const REAL_TAG: u8 = 2;
const TEXT_TAG: u8 = 3;
const BLOB_TAG: u8 = 4;

/// Appends the encoding of `value` to `output`.
pub fn write_value(output: &mut Vec<u8>, value: ValueRef<'_>) {
    match value {
        ValueRef::Null => output.push(NULL_TAG),
        ValueRef::Integer(number) => write_number(output, INTEGER_TAG, number.to_le_bytes()),
        ValueRef::Real(number) => write_number(output, REAL_TAG, number.to_le_bytes()),
        ValueRef::Text(text) => write_length_prefixed(output, TEXT_TAG, text),
        ValueRef::Blob(blob) => write_length_prefixed(output, BLOB_TAG, blob),
    }
}

/// Decodes the first value of `input` and advances past it. `input` may be malformed.
pub fn read_value<'a>(input: &mut &'a [u8]) -> Result<ValueRef<'a>> {
    Ok(match input.try_get_u8()? {
        NULL_TAG => ValueRef::Null,
        INTEGER_TAG => ValueRef::Integer(input.try_get_i64_le()?),
        REAL_TAG => ValueRef::Real(input.try_get_f64_le()?),
        TEXT_TAG => ValueRef::Text(read_length_prefixed(input)?),
        BLOB_TAG => ValueRef::Blob(read_length_prefixed(input)?),
        tag => bail!("a value has the unknown tag {tag}"),
    })
}

fn write_number(output: &mut Vec<u8>, tag: u8, bytes: [u8; 8]) {
    output.push(tag);
    output.extend_from_slice(&bytes);
}

fn write_length_prefixed(output: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    output.reserve(size_of::<u8>() + size_of::<u32>() + bytes.len());
    output.push(tag);
    output.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    output.extend_from_slice(bytes);
}

fn read_length_prefixed<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = input.try_get_u32_le()? as usize;
    input
        .split_off(..length)
        .with_context(|| format!("a value of {length} bytes is truncated"))
}
