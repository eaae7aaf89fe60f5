//! The backend's writes. A group commit is one call of the stored function `commit`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::composite_types::{
    AlarmTuple, DiscardedTuple, KeyTuple, ObjectTuple, PageTuple, PartitionTuple, ReplyTuple,
    SendTuple,
};
use super::pool::{Parameters, Pool};
use crate::backend::decode::decode_first_row;
use crate::backend::interface::EXPIRY_BATCH_SIZE;
use crate::backend::{Change, Changes, Garbage, Lease, MessageChange, Slice, compute_partition};
use crate::common::clock::Timestamp;
use crate::common::ids::{NodeId, ObjectId, StorageId};

/// Fails unless the node still owns the partition of each object in `batch`, at the epoch in `lease`.
pub async fn commit_batch(pool: &Pool, lease: &Lease, batch: &[Changes]) -> Result<Garbage> {
    let mut arguments = CommitArguments::default();
    for changes in batch {
        arguments.add_changes(changes);
    }
    let partitions: Vec<_> = arguments
        .partitions
        .into_iter()
        .map(|partition| PartitionTuple::new(partition, lease.get_epoch(partition)))
        .collect();
    let mut sends = arguments.new_sends;
    sends.extend(arguments.send_updates.into_values());
    let replies: Vec<_> = arguments.replies.into_values().collect();

    let statement =
        "SELECT commit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) WHERE check_durability()";
    let parameters: Parameters = &[
        &lease.get_node_id(),
        &partitions,
        &arguments.objects,
        &arguments.alarms,
        &arguments.keys,
        &arguments.pages,
        &sends,
        &replies,
        &arguments.discarded,
        &arguments.unstaged_ids,
    ];
    let has_garbage = decode_first_row(&pool.query(statement, parameters).await?)?;
    Ok(Garbage::from_remaining(has_garbage))
}

pub async fn stage_slice(
    pool: Pool,
    node_id: NodeId,
    storage: StorageId,
    slice: Slice,
) -> Result<()> {
    let mut key_tuples = Vec::new();
    let mut page_tuples = Vec::new();
    match &slice {
        Slice::Keys(entries) => {
            for (key, value) in entries {
                key_tuples.push(KeyTuple::new(storage, key, Some(value)));
            }
        }
        Slice::Pages(pages) => {
            for page in pages {
                page_tuples.push(PageTuple::new(storage, page));
            }
        }
    }
    let parameters: Parameters = &[&node_id, &storage.0, &key_tuples, &page_tuples];
    pool.query("SELECT FROM stage($1, $2, $3, $4)", parameters)
        .await?;
    Ok(())
}

pub async fn delete_expired_records(pool: Pool, now: Timestamp) -> Result<Garbage> {
    let statement = "
        DELETE FROM replies WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM replies WHERE expires <= $1 LIMIT $2 FOR UPDATE SKIP LOCKED))
        RETURNING true";
    let parameters: Parameters = &[&(now.0 as i64), &(EXPIRY_BATCH_SIZE as i64)];
    let deleted_count = pool.query(statement, parameters).await?.len();
    Ok(Garbage::from_remaining(deleted_count >= EXPIRY_BATCH_SIZE))
}

/// The primary key of the table `replies`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ReplyKey<'a> {
    class: i64,
    name: &'a str,
    key: &'a [u8],
}

/// The rows of a batch, grouped by table. One statement cannot write a row twice, so the maps retain only
/// the last change of each row.
#[derive(Default)]
struct CommitArguments<'a> {
    partitions: BTreeSet<usize>,
    objects: Vec<ObjectTuple<'a>>,
    alarms: Vec<AlarmTuple<'a>>,
    keys: Vec<KeyTuple<'a>>,
    pages: Vec<PageTuple<'a>>,
    new_sends: Vec<SendTuple<'a>>,
    /// Status updates and deletions, by send id.
    send_updates: BTreeMap<i64, SendTuple<'a>>,
    replies: BTreeMap<ReplyKey<'a>, ReplyTuple<'a>>,
    discarded: Vec<DiscardedTuple>,
    /// The storage ids to delete from the table `staged`.
    unstaged_ids: Vec<i64>,
}

impl<'a> CommitArguments<'a> {
    fn add_changes(&mut self, changes: &'a Changes) {
        let object = &changes.object;
        self.partitions
            .insert(compute_partition(object.class, &object.name));
        match &changes.row {
            Change::Unchanged => {}
            Change::Put(row) => self.objects.push(ObjectTuple::new(object, Some(row))),
            Change::Delete => self.objects.push(ObjectTuple::new(object, None)),
        }
        for (schedule, alarm) in &changes.alarms {
            self.alarms
                .push(AlarmTuple::new(object, schedule, alarm.as_ref()));
        }
        for change in &changes.messages {
            self.add_message_change(object, change);
        }
        for (key, value) in &changes.keys {
            self.keys
                .push(KeyTuple::new(changes.storage, key, value.as_deref()));
        }
        if let Some(database) = &changes.database {
            for page in &database.written_pages {
                self.pages.push(PageTuple::new(database.storage, page));
            }
            if database.is_truncated() {
                let truncation =
                    DiscardedTuple::for_truncation(database.storage, database.page_count);
                self.discarded.push(truncation);
            }
        }
        for storage in &changes.discarded_storage_ids {
            self.discarded
                .push(DiscardedTuple::for_whole_storage(*storage));
        }
        for storage in changes
            .adopted_storage_ids
            .iter()
            .chain(&changes.discarded_storage_ids)
        {
            self.unstaged_ids.push(storage.0);
        }
    }

    fn add_message_change(&mut self, object: &'a ObjectId, change: &'a MessageChange) {
        match change {
            MessageChange::InsertSend(send) => self.new_sends.push(SendTuple::for_insertion(send)),
            MessageChange::UpdateSend(id, status) => {
                self.send_updates
                    .insert(id.0, SendTuple::for_status_update(*id, status));
            }
            MessageChange::DeleteSend(id) => {
                self.send_updates.insert(id.0, SendTuple::for_deletion(*id));
            }
            MessageChange::PutRecord(key, record) => {
                let reply_key = ReplyKey {
                    class: object.class.0,
                    name: &object.name,
                    key,
                };
                self.replies
                    .insert(reply_key, ReplyTuple::new(object, key, record));
            }
        }
    }
}
