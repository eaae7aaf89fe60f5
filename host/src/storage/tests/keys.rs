//! Compares keys and the alarm with a map.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use futures::executor::block_on;

use super::fixture::{commit_merged_turns, create_config, load_storage};
use crate::backend::{Backend, Changes, Key, KeyRange, Sqlite, compute_stored_size};
use crate::common::clock::Timestamp;
use crate::common::ids::TurnNumber;
use crate::storage::{Cursor, DEFAULT_ALARM_NAME, Storage, StorageError, TransactionEnd};

const QUOTA_BYTES: u64 = 24_000;

/// The backend stores a longer value in the table `large_values`.
const MAX_INLINE_VALUE_BYTES: usize = 512;

const KEY_CHARACTERS: [char; 4] = ['\0', 'a', 'b', 'é'];
const VALUE_LENGTHS: [usize; 5] = [
    0,
    3,
    MAX_INLINE_VALUE_BYTES,
    MAX_INLINE_VALUE_BYTES + 1,
    1500,
];

#[derive(Clone, Default)]
struct Model {
    entries: BTreeMap<Key, Bytes>,
    alarm: Option<Timestamp>,
}

impl Model {
    fn get_size_bytes(&self) -> u64 {
        self.entries
            .iter()
            .map(|(key, value)| compute_stored_size(key, value.len()))
            .sum()
    }
}

/// A cursor with the model of its position.
struct ModeledCursor {
    cursor: Cursor,
    range: KeyRange,
    remaining_count: u64,
    /// The number of entries that the test has consumed from the last batch.
    consumed_count: usize,
}

#[derive(Debug, Default, PartialEq)]
struct RowCounts {
    objects: i64,
    keys: i64,
    large_values: i64,
    alarms: i64,
}

struct TestRun {
    random: Rng,
    backend: Arc<Sqlite>,
    storage: Storage,
    /// The model as of the last sealed turn, as of the start of each open transaction, and then now.
    models: Vec<Model>,
    uncommitted_turns: VecDeque<(Changes, TurnNumber)>,
    last_committed_turn: TurnNumber,
    cursors: Vec<ModeledCursor>,
}

fn load_object(backend: &Arc<Sqlite>, name: &str) -> Storage {
    block_on(load_storage(backend, name, create_config(QUOTA_BYTES, &[])))
}

impl TestRun {
    fn get_current_model(&mut self) -> &mut Model {
        self.models.last_mut().unwrap()
    }

    fn generate_key(&mut self) -> Key {
        let length = self.random.usize(..4);
        let key: String = (0..length)
            .map(|_| KEY_CHARACTERS[self.random.usize(..KEY_CHARACTERS.len())])
            .collect();
        key.as_bytes().into()
    }

    fn generate_keys(&mut self) -> Vec<Key> {
        let key_count = self.random.usize(1..6);
        (0..key_count).map(|_| self.generate_key()).collect()
    }

    async fn run_random_operation(&mut self) {
        match self.random.u32(..100) {
            0..30 => self.put_entries().await,
            30..42 => self.delete_keys().await,
            42..55 => self.check_values().await,
            55..62 => self.open_cursor(),
            62..80 => self.advance_cursor().await,
            80..84 => self.set_or_delete_alarm(),
            84..90 => {
                self.storage.begin_transaction().unwrap();
                let snapshot = self.get_current_model().clone();
                self.models.push(snapshot);
            }
            90..96 => self.end_transaction().await,
            96 if self.random.u8(..3) == 0 => {
                self.storage.delete_all();
                *self.get_current_model() = Model::default();
            }
            _ => self.commit_oldest_turn(),
        }
    }

    async fn put_entries(&mut self) {
        let mut updated_model = self.get_current_model().clone();
        let mut entries = Vec::new();
        for key in self.generate_keys() {
            let length = VALUE_LENGTHS[self.random.usize(..VALUE_LENGTHS.len())];
            let value = Bytes::from(vec![self.random.u8(..); length]);
            updated_model.entries.insert(key.clone(), value.clone());
            entries.push((key, value));
        }
        let is_accepted = match self.storage.put_entries(entries).await {
            Ok(()) => true,
            Err(StorageError::Rejected(_)) => false,
            Err(fault) => panic!("the put faulted: {fault:#}"),
        };
        assert_eq!(is_accepted, updated_model.get_size_bytes() <= QUOTA_BYTES);
        if is_accepted {
            *self.get_current_model() = updated_model;
        }
    }

    async fn delete_keys(&mut self) {
        let keys = self.generate_keys();
        let expected_count = keys
            .iter()
            .filter_map(|key| self.get_current_model().entries.remove(key))
            .count();
        let deleted_count = self.storage.delete_keys(keys).await.unwrap();
        assert_eq!(deleted_count, expected_count as u64);
    }

    async fn check_values(&mut self) {
        let keys = self.generate_keys();
        let expected = keys
            .iter()
            .map(|key| self.get_current_model().entries.get(key).cloned())
            .collect();
        let actual = self.storage.get_values(&keys, u64::MAX).await.unwrap();
        assert_eq!(actual, Some(expected));
    }

    fn open_cursor(&mut self) {
        let prefix = if self.random.bool() {
            self.generate_key()
        } else {
            Key::default()
        };
        let range = KeyRange {
            is_reversed: self.random.bool(),
            ..KeyRange::with_prefix(&prefix)
        };
        let limit = self.random.bool().then(|| self.random.u64(..5));
        self.cursors.push(ModeledCursor {
            cursor: Cursor::new(range.clone(), limit),
            range,
            remaining_count: limit.unwrap_or(u64::MAX),
            consumed_count: 0,
        });
    }

