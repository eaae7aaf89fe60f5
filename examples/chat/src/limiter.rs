use std::time::{Duration, Instant};

use dormouse_sdk::object::Caller;
use dormouse_sdk::{Result, call, class};

const BURST_SIZE: u32 = 10;
const REFILL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct RateLimiter {
    /// The time at which every consumed token will have been refilled.
    bucket_full_at: Option<Instant>,
}

/// A token bucket for one IP address's messages in all rooms. Its state is not persisted, because
/// the bucket refills completely before the object hibernates.
#[class]
impl RateLimiter {
    /// Consumes one token and returns `true`, or returns `false` if the bucket is empty.
    pub fn allow(&mut self) -> bool {
        let now = Instant::now();
        let bucket_full_at =
            self.bucket_full_at.map_or(now, |time| time.max(now)) + REFILL_INTERVAL;
        let is_allowed = bucket_full_at <= now + BURST_SIZE * REFILL_INTERVAL;
        if is_allowed {
            self.bucket_full_at = Some(bucket_full_at);
        }
        is_allowed
    }
}

/// Returns whether the rate limiter for the IP address of `caller` allows one more message.
pub async fn check_rate_limit(caller: &Caller) -> Result<bool> {
    let limiter_name = caller
        .address()
        .map(|address| address.to_string())
        .unwrap_or_default();
    call::<RateLimiter>(limiter_name).allow().await
}
