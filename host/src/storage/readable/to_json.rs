//! Decodes CBOR as JSON.

use ciborium_ll::{Decoder, Header, simple, tag};
use serde_json::json;
use serde_json::value::RawValue;

use super::depth::MAX_DEPTH;

const MAX_BIGNUM_BYTES: usize = size_of::<i128>();

/// Returns the `$cbor` form if `stored` is not exactly one well-formed CBOR value.
pub fn to_json(stored: &[u8]) -> Box<RawValue> {
    let mut reader = CborReader { remaining: stored };
    let json = reader.read_value(0).filter(|_| reader.remaining.is_empty());
    let json = json.unwrap_or_else(|| json!({ "$cbor": hex::encode(stored) }).to_string());
    RawValue::from_string(json).expect("every part was written as JSON")
}

/// Each method returns `None` for malformed input.
struct CborReader<'a> {
    remaining: &'a [u8],
}

impl CborReader<'_> {
    fn read_value(&mut self, depth: u32) -> Option<String> {
        if depth > MAX_DEPTH {
            return None;
        }
        let value = match self.read_header()? {
            Header::Positive(number) => json!(number),
            Header::Negative(complement) => match i64::try_from(complement) {
                Ok(complement) => json!(!complement),
                Err(_) => json!({ "$integer": (!i128::from(complement)).to_string() }),
            },
            Header::Float(number) if number.is_finite() => json!(number),
            Header::Float(number) => json!({ "$float": number.to_string() }),
            Header::Simple(simple::FALSE) => json!(false),
            Header::Simple(simple::TRUE) => json!(true),
            Header::Simple(simple::NULL) => json!(null),
            Header::Simple(simple::UNDEFINED) => json!({ "$undefined": null }),
            Header::Bytes(Some(length)) => {
                json!({ "$bytes": hex::encode(self.remaining.split_off(..length)?) })
            }
            Header::Text(Some(length)) => {
                json!(str::from_utf8(self.remaining.split_off(..length)?).ok()?)
            }
            Header::Array(length) => return self.read_array(length, depth + 1),
            Header::Map(length) => return self.read_map(length, depth + 1),
            Header::Tag(tag_number) => return self.read_tagged_value(tag_number, depth + 1),
            Header::Simple(_) | Header::Break | Header::Bytes(None) | Header::Text(None) => {
                return None;
            }
        };
        Some(value.to_string())
    }

    fn read_header(&mut self) -> Option<Header> {
        Decoder::from(&mut self.remaining).pull().ok()
    }

    /// Whether an array or map of `length` has an item at `index`. With no length, a break ends it.
    fn has_item(&mut self, length: Option<usize>, index: usize) -> bool {
        const BREAK: u8 = 0xFF;
        match (length, self.remaining) {
            (Some(length), _) => index < length,
            (None, [BREAK, tail @ ..]) => {
                self.remaining = tail;
                false
            }
            (None, _) => true,
        }
    }

    fn read_array(&mut self, length: Option<usize>, depth: u32) -> Option<String> {
        let mut json = String::from("[");
        let mut item_count = 0;
        while self.has_item(length, item_count) {
            if item_count > 0 {
                json.push(',');
            }
            json += &self.read_value(depth)?;
            item_count += 1;
        }
        Some(json + "]")
    }

    fn read_map(&mut self, length: Option<usize>, depth: u32) -> Option<String> {
        let mut entries = Vec::new();
        while self.has_item(length, entries.len()) {
            entries.push((self.read_value(depth)?, self.read_value(depth)?));
        }
        let is_reserved = matches!(&entries[..], [(key, _)] if key.starts_with("\"$"));
        if is_reserved || entries.iter().any(|(key, _)| !key.starts_with('"')) {
            let pairs: Vec<_> = entries
                .into_iter()
                .map(|(key, value)| format!("[{key},{value}]"))
                .collect();
            return Some(format!(r#"{{"$map":[{}]}}"#, pairs.join(",")));
        }
        let members: Vec<_> = entries
            .into_iter()
            .map(|(key, value)| format!("{key}:{value}"))
            .collect();
        Some(format!("{{{}}}", members.join(",")))
    }

    fn read_tagged_value(&mut self, tag_number: u64, depth: u32) -> Option<String> {
        let mut lookahead = CborReader {
            remaining: self.remaining,
        };
        if let Some(json) = lookahead.read_bignum(tag_number) {
            *self = lookahead;
            return Some(json);
        }
        Some(format!(
            r#"{{"$tag":[{tag_number},{}]}}"#,
            self.read_value(depth)?
        ))
    }

    /// Reads the content of the tag `tag_number`, if that is a bignum in its shortest form that
    /// fits in `i128`.
    fn read_bignum(&mut self, tag_number: u64) -> Option<String> {
        let (tag::BIGPOS | tag::BIGNEG, Header::Bytes(Some(length @ ..=MAX_BIGNUM_BYTES))) =
            (tag_number, self.read_header()?)
        else {
            return None;
        };
        let bytes = self
            .remaining
            .split_off(..length)
            .filter(|bytes| bytes.first() != Some(&0))?;
        let magnitude = bytes.iter().fold(0_u128, |prefix, byte| {
            prefix << u8::BITS | u128::from(*byte)
        });
        let magnitude = i128::try_from(magnitude).ok()?;
        let integer = if tag_number == tag::BIGNEG {
            !magnitude
        } else {
            magnitude
        };
        let form = if length > size_of::<u64>() {
            "$integer"
        } else {
            "$bigint"
        };
        Some(json!({ form: integer.to_string() }).to_string())
    }
}
