use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use futures::future::{Either, select};

use crate::runtime::host::tasks;
use crate::runtime::io::PendingIo;
use crate::{Error, ErrorKind, Result};

/// Waits for `delay` while other events run. The timer starts at this call, not at the first poll.
///
/// A pending sleep prevents hibernation and does not survive a restart. For long delays, use the
/// [alarm](crate::alarm).
pub fn sleep(delay: Duration) -> Sleep {
    let nanoseconds = delay.as_nanos().try_into().unwrap_or(u64::MAX);
    Sleep(PendingIo::start(|section| {
        tasks::start_timer(nanoseconds, section)
    }))
}

/// The future returned by [`sleep`]. Dropping it cancels the timer.
#[must_use = "a sleep is cancelled unless it is awaited"]
pub struct Sleep(PendingIo);

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_unpin(cx).map(drop)
    }
}

/// Awaits `future`, or drops it and returns [`ErrorKind::TimedOut`] once `duration` has elapsed.
/// A call that timed out may still run.
pub async fn timeout<T>(duration: Duration, future: impl Future<Output = T>) -> Result<T> {
    match select(pin!(future), sleep(duration)).await {
        Either::Left((output, _)) => Ok(output),
        Either::Right(_) => Err(Error::with_kind(
            ErrorKind::TimedOut,
            format!("timed out after {duration:?}"),
        )),
    }
}

pub(crate) fn from_unix_millis(unix_millis: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(unix_millis)
}

/// Rounds up. Returns 0 if `time` precedes the Unix epoch.
pub(crate) fn to_unix_millis(time: SystemTime) -> u64 {
    round_up_to_millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// Rounding up guarantees that alarms and schedules never fire early.
pub(crate) fn round_up_to_millis(duration: Duration) -> u64 {
    const NANOS_PER_MILLI: u128 = 1_000_000;
    let millis = duration.as_nanos().div_ceil(NANOS_PER_MILLI);
    millis.try_into().unwrap_or(u64::MAX)
}
