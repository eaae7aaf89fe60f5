//! A TypeScript client in one file: `client.ts`, and then the app's types and classes.

use serde_json::{Value, json};

use super::schemas::{NAMED, Schemas, required_parameters};
use crate::guest::{Description, Handler, Method};

/// The types that `client.ts` has or uses.
const TAKEN_TYPES: &[&str] = &[
    "AbortSignal",
    "Array",
    "ArrayBuffer",
    "BigInt",
    "Call",
    "CallError",
    "CallOptions",
    "Client",
    "ClientOptions",
    "Connection",
    "Date",
    "Error",
    "Headers",
    "JSON",
    "Map",
    "Object",
    "Outcome",
    "Promise",
    "Record",
    "Request",
    "RequestInit",
    "Response",
    "Schema",
    "Set",
    "Socket",
    "SocketOptions",
    "String",
    "URL",
    "Uint8Array",
    "WebSocket",
];

/// What Rust allows as a parameter's name, and this file does not.
const TAKEN_WORDS: &str = "arguments await break case catch class const continue debugger default delete do else enum \
    eval export extends false finally for function if implements import in instanceof interface let new null \
    package private protected public return static super switch this throw true try typeof var void while with yield";

pub fn typescript(classes: &[Description]) -> String {
    let mut schemas = Schemas::new(TAKEN_TYPES, classes);
    let stubs: String = classes
        .iter()
        .map(|class| stub(class, &mut schemas))
        .collect();
    let declaration = |(name, schema): (&String, &Value)| {
        format!(
            "\n{}export type {name} = {};\n",
            comment(description(schema), ""),
            type_of(schema, "")
        )
    };
    let types: String = schemas.named.iter().map(declaration).collect();
    let accessor = |Description { class, docs, .. }: &Description| {
        format!(
            "\n{}  {class}(name: string): {class}Stub {{\n    return new {class}Stub(this, name);\n  }}\n",
            comment(docs, "  ")
        )
    };
    format!(
        "// Made by `dormouse generate typescript`. Make it again when the classes change.\n\n{}{types}{stubs}\n\
         export class Client extends Connection {{\n  protected override readonly $schemas: Record<string, Schema> = {};\n{}}}",
        include_str!("client.ts"),
        schemas
            .named
            .iter()
            .map(|(name, schema)| (name.clone(), for_runtime(schema)))
            .collect::<Value>(),
        classes.iter().map(accessor).collect::<String>(),
    )
}

fn stub(class: &Description, schemas: &mut Schemas) -> String {
    let base = if class.handlers.contains(&Handler::Fetch) {
        "FetchStub"
    } else {
        "Stub"
    };
    let methods: String = class
        .methods
        .iter()
        .map(|each| method(each, schemas))
        .collect();
    let (docs, name) = (comment(&class.docs, ""), &class.class);
    format!(
        "\n{docs}export class {name}Stub extends ${base} {{\n  protected readonly $class = {};\n{methods}}}\n",
        json!(name)
    )
}

fn method(method: &Method, schemas: &mut Schemas) -> String {
    let (mut declared, mut names, mut values) = (String::new(), Vec::new(), Vec::new());
    for (index, parameter) in method.parameters.iter().enumerate() {
        let is_taken = TAKEN_WORDS
            .split_whitespace()
            .any(|word| word == parameter.name)
            || names.contains(&parameter.name);
        let name = if is_taken {
            format!("{}${index}", parameter.name)
        } else {
            parameter.name.clone()
        };
        let optional = if index < required_parameters(method) {
            ""
        } else {
            "?"
        };
        let of = type_of(&schemas.adopt_argument(&parameter.of), "  ");
        let or_number = if of.starts_with("bigint") {
            " | number"
        } else {
            ""
        };
        declared += &format!("{name}{optional}: {of}{or_number}, ");
        values.push(if or_number.is_empty() {
            name.clone()
        } else {
            format!("this.$exact({name})")
        });
        names.push(name);
    }
    let (result, error) = (
        schemas.adopt(&method.result),
        method
            .error
            .as_ref()
            .map_or(json!(false), |error| schemas.adopt(error)),
    );
    let key = match &*method.name {
        "constructor" => "[\"constructor\"]",
        // Awaiting anything with a `then` calls it.
        "then" => "$then",
        plain => plain,
    };
    format!(
        "\n{}  {key}({declared}$options?: CallOptions): Call<{}, {}> {{\n    return this.$call({}, [{}], {}, {}, $options);\n  }}\n",
        comment(&method.docs, "  "),
        type_of(&result, "  "),
        type_of(&error, "  "),
        json!(method.name),
        values.join(", "),
        for_runtime(&result),
        for_runtime(&error),
    )
}

