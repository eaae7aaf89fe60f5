//! The `config` interface: the manifest's variables and the app's secrets.

use wasmtime::Result;
use wasmtime::component::{HasData, Linker};

use super::error::{ImportResult, reject_import};
use crate::common::error::{Refusal, describe_unknown_name};
use crate::guest::bindings::dormouse::class::config;
use crate::guest::class_context::Grants;
use crate::guest::store::StoreData;

struct ConfigView<'a> {
    grants: &'a Grants,
}

impl HasData for ConfigView<'static> {
    type Data<'a> = ConfigView<'a>;
}

pub fn add_to_linker(linker: &mut Linker<StoreData>) -> Result<()> {
    config::add_to_linker::<_, ConfigView<'static>>(linker, |data| ConfigView {
        grants: &data.context.grants,
    })
}

impl config::Host for ConfigView<'_> {
    fn var(&mut self, name: String) -> ImportResult<String> {
        let variables = &self.grants.vars;
        if let Some(value) = variables.get(&name) {
            return Ok(Ok(value.to_string()));
        }
        let known_names = variables.keys().map(String::as_str);
        let description = describe_unknown_name("variable", &name, known_names);
        let message = format!("in the manifest's [vars], {description}");
        reject_import(Refusal::NotConfigured(message))
    }

    fn secret(&mut self, name: String) -> ImportResult<String> {
        match self.grants.secrets.read(&name) {
            Ok(secret) => Ok(Ok(secret)),
            Err(cause) => reject_import(Refusal::NotConfigured(format!("{cause:#}"))),
        }
    }
}
