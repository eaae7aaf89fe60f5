//! The metadata that a class exports. The CLI and the HTTP routes have no other information about a class.

use serde::{Deserialize, Serialize};

use crate::common::error::describe_unknown_name;

/// A class's name, docs and methods.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Description {
    /// The class's name.
    pub class: String,
    /// The class's doc comment.
    pub docs: String,
    /// The handlers that the class defines.
    pub handlers: Vec<Handler>,
    /// The SQL of each schema migration, in order.
    pub migrations: Vec<String>,
    /// The callable methods, in declaration order.
    pub methods: Vec<Method>,
}

/// A function of a class that the host calls for an event other than a method call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handler {
    Alarm,
    Schedule,
    Fetch,
    SocketMessage,
    SocketClose,
}

/// A callable method.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Method {
    /// The method's name.
    pub name: String,
    /// The method's doc comment.
    pub docs: String,
    /// The parameters, in order.
    pub parameters: Vec<Parameter>,
    /// The type of a successful result.
    pub result: Type,
    /// The error type, if the method can fail.
    pub error: Option<Type>,
}

/// One of a method's parameters.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parameter {
    /// The parameter's name.
    pub name: String,
    /// The parameter's type.
    #[serde(flatten)]
    pub value_type: Type,
}

/// The type of an argument, result or error.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Type {
    /// The type's name in the class's source language.
    #[serde(rename = "type")]
    pub name: String,
    /// A self-contained JSON Schema (2020-12).
    pub schema: serde_json::Value,
}

impl Description {
    /// Returns the index of `method_name` in `methods`. The error suggests the most similar name.
    pub(crate) fn find_method(&self, method_name: &str) -> Result<usize, String> {
        let names = self.methods.iter().map(|method| method.name.as_str());
        let index = names.clone().position(|name| name == method_name);
        index.ok_or_else(|| {
            describe_unknown_name(&format!("{} method", self.class), method_name, names)
        })
    }
}
