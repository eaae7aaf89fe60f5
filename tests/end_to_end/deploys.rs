//! Deploys to a running host, and how objects drain for them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use dormouse::{App, ErrorCode};
use futures::FutureExt;
use serde_json::{Value, json};

use crate::harness::{
    Dormouse, PROBE, ROOT_AUTHORIZATION, TestHost, VERSION_ONE, VERSION_TWO, assert_contains_all,
    build_app, load_app_with_manifest, load_probe_app, poll_until, yield_to_other_tasks,
};

async fn start_version_one() -> TestHost {
    TestHost::with_app(App::load(build_app(VERSION_ONE)).unwrap(), |host| host).await
}

async fn deploy_version_two(host: &TestHost) {
    host.host
        .deploy(App::load(build_app(VERSION_TWO)).unwrap())
        .await
        .unwrap();
    yield_to_other_tasks().await;
}

#[test]
fn ten_deploys_and_a_rollback_under_load_fail_no_call_lose_no_write_and_close_no_socket() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(VERSION_ONE);
    let is_done = AtomicBool::new(false);
    build_app(VERSION_TWO);
    let run_caller = |name: u32| {
        let mut total = 0;
        while !is_done.load(Relaxed) {
            total += 1;
            assert_eq!(
                server.call(&format!("VersionedCounter/{name}/add"), "[1]"),
                total
            );
            server.call(
                &format!("VersionedCounter/{name}/sleep_then_get_version"),
                "[3]",
            );
        }
    };
    let run_socket_client = async |name: u32| {
        let mut socket = server
            .create_client()
            .open_socket(&format!("/fetch/VersionedCounter/s{name}/"))
            .await;
        let mut versions = Vec::new();
        while !is_done.load(Relaxed) {
            versions.push(socket.send_and_receive("add").await);
        }
        assert_eq!(
            server.call(&format!("VersionedCounter/s{name}/add"), "[0]"),
            versions.len()
        );
        versions.dedup();
        versions.len()
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    thread::scope(|scope| {
        let callers = Vec::from_iter((0..4).map(|name| scope.spawn(move || run_caller(name))));
        let socket_clients = scope
            .spawn(|| runtime.block_on(futures::future::join_all((0..3).map(run_socket_client))));
        let deploys = scope.spawn(|| {
            for (app, version) in [(VERSION_TWO, 2), (VERSION_ONE, 1)].repeat(5) {
                dormouse.run_with_app(app, &["deploy"]).expect_success();
                assert_eq!(
                    server.call("VersionedCounter/quiet/get_version", ""),
                    version
                );
            }
            assert_eq!(
                dormouse.run_admin(&["rollback"]).expect_success(),
                "deployment 12 is current"
            );
            assert_eq!(server.call("VersionedCounter/quiet/get_version", ""), 2);
        });
        let deploy_result = deploys.join();
        is_done.store(true, Relaxed);
        for run_caller in callers {
            run_caller.join().unwrap();
        }
        assert!(
            socket_clients
                .join()
                .unwrap()
                .iter()
                .all(|version_count| *version_count >= 10)
        );
        deploy_result.unwrap();
    });
    let history = dormouse.run_admin_json(&["deployments"]);
    assert_eq!(history[0]["current"], json!(true));
    assert_eq!(history[1]["current"], json!(false));
    assert_eq!(history.as_array().unwrap().len(), 12);
}