fn type_of(schema: &Value, indent: &str) -> String {
    let each = |key: &str| schema[key].as_array().into_iter().flatten();
    let union =
        |variants: Vec<String>| Some(variants.join(" | ")).filter(|union| !union.is_empty());
    if *schema == false {
        return "never".into();
    }
    let literals = schema
        .get("const")
        .into_iter()
        .chain(each("enum"))
        .map(Value::to_string);
    let kinds = schema["type"]
        .as_str()
        .into_iter()
        .chain(each("type").filter_map(Value::as_str));
    let own = union(literals.collect())
        .or_else(|| union(kinds.map(|kind| of_kind(kind, schema, indent)).collect()));
    let variants = ["oneOf", "anyOf"]
        .map(|key| union(each(key).map(|variant| type_of(variant, indent)).collect()));
    let named = schema["$ref"]
        .as_str()
        .map(|pointer| pointer.trim_start_matches(NAMED).to_owned());
    let all = each("allOf").map(|part| type_of(part, indent));
    let has_others =
        named.is_some() || variants.iter().any(Option::is_some) || schema.get("allOf").is_some();
    let own =
        own.filter(|own| !has_others || !own.starts_with("Record<") && !own.starts_with("{ ["));
    match &named
        .into_iter()
        .chain(own)
        .chain(variants.into_iter().flatten())
        .chain(all)
        .collect::<Vec<_>>()[..]
    {
        [] => "unknown".into(),
        [only] => only.clone(),
        parts => parts
            .iter()
            .map(|part| format!("({part})"))
            .collect::<Vec<_>>()
            .join(" & "),
    }
}

fn of_kind(kind: &str, schema: &Value, indent: &str) -> String {
    match kind {
        "integer" if is_wide(schema) => "bigint".into(),
        "integer" => "number".into(),
        "array" if let Some(items) = schema["prefixItems"].as_array() => {
            format!(
                "[{}]",
                items
                    .iter()
                    .map(|item| type_of(item, indent))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        "array" => format!("Array<{}>", type_of(&schema["items"], indent)),
        "object" => object(schema, indent),
        "string" | "number" | "boolean" | "null" => kind.into(),
        _ => "unknown".into(),
    }
}

fn object(schema: &Value, indent: &str) -> String {
    let Some(properties) = schema["properties"]
        .as_object()
        .filter(|properties| !properties.is_empty())
    else {
        // An index signature, unlike a `Record`, may refer to the type that it is in.
        return match other_properties(schema) {
            Some(values) => format!("{{ [key: string]: {} }}", type_of(values, indent)),
            None => "Record<string, unknown>".into(),
        };
    };
    let inner = format!("{indent}  ");
    let property = |(name, of): (&String, &Value)| {
        let is_required = schema["required"]
            .as_array()
            .is_some_and(|required| required.contains(&json!(name)));
        let is_plain = name.starts_with(char::is_alphabetic)
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let key = if is_plain {
            name.clone()
        } else {
            json!(name).to_string()
        };
        format!(
            "{}{inner}{key}{}: {};\n",
            comment(description(of), &inner),
            if is_required { "" } else { "?" },
            type_of(of, &inner)
        )
    };
    let rest = other_properties(schema).map(|_| format!("{inner}[key: string]: unknown;\n"));
    format!(
        "{{\n{}{indent}}}",
        properties
            .iter()
            .map(property)
            .chain(rest)
            .collect::<String>()
    )
}

fn other_properties(schema: &Value) -> Option<&Value> {
    let by_pattern = schema["patternProperties"]
        .as_object()
        .and_then(|patterns| patterns.values().next());
    by_pattern
        .or(schema.get("additionalProperties"))
        .or(schema.get("unevaluatedProperties"))
        .filter(|values| **values != false)
}

fn is_wide(schema: &Value) -> bool {
    matches!(
        schema["format"].as_str(),
        Some("int64" | "uint64" | "int128" | "uint128")
    )
}

/// The `Schema` of `client.ts`: what it needs to find the 64-bit integers in a value.
fn for_runtime(schema: &Value) -> Value {
    let each = |key: &str| schema[key].as_array().into_iter().flatten();
    let all = |keys: &[&str]| {
        Some(
            keys.iter()
                .flat_map(|key| each(key))
                .map(for_runtime)
                .collect::<Vec<_>>(),
        )
        .filter(|all| !all.is_empty())
        .map(Value::from)
    };
    let listed = |values: Vec<&Value>| (!values.is_empty()).then(|| json!(values));
    let properties = schema["properties"].as_object().map(|all| {
        all.iter()
            .map(|(name, of)| json!([name, for_runtime(of)]))
            .collect()
    });
    let parts = [
        ("wide", is_wide(schema).then_some(true.into())),
        (
            "named",
            schema["$ref"]
                .as_str()
                .map(|pointer| pointer.trim_start_matches(NAMED).into()),
        ),
        (
            "kinds",
            listed(
                schema
                    .get("type")
                    .filter(|kind| kind.is_string())
                    .into_iter()
                    .chain(each("type"))
                    .collect(),
            ),
        ),
        (
            "values",
            listed(
                schema
                    .get("const")
                    .into_iter()
                    .chain(each("enum"))
                    .collect(),
            ),
        ),
        ("required", listed(each("required").collect())),
        ("properties", properties),
        ("tuple", all(&["prefixItems"])),
        (
            "rest",
            schema
                .get("items")
                .or(other_properties(schema))
                .map(for_runtime),
        ),
        ("variants", all(&["oneOf", "anyOf"])),
        ("parts", all(&["allOf"])),
    ];
    parts
        .into_iter()
        .filter_map(|(key, part)| Some((key, part?)))
        .collect()
}

fn description(schema: &Value) -> &str {
    schema["description"].as_str().unwrap_or_default()
}

fn comment(docs: &str, indent: &str) -> String {
    match &docs.replace("*/", "*\\/").lines().collect::<Vec<_>>()[..] {
        [] => String::new(),
        [only] => format!("{indent}/** {only} */\n"),
        lines => format!(
            "{indent}/**\n{}{indent} */\n",
            lines
                .iter()
                .map(|line| format!("{indent} * {line}\n"))
                .collect::<String>()
        ),
    }
}
