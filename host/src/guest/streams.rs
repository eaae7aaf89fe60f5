//! The bodies that a guest reads and writes in chunks, with their known length and content coding.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use tokio::sync::{Mutex, Notify};
use wasmtime::component::Resource;
use wasmtime::{Result, ensure, format_err};

use super::bindings::dormouse::class::http::{self, Reader, Writer};
use super::pipe::{self, PipeWriter};
use crate::common::body::{Body, ChunkStream};
use crate::common::content_coding::ContentCoding;
use crate::common::limits;

/// The guest's readers and writers, by resource id.
#[derive(Default)]
pub struct Streams {
    last_id: u32,
    readers: BTreeMap<u32, BodySource>,
    writers: BTreeMap<u32, PipeWriter>,
}

/// The unread part of a streamed body.
struct BodySource {
    chunks: Arc<Mutex<ChunkStream>>,
    /// The total length of `chunks`, if it is known.
    length: Option<u64>,
    /// The content coding of `chunks`, which the guest must not see. Decoding is lazy, so that a body
    /// that is forwarded under the same coding is never decoded.
    pending_decoding: Option<ContentCoding>,
}

impl BodySource {
    fn new(chunks: ChunkStream, length: Option<u64>) -> Self {
        Self {
            chunks: Arc::new(Mutex::new(chunks.fuse().boxed())),
            length,
            pending_decoding: None,
        }
    }

    /// The returned stream takes the lock for each chunk, so a read in progress gets its chunk first.
    fn share_chunks(&self) -> ChunkStream {
        let chunks = stream::unfold(self.chunks.clone(), async |chunks| {
            let chunk = chunks.lock().await.next().await?;
            Some((chunk, chunks))
        });
        chunks.boxed()
    }

    fn apply_decoding(&mut self) {
        if let Some(coding) = self.pending_decoding {
            *self = Self::new(coding.decode(self.share_chunks()), None);
        }
    }
}

impl Streams {
    /// Whether the guest has a writer whose reader still exists.
    pub fn has_active_writer(&self) -> bool {
        self.writers.values().any(|writer| !writer.is_closed())
    }

    /// `notify` is notified when the reader is dropped.
    pub fn create_pipe(
        &mut self,
        notify: Arc<Notify>,
    ) -> Result<(Resource<Writer>, Resource<Reader>)> {
        let (writer, chunks) = pipe::create_pipe(notify);
        let writer_id = self.allocate_id()?;
        self.writers.insert(writer_id, writer);
        let reader = self.add_reader(BodySource::new(chunks, None))?;
        Ok((Resource::new_own(writer_id), reader))
    }

    pub fn get_writer(&self, writer: &Resource<Writer>) -> Result<PipeWriter> {
        self.writers
            .get(&writer.rep())
            .cloned()
            .ok_or_else(|| format_err!("no writer has the id {}", writer.rep()))
    }

    pub fn remove_writer(&mut self, writer: &Resource<Writer>) -> Option<PipeWriter> {
        self.writers.remove(&writer.rep())
    }

    /// Returns the decoded chunks of `reader`. Its remaining length is unknown afterwards.
    pub fn begin_read(&mut self, reader: &Resource<Reader>) -> Result<Arc<Mutex<ChunkStream>>> {
        let source = self.get_source(reader)?;
        source.apply_decoding();
        source.length = None;
        Ok(source.chunks.clone())
    }

    pub fn remove_reader(&mut self, reader: &Resource<Reader>) {
        self.readers.remove(&reader.rep());
    }

    /// Declares the length of `reader`, which then fails if its actual length differs.
    pub fn expect_length(&mut self, reader: &Resource<Reader>, length: u64) -> Result<()> {
        let source = self.get_source(reader)?;
        source.apply_decoding();
        *source = BodySource::new(enforce_length(source.share_chunks(), length), Some(length));
        Ok(())
    }

    pub fn decode_body(&mut self, body: http::Body, coding: ContentCoding) -> Result<http::Body> {
        if matches!(&body, http::Body::Whole(bytes) if bytes.is_empty()) {
            return Ok(body);
        }
        let mut source = self.take_source(body)?;
        source.apply_decoding();
        source.pending_decoding = Some(coding);
        self.add_reader(source).map(http::Body::Streamed)
    }

    pub fn encode_body(&mut self, body: http::Body, coding: ContentCoding) -> Result<http::Body> {
        // An empty body may belong to a `HEAD` or a 304. An oversized body must still fail the size check.
        if let http::Body::Whole(bytes) = &body
            && (bytes.is_empty() || limits::REPLY_SIZE.check(bytes.len() as u64).is_err())
        {
            return Ok(body);
        }
        let mut source = self.take_source(body)?;
        if source.pending_decoding != Some(coding) {
            source.apply_decoding();
            source = BodySource::new(coding.encode(source.share_chunks()), None);
        }
        source.pending_decoding = None;
        self.add_reader(source).map(http::Body::Streamed)
    }