#[tokio::test]
async fn an_object_runs_its_old_code_until_no_call_is_in_flight() {
    let host = start_version_one().await;
    host.call("VersionedCounter/idle/add_in", json!([60_000]))
        .await;
    let slow_call = host.start_call(
        "VersionedCounter/busy/sleep_then_get_version",
        json!([5000]),
    );
    assert_eq!(
        host.call_without_arguments("VersionedCounter/busy/get_version")
            .await,
        1
    );
    deploy_version_two(&host).await;
    assert_eq!(
        host.call_without_arguments("VersionedCounter/idle/get_version")
            .await,
        2
    );
    assert_eq!(
        host.call_without_arguments("VersionedCounter/busy/get_version")
            .await,
        1
    );
    host.advance_clock(5000).await;
    assert_eq!(slow_call.await.unwrap(), 1);
    assert_eq!(
        host.call_without_arguments("VersionedCounter/busy/get_version")
            .await,
        2
    );
    host.advance_clock(55_000).await;
    poll_until(async || host.call("VersionedCounter/idle/add", json!([0])).await == 1000).await;
}

#[tokio::test]
async fn near_the_drain_timeout_only_descendants_of_in_flight_calls_are_admitted() {
    let host = start_version_one().await;
    let slow_call = host.start_call("VersionedCounter/a/sleep_then_get_version", json!([25_000]));
    host.call_without_arguments("VersionedCounter/a/get_version")
        .await;
    deploy_version_two(&host).await;
    host.advance_clock(21_000).await;
    let direct_call = host.start_call("VersionedCounter/a/get_version", json!([]));
    let nested_call = host.start_call("VersionedCounter/b/get_version_of", json!(["a"]));
    host.call_without_arguments("VersionedCounter/b/get_version")
        .await;
    yield_to_other_tasks().await;
    assert!(
        direct_call.clone().now_or_never().is_none()
            && nested_call.clone().now_or_never().is_none()
    );
    host.advance_clock(4000).await;
    assert_eq!(
        [
            slow_call.await.unwrap(),
            direct_call.await.unwrap(),
            nested_call.await.unwrap()
        ],
        [1, 2, 2]
    );
}

#[tokio::test]
async fn calls_in_flight_at_the_drain_timeout_are_interrupted_and_sockets_stay_open() {
    let app = load_app_with_manifest(VERSION_ONE, |manifest| {
        manifest.replace(
            "[classes.VersionedCounter]",
            "[classes.VersionedCounter]\ndrain = '1h'",
        )
    });
    let host = TestHost::with_app(app.unwrap(), |host| host).await;
    let client = host.start_server().await;
    let mut socket = client.open_socket("/fetch/VersionedCounter/a/").await;
    let slow_call = host.start_call("VersionedCounter/a/sleep_then_get_version", json!([50_000]));
    assert_eq!(socket.send_and_receive("").await, "1");
    deploy_version_two(&host).await;
    host.advance_clock(50_000).await;
    assert_eq!(slow_call.await.unwrap(), 1);

    let slow_call = host.start_call("VersionedCounter/a/sleep_then_get_version", json!([50_000]));
    assert_eq!(socket.send_and_receive("").await, "2");
    host.host
        .deploy(App::load(build_app(VERSION_ONE)).unwrap())
        .await
        .unwrap();
    host.advance_clock(30_000).await;
    assert_eq!(slow_call.await.unwrap_err().code, ErrorCode::Interrupted);
    assert_eq!(socket.send_and_receive("").await, "1");
}

#[tokio::test]
async fn queued_calls_are_dispatched_to_the_new_code_by_method_name() {
    let host = start_version_one().await;
    host.call("Cart/a/put", json!(["tea"])).await;
    host.hibernate_all().await;
    let reads = host.backend.hold_reads();
    let removed_method_call = host.start_call("Cart/a/put", json!(["jam"]));
    reads.wait_until_reached().await;
    deploy_version_two(&host).await;
    let added_method_call = host.start_call("Cart/a/count_items", json!([]));
    drop(reads);
    assert_eq!(
        removed_method_call.await.unwrap_err().code,
        ErrorCode::UnknownMethod
    );
    assert_eq!(added_method_call.await.unwrap(), 1);
}

