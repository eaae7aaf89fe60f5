//! WebSocket close codes and reasons.

/// A control frame has at most 125 bytes of payload, of which the close code takes two.
const MAX_REASON_BYTES: usize = 123;

/// The status with which either side closed a socket.
#[derive(Clone)]
pub struct CloseStatus {
    pub code: u16,
    pub reason: String,
}

impl CloseStatus {
    pub const GOING_AWAY: u16 = 1001;
    pub const PROTOCOL_ERROR: u16 = 1002;
    pub const NO_STATUS_RECEIVED: u16 = 1005;
    pub const ABNORMAL_CLOSURE: u16 = 1006;
    pub const INVALID_PAYLOAD: u16 = 1007;
    pub const POLICY_VIOLATION: u16 = 1008;
    pub const MESSAGE_TOO_BIG: u16 = 1009;
    pub const INTERNAL_ERROR: u16 = 1011;
    pub const SERVICE_RESTART: u16 = 1012;
    pub const TRY_AGAIN_LATER: u16 = 1013;
    pub const BAD_GATEWAY: u16 = 1014;

    pub fn token_revoked() -> Self {
        Self::new(Self::POLICY_VIOLATION, "the token no longer verifies")
    }

    pub fn object_moved() -> Self {
        Self::new(
            Self::SERVICE_RESTART,
            "the object has moved to another node",
        )
    }

    pub fn object_reset() -> Self {
        Self::new(Self::INTERNAL_ERROR, "the object was reset")
    }

    /// Truncates `reason` to fit in a close frame.
    pub fn new(code: u16, reason: &str) -> Self {
        Self {
            code,
            reason: reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into(),
        }
    }
}
