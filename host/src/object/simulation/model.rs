//! The invariants that relate the committed journals of `tests/journal` to the calls that were made
//! and to their replies.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use rusqlite::Connection;

use crate::common::error::ErrorCode;
use crate::object::Reply;

// An entry that a call causes indirectly is the call's own entry plus one of these offsets. They
// must match `tests/journal`.
const SEND_OFFSET: u32 = 1000;
const ALARM_OFFSET: u32 = 2000;
const CALL_OFFSET: u32 = 3000;
const AFTER_CALL_OFFSET: u32 = 4000;

/// A call's index in the list of all calls is also the entry that it appends to the journal.
#[derive(Clone, Debug)]
pub struct Call {
    pub object_name: &'static str,
    pub method: &'static str,
    /// The receiver of the method's send or nested call, if it makes one.
    pub target_name: &'static str,
    /// Only a call with an idempotency key is repeated.
    pub has_idempotency_key: bool,
    pub replies: Vec<Reply>,
}

/// A snapshot of the data file.
#[derive(Debug, Default)]
pub struct CommittedState {
    /// The entries of each journal, by object name.
    journals: BTreeMap<String, Vec<u32>>,
    /// The value of each object's `length` key.
    lengths: BTreeMap<String, u32>,
    /// The entries of the calls for which the alarm handler has not run yet.
    pending_alarm_entries: BTreeSet<u32>,
    objects_with_alarm: BTreeSet<String>,
    /// The entries that undelivered sends will append.
    pending_send_entries: BTreeSet<u32>,
}

impl CommittedState {
    pub fn read(connection: &Connection) -> Result<Self> {
        let mut state = Self::default();
        let mut statement = connection.prepare_cached(
            "SELECT CAST(name AS TEXT), CAST(key AS TEXT), value
             FROM objects JOIN keys USING (storage) WHERE large IS NULL
             UNION ALL SELECT CAST(name AS TEXT), 'alarm', x'' FROM alarms
             UNION ALL SELECT '', 'send', arguments FROM sends ORDER BY 1, 2",
        )?;
        for row in statement.query_map([], |row| row.try_into())? {
            let (object_name, key, value): (String, String, Vec<u8>) = row?;
            let decode_number = || ciborium::from_reader::<u32, _>(&value[..]);
            match key.split('/').next().unwrap_or_default() {
                "entry" => {
                    let journal = state.journals.entry(object_name).or_default();
                    journal.push(decode_number()?);
                }
                "length" => {
                    state.lengths.insert(object_name, decode_number()?);
                }
                "ring" => {
                    state.pending_alarm_entries.insert(decode_number()?);
                }
                "alarm" => {
                    state.objects_with_alarm.insert(object_name);
                }
                _ => {
                    let [entry]: [u32; 1] = serde_json::from_slice(&value)?;
                    state.pending_send_entries.insert(entry);
                }
            }
        }
        Ok(state)
    }

    pub fn has_pending_work(&self) -> bool {
        !self.objects_with_alarm.is_empty() || !self.pending_send_entries.is_empty()
    }

    pub fn get_journal_length(&self, object_name: &str) -> u32 {
        self.lengths.get(object_name).copied().unwrap_or(0)
    }

    /// Checks that each journal of `previous_state` is a prefix of the current journal.
    pub fn check_durability(&self, previous_state: &Self) -> Result<()> {
        for (object_name, previous_journal) in &previous_state.journals {
            ensure!(
                self.journals
                    .get(object_name)
                    .is_some_and(|journal| journal.starts_with(previous_journal)),
                "object {object_name} lost a committed entry"
            );
        }
        Ok(())
    }

    /// Checks the invariants that must hold after every commit and every reply.
    pub fn check_invariants(&self, calls: &[Call]) -> Result<()> {
        self.check_atomicity()?;
        for (entry, call) in (0..).zip(calls) {
            self.check_side_effects(entry, call)?;
            check_repeated_call(entry, call)?;
            self.check_replies(entry, call)?;
        }
        self.check_order(calls)
    }

    /// Returns the index of `entry` in the journal of `object_name`.
    fn find_entry(&self, object_name: &str, entry: u32) -> Option<usize> {
        let journal = self.journals.get(object_name)?;
        journal.iter().position(|candidate| *candidate == entry)
    }

    fn has_entry(&self, object_name: &str, entry: u32) -> bool {
        self.find_entry(object_name, entry).is_some()
    }