    /// The source of a streamed `body` must already enforce the `Content-Length` in `headers`.
    pub fn convert_body_for_guest(
        &mut self,
        body: Body,
        headers: &HeaderMap,
    ) -> Result<http::Body> {
        Ok(match body {
            Body::Buffered(bytes) => http::Body::Whole(bytes.into()),
            Body::Streamed(chunks) => {
                let length = headers
                    .get(CONTENT_LENGTH)
                    .and_then(|length| length.to_str().ok()?.parse().ok());
                http::Body::Streamed(self.add_reader(BodySource::new(chunks, length))?)
            }
        })
    }

    /// Corrects the `Content-Length` in `headers`. A guest often copies that header from another
    /// message, whose body it has changed.
    pub fn convert_body_from_guest(
        &mut self,
        body: http::Body,
        headers: &mut HeaderMap,
    ) -> Result<Body> {
        if let http::Body::Whole(bytes) = body {
            // The empty response to a `HEAD` may have the `Content-Length` of the `GET`.
            if !bytes.is_empty() && headers.contains_key(CONTENT_LENGTH) {
                headers.insert(CONTENT_LENGTH, bytes.len().into());
            }
            return Ok(Body::Buffered(bytes.into()));
        }
        let mut source = self.take_source(body)?;
        let coding = headers
            .get(CONTENT_ENCODING)
            .and_then(|value| ContentCoding::parse(value.as_bytes()));
        if source.pending_decoding != coding {
            source.apply_decoding();
        }
        if let Some(length) = source.length {
            headers.insert(CONTENT_LENGTH, length.into());
        } else {
            headers.remove(CONTENT_LENGTH);
        }
        Ok(Body::Streamed(source.share_chunks()))
    }

    fn get_source(&mut self, reader: &Resource<Reader>) -> Result<&mut BodySource> {
        self.readers
            .get_mut(&reader.rep())
            .ok_or_else(|| format_err!("no reader has the id {}", reader.rep()))
    }

    fn take_source(&mut self, body: http::Body) -> Result<BodySource> {
        match body {
            http::Body::Whole(bytes) => {
                let length = bytes.len() as u64;
                Ok(BodySource::new(
                    Body::Buffered(bytes.into()).into_chunks(),
                    Some(length),
                ))
            }
            http::Body::Streamed(reader) => self
                .readers
                .remove(&reader.rep())
                .ok_or_else(|| format_err!("no reader has the id {}", reader.rep())),
        }
    }

    fn add_reader(&mut self, source: BodySource) -> Result<Resource<Reader>> {
        let id = self.allocate_id()?;
        self.readers.insert(id, source);
        Ok(Resource::new_own(id))
    }

    fn allocate_id(&mut self) -> Result<u32> {
        let limit = limits::MAX_OPEN_BODIES;
        ensure!(
            self.readers.len() + self.writers.len() < limit,
            "the limit for open bodies is {limit}"
        );
        loop {
            self.last_id = self.last_id.wrapping_add(1);
            if !self.readers.contains_key(&self.last_id)
                && !self.writers.contains_key(&self.last_id)
            {
                return Ok(self.last_id);
            }
        }
    }
}

/// Makes `chunks` fail unless their total length is `expected_length`. The chunk that reaches that length
/// is held until the stream ends, so a longer body never appears complete.
fn enforce_length(chunks: ChunkStream, expected_length: u64) -> ChunkStream {
    let non_empty_chunks = chunks
        .try_filter(|chunk| std::future::ready(!chunk.is_empty()))
        .fuse();
    let create_error = move || {
        io::Error::other(format!(
            "the body does not have its stated length of {expected_length} bytes"
        ))
    };
    let checked_chunks = stream::try_unfold(
        (non_empty_chunks, expected_length),
        move |(mut chunks, remaining_length)| async move {
            let Some(chunk) = chunks.try_next().await? else {
                return if remaining_length == 0 {
                    Ok(None)
                } else {
                    Err(create_error())
                };
            };
            let remaining_length = remaining_length
                .checked_sub(chunk.len() as u64)
                .ok_or_else(create_error)?;
            if remaining_length == 0 && chunks.try_next().await?.is_some() {
                return Err(create_error());
            }
            Ok(Some((chunk, (chunks, remaining_length))))
        },
    );
    checked_chunks.boxed()
}
