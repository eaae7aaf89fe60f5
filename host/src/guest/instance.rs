//! One object's WebAssembly instance. A turn is one call of one of its exports.

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use wasmtime::{Store, format_err};

use super::bindings::Class;
use super::bindings::dormouse::class::sockets;
use super::bindings::exports::dormouse::class::events::{self, AlarmRun, IoError};
use super::call_context::CallContext;
use super::class_context::ClassContext;
use super::completion::{Completion, IoId};
use super::event::Event;
use super::http_messages::{convert_request_for_guest, convert_response_for_guest};
use super::program::Program;
use super::resources::{ObjectResources, ResourceLoan};
use super::socket::{CloseStatus, Message};
use super::store::StoreData;
use super::tasks::Tasks;
use super::trap::convert_trap;
use super::turn::TurnState;
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits::TimeLimit;
use crate::common::principal::Caller;
use crate::storage::DEFAULT_ALARM_NAME;

/// One instantiation of a class. A reset drops it.
pub struct Instance {
    store: Store<StoreData>,
    /// `None` until the first turn instantiates the component.
    exports: Option<Class>,
}

impl Instance {
    /// `notify` is notified whenever I/O completes.
    pub fn new(
        program: &Program,
        context: Arc<ClassContext>,
        object_name: Arc<str>,
        notify: Arc<Notify>,
    ) -> Self {
        let data = StoreData::new(context, object_name, notify);
        Self {
            store: data.into_store(program.engine().linker().engine()),
            exports: None,
        }
    }

    /// Runs one turn, with `resources` lent to the guest, and prepares its writes for sealing. After an
    /// error, or if this future is dropped, the instance must be dropped and the turn discarded.
    pub async fn run_turn(
        &mut self,
        program: &Program,
        resources: &mut ObjectResources,
        cpu_limit: TimeLimit,
        event: Event<'_>,
    ) -> Result<(), CallError> {
        let _ticker_guard = program.engine().ticker().register_guest();
        self.store.set_epoch_deadline(1);
        {
            let mut loan = ResourceLoan::new(resources, &mut self.store);
            let call = pin!(call_export(loan.store(), &mut self.exports, program, event));
            run_with_cpu_limit(cpu_limit, call)
                .await?
                .map_err(|trap| convert_trap(&trap))?;
        }

        self.store.data_mut().key_cursors.clear();
        let storage = resources.storage();
        if storage.is_in_transaction() {
            return Err(CallError::reset(
                "the guest left a transaction open at the end of a turn",
            ));
        }
        Ok(storage.finish_turn().await?)
    }

    pub fn tasks(&self) -> &Tasks {
        &self.store.data().tasks
    }

    pub fn tasks_mut(&mut self) -> &mut Tasks {
        &mut self.store.data_mut().tasks
    }

    pub fn turn_mut(&mut self) -> &mut TurnState {
        &mut self.store.data_mut().turn
    }

    pub fn memory_bytes(&self) -> usize {
        self.store.data().limiter.memory_bytes()
    }

    /// Whether the guest has no pending I/O, and is writing no body that has a reader.
    pub fn is_idle(&self) -> bool {
        self.tasks().count_pending() == 0 && !self.store.data().streams.has_active_writer()
    }

    /// Sets the caller and the call context of the next turn.
    pub fn set_cause(&mut self, caller: Caller, call_context: CallContext) {
        self.turn_mut().caller = caller;
        self.store.data_mut().set_call_context(call_context);
    }
}

