//! `dormouse generate`.

use anyhow::Result;

use super::{openapi, typescript};
use crate::cli::describe::load_interfaces;
use crate::cli::host_options::HostOptions;
use crate::cli::output::print_line;

const DEFAULT_SERVER_URL: &str = "http://127.0.0.1:8787";

#[derive(clap::Args)]
pub struct GenerateCommand {
    #[command(flatten)]
    host_options: HostOptions,

    /// The output format
    #[arg(value_name = "WHAT")]
    format: OutputFormat,
}

#[derive(Clone, clap::ValueEnum)]
enum OutputFormat {
    /// An OpenAPI 3.1 document
    Openapi,
    /// A client in one file, with no dependencies
    Typescript,
}

impl GenerateCommand {
    pub async fn run(self) -> Result<()> {
        let interfaces = load_interfaces(&self.host_options).await?;
        let output = match self.format {
            OutputFormat::Openapi => {
                let url = self.host_options.url.as_deref();
                let document = openapi::generate_document(
                    &interfaces.descriptions,
                    &interfaces.open_methods,
                    url.unwrap_or(DEFAULT_SERVER_URL),
                );
                format!("{document:#}")
            }
            OutputFormat::Typescript => typescript::generate_client(&interfaces.descriptions),
        };
        print_line(output)
    }
}
