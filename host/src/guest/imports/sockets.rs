//! The `sockets` interface. Every frame and close waits in the output gate.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use wasmtime::Result;
use wasmtime::component::{HasData, Linker, Resource, ResourceTable};

use super::error::{ImportResult, reject_import};
use super::object::convert_caller;
use super::storage_access::StorageAccess;
use crate::common::error::Refusal;
use crate::common::limits;
use crate::guest::bindings::SocketHandle;
use crate::guest::bindings::dormouse::class::{object, sockets};
use crate::guest::event::Client;
use crate::guest::socket::{CloseStatus, Frame, HeldFrame, Message, Socket, SocketSet};
use crate::guest::store::StoreData;
use crate::guest::turn::{Output, TurnState};

/// The WebSocket protocol reserves every other code.
const SENDABLE_CLOSE_CODES: [RangeInclusive<u16>; 3] = [1000..=1003, 1007..=1014, 3000..=4999];

struct SocketsView<'a> {
    storage: StorageAccess<'a>,
    sockets: &'a mut SocketSet,
    handles: &'a mut ResourceTable,
    turn: &'a mut TurnState,
}

impl HasData for SocketsView<'static> {
    type Data<'a> = SocketsView<'a>;
}

pub fn add_to_linker(linker: &mut Linker<StoreData>) -> Result<()> {
    sockets::add_to_linker::<_, SocketsView<'static>>(linker, |data| SocketsView {
        storage: StorageAccess::new(&mut data.storage, &data.context),
        sockets: &mut data.sockets,
        handles: &mut data.handles,
        turn: &mut data.turn,
    })
}

impl sockets::Host for SocketsView<'_> {
    fn accept(
        &mut self,
        client: Resource<Client>,
        tags: Vec<String>,
    ) -> ImportResult<Resource<SocketHandle>> {
        let client = self.handles.get(&client)?.clone();
        match self.accept_upgrade(&client, tags) {
            Ok(socket) => Ok(Ok(self.handles.push(socket)?)),
            Err(refusal) => reject_import(refusal),
        }
    }

    fn tagged(&mut self, tag: Option<String>) -> Result<Vec<Resource<SocketHandle>>> {
        self.sockets
            .iter_open(tag.as_deref())
            .map(|socket| Ok(self.handles.push(socket.clone())?))
            .collect()
    }

    fn broadcast(
        &mut self,
        message: sockets::Message,
        tag: Option<String>,
        excluded_id: Option<u64>,
    ) -> ImportResult<()> {
        let recipients = self
            .sockets
            .iter_open(tag.as_deref())
            .filter(|socket| Some(socket.id) != excluded_id);
        self.send_message(recipients.cloned().collect(), message)
    }
}

impl sockets::HostSocket for SocketsView<'_> {
    fn id(&mut self, handle: Resource<SocketHandle>) -> Result<u64> {
        Ok(self.handles.get(&handle)?.id)
    }

    fn tags(&mut self, handle: Resource<SocketHandle>) -> Result<Vec<String>> {
        Ok(self.handles.get(&handle)?.tags.clone())
    }

    fn caller(&mut self, handle: Resource<SocketHandle>) -> Result<object::Caller> {
        Ok(convert_caller(&self.handles.get(&handle)?.caller))
    }

    fn backlog(&mut self, handle: Resource<SocketHandle>) -> Result<u64> {
        Ok(self.handles.get(&handle)?.get_backlog_bytes())
    }

    fn attachment(&mut self, handle: Resource<SocketHandle>) -> Result<Option<Vec<u8>>> {
        Ok(self.handles.get(&handle)?.attachment.lock().clone())
    }

    fn attach(&mut self, handle: Resource<SocketHandle>, value: Vec<u8>) -> ImportResult<()> {
        let socket = self.handles.get(&handle)?;
        if let Err(message) = limits::SOCKET_ATTACHMENT_SIZE.check(value.len() as u64) {
            return reject_import(Refusal::TooLarge(message));
        }
        *socket.attachment.lock() = Some(value);
        Ok(Ok(()))
    }

    fn send(
        &mut self,
        handle: Resource<SocketHandle>,
        message: sockets::Message,
    ) -> ImportResult<()> {
        let socket = self.handles.get(&handle)?.clone();
        self.send_message(vec![socket], message)
    }

    fn close(
        &mut self,
        handle: Resource<SocketHandle>,
        code: u16,
        reason: String,
    ) -> ImportResult<()> {
        if !SENDABLE_CLOSE_CODES
            .iter()
            .any(|range| range.contains(&code))
        {
            let message =
                format!("{code} cannot be sent as a close code; use 1000, or 4000 to 4999");
            return reject_import(Refusal::NotAllowed(message));
        }
        let socket = self.handles.get(&handle)?.clone();
        let close = CloseStatus::new(code, &reason);
        self.sockets.remove(&socket);
        let guard = CloseGuard(socket);
        let effect = Box::new(move || guard.close_socket(close));
        self.turn.add_output(0, Output::Socket(effect))?;
        Ok(Ok(()))
    }

    fn drop(&mut self, handle: Resource<SocketHandle>) -> Result<()> {
        self.handles.delete(handle)?;
        Ok(())
    }
}

