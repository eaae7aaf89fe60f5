//! Collects the waiting sends of one receiver, over one or more queries.

use anyhow::Result;
use bytes::Bytes;
use serde::Deserialize;

use super::decode::decode_row;
use super::key_range::compute_successor;
use super::value::Row;
use super::{SendQuery, SendRow, SendState, SendStatus, WaitingSends};
use crate::common::ids::{Address, ClassId, ObjectId, SendId};

/// A read ends with the send that reaches either of these limits.
pub const SEND_BATCH_SIZE: usize = 256;
pub const SEND_BATCH_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
struct SendColumns<'a> {
    id: SendId,
    from_class: ClassId,
    from_name: &'a str,
    is_parked: bool,
    failures: u32,
    method: &'a str,
    arguments: &'a [u8],
}

/// The inclusive lower bound of a query on `(from_class, from_name)`.
#[derive(Default)]
pub struct SenderBound {
    pub class: i64,
    pub name: Vec<u8>,
}

/// The action that the backend takes after it has passed a row to the reader.
pub enum ReadStep {
    NextRow,
    /// Run the query again from the new lower bound. That seeks past a blocked or skipped sender, which
    /// may have any number of sends.
    RestartQuery,
    Finish,
}

pub struct SendReader<'a> {
    receiver: &'a Address,
    query: &'a SendQuery,
    /// The next query selects only the senders that sort after this object.
    last_skipped_sender: Option<ObjectId>,
    sends: Vec<SendRow>,
    byte_count: u64,
}

impl<'a> SendReader<'a> {
    pub fn new(receiver: &'a Address, query: &'a SendQuery) -> Self {
        Self {
            receiver,
            query,
            last_skipped_sender: query.after.clone(),
            sends: Vec::new(),
            byte_count: 0,
        }
    }

    pub fn get_lower_bound(&self) -> SenderBound {
        match &self.last_skipped_sender {
            Some(sender) => SenderBound {
                class: sender.class.0,
                name: compute_successor(&sender.name),
            },
            None => SenderBound::default(),
        }
    }

    /// Adds the send in `row`, which has the columns of [`SendColumns`], unless it is skipped or parked.
    pub fn add_row(&mut self, row: &dyn Row) -> Result<ReadStep> {
        let columns: SendColumns = decode_row(row)?;
        if self.query.skip_sends.contains(&columns.id) {
            return Ok(ReadStep::NextRow);
        }
        let sender = ObjectId {
            class: columns.from_class,
            name: columns.from_name.into(),
        };
        if columns.is_parked || self.query.skip_senders.contains(&sender) {
            self.last_skipped_sender = Some(sender);
            return Ok(ReadStep::RestartQuery);
        }
        let send = SendRow {
            id: columns.id,
            from: sender,
            to: self.receiver.clone(),
            method: columns.method.into(),
            arguments: Bytes::copy_from_slice(columns.arguments),
            status: SendStatus {
                state: SendState::Waiting,
                failure_count: columns.failures,
                error: None,
            },
        };
        self.byte_count += send.estimate_bytes();
        self.sends.push(send);
        if self.is_full() {
            Ok(ReadStep::Finish)
        } else {
            Ok(ReadStep::NextRow)
        }
    }

    pub fn into_sends(self) -> WaitingSends {
        WaitingSends {
            has_more: self.is_full(),
            sends: self.sends,
        }
    }

    fn is_full(&self) -> bool {
        self.sends.len() >= SEND_BATCH_SIZE || self.byte_count >= SEND_BATCH_BYTES
    }
}
