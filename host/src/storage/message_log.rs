//! An object's changes to sends and idempotency records, from the open turn until they commit.

use std::collections::{HashMap, VecDeque};
use std::mem;

use crate::backend::{IdempotencyRecord, Key, MessageChange, SendRow};
use crate::common::error::Refusal;
use crate::common::ids::TurnNumber;
use crate::common::limits;

#[derive(Default)]
pub struct MessageLog {
    /// The changes of the open turn, in order.
    changes: Vec<MessageChange>,
    /// The total size of `changes`.
    written_bytes: u64,
    /// The newest record of each key, from the seal of its turn until the commit.
    uncommitted_records: HashMap<Key, (TurnNumber, IdempotencyRecord)>,
    /// The keys of `uncommitted_records`, ordered by turn. A key repeats for each of its records.
    commit_queue: VecDeque<(TurnNumber, Key)>,
}

impl MessageLog {
    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    pub fn get_change_count(&self) -> usize {
        self.changes.len()
    }

    pub fn get_uncommitted_record(&self, key: &Key) -> Option<&IdempotencyRecord> {
        self.uncommitted_records.get(key).map(|(_, record)| record)
    }

    pub fn add_change(&mut self, change: MessageChange) {
        self.written_bytes += change.estimate_bytes();
        self.changes.push(change);
    }

    /// Rolls back the open turn's changes after the first `change_count`.
    pub fn truncate_changes(&mut self, change_count: usize) {
        for change in self.changes.drain(change_count..) {
            self.written_bytes -= change.estimate_bytes();
        }
    }

    /// Returns the open turn's changes. Its records stay readable until `turn` commits.
    pub fn seal_turn(&mut self, turn: TurnNumber) -> Vec<MessageChange> {
        for change in &self.changes {
            if let MessageChange::PutRecord(key, record) = change {
                self.uncommitted_records
                    .insert(key.clone(), (turn, record.clone()));
                self.commit_queue.push_back((turn, key.clone()));
            }
        }
        self.written_bytes = 0;
        mem::take(&mut self.changes)
    }

    pub fn discard_turn(&mut self) {
        self.written_bytes = 0;
        self.changes = Vec::new();
    }

    /// Releases the records of the turns up to `turn`, which the backend now has.
    pub fn mark_committed(&mut self, turn: TurnNumber) {
        while let Some((_, key)) = self
            .commit_queue
            .pop_front_if(|(sealed_turn, _)| *sealed_turn <= turn)
        {
            let is_newest_committed = self
                .uncommitted_records
                .get(&key)
                .is_some_and(|(newest_turn, _)| *newest_turn <= turn);
            if is_newest_committed {
                self.uncommitted_records.remove(&key);
            }
        }
    }
}

pub fn check_send_size(send: &SendRow) -> Result<(), Refusal> {
    for (limit, length) in [
        (limits::CLASS_NAME_SIZE, send.to.class.len()),
        (limits::OBJECT_NAME_SIZE, send.to.name.len()),
        (limits::METHOD_NAME_SIZE, send.method.len()),
        (limits::ARGUMENTS_SIZE, send.arguments.len()),
    ] {
        limit.check(length as u64).map_err(Refusal::TooLarge)?;
    }
    Ok(())
}