impl SocketsView<'_> {
    fn accept_upgrade(
        &mut self,
        client: &Client,
        mut tags: Vec<String>,
    ) -> Result<Arc<Socket>, Refusal> {
        let mut seen_tags = HashSet::new();
        tags.retain(|tag| seen_tags.insert(tag.clone()));
        check_tags(&tags)?;
        if self.sockets.len() >= limits::MAX_SOCKETS_PER_OBJECT {
            let message = format!(
                "the limit for an object's sockets is {}",
                limits::MAX_SOCKETS_PER_OBJECT
            );
            return Err(Refusal::TooLarge(message));
        }
        let Some(upgrade) = &client.upgrade else {
            let message = "the request is not a WebSocket upgrade";
            return Err(Refusal::NotAllowed(message.into()));
        };
        let Some(storage) = self.storage.get() else {
            let message = "a stateless class has no sockets; forward the request";
            return Err(Refusal::NotAllowed(message.into()));
        };
        let socket = Socket::new(storage.object().clone(), client.caller.clone(), tags);
        if !upgrade.accept_local(&socket) {
            let message = "the client has disconnected, or has been accepted already";
            return Err(Refusal::NotAllowed(message.into()));
        }
        self.sockets.add(&socket);
        Ok(socket)
    }

    fn send_message(
        &mut self,
        recipients: Vec<Arc<Socket>>,
        message: sockets::Message,
    ) -> ImportResult<()> {
        let message = match message {
            sockets::Message::Text(text) => Message::Text(text),
            sockets::Message::Binary(bytes) => Message::Binary(bytes),
        };
        if let Err(error) = limits::SOCKET_MESSAGE_SIZE.check(message.len() as u64) {
            return reject_import(Refusal::TooLarge(error));
        }
        let payload_bytes = message.len() + size_of_val(&recipients[..]);
        let frame = HeldFrame::new(Frame::from_message(&message), recipients);
        let effect = Box::new(move || frame.send());
        self.turn
            .add_output(payload_bytes, Output::Socket(effect))?;
        Ok(Ok(()))
    }
}

fn check_tags(tags: &[String]) -> Result<(), Refusal> {
    for tag in tags {
        limits::SOCKET_TAG_SIZE
            .check(tag.len() as u64)
            .map_err(Refusal::TooLarge)?;
    }
    if tags.len() > limits::MAX_TAGS_PER_SOCKET {
        let message = format!(
            "the limit for a socket's tags is {}",
            limits::MAX_TAGS_PER_SOCKET
        );
        return Err(Refusal::TooLarge(message));
    }
    Ok(())
}

/// Closes a socket that has been removed from its object's set, even if a failed commit drops the effect.
struct CloseGuard(Arc<Socket>);

impl CloseGuard {
    fn close_socket(self, close: CloseStatus) {
        self.0.close(close);
    }
}

impl Drop for CloseGuard {
    /// Has no effect after `close_socket`, since only the first close of a socket counts.
    fn drop(&mut self) {
        self.0.close(CloseStatus::object_reset());
    }
}
