//! The process's log as records, for `dormouse logs` and the inspector.

use std::collections::VecDeque;
use std::fmt;
use std::io::Write;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;
use tracing::field::{Field, Visit};
use tracing_subscriber::layer::{Context, Layer};

/// The number of recent records that are retained, and the number by which a subscriber may lag.
const BUFFER_CAPACITY: usize = 1024;

static LOG_BUFFER: LazyLock<Mutex<LogBuffer>> = LazyLock::new(|| {
    Mutex::new(LogBuffer {
        recent_records: VecDeque::new(),
        sender: broadcast::Sender::new(BUFFER_CAPACITY),
    })
});

struct LogBuffer {
    recent_records: VecDeque<Arc<LogRecord>>,
    sender: broadcast::Sender<Arc<LogRecord>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct LogRecord {
    pub time: String,
    pub level: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The request id, which a call shares with all of its nested calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
}

impl LogRecord {
    pub fn new(level: tracing::Level, message: String) -> Self {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        Self {
            time,
            level: level.as_str().to_lowercase(),
            message,
            ..Self::default()
        }
    }
}

/// Returns the recent records, and a receiver for all later records.
pub fn subscribe_to_log() -> (Vec<Arc<LogRecord>>, broadcast::Receiver<Arc<LogRecord>>) {
    let buffer = LOG_BUFFER.lock();
    (
        buffer.recent_records.iter().cloned().collect(),
        buffer.sender.subscribe(),
    )
}

/// A tracing layer that stores and broadcasts each event as a [`LogRecord`].
pub struct LogRecorder {
    /// Whether each record is also written to standard error as a line of JSON.
    pub prints_json: bool,
}

impl<S: tracing::Subscriber> Layer<S> for LogRecorder {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut record = LogRecord::new(*event.metadata().level(), String::new());
        event.record(&mut record);
        if self.prints_json
            && let Ok(json) = serde_json::to_string(&record)
        {
            _ = std::io::stderr().write_all((json + "\n").as_bytes());
        }
        let record = Arc::new(record);
        let mut buffer = LOG_BUFFER.lock();
        if buffer.recent_records.len() == BUFFER_CAPACITY {
            buffer.recent_records.pop_front();
        }
        buffer.recent_records.push_back(record.clone());
        _ = buffer.sender.send(record);
    }
}

impl Visit for LogRecord {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "class" => self.class = Some(value.into()),
            "name" => self.name = Some(value.into()),
            "request" => self.request = Some(value.into()),
            "message" => self.message.insert_str(0, value),
            field_name => self.message += &format!(" {field_name}={value}"),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
