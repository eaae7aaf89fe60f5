//! The host's state for one instance, and the wasmtime store that holds it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{Notify, Semaphore};
use wasmtime::component::ResourceTable;
use wasmtime::{Store, UpdateDeadline};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::call_context::CallContext;
use super::class_context::ClassContext;
use super::log::GuestLogger;
use super::memory_limiter::MemoryLimiter;
use super::socket::SocketSet;
use super::streams::Streams;
use super::tasks::Tasks;
use super::turn::TurnState;
use super::wasi::create_wasi_context;
use crate::common::limits;
use crate::common::yielding::yield_to_other_tasks;
use crate::storage::{Cursor, Storage};

/// The sum of the limits for each kind of handle, so that a guest reaches one of those first.
const MAX_COMPONENT_HANDLES: usize = limits::MAX_RESOURCE_HANDLES
    + limits::MAX_WASI_HANDLES
    + limits::MAX_OPEN_BODIES
    + 2 * limits::MAX_OPEN_CURSORS;

/// The data that one import may copy from the guest. It exceeds any batch that storage accepts, so that
/// an oversized batch is rejected instead of trapping.
const MAX_HOST_CALL_BYTES: usize = 2 * limits::TURN_WRITES_SIZE.max.0 as usize;

/// A bundle of components. Each interface in `imports` borrows the ones that it needs.
pub struct StoreData {
    pub context: Arc<ClassContext>,
    pub object_name: Arc<str>,
    pub logger: Arc<GuestLogger>,
    pub limiter: MemoryLimiter,
    /// Lent by the actor for each turn, as `sockets` is. `None` while a class describes itself.
    pub storage: Option<Box<Storage>>,
    pub sockets: SocketSet,
    pub turn: TurnState,
    pub tasks: Tasks,
    pub streams: Streams,
    pub key_cursors: KeyCursors,
    /// Limits the concurrent outbound requests. It is created for the first request.
    pub request_permits: Option<Arc<Semaphore>>,
    /// The sockets and clients that the guest holds.
    pub handles: ResourceTable,
    wasi: WasiCtx,
    wasi_handles: ResourceTable,
}

/// The open key cursors of the running turn, by resource id.
#[derive(Default)]
pub struct KeyCursors {
    cursors: BTreeMap<u32, Cursor>,
    /// Not reset between turns, so that the handle of an ended cursor does not match a new one.
    last_id: u32,
}

impl StoreData {
    /// `notify` is notified whenever I/O completes.
    pub fn new(context: Arc<ClassContext>, object_name: Arc<str>, notify: Arc<Notify>) -> Self {
        let logger = Arc::new(GuestLogger::new(context.clone(), object_name.clone()));
        Self {
            limiter: MemoryLimiter::new(context.limits.memory),
            storage: None,
            sockets: SocketSet::default(),
            turn: TurnState::default(),
            tasks: Tasks::new(notify, context.clock.clone()),
            streams: Streams::default(),
            key_cursors: KeyCursors::default(),
            request_permits: None,
            handles: create_resource_table(limits::MAX_RESOURCE_HANDLES),
            wasi: create_wasi_context(&context.clock, &logger),
            wasi_handles: create_resource_table(limits::MAX_WASI_HANDLES),
            context,
            object_name,
            logger,
        }
    }

    pub fn into_store(self, engine: &wasmtime::Engine) -> Store<Self> {
        let mut store = Store::new(engine, self);
        store.limiter(|data| &mut data.limiter);
        store.set_max_component_handles(MAX_COMPONENT_HANDLES);
        store.set_hostcall_fuel(MAX_HOST_CALL_BYTES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|_| {
            Ok(UpdateDeadline::YieldCustom(
                1,
                Box::pin(yield_to_other_tasks()),
            ))
        });
        store
    }

    /// Sets the context for the running turn's I/O and log lines.
    pub fn set_call_context(&mut self, call_context: CallContext) {
        self.turn.call_context = call_context;
        self.logger.set_request_id(call_context.request_id);
    }
}

impl WasiView for StoreData {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView {
            ctx: &mut self.wasi,
            table: &mut self.wasi_handles,
        }
    }
}

impl KeyCursors {
    /// Returns the id of `cursor`, or `None` at the limit for open cursors.
    pub fn try_insert(&mut self, cursor: Cursor) -> Option<u32> {
        if self.cursors.len() >= limits::MAX_OPEN_CURSORS {
            return None;
        }
        self.last_id = self.last_id.wrapping_add(1);
        self.cursors.insert(self.last_id, cursor);
        Some(self.last_id)
    }

    pub fn get_mut(&mut self, cursor_id: u32) -> Option<&mut Cursor> {
        self.cursors.get_mut(&cursor_id)
    }

    pub fn remove(&mut self, cursor_id: u32) {
        self.cursors.remove(&cursor_id);
    }

    pub fn clear(&mut self) {
        self.cursors.clear();
    }
}

fn create_resource_table(max_capacity: usize) -> ResourceTable {
    let mut table = ResourceTable::new();
    table.set_max_capacity(max_capacity);
    table
}
