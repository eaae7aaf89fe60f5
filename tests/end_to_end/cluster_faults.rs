//! A cluster stays linearizable while nodes crash, pause or are partitioned.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use porcupine_rs::{Model, Operation};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{
    BANK, Cluster, JOURNAL, NODE_COUNT, build_app, read_count_from_env, wait_until,
};

const JOURNAL_COUNT: usize = 12;
const ACCOUNT_COUNT: usize = 20;

/// The sequential model of a journal, whose state is its length.
#[derive(Clone)]
struct LengthModel;

#[derive(Clone, Debug)]
enum JournalOperation {
    /// The new length, or `None` if no reply arrived, in which case the append may take effect at
    /// any later time.
    Append(Option<u64>),
    Read(u64),
}

impl Model for LengthModel {
    type State = u64;
    type Op = JournalOperation;
    type Metadata = ();

    fn init() -> u64 {
        0
    }

    fn step(length: &u64, operation: &JournalOperation) -> (bool, u64) {
        match *operation {
            JournalOperation::Append(new_length) => (
                new_length.is_none_or(|new_length| new_length == length + 1),
                length + 1,
            ),
            JournalOperation::Read(observed_length) => (observed_length == *length, *length),
        }
    }
}

struct History {
    started_at: Instant,
    journals: [Mutex<Vec<Operation<LengthModel>>>; JOURNAL_COUNT],
}

impl History {
    fn new() -> Self {
        Self {
            started_at: Instant::now(),
            journals: Default::default(),
        }
    }

    fn record(&self, journal: usize, run_operation: impl FnOnce() -> Option<JournalOperation>) {
        let call_time = self.started_at.elapsed().as_nanos() as i64;
        let Some(op) = run_operation() else { return };
        let return_time = if matches!(op, JournalOperation::Append(None)) {
            i64::MAX
        } else {
            self.started_at.elapsed().as_nanos() as i64
        };
        self.journals[journal].lock().unwrap().push(Operation {
            client_id: None,
            call_time,
            return_time,
            op,
            metadata: None,
        });
    }

    /// Appends a read of each journal's stored length to the history, and checks the history.
    fn is_linearizable(&self, cluster: &Cluster) -> bool {
        (0..JOURNAL_COUNT).all(|journal| {
            cluster.get_node(1).evict(&format!("Journal/{journal}"));
            self.record(journal, || {
                Some(JournalOperation::Read(
                    cluster
                        .get_node(1)
                        .call(&format!("Journal/{journal}/length"), "")
                        .as_u64()?,
                ))
            });
            porcupine_rs::check_operations(&self.journals[journal].lock().unwrap())
        })
    }
}

/// Retries a call with one idempotency key on random nodes until the method returns a result or an
/// error.
fn call_with_retries(cluster: &Cluster, random: &mut Rng, path: &str, body: &str) -> Value {
    let key = random.u64(..).to_string();
    let mut result = Value::Null;
    wait_until(|| {
        let reply = cluster
            .try_get_node(random.usize(..NODE_COUNT))
            .and_then(|node| node.try_post_with_key(path, body, &key));
        let Some((status, reply)) = reply else {
            return false;
        };
        assert!(matches!(status, 200 | 409 | 422 | 503), "{reply}");
        result = reply;
        matches!(status, 200 | 422)
    });
    result
}

#[derive(Clone, Copy)]
enum Fault {
    Crash,
    Pause,
    StorePartition,
    NodePartition,
    StoreRestart,
}

const FAULTS: [Fault; 5] = [
    Fault::Crash,
    Fault::Pause,
    Fault::StorePartition,
    Fault::NodePartition,
    Fault::StoreRestart,
];

/// Longer than a node's lease.
const FAULT_DURATION: Duration = Duration::from_millis(3300);

fn inject_fault(cluster: &Cluster, fault: Fault, node: usize) {
    match fault {
        Fault::Crash => {
            cluster.remove_node(node).send_signal(Signal::KILL);
            cluster.start_node(node, &[]);
        }
        Fault::Pause => {
            cluster.get_node(node).send_signal(Signal::STOP);
            thread::sleep(FAULT_DURATION);
            cluster.get_node(node).send_signal(Signal::CONT);
        }
        Fault::StorePartition => {
            cluster.store_proxies[node].set_blocked(true);
            thread::sleep(FAULT_DURATION);
            cluster.store_proxies[node].set_blocked(false);
        }
        Fault::NodePartition => {
            cluster.node_proxies[node].set_blocked(true);
            thread::sleep(FAULT_DURATION);
            cluster.node_proxies[node].set_blocked(false);
        }
        Fault::StoreRestart => {
            cluster.postgres.run_control_script("stop", &[]);
            cluster.postgres.run_control_script("start", &[]);
        }
    }
}

