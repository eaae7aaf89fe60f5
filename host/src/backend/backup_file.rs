//! A backup is the data file followed by a trailer: a magic string, and the BLAKE3 hash of the data file.
//!
//! SQLite ignores the trailer. Its own integrity checks would not detect a changed byte in a value.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};

const MAGIC: &[u8; 32] = b"\nthe end of a Dormouse backup 1\n";
const TRAILER_BYTES: usize = MAGIC.len() + blake3::OUT_LEN;
const COPY_BUFFER_BYTES: usize = 1 << 20;

/// Appends the trailer to the copy of a data file at `path`.
pub fn append_trailer(path: &Path) -> Result<()> {
    let mut file = File::options().read(true).append(true).open(path)?;
    let hash = blake3::Hasher::new().update_reader(&mut file)?.finalize();
    Ok(file.write_all(&[&MAGIC[..], hash.as_bytes()].concat())?)
}

/// Copies the data file in `backup` to `output`. Fails if the trailer is missing or its hash differs.
pub fn extract_data_file(backup: &File, mut output: impl Write) -> Result<()> {
    let file_length = backup.metadata()?.len();
    let data_length = file_length.saturating_sub(TRAILER_BYTES as u64);
    let mut trailer = [0; TRAILER_BYTES];
    let has_trailer =
        backup.read_exact_at(&mut trailer, data_length).is_ok() && trailer.starts_with(MAGIC);
    ensure!(
        has_trailer,
        "the file is not a Dormouse backup, or is truncated"
    );

    let mut data = backup.take(data_length);
    let mut hasher = blake3::Hasher::new();
    let mut buffer = vec![0; COPY_BUFFER_BYTES];
    while let byte_count @ 1.. = data.read(&mut buffer)? {
        hasher.update(&buffer[..byte_count]);
        output.write_all(&buffer[..byte_count])?;
    }
    ensure!(
        hasher.finalize() == trailer[MAGIC.len()..],
        "the backup is corrupt: its checksum does not match"
    );
    Ok(output.flush()?)
}