    async fn advance_cursor(&mut self) {
        let Some(ModeledCursor {
            cursor,
            range,
            remaining_count,
            consumed_count,
        }) = self.random.choice(&mut self.cursors)
        else {
            return;
        };
        let model = self.models.last().unwrap();
        for _ in 0..self.random.u8(1..6) {
            let max_count = self.random.usize(1..9);
            let mut batch = Vec::new();
            let collect_entry = |key: &[u8], value: &[u8]| {
                batch.push((Key::from(key), Bytes::copy_from_slice(value)));
            };
            self.storage
                .read_next_batch(cursor, *consumed_count, max_count, collect_entry)
                .await
                .unwrap();

            let mut expected: Vec<_> = model
                .entries
                .iter()
                .filter(|(key, _)| range.contains(key))
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect();
            if range.is_reversed {
                expected.reverse();
            }
            let expected_count = batch.len().clamp(1, max_count);
            expected.truncate(expected_count.min(*remaining_count as usize));
            assert_eq!(batch, expected);

            *consumed_count = self.random.usize(1..=batch.len().max(1));
            match batch.get(*consumed_count - 1) {
                Some((key, _)) => {
                    range.advance_past(key);
                    *remaining_count -= *consumed_count as u64;
                }
                None => *remaining_count = 0,
            }
        }
    }

    fn set_or_delete_alarm(&mut self) {
        let alarm = self.random.bool().then(|| Timestamp(self.random.u64(..9)));
        self.get_current_model().alarm = alarm;
        if let Some(time) = alarm {
            self.storage.alarms_mut().set_default_alarm(time);
        } else {
            self.storage.alarms_mut().remove(DEFAULT_ALARM_NAME);
        }
    }

    async fn end_transaction(&mut self) {
        if !self.storage.is_in_transaction() {
            return;
        }
        let inner_model = self.models.pop().unwrap();
        let end = if self.random.bool() {
            *self.get_current_model() = inner_model;
            TransactionEnd::Commit
        } else {
            TransactionEnd::Rollback
        };
        self.storage.end_transaction(end).await.unwrap();
    }

    fn commit_oldest_turn(&mut self) {
        if let Some((changes, turn)) = self.uncommitted_turns.pop_front() {
            self.backend.commit(&[changes]).unwrap();
            self.last_committed_turn = turn;
        }
    }

    async fn run_turn(&mut self) {
        self.storage.mark_committed(self.last_committed_turn);
        self.models.push(self.models[0].clone());
        for _ in 0..self.random.u8(..30) {
            self.run_random_operation().await;
        }
        self.cursors.clear();
        if self.random.u8(..8) == 0 {
            self.storage.discard_turn();
            self.models.truncate(1);
        } else {
            while self.storage.is_in_transaction() {
                self.end_transaction().await;
            }
            self.storage.finish_turn().await.unwrap();
            self.uncommitted_turns.extend(self.storage.seal());
            self.models.remove(0);
        }
        let size_bytes = self.storage.get_row().map_or(0, |row| row.size);
        assert_eq!(size_bytes, self.models[0].get_size_bytes());
        let alarm = self.storage.alarms().get(DEFAULT_ALARM_NAME);
        assert_eq!(alarm.map(|alarm| alarm.due), self.models[0].alarm);
    }

    fn reload_object(&mut self) {
        let turns = self.uncommitted_turns.drain(..).map(|(changes, _)| changes);
        commit_merged_turns(&self.backend, turns);
        self.storage = load_object(&self.backend, &self.storage.object().name);
        self.last_committed_turn = TurnNumber::default();
    }
}

#[test]
fn storage_matches_a_map_and_leaks_no_rows() {
    let directory = tempfile::tempdir().unwrap();
    let data_path = directory.path().join("data");
    let backend = Arc::new(Sqlite::open(&data_path).unwrap());
    let mut expected = RowCounts::default();
    for seed in 0..60 {
        println!("seed {seed}");
        let mut run = TestRun {
            random: Rng::with_seed(seed),
            backend: backend.clone(),
            storage: load_object(&backend, &seed.to_string()),
            models: vec![Model::default()],
            uncommitted_turns: VecDeque::new(),
            last_committed_turn: TurnNumber::default(),
            cursors: Vec::new(),
        };
        for _ in 0..8 {
            for _ in 0..run.random.u8(..12) {
                block_on(run.run_turn());
            }
            run.reload_object();
        }
        let Model { entries, alarm } = &run.models[0];
        let large_values = entries
            .values()
            .filter(|value| value.len() > MAX_INLINE_VALUE_BYTES);
        expected.objects += i64::from(!entries.is_empty() || alarm.is_some());
        expected.keys += entries.len() as i64;
        expected.large_values += large_values.count() as i64;
        expected.alarms += i64::from(alarm.is_some());
    }

    let db = rusqlite::Connection::open(data_path).unwrap();
    let count_rows = |table: &str| {
        let query = format!("SELECT count(*) FROM {table}");
        db.query_row(&query, [], |row| row.get(0)).unwrap()
    };
    let actual = RowCounts {
        objects: count_rows("objects"),
        keys: count_rows("keys"),
        large_values: count_rows("large_values"),
        alarms: count_rows("alarms"),
    };
    assert_eq!(actual, expected);
}
