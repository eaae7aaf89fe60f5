use super::{Body, BodyWriter, HeaderValue, Response, header};
use crate::Result;

/// Creates a `text/event-stream` response and the sender of its server-sent events.
///
/// ```no_run
/// # use std::time::Duration;
/// # use dormouse_sdk::{http, sleep, spawn};
/// let (mut events, response) = http::events();
/// spawn(async move {
///     while events.send("tick").await.is_ok() {
///         sleep(Duration::from_secs(1)).await;
///     }
/// });
/// ```
///
/// An open event stream prevents hibernation, unlike a WebSocket.
pub fn events() -> (Events, Response<Body>) {
    let (writer, body) = Body::pipe();
    let mut response = Response::new(body.with_content_type("text/event-stream"));
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    (Events(writer), response)
}

/// Sends server-sent events. Each send waits for the client to read, and fails after a disconnect.
pub struct Events(BodyWriter);

impl Events {
    /// Sends `data`, which may contain line breaks, as one `message` event.
    pub async fn send(&mut self, data: &str) -> Result<()> {
        self.send_as("message", None, data).await
    }

    /// Sends `data` as an event of type `event_type`. A client that reconnects sends the last `id`
    /// that it received in the `Last-Event-ID` header.
    pub async fn send_as(&mut self, event_type: &str, id: Option<&str>, data: &str) -> Result<()> {
        let has_line_break = |field: &str| field.contains(['\r', '\n']);
        if has_line_break(event_type) || id.is_some_and(has_line_break) {
            return Err("an event's type and id cannot contain a line break".into());
        }
        let id_line = id.map(|id| format!("id: {id}\n")).unwrap_or_default();
        let data_lines = data
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            .replace('\n', "\ndata: ");
        let event = format!("event: {event_type}\n{id_line}data: {data_lines}\n\n");
        self.0.write(event).await
    }

    /// Waits until the client disconnects.
    pub fn closed(&self) -> impl Future<Output = ()> + Unpin + use<> {
        self.0.closed()
    }

    /// Ends the response.
    pub fn finish(self) {
        self.0.finish();
    }
}
