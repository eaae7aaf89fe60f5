//! `dormouse describe`.

use anyhow::{Context, Result};

use super::host_options::HostOptions;
use super::output::{escape_lines, print_line};
use crate::common::error::describe_unknown_name;
use crate::guest::{Description, Method};
use crate::site::OpenMethods;

const CLASS_DOCS_INDENT: usize = 2;
const METHOD_DOCS_INDENT: usize = 6;

#[derive(clap::Args)]
pub struct DescribeCommand {
    #[command(flatten)]
    host_options: HostOptions,

    /// Show only this class
    class: Option<String>,

    /// Print a JSON array of classes, with a JSON Schema for every type
    #[arg(long)]
    json: bool,
}

/// Two parallel lists, with one entry for each class.
pub struct ClassInterfaces {
    pub descriptions: Vec<Description>,
    pub open_methods: Vec<OpenMethods>,
}

impl DescribeCommand {
    pub async fn run(self) -> Result<()> {
        let mut descriptions = load_interfaces(&self.host_options).await?.descriptions;
        if let Some(class_name) = &self.class {
            descriptions = vec![find_description(descriptions.iter(), class_name)?.clone()];
        }
        if self.json {
            return print_line(serde_json::to_vec_pretty(&descriptions)?);
        }
        let sections: Vec<_> = descriptions.iter().map(format_class).collect();
        print_line(escape_lines(&sections.join("\n")))
    }
}

/// Uses the app's sources if there is an app and no `--url`, and otherwise the deployed classes.
pub async fn load_interfaces(host_options: &HostOptions) -> Result<ClassInterfaces> {
    let app_options = host_options.app_options();
    if host_options.url.is_none() && app_options.find_path().is_some() {
        let compiled_app = app_options.compile_app().await?;
        return Ok(ClassInterfaces {
            open_methods: compiled_app.list_open_methods(),
            descriptions: compiled_app
                .classes
                .into_iter()
                .map(|(_, program)| program.description)
                .collect(),
        });
    }
    let (descriptions, open_methods) = host_options
        .run_with_client(async |client| client.list_served_classes().await)
        .await?
        .into_iter()
        .map(|class| (class.description, class.access))
        .unzip();
    Ok(ClassInterfaces {
        descriptions,
        open_methods,
    })
}

pub fn find_description<'a>(
    mut descriptions: impl Iterator<Item = &'a Description> + Clone,
    class_name: &str,
) -> Result<&'a Description> {
    let known_names = descriptions
        .clone()
        .map(|description| description.class.as_str());
    descriptions
        .find(|description| description.class == class_name)
        .with_context(|| describe_unknown_name("class", class_name, known_names))
}

fn format_class(description: &Description) -> String {
    let mut text = description.class.clone();
    for handler in &description.handlers {
        let handler_name = serde_json::json!(handler);
        text += &format!(" #[{}]", handler_name.as_str().unwrap_or_default());
    }
    text += &format!("\n{}\n", indent_lines(&description.docs, CLASS_DOCS_INDENT));
    for method in &description.methods {
        text += &format!("  {}\n", format_signature(method));
        text += &indent_lines(&method.docs, METHOD_DOCS_INDENT);
    }
    text
}

fn format_signature(method: &Method) -> String {
    let parameters: Vec<_> = method
        .parameters
        .iter()
        .map(|parameter| format!("{}: {}", parameter.name, parameter.value_type.name))
        .collect();
    let result_type = &method.result.name;
    let return_clause = match &method.error {
        Some(error_type) => format!(" -> Result<{result_type}, {}>", error_type.name),
        None if result_type == "()" => String::new(),
        None => format!(" -> {result_type}"),
    };
    format!("{}({}){return_clause}", method.name, parameters.join(", "))
}

fn indent_lines(text: &str, width: usize) -> String {
    text.lines()
        .map(|line| format!("{:width$}{line}\n", ""))
        .collect()
}
