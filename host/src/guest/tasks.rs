//! An instance's pending I/O and open exclusive sections, which determine the next completion.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::{AbortHandle, Abortable};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use wasmtime::{Result, ensure};

use super::call_context::CallContext;
use super::completion::{Completer, Completion, Inbox, IoId};
use crate::common::clock::{Clock, MonotonicTime};
use crate::common::limits;

/// Ids increase as sections open. A section that opens while another is open is nested in it, so I/O
/// belongs to a section exactly if the id of its own section is at least as high.
pub type SectionId = u64;

/// The WIT's section id for I/O that starts outside every section.
const NO_SECTION: SectionId = 0;

/// The context in which a guest starts an I/O operation.
#[derive(Clone, Copy)]
pub struct IoOrigin {
    pub section_id: SectionId,
    pub call_context: CallContext,
}

pub struct PendingIo {
    pub origin: IoOrigin,
    /// Enters the object at `due`, unless another completion arrives before it has entered.
    pub completion: Completion,
    due: MonotonicTime,
    task: Option<IoTask>,
}

/// The spawned task that completes an operation.
enum IoTask {
    /// Aborted when the instance is dropped.
    Input(AbortHandle),
    /// Outlives the instance, since a sealed turn's request must be sent even after a reset.
    Output(AbortHandle),
}

/// Each method that starts I/O or opens a section traps at the limit for pending I/O.
pub struct Tasks {
    /// The last id of an operation or a section.
    last_id: u64,
    pending_io: BTreeMap<IoId, PendingIo>,
    /// The operations that have a due time, in the order of their completion.
    queue: BTreeMap<(MonotonicTime, IoId), SectionId>,
    /// The subset of `queue` that started in a section, so that an open section need not scan all of it.
    exclusive_queue: BTreeMap<(MonotonicTime, IoId), SectionId>,
    /// The start time of each open section.
    open_sections: BTreeMap<SectionId, MonotonicTime>,
    inbox: Arc<Inbox>,
}

impl Tasks {
    /// `notify` is notified when a completion arrives.
    pub fn new(notify: Arc<Notify>, clock: Clock) -> Self {
        Self {
            last_id: 0,
            pending_io: BTreeMap::new(),
            queue: BTreeMap::new(),
            exclusive_queue: BTreeMap::new(),
            open_sections: BTreeMap::new(),
            inbox: Arc::new(Inbox::new(notify, clock)),
        }
    }

    pub fn notify(&self) -> &Arc<Notify> {
        self.inbox.notify()
    }

    pub fn start_timer(&mut self, origin: IoOrigin, due: MonotonicTime) -> Result<IoId> {
        self.register_io(PendingIo {
            origin,
            completion: Completion::Done,
            due,
            task: None,
        })
    }

    /// Starts an operation that times out at `deadline`, unless the returned completer has completed it.
    pub fn start_io(
        &mut self,
        origin: IoOrigin,
        deadline: MonotonicTime,
    ) -> Result<(IoId, Completer)> {
        self.register_with_completer(origin, deadline, None)
    }

    /// Spawns `future`, and completes the operation with its output or with a timeout at `deadline`.
    pub fn spawn_input_task(
        &mut self,
        origin: IoOrigin,
        deadline: MonotonicTime,
        future: impl Future<Output = Completion> + Send + 'static,
    ) -> Result<IoId> {
        let (abort_handle, registration) = AbortHandle::new_pair();
        let task = Some(IoTask::Input(abort_handle));
        let (io_id, completer) = self.register_with_completer(origin, deadline, task)?;
        let complete_io = async { completer.complete(future.await) };
        tokio::spawn(Abortable::new(complete_io, registration));
        Ok(io_id)
    }

