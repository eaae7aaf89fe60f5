//! Descriptions of an object for an operator. Their field names are the admin API's JSON.

use std::net::IpAddr;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::backend::{Alarm, PAGE_BYTES};
use crate::guest::ObjectResources;
use crate::guest::socket::Socket;
use crate::storage::{DEFAULT_ALARM_NAME, readable};

/// A listing shows only the size of a larger value.
const MAX_LISTED_VALUE_BYTES: usize = 4096;
const MAX_LISTED_SOCKETS: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct ObjectSummary {
    pub alarms: Vec<AlarmSummary>,
    /// Whether the object has an instance.
    pub awake: bool,
    pub database_bytes: u64,
    /// False for a name that has never been written to, or has been deleted.
    pub has_data: bool,
    pub key_bytes: u64,
    pub schema_version: Option<u32>,
    pub socket_count: usize,
    pub sockets: Vec<SocketSummary>,
}

impl ObjectSummary {
    pub(super) fn new(resources: &mut ObjectResources, has_instance: bool) -> Self {
        let socket_count = resources.sockets().iter_open(None).count();
        let sockets = resources.sockets().iter_open(None).take(MAX_LISTED_SOCKETS);
        let sockets = sockets.map(|socket| SocketSummary::new(socket)).collect();
        let storage = resources.storage();
        let row = storage.get_row();
        let database = row.and_then(|row| row.database);
        Self {
            alarms: storage.alarms().iter().map(AlarmSummary::from).collect(),
            awake: has_instance,
            database_bytes: database.map_or(0, |database| {
                u64::from(database.page_count) * PAGE_BYTES as u64
            }),
            has_data: row.is_some(),
            key_bytes: row.map_or(0, |row| row.size),
            schema_version: database.map(|database| database.schema_version),
            socket_count,
            sockets,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct AlarmSummary {
    /// The name of the schedule, or `None` for the object's alarm.
    pub schedule: Option<String>,
    pub rule: Option<Value>,
    /// In Unix milliseconds.
    pub due: u64,
    pub failures: u32,
    pub error: Option<String>,
}

impl From<&Alarm> for AlarmSummary {
    fn from(alarm: &Alarm) -> Self {
        Self {
            schedule: (*alarm.name != *DEFAULT_ALARM_NAME).then(|| alarm.name.to_string()),
            rule: alarm
                .rule
                .as_ref()
                .and_then(|rule| serde_json::from_str(rule).ok()),
            due: alarm.due.0,
            failures: alarm.failure_count,
            error: alarm.last_error.as_deref().map(str::to_owned),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct SocketSummary {
    pub address: Option<IpAddr>,
    pub attachment: Option<Box<RawValue>>,
    /// In bytes.
    pub backlog: u64,
    pub tags: Vec<String>,
}

impl SocketSummary {
    fn new(socket: &Socket) -> Self {
        Self {
            address: socket.caller.address,
            attachment: socket.attachment.lock().as_deref().map(readable::to_json),
            backlog: socket.get_backlog_bytes(),
            tags: socket.tags.clone(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct KeySummary {
    pub bytes: u64,
    pub key: String,
    /// `None` for a value that is too large to list.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "deserialize_present_value"
    )]
    pub value: Option<Box<RawValue>>,
}

impl KeySummary {
    pub(super) fn new(key: &[u8], value: &[u8]) -> Self {
        Self {
            bytes: value.len() as u64,
            key: String::from_utf8_lossy(key).into(),
            value: (value.len() <= MAX_LISTED_VALUE_BYTES).then(|| readable::to_json(value)),
        }
    }
}

/// Reads a JSON `null` as a stored value, and not as an omitted one.
fn deserialize_present_value<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(deserializer).map(Some)
}
