//! Decides when to ping an idle WebSocket, and when its peer has timed out.

use std::time::Duration;

use crate::common::clock::MonotonicTime;

const PONG_TIMEOUT: Duration = Duration::from_secs(30);

pub struct KeepAlive {
    /// `None` disables pings.
    ping_interval: Option<Duration>,
    state: KeepAliveState,
}

#[derive(Clone, Copy)]
enum KeepAliveState {
    Idle { last_activity_time: MonotonicTime },
    AwaitingPong { ping_time: MonotonicTime },
}

pub enum KeepAliveAction {
    SendPing,
    Disconnect,
}

impl KeepAlive {
    pub fn new(ping_interval: Option<Duration>, now: MonotonicTime) -> Self {
        Self {
            ping_interval,
            state: KeepAliveState::Idle {
                last_activity_time: now,
            },
        }
    }

    /// Any activity of the peer counts as a pong.
    pub fn record_activity(&mut self, now: MonotonicTime) {
        self.state = KeepAliveState::Idle {
            last_activity_time: now,
        };
    }

    /// Returns the time at which [`Self::take_due_action`] next has an action.
    pub fn get_deadline(&self) -> MonotonicTime {
        match self.state {
            KeepAliveState::Idle { last_activity_time } => {
                self.ping_interval.map_or(MonotonicTime::NEVER, |interval| {
                    last_activity_time + interval
                })
            }
            KeepAliveState::AwaitingPong { ping_time } => ping_time + PONG_TIMEOUT,
        }
    }

    pub fn take_due_action(&mut self, now: MonotonicTime) -> Option<KeepAliveAction> {
        if now < self.get_deadline() {
            return None;
        }
        match self.state {
            KeepAliveState::Idle { .. } => {
                self.state = KeepAliveState::AwaitingPong { ping_time: now };
                Some(KeepAliveAction::SendPing)
            }
            KeepAliveState::AwaitingPong { .. } => Some(KeepAliveAction::Disconnect),
        }
    }
}