    /// Starts an operation that the output of `future` completes. The returned closure spawns `future`,
    /// and may be called on any thread once the output gate opens.
    pub fn prepare_output_task<F: Future<Output = Completion> + Send + 'static>(
        &mut self,
        origin: IoOrigin,
        future: F,
    ) -> Result<(IoId, impl FnOnce() + Send + 'static + use<F>)> {
        let (abort_handle, registration) = AbortHandle::new_pair();
        let task = Some(IoTask::Output(abort_handle));
        let (io_id, completer) =
            self.register_with_completer(origin, MonotonicTime::NEVER, task)?;
        let complete_io = async { completer.complete(future.await) };
        let runtime = Handle::current();
        let spawn_task = move || {
            runtime.spawn(Abortable::new(complete_io, registration));
        };
        Ok((io_id, spawn_task))
    }

    /// Removes the operation `io_id`, and aborts its task if that is still running.
    pub fn end_io(&mut self, io_id: IoId) -> Option<PendingIo> {
        let io = self.remove_io(io_id)?;
        if let Some(IoTask::Input(abort_handle) | IoTask::Output(abort_handle)) = &io.task {
            abort_handle.abort();
        }
        self.inbox.release_completion(&io.completion);
        Some(io)
    }

    /// Queues the completions that have arrived, and drops those of cancelled operations.
    pub fn collect_completions(&mut self, now: MonotonicTime) {
        for arrival in self.inbox.take_arrivals() {
            let Some(mut io) = self.remove_io(arrival.io_id) else {
                self.inbox.release_completion(&arrival.completion);
                continue;
            };
            // The delivering thread may have read the clock after `now`, but the completion is due.
            io.due = arrival.arrived_at.min(now);
            io.completion = arrival.completion;
            self.insert_io(arrival.io_id, io);
        }
    }

    pub fn enter_section(&mut self, now: MonotonicTime) -> Result<SectionId> {
        let section_id = self.allocate_id()?;
        self.open_sections.insert(section_id, now);
        Ok(section_id)
    }

    pub fn leave_section(&mut self, section_id: SectionId) {
        self.open_sections.remove(&section_id);
    }

    /// Returns the earliest completion that the open sections admit, with its due time.
    pub fn peek_completion(&self) -> Option<(MonotonicTime, IoId)> {
        let entry = match self.open_sections.last_key_value() {
            Some((innermost_id, _)) => self
                .exclusive_queue
                .iter()
                .find(|(_, section_id)| *section_id >= innermost_id),
            None => self.queue.first_key_value(),
        };
        entry.map(|(queue_key, _)| *queue_key)
    }

    /// Returns the start time of the outermost open section.
    pub fn get_exclusive_start(&self) -> Option<MonotonicTime> {
        self.open_sections.values().next().copied()
    }

    /// Counts the pending operations and the open sections.
    pub fn count_pending(&self) -> usize {
        self.pending_io.len() + self.open_sections.len()
    }

    fn register_with_completer(
        &mut self,
        origin: IoOrigin,
        deadline: MonotonicTime,
        task: Option<IoTask>,
    ) -> Result<(IoId, Completer)> {
        let io_id = self.register_io(PendingIo {
            origin,
            completion: Completion::TimedOut,
            due: deadline,
            task,
        })?;
        Ok((io_id, Completer::new(self.inbox.clone(), io_id)))
    }

    fn register_io(&mut self, io: PendingIo) -> Result<IoId> {
        let io_id = self.allocate_id()?;
        self.insert_io(io_id, io);
        Ok(io_id)
    }

    fn insert_io(&mut self, io_id: IoId, io: PendingIo) {
        let section_id = io.origin.section_id;
        if io.due != MonotonicTime::NEVER {
            self.queue.insert((io.due, io_id), section_id);
            if section_id != NO_SECTION {
                self.exclusive_queue.insert((io.due, io_id), section_id);
            }
        }
        self.pending_io.insert(io_id, io);
    }

    fn remove_io(&mut self, io_id: IoId) -> Option<PendingIo> {
        let io = self.pending_io.remove(&io_id)?;
        self.queue.remove(&(io.due, io_id));
        self.exclusive_queue.remove(&(io.due, io_id));
        Some(io)
    }

    fn allocate_id(&mut self) -> Result<u64> {
        let limit = limits::MAX_PENDING_IO;
        ensure!(
            self.count_pending() < limit,
            "the limit for pending I/O is {limit}"
        );
        self.last_id += 1;
        Ok(self.last_id)
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        for io in self.pending_io.values() {
            if let Some(IoTask::Input(abort_handle)) = &io.task {
                abort_handle.abort();
            }
        }
    }
}
