//! A class's table in the manifest.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::common::limits::{self, Limits};
use crate::site::Access;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of settings")]
pub struct ClassSettings {
    #[serde(deserialize_with = "limits::deserialize_duration")]
    pub hibernate_after: Duration,
    /// How long an object may keep running its old code after a deploy or a SIGTERM.
    #[serde(rename = "drain", deserialize_with = "limits::deserialize_duration")]
    pub drain_timeout: Duration,
    /// The previous name of the class.
    pub renamed_from: Option<String>,
    /// The app that previously owned the class.
    pub transferred_from: Option<String>,
    /// Whether the class has a pool of instances that routes reach, instead of named objects.
    pub stateless: bool,
    pub access: Access,
    /// Other apps whose objects may call and send to this class.
    pub callers: Vec<String>,
    pub heartbeat: Option<Heartbeat>,
    pub limits: Limits,
}

/// A WebSocket text message that the host answers without waking the object.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Heartbeat {
    pub request: String,
    pub reply: String,
}

impl Default for ClassSettings {
    fn default() -> Self {
        Self {
            hibernate_after: Duration::from_secs(10),
            drain_timeout: Duration::from_secs(30),
            renamed_from: None,
            transferred_from: None,
            stateless: false,
            access: Access::default(),
            callers: Vec::new(),
            heartbeat: None,
            limits: Limits::default(),
        }
    }
}
