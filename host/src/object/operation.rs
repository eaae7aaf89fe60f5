//! An operator's access to an object's data. An operation queues like a call, and runs no guest code.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;

use super::class::Class;
use super::reply::Reply;
use super::summaries::{KeySummary, ObjectSummary};
use crate::backend::{Alarm, PageQuery};
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits::TimeLimit;
use crate::guest::ObjectResources;
use crate::sql::Migrations;
use crate::storage::{Cursor, DEFAULT_ALARM_NAME, Import, Storage, operator_sql, readable};

pub enum Operation {
    Show,
    ListKeys(PageQuery),
    GetKey(String),
    PutKey(String, Bytes),
    DeleteKey(String),
    DeleteObject,
    Export(PathBuf),
    Import {
        import: Import,
        overwrite: bool,
    },
    Sql {
        text: String,
        /// Whether the SQL may write.
        write: bool,
        /// Whether the SQL may run on an object that has no data.
        create: bool,
    },
    /// Applies the given steps that the object lacks, and then discards the result.
    TryMigrations(Arc<[String]>),
    /// The actor applies the class's steps before it executes this operation, each in its own turn.
    Migrate,
    /// Makes the named schedule, or else the alarm, due now.
    RetryAlarm(Option<String>),
    /// Skips the run that is due. A repeating schedule continues with its next run.
    DiscardAlarm(Option<String>),
}

/// What a successful operation requires of the object's instance.
#[derive(Clone, Copy, PartialEq)]
pub enum InstanceEffect {
    None,
    /// The guest may have cached data that is now stale, so the instance drains.
    Drain,
    /// All of the data was replaced, so the instance resets.
    Reset,
    /// Like `Reset`, and the closing sockets must not create the object again.
    Delete,
}

impl Operation {
    pub(super) fn get_time_limit(&self, class: &Class) -> TimeLimit {
        match self {
            Self::Sql { .. } => class.settings.limits.get_cpu_limit(),
            _ => class.settings.limits.get_migration_limit(),
        }
    }

    pub(super) fn get_instance_effect(&self) -> InstanceEffect {
        match self {
            Self::DeleteObject => InstanceEffect::Delete,
            Self::Import { .. } => InstanceEffect::Reset,
            Self::PutKey(..) | Self::DeleteKey(_) | Self::Sql { write: true, .. } => {
                InstanceEffect::Drain
            }
            _ => InstanceEffect::None,
        }
    }

    /// Runs the operation as a turn, which is ready to be sealed if this succeeds.
    pub(super) async fn execute(
        self,
        class: &Class,
        resources: &mut ObjectResources,
        has_instance: bool,
    ) -> Reply {
        self.check_object_exists(resources)?;
        let reply = match self {
            Self::Show => encode_json(&ObjectSummary::new(resources, has_instance))?,
            operation => operation.apply(class, resources.storage()).await?,
        };
        resources.storage().finish_turn().await?;
        Ok(reply)
    }

    /// A mistyped name must not look like an empty object, or create one.
    fn check_object_exists(&self, resources: &mut ObjectResources) -> Result<(), CallError> {
        if resources.storage().get_row().is_some() {
            return Ok(());
        }
        let subject = match self {
            Self::Sql {
                write: true,
                create: false,
                ..
            } => "data; check its name, or create it with --create".into(),
            Self::Sql { write: false, .. } => "data; check its name".into(),
            Self::GetKey(key) | Self::DeleteKey(key) => {
                format!("key {key:?}, nor any other data; check its name")
            }
            Self::DeleteObject if resources.sockets().is_empty() => "data".into(),
            _ => return Ok(()),
        };
        Err(create_not_found_error(&subject))
    }

    async fn apply(self, class: &Class, storage: &mut Storage) -> Reply {
        let clock = &class.context.clock;
        match self {
            Self::ListKeys(query) => return list_keys(storage, &query).await,
            Self::GetKey(key) => return get_key(storage, &key).await,
            Self::Sql { text, write, .. } => {
                return operator_sql::run_script(storage, text, write).await;
            }
            Self::PutKey(key, value) => {
                storage
                    .put_entries(vec![(key.as_bytes().into(), value)])
                    .await?
            }
            Self::DeleteKey(key) => {
                let deleted_count = storage.delete_keys(vec![key.as_bytes().into()]).await?;
                if deleted_count == 0 {
                    return Err(create_not_found_error(&format!("key {key:?}")));
                }
            }
            Self::DeleteObject => storage.delete_all(),
            Self::Export(path) => storage.export_object(&class.name, path).await?,
            Self::Import { import, overwrite } => storage.import_object(import, overwrite).await?,
            Self::TryMigrations(steps) if storage.has_database() => {
                let migrations = Migrations::new(&steps, Vec::new());
                storage.check_applied_migrations().await?;
                storage.apply_missing_migrations(&migrations).await?;
                storage.discard_turn();
            }
            Self::RetryAlarm(schedule) => {
                let alarm = find_waiting_alarm(storage, schedule.as_deref())?;
                let due = clock.get_timestamp().max(alarm.scheduled);
                storage.alarms_mut().insert(Alarm { due, ..alarm });
            }
            Self::DiscardAlarm(schedule) => {
                let alarm = find_waiting_alarm(storage, schedule.as_deref())?;
                storage.alarms_mut().schedule_next_run(&alarm, clock);
            }
            Self::Show | Self::TryMigrations(_) | Self::Migrate => {}
        }
        encode_json(&())
    }
}

async fn list_keys(storage: &mut Storage, query: &PageQuery) -> Reply {
    let mut cursor = Cursor::new(query.to_key_range(), Some(query.get_limit().into()));
    let mut summaries = Vec::new();
    while let Some((key, value)) = storage.read_next_entry(&mut cursor).await? {
        summaries.push(KeySummary::new(&key, &value));
        tokio::task::coop::consume_budget().await;
    }
    encode_json(&summaries)
}

async fn get_key(storage: &mut Storage, key: &str) -> Reply {
    let Some(value) = storage.get_value(key.as_bytes()).await? else {
        return Err(create_not_found_error(&format!("key {key:?}")));
    };
    let conversion =
        tokio::task::spawn_blocking(move || Box::<str>::from(readable::to_json(&value)));
    let json = conversion.await.map_err(|_| CallError::internal())?;
    Ok(String::from(json).into())
}

fn find_waiting_alarm(storage: &Storage, schedule: Option<&str>) -> Result<Alarm, CallError> {
    let name = schedule.unwrap_or(DEFAULT_ALARM_NAME);
    let alarm = storage
        .alarms()
        .iter_waiting()
        .find(|alarm| *alarm.name == *name);
    alarm.cloned().ok_or_else(|| match schedule {
        Some(name) => create_not_found_error(&format!("schedule {name:?} waiting")),
        None => create_not_found_error("alarm waiting"),
    })
}

fn encode_json(value: &impl Serialize) -> Reply {
    let json = serde_json::to_vec(value).map_err(|_| CallError::internal())?;
    Ok(json.into())
}

fn create_not_found_error(subject: &str) -> CallError {
    CallError::new(ErrorCode::NotFound, format!("the object has no {subject}"))
}
