//! Sends `log` records and panic messages to the host.

use super::host::object::{self, Level};

pub fn install_hooks() {
    _ = log::set_logger(&HostLogger);
    log::set_max_level(log::LevelFilter::Trace);
    std::panic::set_hook(Box::new(|panic| {
        let location = panic
            .location()
            .map(|location| format!(" at {location}"))
            .unwrap_or_default();
        let message = panic.payload_as_str().unwrap_or("no message");
        object::abort(&format!("panicked{location}: {message}"));
    }));
}

struct HostLogger;

impl log::Log for HostLogger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let level = match record.level() {
            log::Level::Error => Level::Error,
            log::Level::Warn => Level::Warn,
            log::Level::Info => Level::Info,
            log::Level::Debug => Level::Debug,
            log::Level::Trace => Level::Trace,
        };
        object::log(level, &record.args().to_string());
    }

    fn flush(&self) {}
}
