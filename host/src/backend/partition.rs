//! Assigns each object to one of a cluster's partitions.

use crate::common::ids::ClassId;

pub const PARTITION_COUNT: usize = 256;

/// Returns the first byte of the BLAKE3 hash of `class` and `name`. Nodes of different releases have to
/// compute the same result.
pub fn compute_partition(class: ClassId, name: &str) -> usize {
    let hash = blake3::Hasher::new()
        .update(&class.0.to_le_bytes())
        .update(name.as_bytes())
        .finalize();
    hash.as_bytes()[0].into()
}
