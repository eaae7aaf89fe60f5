use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::runtime::host::tasks::{self, SectionId};

thread_local! {
    /// The section whose body is being polled, or 0 outside any section.
    static CURRENT_SECTION: Cell<SectionId> = const { Cell::new(0) };
    /// Ordered from outermost to innermost. Section IDs increase in that order.
    static OPEN_SECTIONS: RefCell<Vec<SectionId>> = const { RefCell::new(Vec::new()) };
    /// The tasks that are waiting to enter a section.
    static BLOCKED_TASKS: RefCell<Vec<Waker>> = const { RefCell::new(Vec::new()) };
}

/// Runs `body` in an exclusive section. Until `body` returns, the object receives only the
/// completions of I/O that `body` started.
///
/// ```
/// # use std::time::Duration;
/// # use dormouse_sdk::{Result, exclusive, sleep, storage};
/// async fn slow_increment() -> Result<()> {
///     exclusive(async || {
///         let count: u64 = storage::get("count")?.unwrap_or(0);
///         sleep(Duration::from_millis(20)).await;
///         storage::put("count", &(count + 1))
///     })
///     .await
/// }
/// ```
///
/// Sections can nest, and concurrent sections run sequentially. A section that exceeds the class's
/// `exclusive` time limit resets the object. Awaiting I/O that started before the section always
/// exceeds that limit.
pub async fn exclusive<T>(body: impl AsyncFnOnce() -> T) -> T {
    let guard = poll_fn(SectionGuard::poll_enter).await;
    let mut body = pin!(async { body().await });
    poll_fn(|cx| {
        let outer_section = CURRENT_SECTION.replace(guard.0);
        let poll = body.as_mut().poll(cx);
        CURRENT_SECTION.set(outer_section);
        poll
    })
    .await
}

/// Returns the section that owns newly started I/O.
pub(crate) fn get_current_section() -> SectionId {
    CURRENT_SECTION.get()
}

/// Leaves the section on drop, including when the future of [`exclusive`] is cancelled.
struct SectionGuard(SectionId);

impl SectionGuard {
    /// Enters a new section once every open section encloses the calling task.
    fn poll_enter(cx: &mut Context<'_>) -> Poll<Self> {
        let innermost_section = OPEN_SECTIONS.with_borrow(|sections| sections.last().copied());
        if innermost_section.is_some_and(|id| id > get_current_section()) {
            BLOCKED_TASKS.with_borrow_mut(|wakers| wakers.push(cx.waker().clone()));
            return Poll::Pending;
        }
        let id = tasks::enter_exclusive();
        OPEN_SECTIONS.with_borrow_mut(|sections| sections.push(id));
        Poll::Ready(Self(id))
    }
}

impl Drop for SectionGuard {
    fn drop(&mut self) {
        tasks::leave_exclusive(self.0);
        OPEN_SECTIONS.with_borrow_mut(|sections| sections.retain(|&id| id != self.0));
        for waker in BLOCKED_TASKS.take() {
            waker.wake();
        }
    }
}
