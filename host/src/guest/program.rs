//! A class's component, validated and compiled.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use wasmparser::Parser;
use wasmtime::component::Component;

use super::bindings::ClassPre;
use super::class_context::ClassContext;
use super::description::Description;
use super::engine::Engine;
use super::store::StoreData;

const EVENTS_INTERFACE_PREFIX: &str = "dormouse:class/events@";

/// This host runs a component if its version of `wit/` has this prefix.
const INTERFACE_VERSION_PREFIX: &str = "0.1.";

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(10);

/// The error for a component that does not export the events interface.
#[derive(Debug, thiserror::Error)]
#[error(
    "the component is for another world, not a Dormouse class: it does not export \
     `dormouse:class/events`"
)]
pub struct NotAClassError;

#[derive(Clone)]
pub struct Program {
    engine: Arc<Engine>,
    class_pre: ClassPre<StoreData>,
    pub description: Description,
}

impl Program {
    pub async fn load(engine: &Arc<Engine>, wasm: Bytes) -> Result<Self> {
        let task_engine = engine.clone();
        let compilation = tokio::task::spawn_blocking(move || compile_class(&task_engine, &wasm));
        let class_pre = compilation.await??;
        let json = call_describe(engine, &class_pre)
            .await
            .context("the class cannot describe itself")?;
        let description =
            serde_json::from_str(&json).context("the class's description is malformed")?;
        Ok(Self {
            engine: engine.clone(),
            class_pre,
            description,
        })
    }

    pub(super) fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(super) fn class_pre(&self) -> &ClassPre<StoreData> {
        &self.class_pre
    }
}

/// Compiles `wasm`, and links it with the host's imports.
fn compile_class(engine: &Engine, wasm: &[u8]) -> Result<ClassPre<StoreData>> {
    if Parser::is_core_wasm(wasm) {
        bail!(
            "the file is a core WebAssembly module, not a component; build it with \
             `dormouse build`"
        );
    }
    ensure!(
        Parser::is_component(wasm),
        "the file is not a WebAssembly component"
    );
    let linker = engine.linker();
    let component = Component::from_binary(linker.engine(), wasm)
        .map_err(anyhow::Error::from)
        .context("the file is damaged, or not a component that this host can run")?;

    let component_type = component.component_type();
    let version = component_type
        .exports(linker.engine())
        .find_map(|(name, _)| name.strip_prefix(EVENTS_INTERFACE_PREFIX))
        .ok_or(NotAClassError)?;
    ensure!(
        version.starts_with(INTERFACE_VERSION_PREFIX),
        "the component was built for version {version} of the Dormouse interface, and this host \
         has {INTERFACE_VERSION_PREFIX}x; build it with the SDK that matches this host"
    );
    linker
        .instantiate_pre(&component)
        .and_then(ClassPre::new)
        .map_err(anyhow::Error::from)
        .context("the component does not fit this host's `dormouse:class` world")
}

/// Returns the class's description as JSON, from a temporary instance that belongs to no object.
async fn call_describe(engine: &Engine, class_pre: &ClassPre<StoreData>) -> Result<String> {
    let context = Arc::new(ClassContext::new_for_describe());
    let data = StoreData::new(context, Arc::default(), Arc::default());
    let mut store = data.into_store(engine.linker().engine());
    let _ticker_guard = engine.ticker().register_guest();
    let describe = async {
        let class = class_pre.instantiate_async(&mut store).await?;
        class
            .dormouse_class_events()
            .call_describe(&mut store)
            .await
    };
    tokio::time::timeout(DESCRIBE_TIMEOUT, describe)
        .await?
        .map_err(|trap| anyhow!("{}", trap.root_cause()))
}
