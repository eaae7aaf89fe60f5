//! The configuration of a class and its app that the imports use.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytesize::ByteSize;

use super::description::Handler;
use super::outbound::{HostRule, OutboundClient};
use crate::common::clock::Clock;
use crate::common::limits::Limits;
use crate::common::secrets::Secrets;

/// The memory limit of an instance that only describes its class.
const DESCRIBE_MEMORY_LIMIT: ByteSize = ByteSize::gib(1);

/// The capabilities that the manifest grants to all of an app's classes.
#[derive(Default)]
pub struct Grants {
    pub vars: BTreeMap<String, serde_json::Value>,
    pub secrets: Secrets,
    pub outbound: Vec<HostRule>,
}

/// Shared by all instances of one class.
pub struct ClassContext {
    pub class: Arc<str>,
    pub handlers: Vec<Handler>,
    pub is_stateless: bool,
    pub limits: Limits,
    pub grants: Arc<Grants>,
    pub clock: Clock,
    pub outbound: Arc<OutboundClient>,
}

impl ClassContext {
    /// Creates a context with no grants, for an instance that only describes its class.
    pub(super) fn new_for_describe() -> Self {
        Self {
            class: Arc::default(),
            handlers: Vec::new(),
            is_stateless: true,
            limits: Limits {
                memory: DESCRIBE_MEMORY_LIMIT,
                ..Limits::default()
            },
            grants: Arc::default(),
            clock: Clock::system(),
            outbound: Arc::default(),
        }
    }
}
