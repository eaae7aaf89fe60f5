//! Makes a call with an idempotency key take effect once, and gives its reply to each repeat.

use std::collections::HashMap;

use crate::backend::{IdempotencyRecord, Key, MessageChange};
use crate::common::clock::Clock;
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits::IDEMPOTENCY_RETENTION;
use crate::common::principal::Principal;
use crate::object::reply::{Reply, ReplySender};
use crate::object::work::Invocation;
use crate::storage::{Storage, StorageError};

pub struct IdempotencyTracker<'a> {
    clock: &'a Clock,
    running_calls: HashMap<Key, RunningCall>,
    /// The keys of the calls that could still run again, because the object has made no write or output
    /// since they started.
    unrecorded_keys: Vec<Key>,
}

struct RunningCall {
    fingerprint: blake3::Hash,
    /// The first caller, and each caller that has repeated the call.
    reply_senders: Vec<ReplySender>,
}

pub enum KeyClaim {
    /// The key is new, so the call must run.
    Acquired,
    /// The first call is in flight, and this caller will get its reply.
    Joined,
    /// The call must not run. This is its reply.
    Answered(ReplySender, Reply),
}

impl<'a> IdempotencyTracker<'a> {
    pub fn new(clock: &'a Clock) -> Self {
        Self {
            clock,
            running_calls: HashMap::new(),
            unrecorded_keys: Vec::new(),
        }
    }

    /// Awaits `stored_record` only if no call with `key` is in flight.
    pub async fn claim_key(
        &mut self,
        key: &Key,
        fingerprint: blake3::Hash,
        sender: ReplySender,
        stored_record: impl Future<Output = Result<Option<IdempotencyRecord>, CallError>>,
    ) -> KeyClaim {
        if let Some(running) = self.running_calls.get_mut(key) {
            if running.fingerprint != fingerprint {
                return KeyClaim::Answered(sender, Err(create_key_reused_error()));
            }
            running.reply_senders.push(sender);
            return KeyClaim::Joined;
        }
        let record = match stored_record.await {
            Ok(record) => record.filter(|record| record.expires > self.clock.get_timestamp()),
            Err(error) => return KeyClaim::Answered(sender, Err(error.into_retryable())),
        };
        match record {
            Some(record) if record.fingerprint == fingerprint => {
                KeyClaim::Answered(sender, decode_reply(record))
            }
            Some(_) => KeyClaim::Answered(sender, Err(create_key_reused_error())),
            None => {
                let running = RunningCall {
                    fingerprint,
                    reply_senders: vec![sender],
                };
                self.running_calls.insert(key.clone(), running);
                self.unrecorded_keys.push(key.clone());
                KeyClaim::Acquired
            }
        }
    }

    /// Records every unrecorded key if the open turn has an effect. The host cannot tell which call in
    /// flight caused a write or an output, so it attributes the effect to all of them.
    pub fn record_started_calls(&mut self, storage: &mut Storage, has_outputs: bool) {
        if self.unrecorded_keys.is_empty() || (!has_outputs && !storage.has_writes()) {
            return;
        }
        for key in std::mem::take(&mut self.unrecorded_keys) {
            let record = self.create_record(self.running_calls[&key].fingerprint, None);
            storage.add_message_change(MessageChange::PutRecord(key, record));
        }
    }

    /// Records `reply` in the open turn, unless it is a fault. Returns the callers that wait for it.
    pub fn complete(&mut self, key: Key, reply: &Reply, storage: &mut Storage) -> Vec<ReplySender> {
        let Some(running) = self.running_calls.remove(&key) else {
            return Vec::new();
        };
        self.unrecorded_keys.retain(|unrecorded| *unrecorded != key);
        let is_method_result = match reply {
            Ok(_) => true,
            Err(error) => matches!(error.code, ErrorCode::MethodError | ErrorCode::TooLarge),
        };
        if is_method_result {
            let record = self.create_record(running.fingerprint, Some(reply));
            storage.add_message_change(MessageChange::PutRecord(key, record));
        }
        running.reply_senders
    }

    fn create_record(&self, fingerprint: blake3::Hash, reply: Option<&Reply>) -> IdempotencyRecord {
        let body = reply.map(|reply| match reply {
            Ok(json) => json.clone(),
            Err(error) => serde_json::to_vec(error)
                .expect("an error always serializes")
                .into(),
        });
        IdempotencyRecord {
            fingerprint,
            expires: self.clock.get_timestamp_after(IDEMPOTENCY_RETENTION),
            body,
            is_error: reply.is_some_and(Result::is_err),
        }
    }
}

/// Hashes the values that a retry must share with the first call. The hash is stored, so it must not change
/// between releases.
pub fn compute_fingerprint(method: &str, invocation: &Invocation) -> blake3::Hash {
    let caller: &[&str] = match &invocation.caller.principal {
        Principal::System => &["nobody"],
        Principal::Root => &["root"],
        Principal::Anonymous => &["anyone"],
        Principal::Token(claims) => &["token", &claims.get_stable_identity()],
        Principal::Object(object) => &["object", &object.class, &object.name],
    };
    let mut hasher = blake3::Hasher::new();
    let caller_parts = caller.iter().map(|part| part.as_bytes());
    for part in caller_parts.chain([method.as_bytes(), invocation.arguments.trim_ascii()]) {
        hasher
            .update(&(part.len() as u64).to_le_bytes())
            .update(part);
    }
    hasher.finalize()
}

fn decode_reply(record: IdempotencyRecord) -> Reply {
    let Some(json) = record.body else {
        let message =
            "the first call with this key was interrupted after it had begun to take effect";
        return Err(CallError::new(ErrorCode::Interrupted, message));
    };
    if !record.is_error {
        return Ok(json);
    }
    Err(serde_json::from_slice(&json)
        .unwrap_or_else(|cause| StorageError::Unavailable(cause.into()).into()))
}

fn create_key_reused_error() -> CallError {
    let message =
        "this idempotency key was used with another method, other arguments or another caller";
    CallError::new(ErrorCode::KeyReused, message)
}
