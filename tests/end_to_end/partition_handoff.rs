//! Partition handoff while nodes join and leave is transparent to callers.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    Cluster, HANDOFF, NODE_COUNT, Postgres, ROOT_AUTHORIZATION, Server, build_app,
    read_count_from_env, wait_until,
};

/// Enough object names that every node owns some.
const OBJECT_NAMES: std::ops::Range<usize> = 0..24;

/// Increments a counter by the mechanism that `name` selects, and checks the result. `count` is the
/// number of calls so far for `name`, including this one.
fn increment_and_check(node: &Server, name: usize, count: u64) {
    let call = |method, body: Value| {
        node.call(
            &format!("MigratingObject/{name}/{method}"),
            &body.to_string(),
        )
    };
    let other_name = format!("other{name}");
    match name % 7 {
        0 => assert_eq!(call("add", json!([1])), count),
        1 => assert_eq!(call("add_via_callback", json!([other_name])), count),
        2 => assert_eq!(call("send_add", json!([other_name])), count),
        3 => assert_eq!(
            node.post_to_path(&format!("fetch/MigratingObject/{name}/")),
            count
        ),
        4 => assert_eq!(node.post_to_path(&format!("gateway/{name}")), count),
        5 => {
            let expected_counts = Vec::from_iter(12 * count - 11..=12 * count);
            assert_eq!(
                call("add_via_calls_and_requests", json!([other_name])),
                json!(expected_counts)
            );
        }
        // These calls overlap, so the object `busy` is never idle.
        _ => {
            call("add_on_other", json!(["busy", 100]));
        }
    }
}

