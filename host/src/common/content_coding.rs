//! The `Content-Encoding`s that the host decodes and encodes for guests.

use std::io;

use async_compression::Level;
use async_compression::tokio::bufread::{BrotliDecoder, BrotliEncoder, GzipDecoder, GzipEncoder};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::common::body::ChunkStream;
use crate::common::yielding::yield_to_other_tasks;

/// The maximum input or output that is processed without yielding to other tasks.
const MAX_SLICE_BYTES: usize = 64 << 10;

/// Brotli's default, 11, is too slow for a dynamic response.
const BROTLI_QUALITY: Level = Level::Precise(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContentCoding {
    Gzip,
    Brotli,
}

impl ContentCoding {
    /// Returns `None` for an unsupported coding, and for a list of codings.
    pub fn parse(header_value: &[u8]) -> Option<Self> {
        match &header_value.trim_ascii().to_ascii_lowercase()[..] {
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            b"br" => Some(Self::Brotli),
            _ => None,
        }
    }

    /// Decodes lazily, as the result is read. An empty body, such as that of a response to `HEAD`,
    /// stays empty.
    pub fn decode(self, chunks: ChunkStream) -> ChunkStream {
        let create_stream = async move {
            let mut input = read_in_slices(chunks);
            if input.fill_buf().await?.is_empty() {
                return io::Result::Ok(stream::empty().boxed());
            }
            Ok(match self {
                Self::Gzip => {
                    let mut decoder = GzipDecoder::new(input);
                    decoder.multiple_members(true);
                    into_chunks(decoder)
                }
                Self::Brotli => into_chunks(BrotliDecoder::new(input)),
            })
        };
        stream::once(create_stream).try_flatten().boxed()
    }

    /// The encoder flushes whenever `chunks` is pending, so it never delays a server-sent event.
    pub fn encode(self, chunks: ChunkStream) -> ChunkStream {
        let create_stream = async move {
            let input = read_in_slices(chunks);
            match self {
                Self::Gzip => into_chunks(GzipEncoder::new(input)),
                Self::Brotli => into_chunks(BrotliEncoder::with_quality(input, BROTLI_QUALITY)),
            }
        };
        stream::once(create_stream).flatten().boxed()
    }
}

fn read_in_slices(chunks: ChunkStream) -> impl AsyncBufRead + Send + Unpin {
    let slices = stream::try_unfold(
        (chunks, Bytes::new()),
        async |(mut chunks, mut remaining)| {
            if remaining.is_empty() {
                let Some(chunk) = chunks.try_next().await? else {
                    return io::Result::Ok(None);
                };
                remaining = chunk;
            } else {
                yield_to_other_tasks().await;
            }
            let slice = remaining.split_to(remaining.len().min(MAX_SLICE_BYTES));
            Ok(Some((slice, (chunks, remaining))))
        },
    );
    StreamReader::new(slices.boxed().fuse())
}

fn into_chunks(output: impl AsyncRead + Send + 'static) -> ChunkStream {
    ReaderStream::with_capacity(output, MAX_SLICE_BYTES).boxed()
}
