//! Queries over the alarms and schedules of all objects.

use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;

use super::SqlConnection;
use crate::backend::Alarm;
use crate::backend::columns::{decode_alarm, decode_object_id};
use crate::backend::decode::decode_row;
use crate::common::ids::{Address, ObjectId};

#[derive(Deserialize)]
struct AddressColumns {
    class_name: Arc<str>,
    object_name: Arc<str>,
}

pub fn list_failing_alarms(
    db: &dyn SqlConnection,
    max_count: u32,
) -> Result<Vec<(Address, Alarm)>> {
    let query = "
        SELECT schedule, rule, scheduled, due, failures, last_error,
            classes.name AS class_name, alarms.name AS object_name
        FROM alarms CROSS JOIN classes WHERE id = class AND failures > 0
        ORDER BY failures DESC LIMIT ?1";
    db.query_map(query, &[&max_count], |row| {
        let columns: AddressColumns = decode_row(row)?;
        let address = Address {
            class: columns.class_name,
            name: columns.object_name,
        };
        Ok((address, decode_alarm(row)?))
    })
}

pub fn list_computed_alarms(
    db: &dyn SqlConnection,
    after_object: &ObjectId,
    after_schedule: &str,
    max_count: u32,
) -> Result<Vec<(ObjectId, Alarm)>> {
    let query = "
        SELECT schedule, rule, scheduled, due, failures, last_error, class, name FROM alarms
        WHERE (class, name, schedule) > (?1, ?2, ?3) AND (rule IS NOT NULL OR failures > 0)
        ORDER BY class, name, schedule LIMIT ?4";
    let name = after_object.name.as_bytes();
    let schedule = after_schedule.as_bytes();
    db.query_map(
        query,
        &[&after_object.class, &name, &schedule, &max_count],
        |row| Ok((decode_object_id(row)?, decode_alarm(row)?)),
    )
}
