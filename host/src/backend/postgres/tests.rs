//! A differential test: both backends receive the same random commits, and every read has to return the
//! same result from both.

use std::process::Command;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use futures::executor::block_on;
use tempfile::TempDir;

use crate::backend::catalog::{CatalogStore, SqlConnection};
use crate::backend::lease::get_uptime;
use crate::backend::{
    Alarm, Backend, Catalog, Change, Changes, DatabaseChanges, DatabaseRow, Garbage,
    IdempotencyRecord, Key, KeyRange, LEASE_DURATION, MessageChange, ObjectRow, PAGE_BYTES,
    PARTITION_COUNT, Postgres, RUNTIME, SendQuery, SendRow, SendState, SendStatus, Sqlite, Wakeup,
};
use crate::common::clock::Timestamp;
use crate::common::ids::{Address, ClassId, ObjectId, SendId, StorageId};

const CONTROL_SCRIPT: &str = "../examples/cluster/postgres";

/// The names of the objects, keys and schedules.
const NAMES: [&str; 4] = ["", "a", "a\0b", "é"];

const VALUE_LENGTHS: [usize; 4] = [0, 3, 600, 200_000];

/// Every database has fewer pages than this, so every commit is also a truncation.
const PAGE_COUNT_BOUND: u32 = 9;

struct PostgresServer {
    directory: TempDir,
    url: String,
}

impl PostgresServer {
    fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let output = Command::new(CONTROL_SCRIPT)
            .arg("start")
            .arg(directory.path())
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let url = String::from_utf8(output.stdout).unwrap();
        Self { directory, url }
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        _ = Command::new(CONTROL_SCRIPT)
            .arg("stop")
            .arg(self.directory.path())
            .output();
    }
}

struct TestObject {
    id: ObjectId,
    key_storage: StorageId,
    page_storage: StorageId,
}

impl TestObject {
    fn new(index: usize) -> Self {
        Self {
            id: ObjectId {
                class: ClassId(1),
                name: NAMES[index].into(),
            },
            key_storage: StorageId(2 * index as i64 + 1),
            page_storage: StorageId(2 * index as i64 + 2),
        }
    }
}

fn create_address(name: &str) -> Address {
    Address {
        class: "Class".into(),
        name: name.into(),
    }
}

struct BatchGenerator {
    random: Rng,
    last_send_id: i64,
    /// The last send id of the earlier batches. Only those sends are updated or deleted.
    last_committed_send_id: i64,
}