/// Set `ROUNDS=100` for a long run.
#[test]
#[ignore = "needs PostgreSQL"]
fn under_every_kind_of_fault_the_history_is_linearizable_and_the_total_balance_is_exact() {
    let cluster = Cluster::start(JOURNAL);
    let history = History::new();
    let should_stop = AtomicBool::new(false);
    let call_count = AtomicU64::new(0);
    cluster
        .run_command(0, &["deploy", "--app", build_app(BANK).to_str().unwrap()])
        .expect_success();
    for account in 0..ACCOUNT_COUNT {
        cluster
            .get_node(0)
            .call(&format!("Account/{account}/deposit"), "[1000]");
    }
    let run_client = |seed: u64| {
        let mut random = Rng::with_seed(seed);
        while !should_stop.load(Relaxed) {
            let journal = random.usize(..JOURNAL_COUNT);
            match seed % 3 {
                0 => history.record(journal, || {
                    Some(JournalOperation::Append(
                        call_with_retries(
                            &cluster,
                            &mut random,
                            &format!("Journal/{journal}/append"),
                            "[0]",
                        )
                        .as_u64(),
                    ))
                }),
                // Each reader uses one fixed node, so a paused node gets a read as soon as it
                // resumes.
                1 => history.record(journal, || {
                    let node = cluster.try_get_node(seed as usize / 3 % NODE_COUNT)?;
                    node.try_post(&format!("Journal/{journal}/length"), "")?
                        .1
                        .as_u64()
                        .map(JournalOperation::Read)
                }),
                _ => {
                    let path = format!("Account/{}/transfer", random.usize(..ACCOUNT_COUNT));
                    let body = format!(r#"["{}", 70]"#, random.usize(..ACCOUNT_COUNT));
                    call_with_retries(&cluster, &mut random, &path, &body);
                }
            }
            call_count.fetch_add(1, Relaxed);
            thread::sleep(Duration::from_millis(random.u64(..60)));
        }
    };
    thread::scope(|scope| {
        for seed in 0..27 {
            scope.spawn(move || run_client(seed));
        }
        let fault_injector = scope.spawn(|| {
            for round in 0..read_count_from_env("ROUNDS", 5) {
                let initial_count = call_count.load(Relaxed);
                wait_until(|| call_count.load(Relaxed) > initial_count + 200);
                inject_fault(&cluster, FAULTS[round % FAULTS.len()], round % NODE_COUNT);
            }
        });
        let injection_result = fault_injector.join();
        should_stop.store(true, Relaxed);
        injection_result.unwrap();
    });
    cluster.wait_until_balanced();
    cluster.wait_until_sends_delivered();
    println!("{} calls", call_count.into_inner());
    assert!(history.is_linearizable(&cluster));
    let get_balance = |account| {
        cluster
            .get_node(2)
            .call(&format!("Account/{account}/balance"), "")
            .as_u64()
            .unwrap()
    };
    assert_eq!(
        (0..ACCOUNT_COUNT).map(get_balance).sum::<u64>(),
        1000 * ACCOUNT_COUNT as u64
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_delayed_commit_from_a_former_owner_is_fenced_only_by_the_epoch_check() {
    for has_epoch_check in [true, false] {
        let cluster = Cluster::start(JOURNAL);
        let history = History::new();
        if !has_epoch_check {
            cluster.postgres.run_sql("CREATE OR REPLACE PROCEDURE dormouse.check_epochs(node bigint, claimed dormouse.partitions[]) LANGUAGE sql AS ''");
        }
        let append_to_all = |node| {
            let append = |journal| {
                history.record(journal, || {
                    Some(JournalOperation::Append(
                        cluster
                            .get_node(node)
                            .post(&format!("Journal/{journal}/append"), "[0]")
                            .1
                            .as_u64(),
                    ))
                })
            };
            thread::scope(|scope| {
                for journal in 0..JOURNAL_COUNT {
                    scope.spawn(move || append(journal));
                }
            });
        };
        append_to_all(0);
        // Select a node that owns some journals. The blocked proxy delays its next commit.
        let has_committed = |node: &usize| {
            !cluster
                .get_node(*node)
                .get_metrics()
                .contains("dormouse_commit_objects_count 0")
        };
        let node = (0..NODE_COUNT).find(has_committed).unwrap();
        cluster.store_proxies[node].set_blocked(true);
        append_to_all(node);
        for _ in 0..3 {
            append_to_all((node + 1) % NODE_COUNT);
        }
        cluster.store_proxies[node].set_blocked(false);
        cluster.wait_until_balanced();
        assert_eq!(history.is_linearizable(&cluster), has_epoch_check);
    }
}