    fn check_atomicity(&self) -> Result<()> {
        for object_name in self.journals.keys().chain(self.lengths.keys()) {
            let journal = self
                .journals
                .get(object_name)
                .map_or(&[][..], Vec::as_slice);
            ensure!(
                self.lengths.get(object_name) == Some(&(journal.len() as u32)),
                "a turn of object {object_name} was partially committed"
            );
            ensure!(
                BTreeSet::from_iter(journal).len() == journal.len(),
                "object {object_name} has a duplicate entry"
            );
        }
        Ok(())
    }

    /// The send or alarm of a committed call must be either pending or complete, and not both. A call
    /// that is not committed must have no side effects.
    fn check_side_effects(&self, entry: u32, call: &Call) -> Result<()> {
        let is_committed = self.has_entry(call.object_name, entry);
        let happens_exactly_once = |is_pending: bool, is_complete: bool| {
            usize::from(is_pending) + usize::from(is_complete) == usize::from(is_committed)
        };
        let is_send_pending = self.pending_send_entries.contains(&(SEND_OFFSET + entry));
        let is_send_delivered = self.has_entry(call.target_name, SEND_OFFSET + entry);
        let is_valid = match call.method {
            "and_send" => happens_exactly_once(is_send_pending, is_send_delivered),
            "and_ring" => {
                let is_alarm_pending = self.pending_alarm_entries.contains(&entry)
                    && self.objects_with_alarm.contains(call.object_name);
                let has_alarm_run = self.has_entry(call.object_name, ALARM_OFFSET + entry);
                happens_exactly_once(is_alarm_pending, has_alarm_run)
            }
            // The panic must roll back the whole turn.
            "and_panic" => !(is_committed || is_send_pending || is_send_delivered),
            _ => {
                let has_side_effects = self.has_entry(call.target_name, CALL_OFFSET + entry)
                    || self.has_entry(call.object_name, AFTER_CALL_OFFSET + entry);
                is_committed || !has_side_effects
            }
        };
        ensure!(
            is_valid,
            "the side effects of call {entry} did not happen exactly once"
        );
        Ok(())
    }

    fn check_replies(&self, entry: u32, call: &Call) -> Result<()> {
        let entry_index = self.find_entry(call.object_name, entry);
        for reply in &call.replies {
            match reply {
                Ok(json) if call.method == "length" => {
                    let length: u32 = serde_json::from_slice(json)?;
                    ensure!(
                        length <= self.get_journal_length(call.object_name),
                        "call {entry} returned an uncommitted length"
                    );
                }
                Ok(json) => {
                    let returned_length: Option<usize> = serde_json::from_slice(json)?;
                    ensure!(
                        entry_index.map(|index| index + 1) == returned_length,
                        "call {entry} succeeded, but its entry is not committed at that index"
                    );
                    ensure!(
                        call.method != "and_call"
                            || self.has_entry(call.object_name, AFTER_CALL_OFFSET + entry),
                        "call {entry} succeeded, but its last turn is not committed"
                    );
                }
                Err(error) => ensure!(
                    !error.retryable || call.has_idempotency_key || entry_index.is_none(),
                    "call {entry} is committed, but its error is retryable"
                ),
            }
        }
        Ok(())
    }

    /// Calls without an idempotency key must start in the order made, and so must the sends from one
    /// object to another.
    fn check_order(&self, calls: &[Call]) -> Result<()> {
        for journal in self.journals.values() {
            let call_entries = journal.iter().filter(|entry| {
                **entry < SEND_OFFSET && !calls[**entry as usize].has_idempotency_key
            });
            ensure!(call_entries.is_sorted(), "calls started out of order");

            let mut indexes_by_sender: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for entry in journal {
                if !(SEND_OFFSET..ALARM_OFFSET).contains(entry) {
                    continue;
                }
                let sender_entry = entry - SEND_OFFSET;
                let sender_name = calls[sender_entry as usize].object_name;
                indexes_by_sender
                    .entry(sender_name)
                    .or_default()
                    .push(self.find_entry(sender_name, sender_entry));
            }
            ensure!(
                indexes_by_sender
                    .values()
                    .all(|indexes| indexes.is_sorted()),
                "sends started out of order"
            );
        }
        Ok(())
    }
}

/// Once `call` has succeeded, no repeat may report that the call with its key was interrupted.
fn check_repeated_call(entry: u32, call: &Call) -> Result<()> {
    for reply in call.replies.iter().skip_while(|reply| reply.is_err()) {
        if let Err(error) = reply {
            ensure!(
                error.code != ErrorCode::Interrupted || !error.message.contains("key"),
                "a repeat of call {entry} did not receive the stored reply"
            );
        }
    }
    Ok(())
}
