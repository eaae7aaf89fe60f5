//! A page is stored without its longest run of zeros. A small database then uses a fraction of its
//! nominal size, and a full page has no overhead.

use std::ops::Range;

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::{PAGE_BYTES, RESERVED_BYTES};

/// Zeros are omitted in whole blocks, so that a row's size seldom changes and SQLite can overwrite the
/// row in place.
const BLOCK_BYTES: usize = RESERVED_BYTES;

/// Returns the head and the tail of `page`: the bytes before and after its longest run of zeros.
pub fn split_page(page: &[u8]) -> (&[u8], &[u8]) {
    let zero_run = find_longest_zero_run(page);
    (&page[..zero_run.start], &page[zero_run.end..])
}

/// The inverse of [`split_page`].
pub fn join_page(head: &[u8], tail: &[u8]) -> Result<Bytes> {
    let stored_length = head.len() + tail.len();
    ensure!(
        stored_length <= PAGE_BYTES,
        "a stored page has {stored_length} bytes, which exceeds the page size of {PAGE_BYTES}"
    );
    let mut page = Vec::with_capacity(PAGE_BYTES);
    page.extend_from_slice(head);
    page.resize(PAGE_BYTES - tail.len(), 0);
    page.extend_from_slice(tail);
    Ok(page.into())
}

fn find_longest_zero_run(page: &[u8]) -> Range<usize> {
    let mut longest_run = 0..0;
    let mut run_start = 0;
    let (blocks, _) = page.as_chunks::<BLOCK_BYTES>();
    for (index, block) in blocks.iter().enumerate() {
        let block_end = (index + 1) * BLOCK_BYTES;
        if *block != [0; BLOCK_BYTES] {
            run_start = block_end;
        } else if block_end - run_start > longest_run.len() {
            longest_run = run_start..block_end;
        }
    }
    longest_run
}
