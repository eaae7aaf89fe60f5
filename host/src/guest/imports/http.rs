//! The `http` interface: requests, responses, and bodies that are read and written in chunks.

use std::sync::Arc;

use futures::StreamExt;
use hyper::StatusCode;
use tokio::sync::Semaphore;
use wasmtime::Result;
use wasmtime::component::{HasData, Linker, Resource, ResourceTable};

use crate::common::clock::MonotonicTime;
use crate::common::content_coding::ContentCoding;
use crate::common::error::CallError;
use crate::common::ids::Address;
use crate::common::limits;
use crate::guest::bindings::dormouse::class::http::{self, Reader, Writer};
use crate::guest::call_context::EventId;
use crate::guest::class_context::ClassContext;
use crate::guest::completion::{Completion, IoId};
use crate::guest::event::{Client, Outcome};
use crate::guest::http_messages::{GuestMessage, estimate_request_bytes};
use crate::guest::outbound::RedirectPolicy;
use crate::guest::store::StoreData;
use crate::guest::streams::Streams;
use crate::guest::tasks::{SectionId, Tasks};
use crate::guest::turn::{OutgoingFetch, Output, TurnState};

struct HttpView<'a> {
    context: &'a Arc<ClassContext>,
    turn: &'a mut TurnState,
    tasks: &'a mut Tasks,
    streams: &'a mut Streams,
    handles: &'a mut ResourceTable,
    request_permits: &'a mut Option<Arc<Semaphore>>,
}

impl HasData for HttpView<'static> {
    type Data<'a> = HttpView<'a>;
}

pub fn add_to_linker(linker: &mut Linker<StoreData>) -> Result<()> {
    http::add_to_linker::<_, HttpView<'static>>(linker, |data| HttpView {
        context: &data.context,
        turn: &mut data.turn,
        tasks: &mut data.tasks,
        streams: &mut data.streams,
        handles: &mut data.handles,
        request_permits: &mut data.request_permits,
    })
}

impl http::Host for HttpView<'_> {
    fn fetch(&mut self, request: http::Request, section_id: SectionId) -> Result<IoId> {
        self.start_fetch(request, RedirectPolicy::Follow, section_id)
    }

    fn fetch_once(&mut self, request: http::Request, section_id: SectionId) -> Result<IoId> {
        self.start_fetch(request, RedirectPolicy::Manual, section_id)
    }

    fn forward(
        &mut self,
        class: String,
        name: String,
        request: http::Request,
        client: Option<Resource<Client>>,
        section_id: SectionId,
    ) -> Result<IoId> {
        let client = match client {
            Some(handle) => Some(self.handles.get(&handle)?.clone()),
            None => None,
        };
        let payload_bytes = class.len() + name.len() + estimate_request_bytes(&request);
        let parsed_request = GuestMessage::new(self.streams, request.headers, request.body)?
            .into_object_request(&request.method, &request.url);
        let origin = self.turn.create_io_origin(section_id);
        let (io_id, completer) = self.tasks.start_io(origin, MonotonicTime::NEVER)?;
        match parsed_request {
            Ok(request) => {
                let fetch = OutgoingFetch {
                    target: Address {
                        class: class.into(),
                        name: name.into(),
                    },
                    request,
                    client,
                    call_context: origin.call_context,
                    completer,
                };
                self.turn
                    .add_output(payload_bytes, Output::Fetch(fetch.into()))?;
            }
            Err(error) => completer.complete(error),
        }
        Ok(io_id)
    }

    fn respond(&mut self, event_id: u64, response: http::Response) -> Result<()> {
        let status = StatusCode::from_u16(response.status)?;
        let message = GuestMessage::new(self.streams, response.headers, response.body)?;
        let outcome = match message.into_response(status) {
            Ok(response) => Outcome::Responded(response.into()),
            Err(error) => Outcome::Failed {
                message: format!("the response cannot be sent: {error}"),
                data: String::new(),
            },
        };
        self.turn.add_reply(EventId(event_id), outcome)
    }

    fn pipe(&mut self) -> Result<(Resource<Writer>, Resource<Reader>)> {
        self.streams.create_pipe(self.tasks.notify().clone())
    }

    fn decode(&mut self, body: http::Body, content_encoding: Vec<u8>) -> Result<http::Body> {
        match ContentCoding::parse(&content_encoding) {
            Some(coding) => self.streams.decode_body(body, coding),
            None => Ok(body),
        }
    }

    fn encode(&mut self, body: http::Body, content_encoding: Vec<u8>) -> Result<http::Body> {
        match ContentCoding::parse(&content_encoding) {
            Some(coding) => self.streams.encode_body(body, coding),
            None => Ok(body),
        }
    }
}

