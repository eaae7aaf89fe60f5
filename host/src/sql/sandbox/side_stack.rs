//! Runs SQLite on a separate stack, so that its callbacks can await.
//!
//! A statement that needs a page, or has used its time slice, yields its thread as any future does. So
//! it blocks no other object, and dropping the future cancels it.

#![allow(
    unsafe_code,
    reason = "the stack moves between threads, and callbacks access it through a raw pointer"
)]

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;

use super::context::Sandbox;
use crate::common::error::CallError;
use crate::common::yielding::yield_to_other_tasks;
use crate::sql::error::StorageResult;

const TIME_SLICE: Duration = Duration::from_millis(1);

/// SQLite allocates as it recurses, and the allocator fails beyond this stack usage. SQLite's own depth
/// limits for views, triggers and expressions do not bound the stack, because they multiply.
pub const MAX_STACK_USAGE_BYTES: usize = 2 << 20;

/// This reserves only address space. The margin is for recursion that does not allocate.
const STACK_BYTES: usize = 8 * MAX_STACK_USAGE_BYTES;

/// The future that a suspended coroutine is waiting for.
type PendingWait = BoxFuture<'static, ()>;

/// The pointers refer to the first frame of the side stack.
#[derive(Clone, Copy)]
struct StackContext {
    sandbox: *const Sandbox,
    yielder: *const Yielder<(), PendingWait>,
    stack_top: usize,
    /// Set by the first check of the time slice, so that a short statement never reads the clock.
    slice_started_at: Option<Instant>,
}

thread_local! {
    /// `Some` only while the thread is executing on a side stack.
    static CURRENT_CONTEXT: Cell<Option<StackContext>> = const { Cell::new(None) };
    static CACHED_STACK: Cell<Option<DefaultStack>> = const { Cell::new(None) };
}

/// Never inlined, or the compiler could reuse one thread's address of the variable after a suspension.
#[inline(never)]
fn get_current_context() -> Option<StackContext> {
    CURRENT_CONTEXT.get()
}

/// Never inlined, for the same reason as [`get_current_context`].
#[inline(never)]
fn set_current_context(context: Option<StackContext>) {
    CURRENT_CONTEXT.set(context);
}

/// Clears `CURRENT_CONTEXT` when it is dropped, also if a panic unwinds out of the side stack.
struct ContextGuard;

impl Drop for ContextGuard {
    fn drop(&mut self) {
        set_current_context(None);
    }
}

struct SideStackTask<T> {
    /// `None` only during `drop`.
    coroutine: Option<Coroutine<(), PendingWait, T>>,
}

// SAFETY: only `run_on_side_stack` creates a task, and its caller guarantees that the suspended frames
// can change threads. SQLite's own frames can, since its connections have no mutex. Each `PendingWait`
// is polled outside the side stack.
unsafe impl<T: Send> Send for SideStackTask<T> {}

impl<T: 'static> SideStackTask<T> {
    fn resume(&mut self) -> CoroutineResult<PendingWait, T> {
        let coroutine = self
            .coroutine
            .as_mut()
            .expect("a task has its coroutine until it is dropped");
        let _guard = ContextGuard;
        coroutine.resume(())
    }
}

impl<T> Drop for SideStackTask<T> {
    /// SQLite's frames cannot be unwound, so each wait fails until they have returned.
    fn drop(&mut self) {
        let Some(mut coroutine) = self.coroutine.take() else {
            return;
        };
        while !coroutine.done() {
            let _guard = ContextGuard;
            coroutine.resume(());
        }
        CACHED_STACK.set(Some(coroutine.into_stack()));
    }
}

/// Runs `work` on a side stack, with `sandbox` as the current sandbox. Fails if no stack can be allocated.
///
/// # Safety
/// Any call into SQLite may suspend `work` and resume it on another thread, and the `Send` bound covers
/// only its captures. Across such a call, `work` must not hold a value that is bound to its thread: a
/// lock guard, a reference to a thread-local variable, or a value that is not `Send` and shares state
/// with anything outside the side stack.
pub async unsafe fn run_on_side_stack<T: Send + 'static>(
    sandbox: Arc<Sandbox>,
    work: impl FnOnce() -> T + Send + 'static,
) -> StorageResult<T> {
    let mut task = {
        let stack = match CACHED_STACK.take() {
            Some(stack) => stack,
            None => DefaultStack::new(STACK_BYTES)?,
        };
        let coroutine = Coroutine::with_stack(stack, move |yielder, ()| {
            set_current_context(Some(StackContext {
                sandbox: &*sandbox,
                yielder,
                stack_top: get_stack_pointer(),
                slice_started_at: None,
            }));
            let _guard = ContextGuard;
            work()
        });
        SideStackTask {
            coroutine: Some(coroutine),
        }
    };
    loop {
        match task.resume() {
            CoroutineResult::Yield(pending_wait) => pending_wait.await,
            CoroutineResult::Return(output) => return Ok(output),
        }
    }
}

/// Calls `operation` with the sandbox whose SQL this thread is running. Returns `None` outside a sandbox.
pub fn with_current_sandbox<T>(operation: impl FnOnce(&Sandbox) -> T) -> Option<T> {
    let context = get_current_context()?;
    // SAFETY: the context is set only on the side stack, whose first frame owns the sandbox.
    Some(operation(unsafe { &*context.sandbox }))
}

/// Suspends the side stack until `future` completes. Fails if [`run_on_side_stack`] has been cancelled.
pub fn wait_for_future<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> StorageResult<T> {
    let (sender, mut receiver) = oneshot::channel();
    if let Some(context) = get_current_context() {
        // SAFETY: the context is set only on the side stack that the yielder belongs to.
        let yielder = unsafe { &*context.yielder };
        yielder.suspend(future.map(|output| _ = sender.send(output)).boxed());
        set_current_context(Some(StackContext {
            slice_started_at: None,
            ..context
        }));
    }
    match receiver.try_recv() {
        Ok(Some(output)) => Ok(output),
        Ok(None) | Err(oneshot::Canceled) => Err(CallError::interrupted().into()),
    }
}

/// Yields to other tasks if the statement has used its time slice. Returns false after a fault or
/// a cancellation, when the statement must stop.
pub fn yield_if_due() -> bool {
    let Some(context) = get_current_context() else {
        return true;
    };
    let check_time_slice = || {
        match context.slice_started_at {
            None => set_current_context(Some(StackContext {
                slice_started_at: Some(Instant::now()),
                ..context
            })),
            Some(started_at) if started_at.elapsed() >= TIME_SLICE => {
                wait_for_future(yield_to_other_tasks())?;
            }
            Some(_) => {}
        }
        Ok(())
    };
    with_current_sandbox(|sandbox| sandbox.run_callback(check_time_slice))
        .flatten()
        .is_some()
}

/// Returns 0 outside a side stack.
pub fn get_stack_usage_bytes() -> usize {
    get_current_context().map_or(0, |context| {
        context.stack_top.saturating_sub(get_stack_pointer())
    })
}

fn get_stack_pointer() -> usize {
    let marker = 0u8;
    ptr::from_ref(std::hint::black_box(&marker)).addr()
}
