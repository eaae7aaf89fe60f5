//! Content-addressed files of deployments.

use bytes::Bytes;

/// A component or a static file, which is stored once under its hash.
#[derive(Clone, Debug)]
pub struct Content {
    pub hash: blake3::Hash,
    pub bytes: Bytes,
}

impl Content {
    pub fn new(bytes: Bytes) -> Self {
        Self {
            hash: blake3::hash(&bytes),
            bytes,
        }
    }
}
