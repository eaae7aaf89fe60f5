//! The facilities that a host provides to all of its classes.

use std::path::PathBuf;
use std::sync::Arc;

use crate::common::clock::Clock;
use crate::common::metrics::Metrics;
use crate::guest::outbound::OutboundClient;

pub struct HostServices {
    pub clock: Clock,
    /// The directory for temporary files.
    pub scratch_directory: PathBuf,
    /// Contains a directory for each app, with a file for each secret.
    pub secrets_directory: PathBuf,
    pub outbound: Arc<OutboundClient>,
    pub metrics: Arc<Metrics>,
}
