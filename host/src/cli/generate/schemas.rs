//! Merges the self-contained JSON Schemas of all methods into one set of named definitions.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use crate::guest::{Description, Method, Parameter, Type};

pub const REFERENCE_PREFIX: &str = "#/components/schemas/";

/// The key under which a schema's root is stored among its own `$defs`.
const ROOT_KEY: &str = "";

/// Distinguishes the argument form of a type from its result form.
const ARGUMENT_SUFFIX: &str = "Input";

pub struct SchemaRegistry {
    definitions: BTreeMap<String, Value>,
    /// The names that the generated document already uses.
    reserved_names: &'static [&'static str],
}

impl SchemaRegistry {
    /// Registers the result and error types of `classes` first, so that their names get no suffix.
    pub fn new(reserved_names: &'static [&'static str], classes: &[Description]) -> Self {
        let mut registry = Self {
            definitions: BTreeMap::new(),
            reserved_names,
        };
        for method in classes.iter().flat_map(|class| &class.methods) {
            registry.register_output(&method.result);
            if let Some(error_type) = &method.error {
                registry.register_output(error_type);
            }
        }
        registry
    }

    pub fn into_definitions(self) -> BTreeMap<String, Value> {
        self.definitions
    }

    /// Returns the schema of a result or error type, with references into this registry.
    pub fn register_output(&mut self, output_type: &Type) -> Value {
        self.register_type(output_type, "")
    }

    /// Returns the schema of an argument type, with references into this registry.
    pub fn register_argument(&mut self, argument_type: &Type) -> Value {
        self.register_type(argument_type, ARGUMENT_SUFFIX)
    }

    fn register_type(&mut self, value_type: &Type, collision_suffix: &str) -> Value {
        let (root, local_definitions) = split_definitions(value_type);

        // Two types may share a name, and one type may differ as an argument and as a result. Each
        // collision increments that definition's ordinal, which can change the schemas that refer
        // to it.
        let mut ordinals: BTreeMap<&str, u32> = BTreeMap::new();
        loop {
            let resolve_name = |key: &str| {
                let base_name = if key == ROOT_KEY {
                    &value_type.name
                } else {
                    key
                };
                let ordinal = ordinals.get(key).copied().unwrap_or(1);
                self.create_identifier(base_name, collision_suffix, ordinal)
            };
            let mut merged_definitions = self.definitions.clone();
            let collision = local_definitions.iter().find(|(key, schema)| {
                let schema = rewrite_references(schema, &resolve_name);
                let entry = merged_definitions.entry(resolve_name(key));
                *entry.or_insert(schema.clone()) != schema
            });
            let Some((colliding_key, _)) = collision else {
                let root = rewrite_references(&root, &resolve_name);
                self.definitions = merged_definitions;
                return root;
            };
            *ordinals.entry(colliding_key).or_insert(1) += 1;
        }
    }

    /// Returns an identifier that is valid in any target language. `ordinal` starts at 1.
    fn create_identifier(&self, base_name: &str, collision_suffix: &str, ordinal: u32) -> String {
        let mut identifier = base_name
            .trim_end_matches('>')
            .replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        if !identifier.starts_with(|character: char| character.is_ascii_uppercase()) {
            identifier.insert_str(0, "Type_");
        }
        if self.reserved_names.contains(&&*identifier) || identifier.ends_with("Stub") {
            identifier += "Value";
        }
        match ordinal {
            1 => identifier,
            2 if !collision_suffix.is_empty() => identifier + collision_suffix,
            _ => format!("{identifier}{collision_suffix}{ordinal}"),
        }
    }
}

/// Returns the root schema of `value_type` and its `$defs`. A user-defined or recursive root moves
/// into the definitions, so that it gets a name.
fn split_definitions(value_type: &Type) -> (Value, Map<String, Value>) {
    let Value::Object(mut root) = value_type.schema.clone() else {
        return (value_type.schema.clone(), Map::new());
    };
    let mut definitions = match root.remove("$defs") {
        Some(Value::Object(definitions)) => definitions,
        _ => Map::new(),
    };
    let title = root.remove("title").unwrap_or_default();
    let is_user_defined = value_type.name.split('<').next()
        == Some(title.as_str().unwrap_or_default())
        && ["properties", "oneOf", "anyOf", "enum"]
            .into_iter()
            .any(|keyword| root.contains_key(keyword));
    let is_recursive = value_type.schema.to_string().contains(r##""$ref":"#""##);
    if is_user_defined || is_recursive {
        definitions.insert(ROOT_KEY.into(), root.into());
        return (json!({ "$ref": "#" }), definitions);
    }
    (root.into(), definitions)
}

/// Points each `$ref` in `schema` at the registry. `resolve_name` maps a `$defs` key to its new
/// name.
fn rewrite_references(schema: &Value, resolve_name: &impl Fn(&str) -> String) -> Value {
    match schema {
        Value::Object(keywords) => {
            let mut rewritten_keywords = Map::new();
            for (keyword, value) in keywords {
                let value = match value.as_str() {
                    Some(reference) if keyword == "$ref" => {
                        let name = resolve_name(&parse_definition_key(reference));
                        format!("{REFERENCE_PREFIX}{name}").into()
                    }
                    _ => rewrite_references(value, resolve_name),
                };
                rewritten_keywords.insert(keyword.clone(), value);
            }
            rewritten_keywords.into()
        }
        Value::Array(items) => items
            .iter()
            .map(|item| rewrite_references(item, resolve_name))
            .collect(),
        scalar => scalar.clone(),
    }
}

/// Removes the percent-encoding and the JSON Pointer escapes from `reference`.
fn parse_definition_key(reference: &str) -> String {
    percent_decode_str(reference.strip_prefix("#/$defs/").unwrap_or(ROOT_KEY))
        .decode_utf8_lossy()
        .replace("~1", "/")
        .replace("~0", "~")
}

/// Returns the number of parameters of `method` up to and including the last required one.
pub fn count_required_parameters(method: &Method) -> usize {
    method
        .parameters
        .iter()
        .rposition(|parameter| !is_optional(parameter))
        .map_or(0, |index| index + 1)
}

/// Returns whether a caller may omit the argument for `parameter`.
pub fn is_optional(parameter: &Parameter) -> bool {
    parameter.value_type.name.starts_with("Option<")
        || parameter.value_type.name.ends_with("undefined")
}
