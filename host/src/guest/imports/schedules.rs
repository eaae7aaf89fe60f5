//! The `schedules` interface.

use wasmtime::Result;
use wasmtime::component::{HasData, Linker};

use super::alarm::convert_to_rule;
use super::error::{ImportResult, convert_result, reject_import};
use super::storage_access::StorageAccess;
use crate::common::error::Refusal;
use crate::guest::bindings::dormouse::class::schedules;
use crate::guest::class_context::ClassContext;
use crate::guest::description::Handler;
use crate::guest::store::StoreData;
use crate::storage::{DEFAULT_ALARM_NAME, Rule};

struct SchedulesView<'a> {
    context: &'a ClassContext,
    storage: StorageAccess<'a>,
}

impl HasData for SchedulesView<'static> {
    type Data<'a> = SchedulesView<'a>;
}

pub fn add_to_linker(linker: &mut Linker<StoreData>) -> Result<()> {
    schedules::add_to_linker::<_, SchedulesView<'static>>(linker, |data| SchedulesView {
        context: &data.context,
        storage: StorageAccess::new(&mut data.storage, &data.context),
    })
}

impl schedules::Host for SchedulesView<'_> {
    fn set(&mut self, name: String, rule: schedules::Rule) -> ImportResult<()> {
        let alarms = self.storage.get_or_trap()?.alarms_mut();
        if !self.context.handlers.contains(&Handler::Schedule) {
            return reject_import(Refusal::NoHandler {
                class: self.context.class.to_string(),
                handler: "schedule",
            });
        }
        let rule = match rule {
            schedules::Rule::Once(when) => convert_to_rule(when),
            schedules::Rule::Every(millis) => Rule::Every(millis),
            schedules::Rule::Cron((expression, zone)) => Rule::Cron { expression, zone },
        };
        convert_result(alarms.set_schedule(&name, &rule, &self.context.clock))
    }

    fn delete(&mut self, name: String) -> Result<bool> {
        if name == DEFAULT_ALARM_NAME {
            return Ok(false);
        }
        Ok(self.storage.get_or_trap()?.alarms_mut().remove(&name))
    }

    fn all(&mut self) -> Result<Vec<(String, u64)>> {
        let alarms = self.storage.get_or_trap()?.alarms();
        Ok(alarms
            .iter()
            .filter(|alarm| *alarm.name != *DEFAULT_ALARM_NAME)
            .map(|schedule| (schedule.name.to_string(), schedule.scheduled.0))
            .collect())
    }
}
