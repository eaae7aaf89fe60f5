//! `GET /admin/logs`.

use std::io;
use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use hyper::header::CONTENT_TYPE;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::error::AdminResult;
use super::extract::Query;
use super::peers::PeerForwarder;
use super::state::AdminState;
use crate::api::{LogOptions, LogRecord};
use crate::common::body::Body;
use crate::common::logs;
use crate::server::response::Response;

/// A field that is `None` matches every record.
struct RecordFilter {
    class_name: Option<String>,
    object_name: Option<String>,
}

impl RecordFilter {
    fn matches(&self, record: &LogRecord) -> bool {
        (self.class_name.is_none() || self.class_name == record.class)
            && (self.object_name.is_none() || self.object_name == record.name)
    }
}

/// Merges the records of all nodes into one stream of JSON lines.
pub async fn stream_logs(
    State(state): State<AdminState>,
    Query(options): Query<LogOptions>,
    forwarder: PeerForwarder,
) -> AdminResult<impl IntoResponse> {
    let peer_responses = forwarder.broadcast_request().await;
    // Records have the class's current name, and `options.class` may be a former name.
    let class_name = match &options.class {
        Some(name) => Some(state.objects.classes().get_by_name(name)?.name.to_string()),
        None => None,
    };
    let filter = RecordFilter {
        class_name,
        object_name: options.name,
    };

    let (recent_records, receiver) = logs::subscribe_to_log();
    let recent_records: Vec<_> = recent_records
        .into_iter()
        .filter(|record| filter.matches(record))
        .collect();
    let mut local_records = stream::iter(recent_records).boxed();
    if options.follow {
        local_records = local_records
            .chain(stream_new_records(receiver, filter))
            .boxed();
    }
    let local_lines = local_records
        .filter_map(async |record| serde_json::to_string(&*record).ok())
        .boxed();

    let peer_lines = peer_responses.into_iter().map(stream_response_lines);
    let mut shutdown = state.shutdown.subscribe();
    let chunks = stream::select_all(peer_lines.chain([local_lines]))
        .map(|line| Ok((line + "\n").into()))
        .take_until(async move { shutdown.wait_until_triggered().await });
    let response = Response::new(Body::streamed(chunks));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], response))
}

fn stream_new_records(
    receiver: Receiver<Arc<LogRecord>>,
    filter: RecordFilter,
) -> impl Stream<Item = Arc<LogRecord>> {
    stream::unfold((receiver, filter), async |(mut receiver, filter)| {
        let record = loop {
            match receiver.recv().await {
                Ok(record) if filter.matches(&record) => break record,
                Ok(_) => {}
                Err(RecvError::Lagged(count)) => {
                    let message = format!("skipped {count} log records because the reader lagged");
                    break LogRecord::new(tracing::Level::WARN, message).into();
                }
                Err(RecvError::Closed) => return None,
            }
        };
        Some((record, (receiver, filter)))
    })
}

/// Ends at the first error, so that a failed peer does not fail the merged stream.
fn stream_response_lines(response: reqwest::Response) -> BoxStream<'static, String> {
    let reader = StreamReader::new(response.bytes_stream().map_err(io::Error::other));
    FramedRead::new(reader, LinesCodec::new())
        .scan((), |(), line| std::future::ready(line.ok()))
        .boxed()
}
