//! Saves a SQLite file atomically.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use hyper::body::Body as _;

use super::admin_request::AdminRequest;
use super::client::Client;
use super::progress;
use crate::common::limits::SizeLimit;
use crate::common::temporary::PendingFile;
use crate::server::save_body;

pub const WAL_SUFFIX: &str = "-wal";
const JOURNAL_SUFFIX: &str = "-journal";

/// A file that appears at `path` only once it is complete and durable.
pub struct Download<'a> {
    path: &'a Path,
    overwrite: bool,
    pending_file: PendingFile,
}

impl<'a> Download<'a> {
    pub fn new(path: &'a Path, overwrite: bool) -> Result<Self> {
        ensure!(
            path != "-",
            "a SQLite file cannot be written to standard output; pass a file name"
        );
        ensure!(
            overwrite || !path.exists(),
            "{} exists; replace it with --overwrite",
            path.display()
        );
        // SQLite would apply the old database's journal to the new database.
        for suffix in [WAL_SUFFIX, JOURNAL_SUFFIX] {
            let journal_path = append_suffix(path, suffix);
            ensure!(
                !journal_path.exists(),
                "the journal {} exists; close its database, or remove the journal",
                journal_path.display()
            );
        }
        let absolute_path = std::path::absolute(path)?;
        let directory = absolute_path
            .parent()
            .with_context(|| describe_write_error(path))?;
        let pending_file =
            PendingFile::create_in(directory).with_context(|| describe_write_error(path))?;
        Ok(Self {
            path,
            overwrite,
            pending_file,
        })
    }

    pub fn copy_from(self, source_path: &Path) -> Result<()> {
        let path = self.path;
        File::open(source_path)
            .and_then(|mut source| io::copy(&mut source, &mut self.pending_file.as_file()))
            .with_context(|| describe_write_error(path))?;
        self.persist()
    }

    /// Sends `request`, and saves the body of its response.
    pub async fn save_response(self, client: &Client, request: AdminRequest) -> Result<()> {
        let spinner = progress::start_spinner("Copying");
        let mut body = client.request_stream(request).await?;
        drop(spinner);
        let progress_bar = progress::start_byte_progress_bar("Saving", body.size_hint().lower());
        let file = tokio::fs::File::from_std(self.pending_file.as_file().try_clone()?);
        let writer = progress_bar.wrap_async_write(file);
        let no_size_limit = SizeLimit::new("a file", ByteSize(u64::MAX));
        save_body(&mut body, writer, no_size_limit, Duration::MAX)
            .await
            .with_context(|| describe_write_error(self.path))?;
        self.persist()
    }

    fn persist(self) -> Result<()> {
        self.pending_file
            .persist(self.path, self.overwrite)
            .with_context(|| describe_write_error(self.path))?;
        Ok(())
    }
}

pub fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut suffixed_path = path.as_os_str().to_owned();
    suffixed_path.push(suffix);
    suffixed_path.into()
}

fn describe_write_error(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
