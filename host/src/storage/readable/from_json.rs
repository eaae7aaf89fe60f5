//! Encodes JSON as CBOR.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use ciborium_ll::{Encoder, Header, simple, tag};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::depth::MAX_DEPTH;

pub fn from_json(json: &str) -> Result<Vec<u8>> {
    let value: &RawValue = serde_json::from_str(json).context("the text is not JSON")?;
    let mut writer = CborWriter { output: Vec::new() };
    writer.write_value(value, 0)?;
    Ok(writer.output)
}

#[derive(PartialEq)]
enum IntegerEncoding {
    /// A bignum only if the integer does not fit in a CBOR header.
    Shortest,
    Bignum,
}

struct CborWriter {
    output: Vec<u8>,
}

impl CborWriter {
    fn write_value(&mut self, value: &RawValue, depth: u32) -> Result<()> {
        ensure!(
            depth <= MAX_DEPTH,
            "the limit for nesting is {MAX_DEPTH} levels"
        );
        match value.get() {
            "null" => self.write_header(Header::Simple(simple::NULL)),
            "false" => self.write_header(Header::Simple(simple::FALSE)),
            "true" => self.write_header(Header::Simple(simple::TRUE)),
            json if json.starts_with('"') => self.write_text(&parse_json::<String>(value)?),
            json if json.starts_with('[') => {
                let items: Vec<&RawValue> = parse_json(value)?;
                self.write_header(Header::Array(Some(items.len())))?;
                for item in items {
                    self.write_value(item, depth + 1)?;
                }
                Ok(())
            }
            json if json.starts_with('{') => self.write_object(parse_json(value)?, depth),
            json if json == "-0" || json.contains(['.', 'e', 'E']) => {
                self.write_header(Header::Float(parse_json(value)?))
            }
            digits => self.write_integer(digits, IntegerEncoding::Shortest),
        }
    }

    fn write_object(&mut self, Members(members): Members<'_>, depth: u32) -> Result<()> {
        if let [(form, content)] = &members[..]
            && form.starts_with('$')
        {
            return self.write_special_form(form, content, depth);
        }
        self.write_header(Header::Map(Some(members.len())))?;
        for (key, value) in members {
            self.write_text(&key)?;
            self.write_value(value, depth + 1)?;
        }
        Ok(())
    }

    fn write_special_form(&mut self, form: &str, content: &RawValue, depth: u32) -> Result<()> {
        let get_text = || {
            parse_json::<String>(content)
                .ok()
                .with_context(|| format!("{form} takes a string"))
        };
        let get_bytes = || {
            hex::decode(get_text()?)
                .ok()
                .context("bytes must be written as hex digits")
        };
        match form {
            "$bytes" => self.write_bytes(&get_bytes()?),
            "$cbor" if depth == 0 => {
                self.output = get_bytes()?;
                Ok(())
            }
            "$float" => self.write_header(Header::Float(get_text()?.parse()?)),
            "$integer" => self.write_integer(&get_text()?, IntegerEncoding::Shortest),
            "$bigint" => self.write_integer(&get_text()?, IntegerEncoding::Bignum),
            "$undefined" => self.write_header(Header::Simple(simple::UNDEFINED)),
            "$tag" => {
                let (tag_number, item) = parse_json(content)?;
                self.write_header(Header::Tag(tag_number))?;
                self.write_value(item, depth + 1)
            }
            "$map" => {
                let entries: Vec<[&RawValue; 2]> = parse_json(content)?;
                self.write_header(Header::Map(Some(entries.len())))?;
                for [key, value] in entries {
                    self.write_value(key, depth + 1)?;
                    self.write_value(value, depth + 1)?;
                }
                Ok(())
            }
            _ => bail!(
                "{form} is not $bigint, $bytes, $float, $integer, $map, $tag or $undefined; write \
                 that map as {{\"$map\": [[key, value]]}}"
            ),
        }
    }

    fn write_integer(&mut self, digits: &str, encoding: IntegerEncoding) -> Result<()> {
        let integer: i128 = digits
            .parse()
            .ok()
            .with_context(|| format!("{digits:.60} is not an integer of up to 128 bits"))?;
        let is_negative = integer < 0;
        let magnitude = if is_negative { !integer } else { integer };
        if encoding == IntegerEncoding::Shortest
            && let Ok(magnitude) = u64::try_from(magnitude)
        {
            return self.write_header(if is_negative {
                Header::Negative(magnitude)
            } else {
                Header::Positive(magnitude)
            });
        }
        let tag_number = if is_negative {
            tag::BIGNEG
        } else {
            tag::BIGPOS
        };
        self.write_header(Header::Tag(tag_number))?;
        let leading_zero_bytes = (magnitude.leading_zeros() / u8::BITS) as usize;
        self.write_bytes(&magnitude.to_be_bytes()[leading_zero_bytes..])
    }

    fn write_header(&mut self, header: Header) -> Result<()> {
        Ok(Encoder::from(&mut self.output).push(header)?)
    }

    fn write_text(&mut self, text: &str) -> Result<()> {
        Ok(Encoder::from(&mut self.output).text(text, None)?)
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(Encoder::from(&mut self.output).bytes(bytes, None)?)
    }
}

fn parse_json<'a, T: Deserialize<'a>>(value: &'a RawValue) -> serde_json::Result<T> {
    serde_json::from_str(value.get())
}

/// The members of a JSON object, in the order written.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
