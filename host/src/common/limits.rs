//! Resource limits. `docs/limits.md` documents them for users.

use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};

pub const OBJECT_NAME_SIZE: SizeLimit = SizeLimit::new("an object's name", ByteSize::b(1024));
pub const KEY_SIZE: SizeLimit = SizeLimit::new("a key", ByteSize::b(2048));
pub const VALUE_SIZE: SizeLimit = SizeLimit::new("a value", ByteSize::mib(16));
pub const SQL_ROW_SIZE: SizeLimit = SizeLimit::new("a SQL value or row", VALUE_SIZE.max);
pub const ARGUMENTS_SIZE: SizeLimit = SizeLimit::new("a call's arguments", ByteSize::mib(32));
pub const REPLY_SIZE: SizeLimit = SizeLimit::new("a reply", ByteSize::mib(32));
pub const TURN_WRITES_SIZE: SizeLimit =
    SizeLimit::new("the writes of one turn", ByteSize::mib(256));
pub const SQL_STATEMENT_SIZE: SizeLimit = SizeLimit::new("a statement", ByteSize::mib(1));
pub const RETURNED_ROWS_SIZE: SizeLimit =
    SizeLimit::new("the rows that a write returns", ByteSize::mib(32));
pub const LIKE_PATTERN_SIZE: SizeLimit =
    SizeLimit::new("a LIKE or GLOB pattern", ByteSize::b(1024));
pub const CLASS_NAME_SIZE: SizeLimit = SizeLimit::new("a class's name", ByteSize::b(128));
pub const METHOD_NAME_SIZE: SizeLimit = SizeLimit::new("a method's name", ByteSize::b(1024));
pub const SCHEDULE_NAME_SIZE: SizeLimit = SizeLimit::new("a schedule's name", ByteSize::b(256));
pub const IDEMPOTENCY_KEY_SIZE: SizeLimit = SizeLimit::new("an idempotency key", ByteSize::b(256));
pub const TURN_OUTPUT_SIZE: SizeLimit =
    SizeLimit::new("the output of one turn", ByteSize::mib(256));
pub const QUEUED_RESULTS_SIZE: SizeLimit =
    SizeLimit::new("the I/O results queued for an object", ByteSize::mib(256));
pub const SOCKET_MESSAGE_SIZE: SizeLimit = SizeLimit::new("a socket message", ByteSize::mib(32));
pub const SOCKET_BACKLOG_SIZE: SizeLimit = SizeLimit::new("a socket's backlog", ByteSize::mib(16));
pub const SOCKET_TAG_SIZE: SizeLimit = SizeLimit::new("a socket's tag", ByteSize::b(256));
pub const SOCKET_ATTACHMENT_SIZE: SizeLimit =
    SizeLimit::new("a socket's attachment", ByteSize::kib(16));
pub const STATIC_FILES_SIZE: SizeLimit =
    SizeLimit::new("an app's static files", ByteSize::mib(128));
pub const BUNDLE_SIZE: SizeLimit = SizeLimit::new("an app with its files", ByteSize::mib(512));
pub const HEADERS_SIZE: SizeLimit =
    SizeLimit::new("the headers of a request or response", ByteSize::kib(128));
pub const URL_SIZE: SizeLimit = SizeLimit::new("a URL", ByteSize::b(65_534));
pub const MAX_HEADER_COUNT: usize = 1000;
/// The HTTP/2 header list size, which includes 32 bytes of overhead for each header and each cookie.
/// [`check_headers`] applies the limit on the total header size afterwards.
pub const MAX_HEADER_LIST_BYTES: u32 = 384 << 10;
pub const MAX_MAILBOX_BYTES: ByteSize = ByteSize::mib(64);
pub const MAX_UNCOMMITTED_BYTES: ByteSize = ByteSize::mib(16);
pub const MAX_CALL_STACK_BYTES: ByteSize = ByteSize::mib(4);
pub const MAILBOX_TIMEOUT: Duration = Duration::from_secs(30);
pub const UNCOMMITTED_TIMEOUT: Duration = Duration::from_secs(20);
pub const IDEMPOTENCY_RETENTION: Duration = Duration::from_hours(24);
pub const MAX_CALL_DEPTH: u32 = 64;
pub const MAX_SCHEDULES_PER_OBJECT: usize = 1000;
pub const MAX_SENDS_IN_FLIGHT: usize = 1000;
pub const MAX_SEND_ATTEMPTS: u32 = 4;
pub const MAX_OUTBOUND_REQUESTS: usize = 128;
pub const MAX_SOCKETS_PER_OBJECT: usize = 32_768;
pub const MAX_TAGS_PER_SOCKET: usize = 10;
pub const MAX_RESOURCE_HANDLES: usize = 4 * MAX_SOCKETS_PER_OBJECT;
pub const MAX_OPEN_BODIES: usize = 65_536;
pub const MAX_OPEN_CURSORS: usize = 256;
pub const MAX_TRANSACTION_DEPTH: usize = 64;
pub const MAX_PENDING_IO: usize = 100_000;
pub const MAX_WASI_HANDLES: usize = 1024;
/// The maximum number of linear memories that reserve 4 GiB each, which removes their bounds checks.
/// They share one mapping, which must fit below the executable, at about 85 TiB of the 128 TiB
/// address space.
pub const MAX_FULL_RESERVATIONS: u32 = 16_000;
pub const MAX_TABLE_ENTRIES: usize = 20_000;
pub const MAX_LOG_LINES_PER_SECOND: u32 = 1000;
pub const MAX_LOG_LINE_BYTES: usize = 16 * 1024;

