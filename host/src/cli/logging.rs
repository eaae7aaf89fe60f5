//! Configures the log of this process.

use std::io;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::common::logs::LogRecorder;

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct LoggingOptions {
    /// The log level: off, error, warn, info, debug or trace
    #[arg(
        long,
        global = true,
        env = "DORMOUSE_LOG",
        default_value = "info",
        value_name = "LEVEL"
    )]
    log: LevelFilter,

    /// The format of log lines
    #[arg(
        long,
        global = true,
        env = "DORMOUSE_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT"
    )]
    log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LoggingOptions {
    /// Filters out the events of dependencies, which can contain request headers.
    pub fn install_subscriber(&self) {
        let text_layer = tracing_subscriber::fmt::layer()
            .with_target(false)
            .with_writer(io::stderr);
        tracing_subscriber::registry()
            .with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), self.log))
            .with((self.log_format == LogFormat::Text).then_some(text_layer))
            .with(LogRecorder {
                prints_json: self.log_format == LogFormat::Json,
            })
            .init();
    }
}
