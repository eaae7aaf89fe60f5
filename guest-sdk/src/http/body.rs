use std::mem;
use std::str::Utf8Error;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::BodyWriter;
use crate::runtime::host::http::{self as host, Reader};
use crate::runtime::io::{Completion, PendingIo};
use crate::runtime::{UTF8_BOM, format_type_name, serialize_json};
use crate::{Error, ErrorKind, Result, log, spawn};

/// Limits the unread bytes in a body's buffer, so that a peer cannot exhaust the object's memory.
const MAX_BUFFERED_BYTES: usize = 32 << 20;

/// The body of a request or response. Strings, bytes and `()` convert to it with `into`.
///
/// An unread body that is moved into another request or response streams through the host, without
/// being copied into the object's memory.
#[derive(Default)]
pub struct Body {
    buffer: Vec<u8>,
    /// The offset of the first unread byte in `buffer`.
    read_offset: usize,
    /// Stored here so that cancelling a read's future, as a timeout does, loses no chunk.
    pending_read: Option<PendingIo>,
    /// The source of the bytes after `buffer`. `None` if the body is complete.
    reader: Option<Reader>,
    /// The default for the `Content-Type` header.
    content_type: Option<&'static str>,
}

impl Body {
    /// Serializes `value` as JSON, with the content type `application/json`.
    pub fn from_json(value: &impl Serialize) -> Result<Self> {
        let json = serialize_json(value).map_err(|error| {
            let message = format!("the body cannot be serialized as JSON: {error}");
            Error::with_kind(ErrorKind::WrongType, message)
        })?;
        Ok(Self::from(json).with_content_type("application/json"))
    }

    /// Creates a body that `write` produces in a background task. If `write` fails, the stream is
    /// aborted.
    ///
    /// ```no_run
    /// # use dormouse_sdk::http::Body;
    /// let body = Body::streamed(async |writer| {
    ///     for number in 0..1000 {
    ///         writer.write(format!("{number}\n")).await?;
    ///     }
    ///     Ok(())
    /// });
    /// ```
    pub fn streamed(write: impl AsyncFnOnce(&mut BodyWriter) -> Result<()> + 'static) -> Self {
        let (mut writer, body) = Self::pipe();
        spawn(async move {
            match write(&mut writer).await {
                Ok(()) => writer.finish(),
                Err(error) if error.kind() == ErrorKind::Disconnected => {}
                Err(error) => {
                    log::warn!("a streamed body was aborted because its writer failed: {error}")
                }
            }
        });
        body
    }

    /// Creates a streamed body and its writer, which any task of the object can use.
    pub fn pipe() -> (BodyWriter, Self) {
        let (writer, reader) = host::pipe();
        (BodyWriter(writer), Self::from_reader(reader))
    }

    /// Declares that a streamed body has `length` bytes, so that it is sent with `Content-Length`
    /// instead of chunked encoding. If the actual length differs, the stream is aborted.
    pub fn with_length(self, length: u64) -> Self {
        let content_type = self.content_type;
        let body = self.into_host();
        if let host::Body::Streamed(reader) = &body {
            reader.expect_length(length);
        }
        Self {
            content_type,
            ..Self::from_host(body)
        }
    }

    /// Returns the next chunk, or `None` at the end of the body.
    pub async fn chunk(&mut self) -> Result<Option<Vec<u8>>> {
        while self.unread_bytes().is_empty() && self.read_next_chunk().await? {}
        let chunk = self.take_buffer();
        Ok(if chunk.is_empty() { None } else { Some(chunk) })
    }

    /// Returns the next line without its terminator, or `None` at the end of the body.
    pub async fn line(&mut self) -> Result<Option<String>> {
        let mut scanned_length = 0;
        let line_length = loop {
            let unscanned_bytes = &self.unread_bytes()[scanned_length..];
            if let Some(index) = unscanned_bytes.iter().position(|&byte| byte == b'\n') {
                break scanned_length + index + 1;
            }
            scanned_length = self.unread_bytes().len();
            if !self.read_next_chunk().await? {
                break scanned_length;
            }
        };
        let line = &self.buffer[self.read_offset..][..line_length];
        self.read_offset += line_length;
        let line = str::from_utf8(line).map_err(convert_utf8_error)?;
        Ok(line.lines().next().map(str::to_owned))
    }

    /// Reads the remaining bytes, up to 32 MiB.
    pub async fn bytes(mut self) -> Result<Vec<u8>> {
        while self.read_next_chunk().await? {}
        Ok(self.take_buffer())
    }

