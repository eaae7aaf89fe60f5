//! `dormouse token`.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::options::DataOptions;
use super::output::print_line;
use crate::common::clock::Clock;
use crate::deploy::Manifest;

#[derive(clap::Args)]
pub struct TokenCommand {
    #[command(flatten)]
    data_options: DataOptions,

    /// The token's `sub` claim
    subject: String,

    /// An additional claim, such as team=tea or app_metadata.plan=pro. The value is parsed as JSON
    /// if it is valid, and is otherwise a string
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_claim)]
    claim: Vec<(String, Value)>,

    /// The token's lifetime
    #[arg(
        long,
        value_name = "TIME",
        default_value = "1h",
        value_parser = humantime::parse_duration
    )]
    expires_in: Duration,
}

impl TokenCommand {
    pub fn run(self) -> Result<()> {
        let app_directory = self
            .data_options
            .app_options
            .find_directory()
            .context("select an app's directory with --app")?;
        let secrets_directory = self.data_options.resolve_secrets_directory();
        let issuer = Manifest::read(app_directory)?
            .create_token_authority(&secrets_directory, Default::default(), Clock::system())?
            .context("the manifest has no [tokens]")?;
        let mut claims = self.claim;
        claims.push(("sub".into(), self.subject.into()));
        print_line(issuer.create_token(claims, self.expires_in)?)
    }
}

fn parse_claim(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    let value = serde_json::from_str(value).unwrap_or_else(|_| value.into());
    Ok((name.into(), value))
}
