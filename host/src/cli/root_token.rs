//! Reads the root token from the environment or from the data directory.

use anyhow::Result;

use crate::server::RootToken;

pub const TOKEN_VARIABLE: &str = "DORMOUSE_TOKEN";

pub fn read_token_variable() -> Result<Option<RootToken>> {
    std::env::var_os(TOKEN_VARIABLE)
        .map(|value| RootToken::new(&value.to_string_lossy(), TOKEN_VARIABLE))
        .transpose()
}

pub fn parse_token_file(contents: &str) -> Result<RootToken> {
    RootToken::new(contents, "the file `token` in the data directory")
}