/// The minimum memory limit of a migration step, regardless of the class's `memory` limit.
pub const MIN_MIGRATION_MEMORY: ByteSize = ByteSize::mib(512);

const MIGRATION_SIZE_FACTOR: u64 = 4;
const BASE_SCRATCH_SIZE: ByteSize = ByteSize::gib(1);
const SCRATCH_SIZE_FACTOR: u64 = 4;
const MAX_WASM_MEMORY: ByteSize = ByteSize::gib(4);

/// The error message states the limit that `headers` exceeds.
pub fn check_headers(headers: &hyper::HeaderMap) -> Result<(), String> {
    if headers.len() > MAX_HEADER_COUNT {
        return Err(format!(
            "the limit for the number of headers is {MAX_HEADER_COUNT}"
        ));
    }
    let total_bytes = headers
        .iter()
        .map(|(name, value)| (name.as_str().len() + value.len()) as u64)
        .sum();
    HEADERS_SIZE.check(total_bytes)
}

/// Returns `RLIMIT_AS`, which `ulimit -v` sets, or `None` if it is unlimited.
pub fn get_address_space_limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::As).current
}

/// Returns the maximum database size during a migration, which may hold several copies of a table.
pub fn get_migration_size_limit(quota: u64) -> u64 {
    quota.saturating_mul(MIGRATION_SIZE_FACTOR)
}

/// Returns the maximum total size of the journals and temporary files of a database of
/// `database_bytes`.
pub fn get_scratch_size_limit(database_bytes: u64) -> u64 {
    BASE_SCRATCH_SIZE.0 + SCRATCH_SIZE_FACTOR * database_bytes
}

/// A size limit that is the same for every class.
#[derive(Clone, Copy)]
pub struct SizeLimit {
    subject: &'static str,
    pub max: ByteSize,
}

impl SizeLimit {
    /// `subject` completes the error message "the limit for ...".
    pub const fn new(subject: &'static str, max: ByteSize) -> Self {
        Self { subject, max }
    }

    /// The error message states the limit and `byte_count`.
    pub fn check(self, byte_count: u64) -> Result<(), String> {
        if byte_count <= self.max.0 {
            return Ok(());
        }
        Err(format!("{self}, and this is {byte_count} bytes"))
    }
}

impl fmt::Display for SizeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the limit for {} is {}", self.subject, self.max)
    }
}

/// A class's `limits` table in the manifest.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of limits")]
pub struct Limits {
    #[serde(deserialize_with = "deserialize_memory_limit")]
    pub memory: ByteSize,
    #[serde(deserialize_with = "deserialize_size")]
    pub storage: ByteSize,
    #[serde(deserialize_with = "deserialize_time_limit")]
    pub cpu: Duration,
    #[serde(deserialize_with = "deserialize_time_limit")]
    pub exclusive: Duration,
    #[serde(deserialize_with = "deserialize_time_limit")]
    pub wall_time: Duration,
    #[serde(deserialize_with = "deserialize_time_limit")]
    pub migration: Duration,
    #[serde(deserialize_with = "deserialize_time_limit")]
    pub silence: Duration,
    pub mailbox: NonZeroUsize,
}

/// One of a class's time limits. `name` is its key in the manifest.
#[derive(Clone, Copy)]
pub struct TimeLimit {
    pub name: &'static str,
    pub max: Duration,
}

impl Limits {
    pub fn get_cpu_limit(&self) -> TimeLimit {
        TimeLimit {
            name: "cpu",
            max: self.cpu,
        }
    }

    pub fn get_exclusive_limit(&self) -> TimeLimit {
        TimeLimit {
            name: "exclusive",
            max: self.exclusive,
        }
    }

    pub fn get_wall_time_limit(&self) -> TimeLimit {
        TimeLimit {
            name: "wall_time",
            max: self.wall_time,
        }
    }

    pub fn get_migration_limit(&self) -> TimeLimit {
        TimeLimit {
            name: "migration",
            max: self.migration,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: ByteSize::mib(128),
            storage: ByteSize::gb(10),
            cpu: Duration::from_secs(30),
            exclusive: Duration::from_secs(30),
            wall_time: Duration::from_mins(15),
            migration: Duration::from_hours(6),
            silence: Duration::from_mins(2),
            mailbox: const { NonZeroUsize::new(10_000).unwrap() },
        }
    }
}

/// Parses a size. A number without a unit is rejected, since `128` could mean MiB or bytes.
pub fn parse_size(text: &str) -> Result<ByteSize, String> {
    let text = text.trim();
    match text.parse() {
        Ok(size) if text.ends_with(char::is_alphabetic) => Ok(size),
        _ => Err("expected a size with its unit, such as \"128 MiB\"".to_owned()),
    }
}

fn deserialize_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ByteSize, D::Error> {
    let text = String::deserialize(deserializer).unwrap_or_default();
    parse_size(&text).map_err(de::Error::custom)
}

fn deserialize_memory_limit<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<ByteSize, D::Error> {
    let size = deserialize_size(deserializer)?;
    if size > MAX_WASM_MEMORY {
        return Err(de::Error::custom("WebAssembly can address at most 4 GiB"));
    }
    Ok(size)
}

pub fn deserialize_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer).unwrap_or_default();
    humantime::parse_duration(&text)
        .map_err(|_| de::Error::custom("expected a time with its unit, such as \"30s\""))
}

fn deserialize_time_limit<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    let duration = deserialize_duration(deserializer)?;
    if duration.is_zero() {
        return Err(de::Error::custom("a time limit must be greater than zero"));
    }
    Ok(duration)
}
