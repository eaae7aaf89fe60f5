//! Converts JSON Schemas to TypeScript types, and to the runtime schemas of `client.ts`.

use serde_json::{Map, Value, json};

use super::schemas::REFERENCE_PREFIX;

/// `indent` is the indentation of the line on which the type starts.
pub fn render_type(schema: &Value, indent: &str) -> String {
    if *schema == false {
        return "never".into();
    }
    let referenced_type = get_reference_name(schema).map(str::to_owned);
    let union_types: Vec<_> = ["oneOf", "anyOf"]
        .into_iter()
        .filter_map(|keyword| join_union(render_subschemas(schema, keyword, indent)))
        .collect();
    let is_composite =
        referenced_type.is_some() || !union_types.is_empty() || schema.get("allOf").is_some();

    let mut intersected_types = Vec::from_iter(referenced_type);
    if let Some(direct_type) = render_direct_type(schema, indent) {
        // In a composite schema, the subschemas define the properties, so a dictionary type is
        // omitted.
        let is_dictionary = direct_type.starts_with("Record<") || direct_type.starts_with("{ [");
        if !(is_composite && is_dictionary) {
            intersected_types.push(direct_type);
        }
    }
    intersected_types.extend(union_types);
    intersected_types.extend(render_subschemas(schema, "allOf", indent));
    match &intersected_types[..] {
        [] => "unknown".into(),
        [single_type] => single_type.clone(),
        _ => format!("({})", intersected_types.join(") & (")),
    }
}

/// Renders the `const` and `enum` keywords of `schema`, or otherwise its `type` keyword.
fn render_direct_type(schema: &Value, indent: &str) -> Option<String> {
    let literals = list_literals(schema).map(Value::to_string).collect();
    join_union(literals).or_else(|| {
        let types = list_json_types(schema)
            .filter_map(Value::as_str)
            .map(|json_type| render_json_type(json_type, schema, indent))
            .collect();
        join_union(types)
    })
}

fn render_subschemas(schema: &Value, keyword: &str, indent: &str) -> Vec<String> {
    list_items(schema, keyword)
        .map(|subschema| render_type(subschema, indent))
        .collect()
}

/// Returns `None` for an empty union.
fn join_union(types: Vec<String>) -> Option<String> {
    (!types.is_empty()).then(|| types.join(" | "))
}

fn render_json_type(json_type: &str, schema: &Value, indent: &str) -> String {
    match json_type {
        "integer" if is_bigint(schema) => "bigint".into(),
        "integer" => "number".into(),
        "array" if schema["prefixItems"].is_array() => {
            let item_types = render_subschemas(schema, "prefixItems", indent);
            format!("[{}]", item_types.join(", "))
        }
        "array" => format!("Array<{}>", render_type(&schema["items"], indent)),
        "object" => render_object_type(schema, indent),
        "string" | "number" | "boolean" | "null" => json_type.into(),
        _ => "unknown".into(),
    }
}

fn render_object_type(schema: &Value, indent: &str) -> String {
    let additional_schema = find_additional_properties(schema);
    let Some(properties) = schema["properties"]
        .as_object()
        .filter(|properties| !properties.is_empty())
    else {
        // An index signature, unlike a `Record`, may refer to the type alias that contains it.
        return match additional_schema {
            Some(schema) => format!("{{ [key: string]: {} }}", render_type(schema, indent)),
            None => "Record<string, unknown>".into(),
        };
    };
    let member_indent = format!("{indent}  ");
    let mut members = String::new();
    for (name, property_schema) in properties {
        let is_required = list_items(schema, "required").any(|required_name| required_name == name);
        members += &format!(
            "{doc_comment}{member_indent}{key}{optional_marker}: {property_type};\n",
            doc_comment = render_doc_comment(get_description(property_schema), &member_indent),
            key = render_property_key(name),
            optional_marker = if is_required { "" } else { "?" },
            property_type = render_type(property_schema, &member_indent),
        );
    }
    if additional_schema.is_some() {
        members += &format!("{member_indent}[key: string]: unknown;\n");
    }
    format!("{{\n{members}{indent}}}")
}

