//! A timer for a deadline that is postponed often.

use futures::future::BoxFuture;

use super::source::Clock;
use super::time::MonotonicTime;

/// A timer that is not rearmed when its deadline is postponed, as an object's idle deadline is by
/// every call.
#[derive(Default)]
pub struct LazyTimer(Option<ArmedTimer>);

struct ArmedTimer {
    deadline: MonotonicTime,
    sleep: BoxFuture<'static, ()>,
}

impl LazyTimer {
    /// Completes at `deadline`, or at the earlier deadline of a previous call that was cancelled.
    /// The caller must therefore check the time afterwards.
    pub async fn sleep_until(&mut self, clock: &Clock, deadline: MonotonicTime) {
        let timer = match &mut self.0 {
            Some(timer) if timer.deadline <= deadline => timer,
            slot => slot.insert(ArmedTimer {
                deadline,
                sleep: clock.sleep_until(deadline),
            }),
        };
        timer.sleep.as_mut().await;
        self.0 = None;
    }
}
