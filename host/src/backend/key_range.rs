//! The bounds and direction of a scan.

use std::ops::Bound;

/// A byte that sorts after every byte of UTF-8 text.
const MAX_BYTE: u8 = 0xFF;

/// The keys from `start`, inclusive, to `end`, exclusive.
#[derive(Clone, Debug, Default)]
pub struct KeyRange {
    pub start: Vec<u8>,
    pub end: Vec<u8>,
    /// Whether the scan is in descending order.
    pub is_reversed: bool,
}

impl KeyRange {
    /// Returns the range of all keys that start with `prefix`.
    pub fn with_prefix(prefix: &[u8]) -> Self {
        Self {
            start: prefix.to_vec(),
            end: [prefix, &[MAX_BYTE]].concat(),
            is_reversed: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && key < &self.end[..]
    }

    pub fn as_bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (Bound::Included(&self.start), Bound::Excluded(&self.end))
    }

    /// Narrows the range to the keys that follow `key` in the direction of the scan.
    pub fn advance_past(&mut self, key: &[u8]) {
        if self.is_reversed {
            key.clone_into(&mut self.end);
        } else {
            key.clone_into(&mut self.start);
            self.start.push(0);
        }
    }
}

/// Returns the least byte string that sorts after `name`.
pub fn compute_successor(name: &str) -> Vec<u8> {
    [name.as_bytes(), &[0]].concat()
}