/// Calls the export that handles `event`. The first call instantiates the component into `exports`.
async fn call_export(
    store: &mut Store<StoreData>,
    exports: &mut Option<Class>,
    program: &Program,
    event: Event<'_>,
) -> wasmtime::Result<()> {
    let class = match exports {
        Some(class) => class,
        None => {
            // Boxed, since this future is large and would enlarge the task of every awake object.
            let instantiate = Box::pin(program.class_pre().instantiate_async(&mut *store));
            exports.insert(instantiate.await?)
        }
    };
    let guest = class.dormouse_class_events();
    if !matches!(event, Event::Completion(_)) {
        store.data_mut().turn.expect_reply();
    }
    match event {
        Event::Construct(id) => guest.call_construct(store, id.0).await,
        Event::Call {
            id,
            method,
            arguments,
        } => {
            // Passing a list costs a call of the guest's allocator, so empty arguments are omitted.
            let arguments = Some(arguments).filter(|json| !matches!(*json, b"" | b"[]"));
            guest.call_call(store, id.0, method as u32, arguments).await
        }
        Event::Alarm(id, alarm) => {
            let run = AlarmRun {
                schedule: (*alarm.name != *DEFAULT_ALARM_NAME).then(|| alarm.name.to_string()),
                scheduled: alarm.scheduled.0,
                attempt: alarm.failure_count.saturating_add(1),
            };
            guest.call_ring(store, id.0, &run).await
        }
        Event::Fetch(id, fetch) => {
            let data = store.data_mut();
            let request = convert_request_for_guest(&mut data.streams, fetch.request)?;
            let client = data.handles.push(fetch.client)?;
            guest.call_fetch(store, id.0, &request, client).await
        }
        Event::Message(id, mut received) => {
            let socket = store.data_mut().handles.push(received.socket.clone())?;
            let message = match &mut received.message {
                Message::Text(text) => sockets::Message::Text(mem::take(text)),
                Message::Binary(bytes) => sockets::Message::Binary(mem::take(bytes)),
            };
            // This lets the connection read further messages during the turn.
            drop(received);
            guest
                .call_socket_message(store, id.0, socket, &message)
                .await
        }
        Event::Close(id, socket) => {
            let CloseStatus { code, reason } = socket
                .get_close_status()
                .unwrap_or_else(CloseStatus::object_reset);
            let socket = store.data_mut().handles.push(socket)?;
            guest
                .call_socket_close(store, id.0, socket, code, &reason)
                .await
        }
        Event::Completion(io_id) => {
            let completion = take_completion(store.data_mut(), io_id)?;
            guest.call_complete(store, io_id, &completion).await
        }
    }
}

/// Ends the operation `io_id`, restores its call context, and returns its completion for the guest.
fn take_completion(data: &mut StoreData, io_id: IoId) -> wasmtime::Result<events::Completion> {
    let io = data
        .tasks
        .end_io(io_id)
        .ok_or_else(|| format_err!("no pending I/O has the id {io_id}"))?;
    data.set_call_context(io.origin.call_context);
    let error = match io.completion {
        Completion::Done => return Ok(events::Completion::Done),
        Completion::Bytes(bytes) => return Ok(events::Completion::Bytes(bytes.into())),
        Completion::Response(response) => {
            let response = convert_response_for_guest(&mut data.streams, *response)?;
            return Ok(events::Completion::Response(response));
        }
        Completion::Failed(error) => *error,
        Completion::TimedOut => {
            let limit = humantime::format_duration(data.context.limits.silence);
            let message = format!("the peer was silent for the `silence` limit of {limit}");
            CallError::new(ErrorCode::TimedOut, message)
        }
    };
    Ok(events::Completion::Failed(IoError {
        code: error.code.to_json_name(),
        message: error.message,
        retryable: error.retryable,
        data: error.data.map(|json| Box::<str>::from(json).into()),
    }))
}

/// Counts only the time spent polling `future`, not the time that it waits for storage or for a thread.
async fn run_with_cpu_limit<F: Future + Unpin>(
    limit: TimeLimit,
    mut future: F,
) -> Result<F::Output, CallError> {
    let mut cpu_time = Duration::ZERO;
    poll_fn(|cx| {
        let poll_started_at = Instant::now();
        if let Poll::Ready(output) = pin!(&mut future).poll(cx) {
            return Poll::Ready(Ok(output));
        }
        cpu_time += poll_started_at.elapsed();
        if cpu_time > limit.max {
            Poll::Ready(Err(CallError::out_of_time(limit)))
        } else {
            Poll::Pending
        }
    })
    .await
}
