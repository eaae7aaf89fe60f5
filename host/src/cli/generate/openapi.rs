//! Generates an OpenAPI 3.1 document for the `/call` endpoints.

use serde_json::{Map, Value, json};

use super::schemas::{REFERENCE_PREFIX, SchemaRegistry, count_required_parameters, is_optional};
use crate::guest::{Description, Method};
use crate::site::OpenMethods;

const ERROR_SCHEMA_NAME: &str = "Failure";

/// `open_methods` has one entry for each of `classes`, in the same order.
pub fn generate_document(
    classes: &[Description],
    open_methods: &[OpenMethods],
    server_url: &str,
) -> Value {
    let mut registry = SchemaRegistry::new(&[ERROR_SCHEMA_NAME], classes);
    let mut paths = Map::new();
    for (class, access) in classes.iter().zip(open_methods) {
        for method in &class.methods {
            let path = format!("/call/{}/{{name}}/{}", class.class, method.name);
            let mut operation = describe_operation(&class.class, method, &mut registry);
            operation["security"] = describe_security(access, &method.name);
            paths.insert(path, json!({ "post": operation }));
        }
    }
    let mut schemas = registry.into_definitions();
    schemas.insert(ERROR_SCHEMA_NAME.into(), create_error_schema(json!({})));
    let tags: Vec<_> = classes
        .iter()
        .map(|class| json!({ "name": class.class, "description": class.docs }))
        .collect();
    let interface_hash = blake3::hash(json!([classes, open_methods]).to_string().as_bytes());
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Dormouse objects",
            "version": format!("{:.12}", interface_hash.to_hex()),
        },
        "servers": [{ "url": server_url }],
        "tags": tags,
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "root": { "type": "http", "scheme": "bearer", "description": "The root token" },
                "token": {
                    "type": "http",
                    "scheme": "bearer",
                    "bearerFormat": "JWT",
                    "description": "A signed token of the app",
                },
            },
            "parameters": {
                "name": {
                    "name": "name",
                    "in": "path",
                    "required": true,
                    "description": "The object's name",
                    "schema": { "type": "string" },
                },
                "key": {
                    "name": "Idempotency-Key",
                    "in": "header",
                    "description": "Makes the call safe to repeat for 24 h",
                    "schema": { "type": "string" },
                },
            },
        },
    })
}

/// Returns the alternative security requirements of `method_name`. An empty one allows anonymous
/// calls.
fn describe_security(access: &OpenMethods, method_name: &String) -> Value {
    if access.public.contains(method_name) {
        json!([{}, { "token": [] }, { "root": [] }])
    } else if access.token.contains(method_name) {
        json!([{ "token": [] }, { "root": [] }])
    } else {
        json!([{ "root": [] }])
    }
}

fn describe_operation(class_name: &str, method: &Method, registry: &mut SchemaRegistry) -> Value {
    let result_schema = registry.register_output(&method.result);
    let error_reference = json!({ "$ref": format!("{REFERENCE_PREFIX}{ERROR_SCHEMA_NAME}") });
    let mut operation = json!({
        "operationId": format!("{class_name}_{}", method.name),
        "tags": [class_name],
        "description": method.docs,
        "parameters": [
            { "$ref": "#/components/parameters/name" },
            { "$ref": "#/components/parameters/key" },
        ],
        "responses": {
            "200": describe_json_body("The method's result", result_schema),
            "default": describe_json_body("The call failed", error_reference),
        },
    });
    if let Some(error_type) = &method.error {
        let schema = create_error_schema(registry.register_output(error_type));
        operation["responses"]["422"] = describe_json_body("The method returned an error", schema);
    }
    if !method.parameters.is_empty() {
        operation["requestBody"] = describe_request_body(method, registry);
    }
    operation
}

fn describe_request_body(method: &Method, registry: &mut SchemaRegistry) -> Value {
    let mut properties = Map::new();
    let mut required_names = Vec::new();
    for parameter in &method.parameters {
        let schema = registry.register_argument(&parameter.value_type);
        properties.insert(parameter.name.clone(), schema);
        if !is_optional(parameter) {
            required_names.push(&parameter.name);
        }
    }
    let schema = json!({
        "type": "object",
        "properties": properties,
        "required": required_names,
        "additionalProperties": false,
    });
    let mut request_body = describe_json_body("The arguments, by name", schema);
    request_body["required"] = (count_required_parameters(method) > 0).into();
    request_body
}

fn describe_json_body(description: &str, schema: Value) -> Value {
    json!({ "description": description, "content": { "application/json": { "schema": schema } } })
}

/// Returns the schema of an error response whose `data` field has `data_schema`.
fn create_error_schema(data_schema: Value) -> Value {
    let error_schema = json!({
        "type": "object",
        "properties": {
            "code": { "type": "string" },
            "message": { "type": "string" },
            "retryable": { "type": "boolean" },
            "data": data_schema,
        },
        "required": ["code", "message", "retryable"],
    });
    json!({ "type": "object", "properties": { "error": error_schema }, "required": ["error"] })
}