    /// Reads the remaining bytes as UTF-8.
    pub async fn text(self) -> Result<String> {
        let bytes = self.bytes().await?;
        String::from_utf8(bytes).map_err(|error| convert_utf8_error(error.utf8_error()))
    }

    /// Deserializes the remaining bytes from JSON.
    pub async fn json<T: DeserializeOwned>(self) -> Result<T> {
        let bytes = self.bytes().await?;
        let json = bytes.strip_prefix(UTF8_BOM).unwrap_or(&bytes);
        serde_json::from_slice(json).map_err(|error| {
            let type_name = format_type_name::<T>();
            let message = format!("the body cannot be parsed from JSON as {type_name}: {error}");
            Error::with_kind(ErrorKind::WrongType, message)
        })
    }

    fn from_reader(reader: Reader) -> Self {
        Self {
            reader: Some(reader),
            ..Self::default()
        }
    }

    fn unread_bytes(&self) -> &[u8] {
        &self.buffer[self.read_offset..]
    }

    /// Caps capacity growth at `MAX_BUFFERED_BYTES`. Doubling a buffer of that size would exceed
    /// the default memory limit before the size check could return an error.
    fn append_chunk(&mut self, chunk: &[u8]) {
        let length = self.buffer.len() + chunk.len();
        if length > self.buffer.capacity() {
            let capacity = length
                .next_power_of_two()
                .min(MAX_BUFFERED_BYTES)
                .max(length);
            self.buffer.reserve_exact(capacity - self.buffer.len());
        }
        self.buffer.extend_from_slice(chunk);
    }

    fn discard_read_bytes(&mut self) {
        self.buffer.drain(..self.read_offset);
        self.read_offset = 0;
    }

    fn take_buffer(&mut self) -> Vec<u8> {
        self.discard_read_bytes();
        mem::take(&mut self.buffer)
    }

    /// Appends one chunk from `reader` to `buffer`. Returns `false` at the end of the stream.
    async fn read_next_chunk(&mut self) -> Result<bool> {
        let Some(reader) = &self.reader else {
            return Ok(false);
        };
        if self.unread_bytes().len() > MAX_BUFFERED_BYTES {
            let message = "the limit for a buffered body or line is 32 MiB; stream it with `chunk`";
            return Err(Error::with_kind(ErrorKind::TooLarge, message.into()));
        }
        let completion = self
            .pending_read
            .get_or_insert_with(|| PendingIo::start(|section| reader.read(section)))
            .await;
        self.pending_read = None;
        match completion {
            Completion::Bytes(chunk) if self.unread_bytes().is_empty() => {
                self.buffer = chunk;
                self.read_offset = 0;
            }
            Completion::Bytes(chunk) => {
                self.discard_read_bytes();
                self.append_chunk(&chunk);
            }
            Completion::Done => self.reader = None,
            failure => return Err(failure.into_error()),
        }
        Ok(self.reader.is_some())
    }

    pub(super) fn with_content_type(self, content_type: &'static str) -> Self {
        Self {
            content_type: Some(content_type),
            ..self
        }
    }

    pub(super) fn content_type(&self) -> Option<&'static str> {
        self.content_type
    }

    pub(super) fn from_host(body: host::Body) -> Self {
        match body {
            host::Body::Whole(bytes) => bytes.into(),
            host::Body::Streamed(reader) => Self::from_reader(reader),
        }
    }

    pub(super) fn into_host(mut self) -> host::Body {
        let is_partially_read = self.pending_read.is_some() || !self.unread_bytes().is_empty();
        if self.reader.is_some() && is_partially_read {
            // Passing `reader` to the host would skip the bytes that the guest has already
            // requested.
            let piped_body = Self::streamed(async move |writer| {
                while let Some(chunk) = self.chunk().await? {
                    writer.write(chunk).await?;
                }
                Ok(())
            });
            return piped_body.into_host();
        }
        match self.reader.take() {
            Some(reader) => host::Body::Streamed(reader),
            None => host::Body::Whole(self.take_buffer()),
        }
    }
}

fn convert_utf8_error(error: Utf8Error) -> Error {
    let message = format!("the body is not valid UTF-8: {error}");
    Error::with_kind(ErrorKind::WrongType, message)
}

impl From<()> for Body {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl From<Vec<u8>> for Body {
    fn from(buffer: Vec<u8>) -> Self {
        Self {
            buffer,
            ..Self::default()
        }
    }
}

impl From<&[u8]> for Body {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

/// Sets the content type to `text/plain`, which prevents browsers from sniffing the body as HTML.
impl From<String> for Body {
    fn from(text: String) -> Self {
        Self::from(text.into_bytes()).with_content_type("text/plain; charset=utf-8")
    }
}

impl From<&str> for Body {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}
