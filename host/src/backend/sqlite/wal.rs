//! Detects corruption in the write-ahead log. SQLite treats an invalid frame as the end of an incomplete
//! commit, and would silently drop every later commit.
//!
//! The layout is in <https://sqlite.org/fileformat.html#the_write_ahead_log>.

use std::fs::File;
use std::io::{BufReader, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

const HEADER_BYTES: usize = 32;
/// The lowest bit of this byte of the magic number is set if the checksums use big-endian words.
const HEADER_ENDIANNESS_OFFSET: usize = 3;
const HEADER_SALT: Range<usize> = 16..24;
const HEADER_CHECKSUM: Range<usize> = 24..32;

const FRAME_HEADER_BYTES: usize = 24;
const FRAME_PAGE_BYTES: usize = 4096;
/// The database's size after the commit. It is zero except in the last frame of a commit.
const FRAME_COMMIT_SIZE: Range<usize> = 4..8;
const FRAME_SALT: Range<usize> = 8..16;
const FRAME_CHECKSUM: Range<usize> = 16..24;

const READ_BUFFER_BYTES: usize = 1 << 20;

/// A salt or a checksum.
type WordPair = [u32; 2];

pub fn get_wal_path(data_file: &Path) -> PathBuf {
    data_file.with_extension("db-wal")
}

/// Fails if the log of `data_file` has an invalid frame, then a complete commit, and then another valid
/// frame. A crash cannot cause that, since no commit starts before the previous commit is synced.
///
/// No process may be writing to `data_file`.
pub fn check_frames(data_file: &Path) -> Result<()> {
    let mut log = match File::open(get_wal_path(data_file)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        file => BufReader::with_capacity(READ_BUFFER_BYTES, file?),
    };
    let mut header = [0; HEADER_BYTES];
    if log.read_exact(&mut header).is_err() {
        return Ok(());
    }
    let is_big_endian = header[HEADER_ENDIANNESS_OFFSET] & 1 == 1;
    let mut stored_checksum = read_word_pair(&header[HEADER_CHECKSUM]);
    let header_checksum = update_checksum([0, 0], &header[..HEADER_CHECKSUM.start], is_big_endian);
    let is_header_valid = header_checksum == stored_checksum;

    // If the header is invalid, the first frame supplies the salt.
    let mut log_salt = is_header_valid.then(|| read_word_pair(&header[HEADER_SALT]));
    let mut has_invalid_prefix = !is_header_valid;
    let mut follows_unreachable_commit = false;
    let mut frame = [0; FRAME_HEADER_BYTES + FRAME_PAGE_BYTES];
    while log.read_exact(&mut frame).is_ok() {
        let frame_salt = read_word_pair(&frame[FRAME_SALT]);
        let is_salt_current = *log_salt.get_or_insert(frame_salt) == frame_salt;
        let checksum = update_checksum(stored_checksum, &frame[..FRAME_SALT.start], is_big_endian);
        let checksum = update_checksum(checksum, &frame[FRAME_HEADER_BYTES..], is_big_endian);
        stored_checksum = read_word_pair(&frame[FRAME_CHECKSUM]);
        let is_valid = is_salt_current && checksum == stored_checksum;
        ensure!(
            !(is_valid && follows_unreachable_commit),
            "the write-ahead log is corrupt, and its later commits would be lost; restore a backup"
        );
        has_invalid_prefix |= !is_valid;
        let is_commit_frame = frame[FRAME_COMMIT_SIZE] != [0; 4];
        follows_unreachable_commit = has_invalid_prefix && is_valid && is_commit_frame;
    }
    Ok(())
}

fn read_word_pair(bytes: &[u8]) -> WordPair {
    let (words, _) = bytes.as_chunks();
    [u32::from_be_bytes(words[0]), u32::from_be_bytes(words[1])]
}

/// Continues SQLite's cumulative `checksum` over `bytes`, whose length is a multiple of 8.
fn update_checksum(mut checksum: WordPair, bytes: &[u8], is_big_endian: bool) -> WordPair {
    let (words, _) = bytes.as_chunks();
    for word in words {
        let word = if is_big_endian {
            u32::from_be_bytes(*word)
        } else {
            u32::from_le_bytes(*word)
        };
        let [first_sum, second_sum] = checksum;
        checksum = [
            second_sum,
            first_sum.wrapping_add(word).wrapping_add(second_sum),
        ];
    }
    checksum
}
