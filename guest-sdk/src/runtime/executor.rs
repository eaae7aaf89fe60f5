//! The executor of async methods. A turn ends when every task has finished or is pending.

use std::cell::{OnceCell, RefCell};

use futures::executor::{LocalPool, LocalSpawner};
use futures::task::LocalSpawnExt;

struct Executor {
    pool: RefCell<LocalPool>,
    spawner: LocalSpawner,
}

thread_local! {
    /// Initialized by the first `spawn`, so a class with only synchronous methods never allocates
    /// it.
    static EXECUTOR: OnceCell<Executor> = const { OnceCell::new() };
}

/// Runs `task` in the background. It starts in the current turn and continues after the method
/// replies.
///
/// A task that awaits a call, a request or a sleep prevents hibernation. A reset or restart cancels
/// the task, so persist any work that must complete.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    let caller = crate::object::caller();
    let mut task = Box::pin(task);
    let task = std::future::poll_fn(move |cx| caller.run_in_scope(|| task.as_mut().poll(cx)));
    EXECUTOR.with(|executor| {
        let executor = executor.get_or_init(|| {
            let pool = LocalPool::new();
            Executor {
                spawner: pool.spawner(),
                pool: RefCell::new(pool),
            }
        });
        executor
            .spawner
            .spawn_local(task)
            .expect("the pool is never dropped");
    });
}

pub fn run_until_stalled() {
    EXECUTOR.with(|executor| {
        if let Some(executor) = executor.get() {
            executor.pool.borrow_mut().run_until_stalled();
        }
    });
    crate::storage::invalidate_list_batches();
}
