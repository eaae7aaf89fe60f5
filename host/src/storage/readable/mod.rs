//! Converts stored CBOR values to JSON and back. A type that JSON lacks is written as an object with one
//! key, which begins with `$`.
//!
//! Both directions work on text and CBOR headers, since a tree of either format would reorder keys
//! and merge values that a guest distinguishes, such as `5` and `5n`, or `null` and `undefined`.

mod depth;
mod from_json;
#[cfg(test)]
mod tests;
mod to_json;

pub use self::from_json::from_json;
pub use self::to_json::to_json;
