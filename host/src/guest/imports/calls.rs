//! The `calls` interface: calls and sends to other objects.

use wasmtime::Result;
use wasmtime::component::{HasData, Linker};

use super::error::{ImportResult, convert_result};
use super::storage_access::StorageAccess;
use crate::common::clock::MonotonicTime;
use crate::common::ids::Address;
use crate::guest::bindings::dormouse::class::calls;
use crate::guest::completion::IoId;
use crate::guest::store::StoreData;
use crate::guest::tasks::{SectionId, Tasks};
use crate::guest::turn::{OutgoingCall, Output, TurnState};

struct CallsView<'a> {
    storage: StorageAccess<'a>,
    turn: &'a mut TurnState,
    tasks: &'a mut Tasks,
}

impl HasData for CallsView<'static> {
    type Data<'a> = CallsView<'a>;
}

pub fn add_to_linker(linker: &mut Linker<StoreData>) -> Result<()> {
    calls::add_to_linker::<_, CallsView<'static>>(linker, |data| CallsView {
        storage: StorageAccess::new(&mut data.storage, &data.context),
        turn: &mut data.turn,
        tasks: &mut data.tasks,
    })
}

impl calls::Host for CallsView<'_> {
    fn call(
        &mut self,
        class: String,
        name: String,
        method: String,
        arguments: Vec<u8>,
        section_id: SectionId,
    ) -> Result<IoId> {
        let origin = self.turn.create_io_origin(section_id);
        let (io_id, completer) = self.tasks.start_io(origin, MonotonicTime::NEVER)?;
        let payload_bytes = class.len() + name.len() + method.len() + arguments.len();
        let call = OutgoingCall {
            target: Address {
                class: class.into(),
                name: name.into(),
            },
            method,
            arguments: arguments.into(),
            call_context: origin.call_context,
            completer,
        };
        self.turn
            .add_output(payload_bytes, Output::Call(call.into()))?;
        Ok(io_id)
    }

    fn send(
        &mut self,
        class: String,
        name: String,
        method: String,
        arguments: Vec<u8>,
    ) -> ImportResult<()> {
        let receiver = Address {
            class: class.into(),
            name: name.into(),
        };
        let storage = self.storage.get_or_trap()?;
        convert_result(storage.add_send(receiver, method, arguments.into()))
    }
}
