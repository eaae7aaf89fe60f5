//! The protocol between a test and `dormouse test-host`: one JSON message per line, on the host's
//! standard input and output. The host compiles this file too.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// The test's first message. The host responds with [`Event::Started`].
#[derive(Serialize, Deserialize)]
pub struct HostConfig {
    #[serde(rename = "app")]
    pub app_directory: PathBuf,
    #[serde(rename = "data")]
    pub data_directory: PathBuf,
    /// The initial time of the host's manual clock.
    #[serde(rename = "now")]
    pub start_time: SystemTime,
    /// The name and value of each secret.
    pub secrets: Vec<(String, String)>,
}

/// A message from the test. The host acknowledges each command except `Respond` with
/// [`Event::Quiescent`].
#[derive(Serialize, Deserialize)]
pub enum Command {
    Call {
        id: u64,
        class: String,
        name: String,
        method: String,
        arguments: String,
    },
    Advance(Duration),
    RunNextAlarm,
    Hibernate,
    /// The id of an [`Event::Request`], with the response's status and content, or with `None` if
    /// the test has no request handler.
    Respond(u64, Option<(u16, HttpContent)>),
}

/// A message from the host.
#[derive(Serialize, Deserialize)]
pub enum Event {
    Started {
        address: String,
        token: String,
    },
    /// The id of a [`Command::Call`], with its result or error as JSON.
    Reply(u64, Result<String, String>),
    /// An object's outbound HTTP request.
    Request {
        id: u64,
        method: String,
        url: String,
        content: HttpContent,
    },
    /// All remaining work is blocked on the clock, whose current time this is.
    #[serde(rename = "AtRest")]
    Quiescent(SystemTime),
}

#[derive(Serialize, Deserialize)]
pub struct HttpContent {
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
}