/// Set `ROUNDS=100` for a long run.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_rolling_restart_does_not_fail_duplicate_or_reorder_calls_requests_or_sends() {
    let cluster = Cluster::start(HANDOFF);
    let should_stop = AtomicBool::new(false);
    let run_client = |name: usize| {
        let mut count = 0;
        while !should_stop.load(Relaxed) {
            let Some(node) = cluster.try_get_node(fastrand::usize(..NODE_COUNT)) else {
                continue;
            };
            count += 1;
            increment_and_check(&node, name, count);
            thread::sleep(Duration::from_millis(fastrand::u64(..20)));
        }
        count
    };
    let counts = thread::scope(|scope| {
        let clients = Vec::from_iter((0..21).map(|name| scope.spawn(move || run_client(name))));
        let restarts = scope.spawn(|| {
            for node in (0..NODE_COUNT)
                .cycle()
                .take(read_count_from_env("ROUNDS", NODE_COUNT))
            {
                cluster.stop_node(node);
                cluster.start_node(node, &[]);
                cluster.wait_until_balanced();
            }
        });
        let restart_result = restarts.join();
        should_stop.store(true, Relaxed);
        restart_result.unwrap();
        Vec::from_iter(
            clients
                .into_iter()
                .map(|run_client| run_client.join().unwrap()),
        )
    });
    cluster.wait_until_sends_delivered();
    let get_count = |name: &str| {
        cluster
            .get_node(0)
            .call(&format!("MigratingObject/{name}/add"), "[0]")
    };
    assert_eq!(get_count("busy"), counts[6] + counts[13] + counts[20]);
    assert_eq!(get_count("other2"), counts[2]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn during_handoff_an_object_serves_until_no_call_is_in_flight() {
    let cluster = &Cluster::start(HANDOFF);
    let call = |name, method| {
        cluster
            .get_node(1)
            .call(&format!("MigratingObject/{name}/{method}"), "")
    };
    thread::scope(|scope| {
        for name in OBJECT_NAMES {
            scope.spawn(move || call(name, "wait"));
        }
        wait_until(|| {
            OBJECT_NAMES
                .into_iter()
                .all(|name| call(name, "is_waiting") == true)
        });
        let initial_counts = cluster.get_partition_counts(0);
        cluster.get_node(0).send_signal(Signal::TERM);
        wait_until(|| cluster.get_partition_counts(0) != initial_counts);
        for name in OBJECT_NAMES {
            call(name, "notify");
        }
    });
    wait_until(|| cluster.get_partition_counts(1).len() == 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn handoff_completes_between_two_calls_of_a_continuous_caller() {
    let cluster = &Cluster::start(HANDOFF);
    let [callee] = cluster.find_colocated_names(0, "MigratingObject");
    let [caller] = cluster.find_colocated_names(1, "MigratingObject");
    let call = |method, body: &str| {
        cluster
            .get_node(1)
            .call(&format!("MigratingObject/{caller}/{method}"), body)
    };
    thread::scope(|scope| {
        scope.spawn(|| call("call_until_notified", &json!([[callee]]).to_string()));
        wait_until(|| call("is_waiting", "") == true);
        cluster.stop_node(0);
        call("notify", "");
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn idle_objects_are_evicted_for_capacity_while_their_partition_is_paused() {
    let cluster = &Cluster::start(HANDOFF);
    cluster.stop_node(0);
    cluster.start_node(0, &["--max-awake", "2"]);
    cluster.wait_until_balanced();
    let [caller, callees @ ..] = cluster.find_colocated_names::<3>(0, "MigratingObject");
    let call = |method, body: &str| {
        cluster
            .get_node(1)
            .call(&format!("MigratingObject/{caller}/{method}"), body)
    };
    thread::scope(|scope| {
        scope.spawn(|| call("call_until_notified", &json!([callees]).to_string()));
        wait_until(|| call("is_waiting", "") == true);
        cluster.get_node(0).send_signal(Signal::TERM);
        wait_until(|| cluster.get_partition_counts(0).contains(&1));
        // This call blocks until the partition resumes.
        call("notify", "");
    });
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn server_sent_events_end_cleanly_on_handoff() {
    let cluster = Cluster::start(HANDOFF);
    let [name] = cluster.find_colocated_names(0, "UnresponsiveObject");
    let mut events = cluster
        .get_node(1)
        .create_client()
        .start_request(
            &format!("GET /fetch/UnresponsiveObject/{name}/"),
            &[ROOT_AUTHORIZATION],
        )
        .await;
    events.read_until("first").await;
    cluster.stop_node(0);
    assert!(events.read_until_closed().await.ends_with("\r\n0\r\n\r\n"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn at_the_drain_timeout_an_object_is_interrupted_and_queued_calls_go_to_the_new_owner() {
    let cluster = &Cluster::start(HANDOFF);
    let add = |node, name, body| {
        cluster
            .get_node(node)
            .call(&format!("UnresponsiveObject/{name}/add"), body)
    };
    let add_and_hang = |name| {
        cluster
            .get_node(1)
            .post(&format!("UnresponsiveObject/{name}/add_and_hang"), "")
    };
    thread::scope(|scope| {
        let hanging_calls =
            Vec::from_iter(OBJECT_NAMES.map(|name| scope.spawn(move || add_and_hang(name))));
        wait_until(|| {
            OBJECT_NAMES
                .into_iter()
                .all(|name| add(1, name, "[0]") == 1)
        });
        let shutdown = scope.spawn(|| [0, 2].map(|node| cluster.stop_node(node)));
        for count in (2..).take_while(|_| !shutdown.is_finished()) {
            for name in OBJECT_NAMES {
                assert_eq!(add(1, name, "[1]"), count);
            }
        }
        cluster.get_node(1).send_signal(Signal::TERM);
        for call in hanging_calls {
            assert_eq!(call.join().unwrap().1["error"]["code"], "interrupted");
        }
    });
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_stopping_node_forwards_its_streams_to_completion() {
    let cluster = Cluster::start(HANDOFF);
    // An unreachable node acquires no partitions, so its shutdown waits only for forwarded streams.
    cluster.stop_node(2);
    cluster.node_proxies[2].set_blocked(true);
    for path in ["fetch/MigratingObject/a", "gateway/a"] {
        cluster.start_node(2, &[]);
        let headers = [ROOT_AUTHORIZATION, "transfer-encoding: chunked"];
        let mut echo = cluster
            .get_node(2)
            .create_client()
            .start_request(&format!("POST /{path}/echo"), &headers)
            .await;
        echo.write("5\r\nfirst\r\n").await;
        echo.read_until("first").await;
        let stopping_node = cluster.remove_node(2);
        stopping_node.send_signal(Signal::TERM);
        wait_until(|| std::net::TcpStream::connect(stopping_node.address()).is_err());
        // Sleep past the shutdown grace period for incoming requests.
        tokio::time::sleep(Duration::from_millis(1500)).await;
        echo.write("4\r\nlast\r\n0\r\n\r\n").await;
        assert!(
            echo.read_until_closed()
                .await
                .ends_with("last\r\n0\r\n\r\n"),
            "{path}"
        );
        assert!(
            std::sync::Arc::into_inner(stopping_node)
                .unwrap()
                .wait()
                .success()
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_waits_on_the_new_owner_while_it_acquires_the_partition() {
    let cluster = &Cluster::start(HANDOFF);
    cluster.stop_node(2);
    wait_until(
        || matches!(cluster.get_partition_counts(0)[..], [first_count, second_count] if first_count + second_count == 256),
    );
    // Acquiring a partition ends by marking interrupted sends, so a lock on that table blocks it.
    let table_lock = cluster.postgres.lock_table("sends");
    cluster.start_node(2, &[]);
    wait_until(
        || matches!(cluster.get_partition_counts(0)[..], [_, _, acquired_count] if acquired_count > 0),
    );
    thread::scope(|scope| {
        let call = |name| {
            scope.spawn(move || {
                cluster
                    .get_node(0)
                    .call(&format!("MigratingObject/early{name}/add"), "[1]")
            })
        };
        let calls = cluster.node_proxies[2]
            .run_until_forwarded("early", || Vec::from_iter((0..80).map(call)));
        drop(table_lock);
        for call in calls {
            assert_eq!(call.join().unwrap(), 1);
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_unreachable_node_owns_no_partitions_even_if_it_joined_first() {
    let cluster = Cluster::new(Postgres::start(&[]));
    cluster.node_proxies[0].set_blocked(true);
    cluster.start_node(0, &["--app", build_app(HANDOFF).to_str().unwrap()]);
    let add = |node, name| {
        cluster
            .get_node(node)
            .call(&format!("MigratingObject/{name}/add"), "[1]")
    };
    for name in OBJECT_NAMES {
        add(0, name);
    }
    for node in 1..NODE_COUNT {
        cluster.start_node(node, &[]);
    }
    cluster.get_node(0).wait_for_log_line("check --advertise");
    for name in OBJECT_NAMES {
        assert_eq!([0, 1, 2].map(|node| add(node, name)), [2, 3, 4]);
    }
    assert!(
        cluster
            .run_command(1, &["cluster"])
            .expect_success()
            .contains("not reached")
    );
    cluster.node_proxies[0].set_blocked(false);
    cluster.wait_until_balanced();
}