/// Quotes `name` unless it is an identifier.
fn render_property_key(name: &str) -> String {
    let is_identifier = name.starts_with(char::is_alphabetic)
        && name
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || character == '_');
    if is_identifier {
        name.to_owned()
    } else {
        json!(name).to_string()
    }
}

pub fn render_doc_comment(docs: &str, indent: &str) -> String {
    let escaped_docs = docs.replace("*/", "*\\/");
    let lines: Vec<_> = escaped_docs.lines().collect();
    match &lines[..] {
        [] => String::new(),
        [line] => format!("{indent}/** {line} */\n"),
        _ => {
            let body: String = lines
                .iter()
                .map(|line| format!("{indent} * {line}\n"))
                .collect();
            format!("{indent}/**\n{body}{indent} */\n")
        }
    }
}

/// Returns the `Schema` with which `client.ts` finds the `bigint` fields in a value of `schema`.
pub fn create_runtime_schema(schema: &Value) -> Value {
    let mut fields = Map::new();
    if is_bigint(schema) {
        fields.insert("isBigInt".into(), true.into());
    }
    if let Some(name) = get_reference_name(schema) {
        fields.insert("reference".into(), name.into());
    }
    if let Some(properties) = schema["properties"].as_object() {
        let entries = properties
            .iter()
            .map(|(name, property_schema)| json!([name, create_runtime_schema(property_schema)]));
        fields.insert("properties".into(), entries.collect());
    }
    if let Some(element_schema) = schema.get("items").or(find_additional_properties(schema)) {
        fields.insert("elements".into(), create_runtime_schema(element_schema));
    }

    let convert_subschemas = |keywords: &[&str]| -> Vec<Value> {
        keywords
            .iter()
            .flat_map(|keyword| list_items(schema, keyword))
            .map(create_runtime_schema)
            .collect()
    };
    let array_fields: [(&str, Vec<Value>); _] = [
        ("types", list_json_types(schema).cloned().collect()),
        ("literals", list_literals(schema).cloned().collect()),
        (
            "required",
            list_items(schema, "required").cloned().collect(),
        ),
        ("tuple", convert_subschemas(&["prefixItems"])),
        ("variants", convert_subschemas(&["oneOf", "anyOf"])),
        ("allOf", convert_subschemas(&["allOf"])),
    ];
    for (name, items) in array_fields {
        if !items.is_empty() {
            fields.insert(name.into(), items.into());
        }
    }
    fields.into()
}

pub fn get_description(schema: &Value) -> &str {
    schema["description"].as_str().unwrap_or_default()
}

fn get_reference_name(schema: &Value) -> Option<&str> {
    let reference = schema["$ref"].as_str()?;
    Some(reference.trim_start_matches(REFERENCE_PREFIX))
}

/// Yields nothing unless the value of `keyword` is an array.
fn list_items<'a>(schema: &'a Value, keyword: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    schema[keyword].as_array().into_iter().flatten()
}

fn list_literals(schema: &Value) -> impl Iterator<Item = &Value> {
    let constant = schema.get("const");
    constant.into_iter().chain(list_items(schema, "enum"))
}

/// The value of the `type` keyword is a string or an array of strings.
fn list_json_types(schema: &Value) -> impl Iterator<Item = &Value> {
    let single_type = schema.get("type").filter(|json_type| json_type.is_string());
    single_type.into_iter().chain(list_items(schema, "type"))
}

/// Returns the schema of the properties that `properties` does not list, unless they are forbidden.
fn find_additional_properties(schema: &Value) -> Option<&Value> {
    let pattern_schema = schema["patternProperties"]
        .as_object()
        .and_then(|patterns| patterns.values().next());
    pattern_schema
        .or(schema.get("additionalProperties"))
        .or(schema.get("unevaluatedProperties"))
        .filter(|property_schema| **property_schema != false)
}

fn is_bigint(schema: &Value) -> bool {
    matches!(
        schema["format"].as_str(),
        Some("int64" | "uint64" | "int128" | "uint128")
    )
}
