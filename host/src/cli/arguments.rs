//! Converts command-line arguments to the JSON arguments of a method, by its parameters' schemas.

use std::collections::BTreeSet;
use std::io;

use anyhow::{Result, bail};
use serde_json::value::RawValue;
use serde_json::{Number, Value};

use crate::guest::{Method, Parameter};

const ALL_JSON_TYPES: [&str; 6] = ["null", "boolean", "number", "string", "array", "object"];

/// Bounds the traversal of a recursive schema, whose deeper levels add no JSON types.
const MAX_SCHEMA_DEPTH: u32 = 8;

/// Returns standard input if `argument` is `-`, and otherwise `argument` itself.
pub fn read_argument_or_stdin(argument: String) -> Result<String> {
    if argument == "-" {
        Ok(io::read_to_string(io::stdin())?)
    } else {
        Ok(argument)
    }
}

/// Returns a JSON array. Most invalid `arguments` are passed through, so that the class reports
/// them.
pub fn encode_arguments(method: &Method, arguments: &[String]) -> Result<String> {
    let mut json_values = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        json_values.push(match method.parameters.get(index) {
            Some(parameter) => encode_argument(parameter, argument)?,
            None => encode_string(argument),
        });
    }
    Ok(format!("[{}]", json_values.join(",")))
}

fn encode_argument(parameter: &Parameter, argument: &str) -> Result<String> {
    let schema = &parameter.value_type.schema;
    let json_types = collect_json_types(schema, schema, 0);
    let accepts_string = json_types.contains("string");
    let accepts_structure = json_types.contains("array") || json_types.contains("object");
    // Quotes are part of the string, unless they are needed to distinguish `"42"` from `42`.
    let has_significant_quotes = json_types.contains("number") || json_types.contains("boolean");
    match serde_json::from_str::<&RawValue>(argument).map(RawValue::get) {
        Ok(json) if !accepts_string => Ok(json.to_owned()),
        Ok(json) if json.starts_with('"') && !has_significant_quotes => Ok(encode_string(argument)),
        Ok(json) if json_types.contains(detect_json_type(json)) => Ok(json.to_owned()),
        Err(error) if !accepts_string && accepts_structure => bail!(
            "argument `{}` ({}) must be JSON: {error}",
            parameter.name,
            parameter.value_type.name
        ),
        Err(_) if !accepts_string && let Some(json) = normalize_number(argument) => Ok(json),
        _ => Ok(encode_string(argument)),
    }
}

/// Accepts number syntax that JSON does not allow, such as `+5` and `007`.
fn normalize_number(argument: &str) -> Option<String> {
    if let Ok(integer) = argument.trim().parse::<i128>() {
        return Some(integer.to_string());
    }
    let float = Number::from_f64(argument.parse().ok()?)?;
    Some(float.to_string())
}

fn encode_string(argument: &str) -> String {
    Value::from(argument).to_string()
}

fn detect_json_type(json: &str) -> &'static str {
    match json.bytes().next() {
        Some(b'n') => "null",
        Some(b't' | b'f') => "boolean",
        Some(b'"') => "string",
        Some(b'[') => "array",
        Some(b'{') => "object",
        _ => "number",
    }
}

/// Returns the JSON types that `schema` may accept. References are resolved in `root_schema`.
fn collect_json_types<'a>(
    schema: &'a Value,
    root_schema: &'a Value,
    depth: u32,
) -> BTreeSet<&'a str> {
    let referenced_schema = schema["$ref"]
        .as_str()
        .and_then(|reference| root_schema.pointer(reference.strip_prefix('#')?));
    let subschemas: Vec<_> = ["anyOf", "oneOf", "allOf"]
        .into_iter()
        .filter_map(|keyword| schema[keyword].as_array())
        .flatten()
        .chain(referenced_schema)
        .collect();
    let to_json_type = |type_name: &'a Value| match type_name.as_str()? {
        "integer" => Some("number"),
        json_type => Some(json_type),
    };
    match &schema["type"] {
        Value::Array(type_names) => type_names.iter().filter_map(to_json_type).collect(),
        type_name @ Value::String(_) => BTreeSet::from_iter(to_json_type(type_name)),
        _ if subschemas.is_empty() => ALL_JSON_TYPES.into(),
        _ if depth == MAX_SCHEMA_DEPTH => BTreeSet::new(),
        _ => subschemas
            .into_iter()
            .flat_map(|subschema| collect_json_types(subschema, root_schema, depth + 1))
            .collect(),
    }
}
