//! A host's data directory, and the lock that restricts it to one process at a time.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::common::random;
use crate::common::temporary::{self, PendingFile, TemporaryDirectory, sync_directory};

const DATA_FILE: &str = "dormouse.db";
const LOCK_FILE: &str = "lock";
const HOST_FILE: &str = "host.json";
const SCRATCH_DIRECTORY: &str = "scratch";
const TOKEN_FILE: &str = "token";

/// The data file of a committed restore, until it replaces [`DATA_FILE`].
const RESTORED_FILE: &str = "restored.db";

const SECRETS_DIRECTORY: &str = "secrets";
const OWNER_ONLY_MODE: u32 = 0o700;
const ROOT_TOKEN_BYTES: usize = 32;
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// The number of failed attempts to take the lock after which a notice is printed.
const LOCK_ATTEMPTS_BEFORE_NOTICE: u64 = 100;

#[derive(Clone)]
pub struct DataDirectory(PathBuf);

/// The contents of [`HOST_FILE`], which describes the host that holds the lock.
#[derive(Serialize, Deserialize)]
pub struct RunningHost {
    pid: u32,
    /// `None` while the host is starting or stopping, and for an embedded host.
    pub url: Option<String>,
}

/// Exclusive access to a data directory. The operating system releases it when the process exits.
pub struct DirectoryLock {
    pub directory: DataDirectory,
    /// Kept locked, so that other processes can distinguish it from a stale file left by a crash.
    host_file: parking_lot::Mutex<Option<File>>,
    _lock_file: File,
}

pub enum LockOutcome<T> {
    Locked(DirectoryLock),
    /// A running host holds the lock.
    HeldByHost(T),
}

impl DataDirectory {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns the path of the data file. This is `dormouse.db` unless a restore was interrupted,
    /// and taking the lock completes such a restore.
    pub fn get_data_file_path(&self) -> PathBuf {
        let restored_path = self.0.join(RESTORED_FILE);
        if restored_path.exists() {
            restored_path
        } else {
            self.0.join(DATA_FILE)
        }
    }

    /// Returns the directory for temporary files. The system's temporary directory may be a tmpfs.
    pub fn get_scratch_directory(&self) -> PathBuf {
        self.0.join(SCRATCH_DIRECTORY)
    }

    /// Returns `override_path` if it is set, and otherwise the default secrets directory.
    pub fn get_secrets_directory(&self, override_path: Option<PathBuf>) -> PathBuf {
        override_path.unwrap_or_else(|| self.0.join(SECRETS_DIRECTORY))
    }

    pub fn find_running_host(&self) -> Option<RunningHost> {
        let file = File::open(self.0.join(HOST_FILE)).ok()?;
        let is_locked = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        if !is_locked {
            return None;
        }
        serde_json::from_reader(io::BufReader::new(file)).ok()
    }