impl BatchGenerator {
    fn with_seed(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            last_send_id: 0,
            last_committed_send_id: 0,
        }
    }

    /// Returns changes for each object from `first_index` on.
    fn generate_batch(&mut self, first_index: usize) -> Vec<Changes> {
        self.last_committed_send_id = self.last_send_id;
        (first_index..NAMES.len())
            .map(|index| self.generate_changes(TestObject::new(index)))
            .collect()
    }

    fn generate_changes(&mut self, object: TestObject) -> Changes {
        let database = DatabaseRow {
            storage: object.page_storage,
            page_count: self.random.u32(1..PAGE_COUNT_BOUND),
            schema_version: self.random.u32(..3),
        };
        let messages = (0..3)
            .map(|_| self.generate_message_change(&object.id))
            .collect();
        let written_pages = (1..=database.page_count)
            .step_by(2)
            .map(|number| (number, self.generate_page()))
            .collect();
        let schedule = self.generate_name();
        let alarm = self.random.bool().then(|| {
            let time = Timestamp(self.random.u64(1..9));
            Alarm::new(schedule.clone(), Some("rule".into()), time)
        });
        let keys = (0..3).map(|_| self.generate_key_write()).collect();
        let mut discarded = Vec::new();
        if self.random.u8(..10) == 0 {
            discarded.push(object.key_storage);
        }
        let mut changes = Changes {
            object: object.id,
            row: Change::Put(ObjectRow {
                storage: object.key_storage,
                size: 1 << 20,
                database: Some(database),
            }),
            alarms: vec![(schedule, alarm)],
            messages,
            discarded_storage_ids: discarded,
            adopted_storage_ids: Vec::new(),
            storage: object.key_storage,
            keys,
            database: Some(DatabaseChanges {
                storage: database.storage,
                written_pages,
                page_count: database.page_count,
                previous_page_count: PAGE_COUNT_BOUND,
            }),
        };
        changes.deduplicate_writes();
        changes
    }

    /// Updates only sends with even ids and deletes only sends with odd ids, so that no batch updates a
    /// send that it has deleted.
    fn generate_message_change(&mut self, sender: &ObjectId) -> MessageChange {
        match self.random.u8(..6) {
            0 => MessageChange::UpdateSend(
                SendId(self.generate_even_send_id()),
                self.generate_status(),
            ),
            1 => MessageChange::DeleteSend(SendId(self.generate_even_send_id() - 1)),
            2 => {
                let body = self.random.bool().then(|| self.generate_value());
                let expires = Timestamp(self.random.u64(..100));
                let key = self.generate_name().as_bytes().into();
                let record = IdempotencyRecord {
                    fingerprint: blake3::hash(b""),
                    expires,
                    body,
                    is_error: self.random.bool(),
                };
                MessageChange::PutRecord(key, record)
            }
            _ => {
                self.last_send_id += 1;
                MessageChange::InsertSend(SendRow {
                    id: SendId(self.last_send_id),
                    from: sender.clone(),
                    to: create_address(&self.generate_name()),
                    method: "m".into(),
                    arguments: self.generate_value(),
                    status: SendStatus::default(),
                })
            }
        }
    }

    fn generate_even_send_id(&mut self) -> i64 {
        self.random.i64(0..=self.last_committed_send_id) / 2 * 2
    }

    fn generate_status(&mut self) -> SendStatus {
        let states = [
            SendState::Waiting,
            SendState::Waiting,
            SendState::Parked,
            SendState::Failed,
        ];
        SendStatus {
            state: states[self.random.usize(..states.len())],
            failure_count: self.random.u32(..3),
            error: Some("error message".into()),
        }
    }

    fn generate_key_write(&mut self) -> (Key, Option<Bytes>) {
        let key = self.generate_name().as_bytes().into();
        let is_put = self.random.u8(..4) > 0;
        (key, is_put.then(|| self.generate_value()))
    }

    fn generate_page(&mut self) -> Bytes {
        (0..PAGE_BYTES)
            .map(|offset| u8::from(offset < self.random.usize(..2000)))
            .collect()
    }

    fn generate_name(&mut self) -> Arc<str> {
        NAMES[self.random.usize(..NAMES.len())].into()
    }

    fn generate_value(&mut self) -> Bytes {
        let byte = self.random.u8(..);
        let length = VALUE_LENGTHS[self.random.usize(..VALUE_LENGTHS.len())];
        vec![byte; length].into()
    }
}

/// Returns the results of every kind of read, as text.
fn dump_backend(backend: &dyn Backend) -> String {
    let wakeups = block_on(backend.list_wakeups(Wakeup::default(), 5));
    let receivers = block_on(backend.list_receivers(create_address(""), 2));
    let mut dump = format!("{wakeups:?} {receivers:?}");
    for object in (0..NAMES.len()).map(TestObject::new) {
        let mut loaded = block_on(backend.load_object(object.id.clone())).unwrap();
        loaded.alarms.sort_by_key(|alarm| alarm.name.clone());
        let sizes = block_on(backend.get_sizes(object.key_storage, list_keys()));
        dump += &format!(
            "\n{:?} {:?} {} {sizes:?}",
            loaded.row, loaded.alarms, loaded.has_sends
        );
        dump += &dump_sends(backend, &object.id);
        dump += &hash_large_reads(backend, &object).to_hex();
    }
    dump
}

fn list_keys() -> Vec<Key> {
    NAMES.map(|name| name.as_bytes().into()).to_vec()
}

