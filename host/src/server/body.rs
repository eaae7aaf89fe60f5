//! Reads bodies into memory, and streams them from and to files.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::fs::File;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use crate::common::body::Body;
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits::SizeLimit;
use crate::object::Capacity;

/// A body up to this size needs no memory reservation, since a connection's own buffers are as
/// large.
pub const UNMETERED_BYTES: usize = 16 << 10;

const FILE_BUFFER_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error(transparent)]
    Read(#[from] CallError),
    #[error(transparent)]
    Write(#[from] io::Error),
}

/// Holds a reservation of the host's body memory until the last clone of the bytes is dropped.
struct MeteredBytes {
    bytes: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for MeteredBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn attach_permit(bytes: Bytes, permit: OwnedSemaphorePermit) -> Bytes {
    Bytes::from_owner(MeteredBytes {
        bytes,
        _permit: permit,
    })
}

pub fn stream_file(file: File) -> Body {
    Body::streamed(ReaderStream::with_capacity(file, FILE_BUFFER_BYTES))
}

/// Reserves memory for the response body `bytes` until the client has read it. The error is not
/// retryable, because the call has already run.
pub fn reserve_response_memory(bytes: Bytes, capacity: &Capacity) -> Result<Bytes, CallError> {
    if bytes.len() <= UNMETERED_BYTES {
        return Ok(bytes);
    }
    let permit = capacity
        .reserve_body_bytes(bytes.len())
        .map_err(|error| CallError {
            retryable: false,
            ..error
        })?;
    Ok(attach_permit(bytes, permit))
}

/// Copies `body` out of the connection's read buffer, which a queued call would otherwise pin.
pub async fn read_body(
    body: &mut Incoming,
    limit: SizeLimit,
    idle_timeout: Duration,
    capacity: Option<&Capacity>,
) -> Result<Bytes, CallError> {
    let mut bytes = BytesMut::new();
    let mut permit: Option<OwnedSemaphorePermit> = None;
    while let Some(chunk) =
        read_chunk_within_limit(body, bytes.len() as u64, limit, idle_timeout).await?
    {
        bytes.extend_from_slice(&chunk);
        if let Some(capacity) = capacity
            && bytes.len() > UNMETERED_BYTES
        {
            let chunk_permit = capacity.reserve_body_bytes(chunk.len())?;
            match &mut permit {
                Some(permit) => permit.merge(chunk_permit),
                None => permit = Some(chunk_permit),
            }
        }
    }
    Ok(match permit {
        Some(permit) => attach_permit(bytes.freeze(), permit),
        None => bytes.freeze(),
    })
}

pub async fn save_body(
    body: &mut Incoming,
    writer: impl AsyncWrite + Unpin,
    limit: SizeLimit,
    idle_timeout: Duration,
) -> Result<(), SaveError> {
    let mut writer = BufWriter::with_capacity(FILE_BUFFER_BYTES, writer);
    let mut received_bytes = 0;
    while let Some(chunk) =
        read_chunk_within_limit(body, received_bytes, limit, idle_timeout).await?
    {
        received_bytes += chunk.len() as u64;
        writer.write_all(&chunk).await?;
    }
    Ok(writer.flush().await?)
}

/// Fails before reading if `received_bytes` plus the declared remainder of `body` exceeds `limit`.
async fn read_chunk_within_limit(
    body: &mut Incoming,
    received_bytes: u64,
    limit: SizeLimit,
    idle_timeout: Duration,
) -> Result<Option<Bytes>, CallError> {
    limit
        .check(body.size_hint().lower().saturating_add(received_bytes))
        .map_err(CallError::too_large)?;
    read_chunk(body, idle_timeout).await
}

/// Returns `None` at the end of `body`. Fails if no frame arrives within `idle_timeout`.
pub async fn read_chunk(
    body: &mut Incoming,
    idle_timeout: Duration,
) -> Result<Option<Bytes>, CallError> {
    if body.is_end_stream() {
        return Ok(None);
    }
    let Ok(frame) = timeout(idle_timeout, body.frame()).await else {
        let message = format!("the body stalled for {idle_timeout:?}");
        return Err(CallError::new(ErrorCode::RequestTimeout, message));
    };
    let frame = frame.transpose().map_err(|error| {
        let message = format!("the body is truncated or malformed: {error}");
        CallError::new(ErrorCode::BadRequest, message)
    })?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}