    /// Waits until the lock is acquired, or until `accept_host` returns `Some` for the running host.
    pub async fn lock_or_find_host<T>(
        &self,
        accept_host: impl Fn(RunningHost) -> Option<T>,
    ) -> Result<LockOutcome<T>> {
        let lock_file = self
            .open_lock_file()
            .with_context(|| self.describe_write_failure())?;
        for attempt_count in 0u64.. {
            match lock_file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => {
                    return Err(error).context(self.describe_write_failure());
                }
            }
            if let Some(host) = self.find_running_host().and_then(&accept_host) {
                return Ok(LockOutcome::HeldByHost(host));
            }
            if attempt_count == LOCK_ATTEMPTS_BEFORE_NOTICE {
                eprintln!(
                    "Waiting for another process to finish with {}",
                    self.0.display()
                );
            }
            tokio::time::sleep(LOCK_RETRY_INTERVAL).await;
        }
        let lock = DirectoryLock {
            directory: self.clone(),
            host_file: None.into(),
            _lock_file: lock_file,
        };
        lock.recover_from_crash()
            .with_context(|| self.describe_write_failure())?;
        Ok(LockOutcome::Locked(lock))
    }

    /// Acquires the lock for a new host. Waits if a command holds it, and fails if a host does.
    pub async fn lock_for_host(&self) -> Result<DirectoryLock> {
        match self.lock_or_find_host(Some).await? {
            LockOutcome::Locked(lock) => {
                lock.publish_host_info(None)?;
                Ok(lock)
            }
            LockOutcome::HeldByHost(RunningHost { pid, url }) => bail!(
                "the data directory {} is in use by another Dormouse host (process {pid}{})",
                self.0.display(),
                url.map(|url| format!(", at {url}")).unwrap_or_default()
            ),
        }
    }

    /// Returns the root token, or `None` if none has been generated.
    pub fn read_root_token(&self) -> Result<Option<String>> {
        let path = self.0.join(TOKEN_FILE);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
            Ok(token) => Ok(Some(token)),
        }
    }

    /// Creates the directory if it is missing.
    fn open_lock_file(&self) -> io::Result<File> {
        if !self.0.exists() {
            DirBuilder::new()
                .recursive(true)
                .mode(OWNER_ONLY_MODE)
                .create(&self.0)?;
            // The directory is usually inside a Git repository, and contains the root token.
            fs::write(self.0.join(".gitignore"), "*\n")?;
            // Otherwise a power failure could lose the new directory entry, and the first commits
            // with it.
            for ancestor in self.0.canonicalize()?.ancestors().skip(1) {
                _ = sync_directory(ancestor);
            }
        }
        File::options()
            .append(true)
            .create(true)
            .open(self.0.join(LOCK_FILE))
    }

    /// Atomically replaces the file `name` with one that only its owner can read. Returns the file
    /// locked.
    fn replace_file(&self, name: &str, contents: &[u8]) -> Result<File> {
        let write_file = || {
            let file = PendingFile::create_in(&self.0)?;
            file.as_file().write_all(contents)?;
            file.persist(&self.0.join(name), true)
        };
        write_file().with_context(|| self.describe_write_failure())
    }

    fn describe_write_failure(&self) -> String {
        format!("cannot write to the data directory {}", self.0.display())
    }
}

impl DirectoryLock {
    /// Publishes this process's id and the host's `url` to other commands.
    pub fn publish_host_info(&self, url: Option<String>) -> Result<()> {
        let json = serde_json::to_vec(&RunningHost {
            pid: std::process::id(),
            url,
        })?;
        *self.host_file.lock() = Some(self.directory.replace_file(HOST_FILE, &json)?);
        Ok(())
    }

    /// Completes an interrupted restore, and removes the temporary files of killed processes.
    fn recover_from_crash(&self) -> io::Result<()> {
        if self.directory.0.join(RESTORED_FILE).try_exists()? {
            self.finish_restore()?;
        }
        let scratch_directory = self.directory.get_scratch_directory();
        fs::create_dir_all(&scratch_directory)?;
        temporary::remove_abandoned(&scratch_directory);
        temporary::remove_abandoned(&self.directory.0);
        Ok(())
    }

    /// Creates a directory from which a file can be renamed into the data directory. The scratch
    /// directory is unsuitable, because it may be on another file system.
    pub fn create_staging_directory(&self) -> Result<TemporaryDirectory> {
        TemporaryDirectory::create_in(&self.directory.0)
            .with_context(|| self.directory.describe_write_failure())
    }

    /// Replaces the data file and its log with the closed database at `path`.
    ///
    /// The rename is the commit point. A crash before it leaves the old file with its log. After a
    /// later crash, the next process to take the lock completes the restore.
    pub fn restore_from(&self, path: &Path) -> Result<()> {
        File::open(path)?.sync_all()?;
        fs::rename(path, self.directory.0.join(RESTORED_FILE))?;
        sync_directory(&self.directory.0)?;
        Ok(self.finish_restore()?)
    }

    fn finish_restore(&self) -> io::Result<()> {
        let directory = &self.directory.0;
        for name in [DATA_FILE, RESTORED_FILE] {
            for suffix in ["-wal", "-shm", "-journal"] {
                match fs::remove_file(directory.join(format!("{name}{suffix}"))) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
        }
        // The removals must be durable first, or SQLite could apply the old log to the new file.
        sync_directory(directory)?;
        fs::rename(directory.join(RESTORED_FILE), directory.join(DATA_FILE))?;
        sync_directory(directory)
    }

    /// Returns the root token, generating it on first use.
    pub fn get_or_create_root_token(&self) -> Result<String> {
        if let Some(token) = self.directory.read_root_token()? {
            return Ok(token);
        }
        let token = random::generate_hex::<ROOT_TOKEN_BYTES>()?;
        self.directory
            .replace_file(TOKEN_FILE, format!("{token}\n").as_bytes())?;
        Ok(token)
    }
}
