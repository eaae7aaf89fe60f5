//! Links every interface that a class may import.

use wasmtime::component::Linker;
use wasmtime::{Engine, Result, bail};

use super::{alarm, calls, config, http, object, schedules, sockets, sql, storage, tasks, text};
use crate::guest::store::StoreData;

pub fn create_linker(engine: &Engine) -> Result<Linker<StoreData>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    alarm::add_to_linker(&mut linker)?;
    calls::add_to_linker(&mut linker)?;
    config::add_to_linker(&mut linker)?;
    http::add_to_linker(&mut linker)?;
    object::add_to_linker(&mut linker)?;
    schedules::add_to_linker(&mut linker)?;
    sockets::add_to_linker(&mut linker)?;
    sql::add_to_linker(&mut linker)?;
    storage::add_to_linker(&mut linker)?;
    tasks::add_to_linker(&mut linker)?;
    text::add_to_linker(&mut linker)?;
    add_module_loader_stub(&mut linker)?;
    Ok(linker)
}

/// componentize-qjs reads modules through this interface at build time, and does not remove the import.
fn add_module_loader_stub(linker: &mut Linker<StoreData>) -> Result<()> {
    let mut loader = linker.instance("local:init/module-loader")?;
    for function_name in ["resolve", "load"] {
        loader.func_new(function_name, |_, _, _, _| {
            bail!("the guest tried to load a module")
        })?;
    }
    Ok(())
}