impl http::HostClient for HttpView<'_> {
    fn drop(&mut self, client: Resource<Client>) -> Result<()> {
        self.handles.delete(client)?;
        Ok(())
    }
}

impl http::HostReader for HttpView<'_> {
    fn read(&mut self, reader: Resource<Reader>, section_id: SectionId) -> Result<IoId> {
        let chunks = self.streams.begin_read(&reader)?;
        let read_chunk = async move {
            match chunks.lock().await.next().await {
                Some(Ok(chunk)) => Completion::Bytes(chunk),
                Some(Err(cause)) => {
                    CallError::disconnected(&format!("the body is truncated: {cause}")).into()
                }
                None => Completion::Done,
            }
        };
        let origin = self.turn.create_io_origin(section_id);
        let deadline = self.get_silence_deadline();
        self.tasks.spawn_input_task(origin, deadline, read_chunk)
    }

    fn expect_length(&mut self, reader: Resource<Reader>, length: u64) -> Result<()> {
        self.streams.expect_length(&reader, length)
    }

    fn drop(&mut self, reader: Resource<Reader>) -> Result<()> {
        self.streams.remove_reader(&reader);
        Ok(())
    }
}

impl http::HostWriter for HttpView<'_> {
    fn write(
        &mut self,
        handle: Resource<Writer>,
        chunk: Vec<u8>,
        section_id: SectionId,
    ) -> Result<IoId> {
        let writer = self.streams.get_writer(&handle)?;
        let origin = self.turn.create_io_origin(section_id);
        let deadline = self.get_silence_deadline();
        let (io_id, completer) = self.tasks.start_io(origin, deadline)?;
        self.turn.add_effect(chunk.len(), move || {
            writer.write_chunk(chunk.into(), completer);
        })?;
        Ok(io_id)
    }

    fn closed(&mut self, handle: Resource<Writer>, section_id: SectionId) -> Result<IoId> {
        let writer = self.streams.get_writer(&handle)?;
        let wait_for_close = async move {
            writer.wait_until_closed().await;
            Completion::Done
        };
        let origin = self.turn.create_io_origin(section_id);
        self.tasks
            .spawn_input_task(origin, MonotonicTime::NEVER, wait_for_close)
    }

    fn finish(&mut self, handle: Resource<Writer>) -> Result<()> {
        let writer = self.streams.remove_writer(&handle);
        self.turn.add_effect(0, move || {
            if let Some(writer) = writer {
                writer.finish_body();
            }
        })
    }

    fn drop(&mut self, handle: Resource<Writer>) -> Result<()> {
        // The reader can observe the drop, so it is an output too.
        let writer = self.streams.remove_writer(&handle);
        self.turn.add_effect(0, move || {
            if let Some(writer) = writer {
                writer.abort_body();
            }
        })
    }
}

impl HttpView<'_> {
    fn get_silence_deadline(&self) -> MonotonicTime {
        self.context.clock.now() + self.context.limits.silence
    }

    /// The timeout starts once the output gate has opened and the request has a permit.
    fn start_fetch(
        &mut self,
        request: http::Request,
        redirects: RedirectPolicy,
        section_id: SectionId,
    ) -> Result<IoId> {
        let payload_bytes = estimate_request_bytes(&request);
        let class_limits = &self.context.limits;
        let timeout = match request.body {
            http::Body::Whole(_) => class_limits.silence,
            // No response is due before the upload ends, and each of its writes has its own deadline.
            http::Body::Streamed(_) => class_limits.silence.saturating_add(class_limits.wall_time),
        };
        let parsed_request = GuestMessage::new(self.streams, request.headers, request.body)?
            .into_outbound_request(&request.method, &request.url);
        let context = self.context.clone();
        let permits = self
            .request_permits
            .get_or_insert_with(|| Arc::new(Semaphore::new(limits::MAX_OUTBOUND_REQUESTS)))
            .clone();
        let fetch_with_timeout = async move {
            let _permit = permits.acquire().await;
            let fetch = async {
                let rules = &context.grants.outbound;
                context
                    .outbound
                    .fetch(rules, parsed_request?, redirects)
                    .await
            };
            let deadline = context.clock.now() + timeout;
            tokio::select! {
                result = fetch => match result {
                    Ok(response) => Completion::Response(response.into()),
                    Err(error) => error.into(),
                },
                () = context.clock.sleep_until(deadline) => Completion::TimedOut,
            }
        };
        let origin = self.turn.create_io_origin(section_id);
        let (io_id, spawn_task) = self.tasks.prepare_output_task(origin, fetch_with_timeout)?;
        self.turn.add_effect(payload_bytes, spawn_task)?;
        Ok(io_id)
    }
}
