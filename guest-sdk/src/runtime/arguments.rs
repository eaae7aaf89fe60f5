//! Deserializes a call's JSON arguments into a method's parameters.

use std::fmt;

use serde::Deserializer as _;
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{UTF8_BOM, format_type_name};

/// The raw JSON value for each parameter, matched by position or by name.
pub struct Arguments<'a> {
    names: &'static [&'static str],
    values: Vec<Option<&'a RawValue>>,
}

impl<'a> Arguments<'a> {
    pub fn parse(json: &'a [u8], names: &'static [&'static str]) -> Result<Self, String> {
        let json = json.strip_prefix(UTF8_BOM).unwrap_or(json);
        let mut arguments = Self {
            names,
            values: vec![None; names.len()],
        };
        if json.trim_ascii().is_empty() {
            return Ok(arguments);
        }
        let mut parser = serde_json::Deserializer::from_slice(json);
        let result = parser
            .deserialize_any(&mut arguments)
            .and_then(|mismatch| parser.end().map(|()| mismatch));
        match result {
            Ok(None) => Ok(arguments),
            Ok(Some(mismatch)) => {
                let expected = format_parameter_names(names);
                Err(format!("{mismatch}; the method takes {expected}"))
            }
            Err(error) if error.is_data() => Err(format_without_position(&error)),
            Err(error) => Err(format!("the arguments are not valid JSON: {error}")),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, index: usize) -> Result<T, String> {
        let name = self.names[index];
        match self.values[index] {
            Some(value) => serde_json::from_str(value.get())
                .map_err(|error| format_type_error::<T>(name, value, &error)),
            // As in serde, an argument is optional only if `T` deserializes from `null`.
            None => serde_json::from_str("null")
                .map_err(|_| format!("argument `{name}` ({}) is missing", format_type_name::<T>())),
        }
    }
}

/// Parses `value` again to find the path of the invalid field. Tracking the path in the first parse
/// would slow down valid calls.
#[cold]
fn format_type_error<T: DeserializeOwned>(
    name: &str,
    value: &RawValue,
    error: &serde_json::Error,
) -> String {
    let mut parser = serde_json::Deserializer::from_str(value.get());
    let location = match serde_path_to_error::deserialize::<_, T>(&mut parser) {
        Err(error) if error.path().iter().len() > 0 => format!(" at {}", error.path()),
        _ => String::new(),
    };
    format!(
        "argument `{name}` ({}) is wrong{location}: {}",
        format_type_name::<T>(),
        format_without_position(error)
    )
}

/// Omits the line and column of `error`, which are relative to one argument and not to the request
/// body.
fn format_without_position(error: &serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    error.to_string().trim_end_matches(&position).to_owned()
}

fn format_parameter_names(names: &[&str]) -> String {
    match names {
        [] => "none".to_owned(),
        _ => format!("`{}`", names.join("`, `")),
    }
}

/// Fills `values`, and returns a message for the first surplus, duplicate or unknown argument.
impl<'a> Visitor<'a> for &mut Arguments<'a> {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON array of arguments, or an object of named ones")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut count = 0;
        while let Some(value) = array.next_element()? {
            if let Some(slot) = self.values.get_mut(count) {
                *slot = Some(value);
            }
            count += 1;
        }
        if count > self.names.len() {
            return Ok(Some(format!("too many arguments ({count})")));
        }
        Ok(None)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut mismatch = None;
        while let Some((name, value)) = object.next_entry::<String, _>()? {
            let problem = match self.names.iter().position(|parameter| *parameter == name) {
                Some(index) if self.values[index].is_some() => "is given twice",
                Some(index) => {
                    self.values[index] = Some(value);
                    continue;
                }
                None => "is unknown",
            };
            mismatch.get_or_insert_with(|| format!("argument {name:?} {problem}"));
        }
        Ok(mismatch)
    }
}