/// Omits the ids of the sends, which a backup renumbers.
fn dump_sends(backend: &dyn Backend, receiver: &ObjectId) -> String {
    let queries = [
        SendQuery::default(),
        SendQuery {
            after: Some(receiver.clone()),
            ..SendQuery::default()
        },
        SendQuery {
            skip_senders: [receiver.clone()].into(),
            ..SendQuery::default()
        },
    ];
    let mut dump = String::new();
    for query in queries {
        let result = block_on(backend.list_sends(create_address(&receiver.name), query)).unwrap();
        dump += "\n";
        for send in &result.sends {
            dump += &format!(
                "({:?} {} {:?} {}) ",
                send.from.name,
                send.arguments.len(),
                send.arguments.first(),
                send.status.failure_count
            );
        }
        dump += &result.has_more.to_string();
    }
    dump
}

/// Hashes the results of the reads that are too large to print in a failed assertion.
fn hash_large_reads(backend: &dyn Backend, object: &TestObject) -> blake3::Hash {
    let values = block_on(backend.get_values(object.key_storage, list_keys(), 300_000)).unwrap();
    let mut dump = format!("{values:?}");
    for (is_reversed, max_count) in [(false, 2), (true, usize::MAX)] {
        let range = KeyRange {
            is_reversed,
            ..KeyRange::with_prefix(b"")
        };
        let page = block_on(backend.scan_keys(object.key_storage, range, max_count)).unwrap();
        dump += &format!("{:?} {}", page.entries, page.has_more);
    }
    let pages = block_on(backend.read_pages(object.page_storage, 1..20)).unwrap();
    let record =
        block_on(backend.get_idempotency_record(object.id.clone(), b"a"[..].into())).unwrap();
    dump += &format!("{pages:?}{record:?}");
    blake3::hash(dump.as_bytes())
}

/// Joins the cluster as its only node, with a local lease that outlasts the test.
fn acquire_all_partitions(postgres: &Postgres) {
    let partitions = Vec::from_iter(0..PARTITION_COUNT);
    RUNTIME
        .block_on(postgres.membership.join("test-node"))
        .unwrap();
    RUNTIME
        .block_on(postgres.membership.claim_partitions(&partitions))
        .unwrap();
    postgres.lease.extend(get_uptime() + 1000 * LEASE_DURATION);
}

fn insert_class(db: &dyn SqlConnection) -> anyhow::Result<()> {
    let statement = "INSERT INTO classes (name, app, migrations) VALUES ('Class', 'app', 0)";
    db.execute(statement, &[])
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgresql_reads_match_sqlite_after_commits_a_backup_and_a_restore() {
    let server = PostgresServer::start();
    let directory = TempDir::new().unwrap();
    let postgres = block_on(Postgres::open(&server.url)).unwrap();
    let sqlite = Sqlite::open(&directory.path().join("reference")).unwrap();
    acquire_all_partitions(&postgres);
    sqlite.run_write_transaction(insert_class).unwrap();
    postgres.run_write_transaction(insert_class).unwrap();

    let mut generator = BatchGenerator::with_seed(1);
    for round in 0..60 {
        let batch = generator.generate_batch(round % 3);
        for backend in [&sqlite as &dyn Backend, &postgres] {
            let mut garbage = backend.commit(&batch).unwrap();
            while garbage == Garbage::Remains {
                garbage = backend.commit(&[]).unwrap();
            }
            block_on(backend.delete_expired_records(Timestamp(20))).unwrap();
        }
        assert_eq!(
            dump_backend(&sqlite),
            dump_backend(&postgres),
            "round {round}"
        );
    }

    let backup_path = directory.path().join("backup");
    postgres.write_snapshot(&backup_path).unwrap();
    assert_eq!(
        dump_backend(&Sqlite::open(&backup_path).unwrap()),
        dump_backend(&sqlite)
    );

    RUNTIME.block_on(postgres.membership.leave()).unwrap();
    let error = postgres.restore(&backup_path, false).unwrap_err();
    assert!(error.to_string().contains("--overwrite"));
    postgres.restore(&backup_path, true).unwrap();
    acquire_all_partitions(&postgres);
    assert_eq!(dump_backend(&postgres), dump_backend(&sqlite));
}
