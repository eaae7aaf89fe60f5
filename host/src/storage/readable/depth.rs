//! The recursion limit that both directions share, so that every value round-trips.

/// The maximum nesting of arrays, maps and tags. A deeper value is written as `$cbor`.
pub const MAX_DEPTH: u32 = 256;
