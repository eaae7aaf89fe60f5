//! Temporary files and directories that do not accumulate when their process is killed.
//!
//! Each entry has a common name prefix, and is locked while it is in use. The lock is released when
//! the process exits, so the next process that uses the parent directory removes the unlocked entries.

use std::fs::{self, DirEntry, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{Builder, TempDir, TempPath};

const NAME_PREFIX: &str = ".dormouse-tmp-";

/// The lock file inside a temporary directory. NFS can lock only a file that is open for writing.
const LOCK_FILE: &str = "lock";

const OWNER_ONLY_MODE: u32 = 0o700;

/// A directory that only its owner can read. It is removed on drop.
pub struct TemporaryDirectory {
    directory: TempDir,
    _lock: File,
}

/// A file that appears under its final path only once it is complete and durable.
pub struct PendingFile {
    file: File,
    parent: PathBuf,
    /// `None` for an anonymous `O_TMPFILE` file, which a crash cannot leave behind.
    temporary_path: Option<TempPath>,
}

impl TemporaryDirectory {
    pub fn create_in(parent: &Path) -> io::Result<Self> {
        remove_abandoned(parent);
        loop {
            let directory = Builder::new()
                .prefix(NAME_PREFIX)
                .permissions(fs::Permissions::from_mode(OWNER_ONLY_MODE))
                .tempdir_in(parent)?;
            match acquire_lock(&directory.path().join(LOCK_FILE)) {
                Ok(lock) => {
                    return Ok(Self {
                        directory,
                        _lock: lock,
                    });
                }
                // Another process removed the directory as abandoned before it was locked.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

impl PendingFile {
    /// Creates a file in `parent` that only its owner can read.
    pub fn create_in(parent: &Path) -> io::Result<Self> {
        remove_abandoned(parent);
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let (file, temporary_path) = match rustix::fs::open(parent, flags, Mode::RUSR | Mode::WUSR)
        {
            Ok(descriptor) => (File::from(descriptor), None),
            // NFS and FAT do not support `O_TMPFILE`.
            Err(rustix::io::Errno::OPNOTSUPP) => {
                let (file, path) = Builder::new()
                    .prefix(NAME_PREFIX)
                    .tempfile_in(parent)?
                    .into_parts();
                (file, Some(path))
            }
            Err(error) => return Err(error.into()),
        };
        file.lock()?;
        Ok(Self {
            file,
            parent: parent.into(),
            temporary_path,
        })
    }

    pub fn as_file(&self) -> &File {
        &self.file
    }

    /// Durably links the file at `path`, which must be in its parent directory. Fails if `path`
    /// exists, unless `overwrite` is set. Returns the file, still locked.
    pub fn persist(self, path: &Path, overwrite: bool) -> io::Result<File> {
        self.file.sync_all()?;
        let create_link = |link_path: &Path| {
            let source = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            Ok(rustix::fs::linkat(
                CWD,
                source,
                CWD,
                link_path,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        };
        match self.temporary_path {
            Some(temporary_path) if overwrite => temporary_path.persist(path)?,
            Some(temporary_path) => temporary_path.persist_noclobber(path)?,
            // A link cannot replace a file, so this goes through a temporary name.
            None if overwrite && path.symlink_metadata().is_ok() => {
                Builder::new()
                    .prefix(NAME_PREFIX)
                    .make_in(&self.parent, create_link)?
                    .persist(path)?;
            }
            None => create_link(path)?,
        }
        sync_directory(&self.parent)?;
        Ok(self.file)
    }
}

pub fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Removes this user's temporary entries of `parent` that no process has locked.
pub fn remove_abandoned(parent: &Path) {
    let Ok(entries) = fs::read_dir(parent) else {
        return;
    };
    for entry in entries.flatten() {
        if entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(NAME_PREFIX.as_bytes())
        {
            // Cleanup is best effort.
            _ = remove_unless_locked(&entry);
        }
    }
}

fn remove_unless_locked(entry: &DirEntry) -> io::Result<()> {
    let path = entry.path();
    let metadata = entry.metadata()?;
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    if metadata.is_dir() {
        let lock = open_lock_file(&path.join(LOCK_FILE))?;
        lock.try_lock()?;
        fs::remove_dir_all(path)
    } else {
        let lock = File::options().write(true).open(&path)?;
        lock.try_lock()?;
        fs::remove_file(path)
    }
}

/// Blocks until the lock is acquired. Fails with `NotFound` if `path` has been removed by then.
fn acquire_lock(path: &Path) -> io::Result<File> {
    let lock = open_lock_file(path)?;
    lock.lock()?;
    path.metadata()?;
    Ok(lock)
}

fn open_lock_file(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_abandoned_entries_are_removed() {
        let parent = tempfile::tempdir().unwrap();
        let locked_directory = TemporaryDirectory::create_in(parent.path()).unwrap();
        fs::create_dir(parent.path().join(format!("{NAME_PREFIX}directory"))).unwrap();
        fs::write(parent.path().join(format!("{NAME_PREFIX}file")), "").unwrap();
        fs::write(parent.path().join("other"), "").unwrap();
        remove_abandoned(parent.path());
        assert!(locked_directory.path().exists() && parent.path().join("other").exists());
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 2);
    }
}
