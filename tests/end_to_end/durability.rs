//! Durability across process crashes and shutdowns.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Dormouse, JOURNAL, MixedWorkload, PROBE, read_count_from_env};

#[test]
fn after_kill_9_under_load_acknowledged_writes_persist_and_the_alarm_fires_without_a_request() {
    const CLIENT_COUNT: usize = 16;
    let dormouse = Dormouse::new();
    // Half of the clients share one object, and each other client has its own.
    let get_object_index = |client: usize| client.saturating_sub(CLIENT_COUNT / 2);
    let mut counts = [0; CLIENT_COUNT];

    for round in 1..=3 {
        let server = dormouse.serve(PROBE);
        let reply_count = AtomicU64::new(0);
        let add_until_killed = |client| {
            let mut acknowledged = 0;
            while let Some((status, _)) =
                server.try_post(&format!("Probe/{}/add", get_object_index(client)), "[1]")
            {
                assert_eq!(status, 200);
                acknowledged += 1;
                if reply_count.fetch_add(1, Ordering::Relaxed) == 400 * round {
                    server.call("Probe/alarmed/add_in", "[1500]");
                    server.send_signal(Signal::KILL);
                }
            }
            acknowledged
        };
        let acknowledged = thread::scope(|scope| {
            let clients: Vec<_> = (0..CLIENT_COUNT)
                .map(|client| scope.spawn(move || add_until_killed(client)))
                .collect();
            clients
                .into_iter()
                .map(|client| client.join().unwrap())
                .collect::<Vec<u64>>()
        });
        assert!(!server.get_log().contains("the alarm rang"));
        server.wait();

        let server = dormouse.serve_with(&[]);
        server.wait_for_log_line("the alarm rang");
        assert_eq!(server.call("Probe/alarmed/get", ""), round);
        for (object, count) in counts.iter_mut().enumerate() {
            let clients: Vec<_> = (0..CLIENT_COUNT)
                .filter(|&client| get_object_index(client) == object)
                .collect();
            let min_count = *count
                + clients
                    .iter()
                    .map(|&client| acknowledged[client])
                    .sum::<u64>();
            *count = server
                .call(&format!("Probe/{object}/get"), "")
                .as_u64()
                .unwrap();
            // Each client had at most one unacknowledged call.
            assert!(
                (min_count..=min_count + clients.len() as u64).contains(count),
                "the count is {count}, with {min_count} acknowledged"
            );
        }
    }
}

/// Set `KILLS=1000` for a long run.
#[test]
fn after_kill_9_under_mixed_load_turns_are_atomic_and_no_alarm_or_send_is_lost_or_duplicated() {
    let dormouse = Dormouse::new();
    let workload = MixedWorkload::default();
    let mut random = fastrand::Rng::with_seed(1);
    let mut server = dormouse.serve(JOURNAL);
    for _ in 0..read_count_from_env("KILLS", 12) {
        workload.run_until_killed(server, random.u64(..300));
        // In one round out of four, kill the host again during recovery.
        if random.u8(..4) == 0 {
            drop(dormouse.serve_with(&[]));
        }
        server = dormouse.serve_with(&[]);
        workload
            .verify(&server, || dormouse.is_quiescent())
            .unwrap();
    }
    dormouse.run_admin(&["check"]).expect_success();
}

#[test]
fn sigterm_finishes_the_call_in_flight_and_leaves_one_data_file() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    thread::scope(|scope| {
        let in_flight = scope.spawn(|| server.post("Probe/a/log_then_add", "[1000]"));
        server.wait_for_log_line("adding");
        server.send_signal(Signal::TERM);
        assert_eq!(in_flight.join().unwrap(), (200, json!(1)));
    });
    assert!(server.wait().success());
    assert!(!dormouse.directory().join("data/dormouse.db-wal").exists());
    assert_eq!(
        dormouse
            .call(PROBE, &["Probe", "a", "get"])
            .expect_success(),
        "1"
    );
}