#[tokio::test]
async fn an_eviction_drains_and_a_forced_one_interrupts_an_infinite_loop() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let evict = async |query| {
        client
            .send_request(
                &format!("POST /admin/objects/Probe/a/evict{query}"),
                &[ROOT_AUTHORIZATION],
            )
            .await
            .parse_json()
    };
    assert_eq!(evict("").await, false);
    host.call_without_arguments("Probe/a/calls").await;
    assert_eq!(evict("").await, true);
    assert_eq!(host.call_without_arguments("Probe/a/calls").await, 1);
    let spinning_call = host.start_call("Probe/a/spin", json!([]));
    let queued_call = host.start_call("Probe/a/calls", json!([]));
    evict("?now=true").await;
    assert_eq!(
        spinning_call.await.unwrap_err().code,
        ErrorCode::Interrupted
    );
    assert_eq!(queued_call.await.unwrap(), 1);
}

#[tokio::test]
async fn an_invalid_deploy_is_rejected_and_an_identical_one_is_a_no_op() {
    let host = TestHost::start().await;
    host.call_without_arguments("Probe/a/calls").await;
    let invalid_apps = [
        (load_probe_app("secrets = ['MISSING']", ""), "MISSING"),
        (load_probe_app("", "access.public = ['nothing']"), "nothing"),
        (
            load_app_with_manifest(PROBE, |manifest| manifest.replace("\"probe\"", "\"thief\""))
                .unwrap(),
            "belongs to the app `probe`",
        ),
    ];
    for (app, expected_message) in invalid_apps {
        assert_contains_all(
            &format!("{:#}", host.host.deploy(app).await.unwrap_err()),
            &[expected_message],
        );
    }
    assert_eq!(host.host.deploy(load_probe_app("", "")).await.unwrap(), 1);
    assert_eq!(host.call_without_arguments("Probe/a/calls").await, 2);
    assert_eq!(
        host.host
            .deploy(load_probe_app("outbound = []", ""))
            .await
            .unwrap(),
        2
    );
    assert_eq!(host.call_without_arguments("Probe/a/calls").await, 1);
}

#[test]
fn a_migrated_class_is_rolled_back_only_with_force() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(VERSION_ONE);
    for cart in (0..300).chain([7]) {
        server.call(&format!("Cart/{cart}/put"), r#"["tea"]"#);
    }
    dormouse
        .run_with_app(VERSION_TWO, &["deploy"])
        .expect_success();
    let sum_schema_versions = || {
        let objects = dormouse.run_admin_json(&["objects", "list", "Cart", "--limit", "1000"]);
        objects
            .as_array()
            .unwrap()
            .iter()
            .map(|cart: &Value| cart["schema_version"].as_u64().unwrap())
            .sum::<u64>()
    };
    for (options, expected_message, expected_sum) in [
        (&["--dry-run"][..], "would migrate 299 of 300", 300),
        (&[], "migrated 299 of 300", 599),
    ] {
        let output = dormouse.run_admin(&[&["objects", "migrate", "Cart"], options].concat());
        assert_contains_all(
            &(output.stdout + &output.stderr),
            &[expected_message, "\"7\": ", "UNIQUE", "fails on 1 "],
        );
        assert_eq!(output.code, Some(1));
        assert_eq!(sum_schema_versions(), expected_sum);
    }
    dormouse
        .run_admin(&[
            "objects",
            "sql",
            "Cart",
            "7",
            "--write",
            "DELETE FROM items",
        ])
        .expect_success();
    assert_eq!(server.call("Cart/7/count_items", ""), 0);

    dormouse
        .run_admin(&["rollback"])
        .assert_fails_with(&["2 schema migrations", "--force"]);
    dormouse
        .run_admin(&["rollback", "9"])
        .assert_fails_with(&["no deployment 9"]);
    dormouse
        .run_admin(&["rollback", "1", "--force"])
        .expect_success();
    dormouse
        .run_with_app(VERSION_ONE, &["deploy"])
        .expect_success();
    assert_eq!(server.call("Cart/7/put", r#"["jam"]"#), 1);
}
