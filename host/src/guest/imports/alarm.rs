//! The `alarm` interface.

use wasmtime::Result;
use wasmtime::component::{HasData, Linker};

use super::error::{ImportResult, convert_result, reject_import};
use super::storage_access::StorageAccess;
use crate::common::error::Refusal;
use crate::guest::bindings::dormouse::class::alarm::{self, When};
use crate::guest::class_context::ClassContext;
use crate::guest::description::Handler;
use crate::guest::store::StoreData;
use crate::storage::{DEFAULT_ALARM_NAME, Rule};

struct AlarmView<'a> {
    context: &'a ClassContext,
    storage: StorageAccess<'a>,
}

impl HasData for AlarmView<'static> {
    type Data<'a> = AlarmView<'a>;
}

pub fn add_to_linker(linker: &mut Linker<StoreData>) -> Result<()> {
    alarm::add_to_linker::<_, AlarmView<'static>>(linker, |data| AlarmView {
        context: &data.context,
        storage: StorageAccess::new(&mut data.storage, &data.context),
    })
}

impl alarm::Host for AlarmView<'_> {
    fn get(&mut self) -> Result<Option<u64>> {
        // The empty name of the alarm sorts before that of any schedule.
        let first_waiting = self.storage.get_or_trap()?.alarms().iter_waiting().next();
        Ok(first_waiting
            .filter(|alarm| *alarm.name == *DEFAULT_ALARM_NAME)
            .map(|alarm| alarm.scheduled.0))
    }

    fn set(&mut self, when: When) -> ImportResult<()> {
        let alarms = self.storage.get_or_trap()?.alarms_mut();
        if !self.context.handlers.contains(&Handler::Alarm) {
            return reject_import(Refusal::NoHandler {
                class: self.context.class.to_string(),
                handler: "alarm",
            });
        }
        let result = convert_to_rule(when).get_first_time(&self.context.clock);
        convert_result(result.map(|time| alarms.set_default_alarm(time)))
    }

    fn delete(&mut self) -> Result<()> {
        let alarms = self.storage.get_or_trap()?.alarms_mut();
        alarms.remove(DEFAULT_ALARM_NAME);
        Ok(())
    }
}

pub fn convert_to_rule(when: When) -> Rule {
    match when {
        When::At(millis) => Rule::At(millis),
        When::After(millis) => Rule::After(millis),
    }
}
