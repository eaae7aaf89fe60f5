//! The class metadata that the `describe` export returns as JSON.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde::Serialize;

#[derive(Serialize)]
pub struct Description {
    class: &'static str,
    docs: String,
    handlers: &'static [&'static str],
    migrations: Vec<&'static str>,
    methods: Vec<Method>,
}

impl Description {
    pub fn new(
        class: &'static str,
        docs: &str,
        handlers: &'static [&'static str],
        methods: Vec<Method>,
    ) -> Self {
        Self {
            class,
            docs: unindent_docs(docs),
            handlers,
            migrations: Vec::new(),
            methods,
        }
    }

    pub fn with_migrations(self, steps: impl AsRef<[&'static str]>) -> Self {
        Self {
            migrations: steps.as_ref().to_vec(),
            ..self
        }
    }
}

#[derive(Serialize)]
pub struct Method {
    name: &'static str,
    docs: String,
    parameters: Vec<Parameter>,
    result: TypeDescription,
    error: Option<TypeDescription>,
}

impl Method {
    pub(super) fn new(
        name: &'static str,
        docs: &str,
        result: TypeDescription,
        error: Option<TypeDescription>,
    ) -> Self {
        Self {
            name,
            docs: unindent_docs(docs),
            parameters: Vec::new(),
            result,
            error,
        }
    }

    pub fn with_parameters(self, parameters: Vec<Parameter>) -> Self {
        Self { parameters, ..self }
    }
}

#[derive(Serialize)]
pub struct Parameter {
    name: &'static str,
    #[serde(flatten)]
    type_description: TypeDescription,
}

impl Parameter {
    pub fn new<T: JsonSchema>(name: &'static str) -> Self {
        Self {
            name,
            type_description: TypeDescription::new::<T>(
                SchemaSettings::draft2020_12().for_deserialize(),
            ),
        }
    }
}

#[derive(Serialize)]
pub(super) struct TypeDescription {
    r#type: String,
    schema: Schema,
}

impl TypeDescription {
    pub fn for_output<T: JsonSchema>() -> Self {
        Self::new::<T>(SchemaSettings::draft2020_12().for_serialize())
    }

    fn new<T: JsonSchema>(mut settings: SchemaSettings) -> Self {
        settings.meta_schema = None;
        let schema = settings.into_generator().into_root_schema_for::<T>();
        Self {
            r#type: format_type_name::<T>(),
            schema,
        }
    }
}

/// Returns the name of `T` without module paths, such as `Vec<String>`.
pub fn format_type_name<T: ?Sized>() -> String {
    strip_module_paths(std::any::type_name::<T>())
}

fn strip_module_paths(qualified_name: &str) -> String {
    qualified_name
        .split_inclusive(|c: char| !c.is_alphanumeric() && !"_:".contains(c))
        .map(|path| path.rsplit("::").next().unwrap_or(path))
        .collect()
}

/// Removes the space that follows each `///`.
fn unindent_docs(docs: &str) -> String {
    let lines = docs
        .lines()
        .map(|line| line.strip_prefix(' ').unwrap_or(line));
    lines.collect::<Vec<_>>().join("\n").trim().to_owned()
}
