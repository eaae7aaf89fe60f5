//! A journal or temporary file: a memory buffer while it is small, and then an unlinked file.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::{mem, thread};

use tempfile::SpooledTempFile;

const MAX_IN_MEMORY_BYTES: usize = 256 << 10;

/// Closing a file frees its page cache, which for a larger file would block other objects on the thread.
const MAX_INLINE_CLOSE_BYTES: u64 = 8 << 20;

pub struct ScratchFile {
    file: SpooledTempFile,
    length: u64,
}

impl ScratchFile {
    pub fn new(directory: &Path) -> Self {
        Self {
            file: SpooledTempFile::new_in(MAX_IN_MEMORY_BYTES, directory),
            length: 0,
        }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Returns the number of bytes read, which is less than `buffer.len()` at the end of the file.
    pub fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let read_length = self.length.saturating_sub(offset).min(buffer.len() as u64) as usize;
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.read_exact(&mut buffer[..read_length])?;
        Ok(read_length)
    }

    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(offset))?;
        self.length = self.length.max(offset + bytes.len() as u64);
        self.file.write_all(bytes)
    }

    /// A `length` of 0 releases the buffer or the file descriptor.
    pub fn truncate(&mut self, length: u64, directory: &Path) -> io::Result<()> {
        if length == 0 {
            *self = Self::new(directory);
        }
        self.length = self.length.min(length);
        self.file.set_len(self.length)
    }
}

impl Drop for ScratchFile {
    fn drop(&mut self) {
        if self.length > MAX_INLINE_CLOSE_BYTES {
            let file = mem::replace(&mut self.file, SpooledTempFile::new(0));
            // If the thread cannot start, dropping the closure closes the file here.
            _ = thread::Builder::new().spawn(move || drop(file));
        }
    }
}
