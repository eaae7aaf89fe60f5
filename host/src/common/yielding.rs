//! Cooperative yielding for CPU-bound tasks.

use futures::StreamExt;
use futures::stream::FuturesUnordered;

/// Completes after the runtime has polled its other tasks, sockets and timers.
///
/// `tokio::task::yield_now` completes whenever its task is woken, so each call to a busy object
/// would give that object another time slice ahead of other tasks. `FuturesUnordered` polls a future
/// only after that future's own waker has fired.
pub async fn yield_to_other_tasks() {
    FuturesUnordered::from_iter([tokio::task::yield_now()])
        .next()
        .await;
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_spurious_poll_does_not_complete_the_yield() {
        let mut yield_future = std::pin::pin!(super::yield_to_other_tasks());
        for _ in 0..3 {
            assert!(futures::poll!(&mut yield_future).is_pending());
        }
        yield_future.await;
    }
}
