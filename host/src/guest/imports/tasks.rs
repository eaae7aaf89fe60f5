//! The `tasks` interface: replies, timers and exclusive sections.

use std::time::Duration;

use wasmtime::Result;
use wasmtime::component::{HasData, Linker};

use crate::guest::bindings::dormouse::class::tasks;
use crate::guest::call_context::EventId;
use crate::guest::class_context::ClassContext;
use crate::guest::completion::IoId;
use crate::guest::event::Outcome;
use crate::guest::store::StoreData;
use crate::guest::tasks::{SectionId, Tasks};
use crate::guest::turn::TurnState;

struct TasksView<'a> {
    context: &'a ClassContext,
    turn: &'a mut TurnState,
    tasks: &'a mut Tasks,
}

impl HasData for TasksView<'static> {
    type Data<'a> = TasksView<'a>;
}

pub fn add_to_linker(linker: &mut Linker<StoreData>) -> Result<()> {
    tasks::add_to_linker::<_, TasksView<'static>>(linker, |data| TasksView {
        context: &data.context,
        turn: &mut data.turn,
        tasks: &mut data.tasks,
    })
}

impl tasks::Host for TasksView<'_> {
    fn reply(&mut self, event_id: u64, outcome: tasks::Outcome) -> Result<()> {
        // Errors are logged and stored, and often include a secret from another service's response.
        let secrets = &self.context.grants.secrets;
        let outcome = match outcome {
            tasks::Outcome::Returned(json) => Outcome::Returned(json.into()),
            tasks::Outcome::BadArguments(message) => {
                Outcome::BadArguments(secrets.redact(&message).into())
            }
            tasks::Outcome::Failed(tasks::Failure { message, data }) => Outcome::Failed {
                message: secrets.redact(&message).into(),
                data: secrets.redact(&data).into(),
            },
        };
        self.turn.add_reply(EventId(event_id), outcome)
    }

    fn start_timer(&mut self, nanoseconds: u64, section_id: SectionId) -> Result<IoId> {
        let due = self.context.clock.now() + Duration::from_nanos(nanoseconds);
        self.tasks
            .start_timer(self.turn.create_io_origin(section_id), due)
    }

    fn cancel(&mut self, io_id: IoId) -> Result<()> {
        self.tasks.end_io(io_id);
        Ok(())
    }

    fn enter_exclusive(&mut self) -> Result<SectionId> {
        self.tasks.enter_section(self.context.clock.now())
    }

    fn leave_exclusive(&mut self, section_id: SectionId) -> Result<()> {
        self.tasks.leave_section(section_id);
        Ok(())
    }
}
