//! A guest's WASI context: the host's clock, random numbers, and standard output and error as log lines.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtx};

use super::bindings::dormouse::class::object::Level;
use super::log::GuestLogger;
use crate::common::clock::Clock;
use crate::common::limits::MAX_LOG_LINE_BYTES;

pub fn create_wasi_context(clock: &Clock, logger: &Arc<GuestLogger>) -> WasiCtx {
    WasiCtx::builder()
        .wall_clock(clock.clone())
        .monotonic_clock(clock.clone())
        .stdout(LogTarget {
            logger: logger.clone(),
            level: Level::Info,
        })
        .stderr(LogTarget {
            logger: logger.clone(),
            level: Level::Warn,
        })
        .allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false)
        .build()
}

impl HostWallClock for Clock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        self.get_time_since_epoch()
    }
}

impl HostMonotonicClock for Clock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        Clock::now(self).0.as_nanos() as u64
    }
}

#[derive(Clone)]
struct LogTarget {
    logger: Arc<GuestLogger>,
    level: Level,
}

impl IsTerminal for LogTarget {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for LogTarget {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(LineWriter {
            target: self.clone(),
            line: Vec::new(),
        })
    }

    /// Only WASI 0.3 calls this, and the host does not link that version.
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

/// Buffers complete lines, since one `eprintln!` arrives as several writes.
struct LineWriter {
    target: LogTarget,
    line: Vec<u8>,
}

impl LineWriter {
    fn flush_line(&mut self) {
        let LogTarget { logger, level } = &self.target;
        if !self.line.is_empty() {
            logger.log_line(
                *level,
                String::from_utf8_lossy(&std::mem::take(&mut self.line)).trim_end(),
            );
        }
    }
}

impl OutputStream for LineWriter {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        for segment in bytes.split_inclusive(|&byte| byte == b'\n') {
            let remaining_capacity = MAX_LOG_LINE_BYTES - self.line.len();
            self.line.extend(segment.iter().take(remaining_capacity));
            if segment.ends_with(b"\n") {
                self.flush_line();
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_LOG_LINE_BYTES)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for LineWriter {
    async fn ready(&mut self) {}
}

impl Drop for LineWriter {
    fn drop(&mut self) {
        self.flush_line();
    }
}
