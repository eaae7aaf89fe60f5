//! Writes a guest's log lines to the host's log, with its class, object name and request id.

use std::sync::Arc;

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;

use super::bindings::dormouse::class::object::Level;
use super::call_context::RequestId;
use super::class_context::ClassContext;
use crate::common::limits::{MAX_LOG_LINE_BYTES, MAX_LOG_LINES_PER_SECOND};
use crate::common::printable::Printable;

/// Shared by the `log` import and WASI's standard output and error.
pub struct GuestLogger {
    context: Arc<ClassContext>,
    object_name: Arc<str>,
    /// The request id of the latest turn.
    request_id: AtomicCell<Option<RequestId>>,
    rate_window: Mutex<RateWindow>,
}

/// The number of lines in one second of the monotonic clock.
#[derive(Default)]
struct RateWindow {
    second: u32,
    line_count: u32,
}

impl GuestLogger {
    pub fn new(context: Arc<ClassContext>, object_name: Arc<str>) -> Self {
        Self {
            context,
            object_name,
            request_id: AtomicCell::new(None),
            rate_window: Mutex::default(),
        }
    }

    pub fn set_request_id(&self, request_id: Option<RequestId>) {
        self.request_id.store(request_id);
    }

    /// Drops `text` if `level` is disabled or the guest has exceeded its rate limit.
    pub fn log_line(&self, level: Level, text: &str) {
        if convert_level(level) > LevelFilter::current() {
            return;
        }
        match self.increment_line_count() {
            ..MAX_LOG_LINES_PER_SECOND => self.emit_line(level, text),
            MAX_LOG_LINES_PER_SECOND => {
                let warning = format!(
                    "the limit for log lines is {MAX_LOG_LINES_PER_SECOND} a second, and more are \
                     dropped"
                );
                self.emit_line(Level::Warn, &warning);
            }
            _ => {}
        }
    }

    /// Returns the number of earlier lines in the current second.
    fn increment_line_count(&self) -> u32 {
        let second = self.context.clock.now().0.as_secs() as u32;
        let mut window = self.rate_window.lock();
        let previous_count = if window.second == second {
            window.line_count
        } else {
            0
        };
        *window = RateWindow {
            second,
            line_count: previous_count.saturating_add(1),
        };
        previous_count
    }

    fn emit_line(&self, level: Level, text: &str) {
        let redacted_text = self.context.grants.secrets.redact(text);
        let text = Printable(truncate_log_line(&redacted_text));
        // The names of these locals are the names of the log's fields.
        let class = &*self.context.class;
        let name = &*self.object_name;
        let request = self.request_id.load().map(tracing::field::display);
        match level {
            Level::Error => tracing::error!(%class, name, request, "{text}"),
            Level::Warn => tracing::warn!(%class, name, request, "{text}"),
            Level::Info => tracing::info!(%class, name, request, "{text}"),
            Level::Debug => tracing::debug!(%class, name, request, "{text}"),
            Level::Trace => tracing::trace!(%class, name, request, "{text}"),
        }
    }
}

pub fn truncate_log_line(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_LOG_LINE_BYTES)]
}

fn convert_level(level: Level) -> LevelFilter {
    match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
        Level::Trace => LevelFilter::TRACE,
    }
}
