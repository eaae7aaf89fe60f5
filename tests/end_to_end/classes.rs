//! Renaming, transferring and deleting classes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use dormouse::{App, ErrorCode};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{
    Dormouse, OTHER_APP, ROOT_AUTHORIZATION, Server, TestHost, VERSION_ONE, assert_contains_all,
    build_app, load_app_with_manifest, poll_until, wait_until,
};

/// Loads the app whose only class is `RenamedCounter`, under the name `app_name` and with
/// `class_settings`.
fn load_renamed_app(app_name: &str, class_settings: &str) -> App {
    load_app_with_manifest(OTHER_APP, |_| {
        format!("name = '{app_name}'\n[classes.RenamedCounter]\n{class_settings}")
    })
    .unwrap()
}

#[tokio::test]
async fn a_renamed_class_keeps_its_data_alarms_sends_and_sockets_and_can_be_rolled_back() {
    let host = TestHost::with_app(App::load(build_app(VERSION_ONE)).unwrap(), |host| host).await;
    let client = host.start_server().await;
    let mut socket = client.open_socket("/fetch/VersionedCounter/a/").await;
    assert_eq!(socket.send_and_receive("").await, "1");
    host.call("VersionedCounter/b/add_in", json!([5000])).await;
    let error_message = host
        .host
        .deploy(load_renamed_app("shop", ""))
        .await
        .unwrap_err()
        .to_string();
    assert_contains_all(
        &error_message,
        &[
            "`VersionedCounter` has data",
            "renamed_from",
            "transferred_from",
            "classes delete VersionedCounter",
        ],
    );

    host.call("Cart/a/pay", json!(["first"])).await;
    let reads = host.backend.hold_reads();
    host.call("Cart/a/pay", json!(["pending"])).await;
    host.host
        .deploy(load_renamed_app(
            "shop",
            "renamed_from = 'VersionedCounter'",
        ))
        .await
        .unwrap();
    drop(reads);
    assert_eq!(socket.send_and_receive("").await, "3");
    host.advance_clock(5000).await;
    poll_until(async || {
        host.query_integer("SELECT (SELECT count(*) FROM sends) + (SELECT count(*) FROM alarms)")
            == 0
    })
    .await;
    for (name, expected_total) in [("a", 2), ("b", 1000), ("pending", 1)] {
        assert_eq!(
            host.call(&format!("RenamedCounter/{name}/add"), json!([0]))
                .await,
            expected_total
        );
    }
    assert_eq!(
        host.call_without_arguments("VersionedCounter/a/get_version")
            .await,
        3
    );
    assert_eq!(
        host.call_expecting_error("Cart/a/pay", json!(["a"]))
            .await
            .code,
        ErrorCode::UnknownClass
    );

    let stale_deploy_error = host
        .host
        .deploy(App::load(build_app(VERSION_ONE)).unwrap())
        .await
        .unwrap_err();
    assert_contains_all(
        &stale_deploy_error.to_string(),
        &["has been renamed to `RenamedCounter`"],
    );
    assert_eq!(
        client
            .send_request("POST /admin/rollback?app=shop", &[ROOT_AUTHORIZATION])
            .await
            .status,
        200
    );
    assert_eq!(socket.send_and_receive("").await, "1");
    assert_eq!(host.call("VersionedCounter/a/add", json!([0])).await, 3);
}

#[tokio::test]
async fn a_deleted_class_loses_its_objects_alarms_sends_and_sockets_and_starts_empty() {
    let host = TestHost::with_app(App::load(build_app(VERSION_ONE)).unwrap(), |host| host).await;
    let client = host.start_server().await;
    let mut socket = client.open_socket("/fetch/VersionedCounter/a/").await;
    socket.send_and_receive("").await;
    host.call("VersionedCounter/b/add_in", json!([5000])).await;
    host.call("Cart/a/put", json!(["tea"])).await;
    let slow_call = host.start_call("VersionedCounter/a/sleep_then_get_version", json!([5000]));
    let reads = host.backend.hold_reads();
    host.call("Cart/a/pay", json!(["pending"])).await;
    assert_eq!(
        client
            .send_request(
                "DELETE /admin/classes/VersionedCounter",
                &[ROOT_AUTHORIZATION]
            )
            .await
            .status,
        200
    );
    drop(reads);
    assert_eq!(slow_call.await.unwrap_err().code, ErrorCode::Interrupted);
    assert_eq!(socket.receive_close_code().await, 1001);
    assert_eq!(
        host.call_expecting_error("VersionedCounter/a/get_version", json!([]))
            .await
            .code,
        ErrorCode::UnknownClass
    );
    poll_until(async || host.query_integer("SELECT count(*) FROM deleted_classes") == 0).await;
    let row_counts = ["objects", "keys", "alarms", "sends"]
        .map(|table| host.query_integer(&format!("SELECT count(*) FROM {table}")));
    assert_eq!(row_counts, [1, 0, 0, 0]);

    host.host
        .deploy(App::load(build_app(VERSION_ONE)).unwrap())
        .await
        .unwrap();
    assert_eq!(host.call("VersionedCounter/a/add", json!([0])).await, 0);
}

/// Runs `change` under a load of `Cart.pay` calls, and kills `server` after `delay`. Returns the
/// numbers of acknowledged and attempted calls.
fn kill_during(server: Server, delay: Duration, change: impl FnOnce() + Send) -> (u64, u64) {
    let acknowledged_count = AtomicU64::new(0);
    let attempted_count = AtomicU64::new(0);
    let pay = || {
        while let Some((status, error)) = server.try_post(
            "Cart/a/pay",
            &format!(r#"["{}"]"#, attempted_count.fetch_add(1, Relaxed) % 20),
        ) {
            assert_eq!(status, 200, "{error}");
            acknowledged_count.fetch_add(1, Relaxed);
        }
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(pay);
        }
        scope.spawn(change);
        thread::sleep(delay);
        server.send_signal(Signal::KILL);
    });
    (
        acknowledged_count.into_inner(),
        attempted_count.into_inner(),
    )
}

#[test]
fn after_kill_9_during_a_rename_and_transfer_every_object_alarm_and_send_is_under_one_name() {
    build_app(OTHER_APP);
    let mut deploy_duration = Duration::ZERO;
    let mut outcomes = Vec::new();
    // The first round measures the duration of a deploy. Later rounds kill the host at a fraction
    // of that duration.
    for fraction in [
        None,
        Some(0.0),
        Some(0.6),
        Some(0.8),
        Some(0.9),
        Some(1.0),
        Some(1.2),
    ] {
        let dormouse = Dormouse::new();
        let server = dormouse.serve(VERSION_ONE);
        for name in 0..20 {
            server.call(&format!("VersionedCounter/{name}/add_in"), "[3600000]");
        }
        // `--url` prevents the command from deploying to the data directory once the host is dead.
        let url = server.url.clone();
        let started_at = Instant::now();
        let deploy = || _ = dormouse.run_with_app(OTHER_APP, &["deploy", "--url", &url]);
        if fraction.is_none() {
            deploy();
            deploy_duration = started_at.elapsed();
        }
        let (acknowledged_count, attempted_count) = kill_during(
            server,
            deploy_duration.mul_f64(fraction.unwrap_or(1.0)),
            deploy,
        );

        let server = dormouse.serve_with(&[]);
        let classes = dormouse.run_admin_json(&["classes", "list"]);
        let class = classes[1]["class"].as_str().unwrap();
        let app = &classes[1]["app"];
        assert!(
            [("VersionedCounter", "shop"), ("RenamedCounter", "other")]
                .iter()
                .any(|(class_name, owner)| *class_name == class && app == owner),
            "{classes}"
        );
        assert_eq!(classes.as_array().unwrap().len(), 2);
        assert_eq!(classes[1]["objects"], json!(20));
        wait_until(|| dormouse.query_integer("SELECT count(*) FROM sends") == 0);
        assert_eq!(dormouse.query_integer("SELECT count(*) FROM alarms"), 20);
        let totals = (0..20).map(|name| {
            server
                .call(&format!("{class}/{name}/add"), "[0]")
                .as_u64()
                .unwrap()
        });
        assert!((acknowledged_count..=attempted_count).contains(&totals.sum()));
        outcomes.push(class.to_owned());
    }
    assert_eq!(outcomes[..2], ["RenamedCounter", "VersionedCounter"]);
}

#[test]
fn a_class_delete_reports_its_object_count_and_resumes_after_kill_9() {
    const OBJECT_COUNT: i64 = 50_000;
    let dormouse = Dormouse::new();
    dormouse.serve(VERSION_ONE).call("Cart/a/put", r#"["tea"]"#);
    dormouse.insert_objects("VersionedCounter", OBJECT_COUNT);
    let server = dormouse.serve_with(&[]);
    dormouse
        .run_admin(&["classes", "delete", "VersionedCounter"])
        .assert_fails_with(&["50000 objects", "--yes"]);
    dormouse
        .run_admin(&["classes", "delete", "versionedCounter", "--yes"])
        .assert_fails_with(&["nearest is `VersionedCounter`"]);
    assert_contains_all(
        dormouse
            .run_admin(&["classes", "delete", "VersionedCounter", "--yes"])
            .expect_success(),
        &["50000 objects"],
    );
    drop(server);
    assert!(
        dormouse.query_integer("SELECT count(*) FROM objects") > 1,
        "the delete finished before the kill"
    );

    let server = dormouse.serve(VERSION_ONE);
    assert_eq!(
        dormouse.run_admin_json(&["objects", "list", "VersionedCounter"]),
        json!([])
    );
    assert_eq!(
        server.call(&format!("VersionedCounter/{OBJECT_COUNT:07}/add"), "[1]"),
        1
    );
    wait_until(|| dormouse.query_integer("SELECT count(*) FROM deleted_classes") == 0);
    let row_counts = ["objects", "keys", "alarms"]
        .map(|table| dormouse.query_integer(&format!("SELECT count(*) FROM {table}")));
    assert_eq!(row_counts, [2, 1, 0]);
    assert_eq!(
        dormouse.run_admin_json(&["objects", "sql", "Cart", "a", "SELECT * FROM items"])["rows"],
        json!([["tea"]])
    );
}

#[tokio::test]
async fn a_rename_never_replaces_a_deployed_class_and_a_rollback_keeps_the_caller_grant_of_a_transfer()
 {
    let host = TestHost::with_app(App::load(build_app(VERSION_ONE)).unwrap(), |host| host).await;
    let client = host.start_server().await;
    host.call("VersionedCounter/a/add", json!([5])).await;
    let load_transfer_app = |old_name: &str| {
        load_renamed_app(
            "other",
            &format!("renamed_from = '{old_name}'\ntransferred_from = 'shop'"),
        )
    };
    host.host
        .deploy(load_transfer_app("VersionedCountr"))
        .await
        .unwrap();
    assert_contains_all(
        &host
            .host
            .deploy(load_transfer_app("VersionedCounter"))
            .await
            .unwrap_err()
            .to_string(),
        &["classes delete RenamedCounter"],
    );
    client
        .send_request(
            "DELETE /admin/classes/RenamedCounter",
            &[ROOT_AUTHORIZATION],
        )
        .await;
    for app in [
        load_transfer_app("VersionedCounter"),
        App::load(build_app(OTHER_APP)).unwrap(),
    ] {
        host.host.deploy(app).await.unwrap();
    }
    assert_eq!(
        client
            .send_request("POST /admin/rollback?app=other", &[ROOT_AUTHORIZATION])
            .await
            .status,
        200
    );
    host.call("Cart/a/pay", json!(["a"])).await;
    poll_until(async || host.call("RenamedCounter/a/add", json!([0])).await == 6).await;
    assert_contains_all(
        &client
            .send_request("POST /admin/rollback?app=shop&to=1", &[ROOT_AUTHORIZATION])
            .await
            .body,
        &["does not undo a transfer"],
    );
}

#[tokio::test]
async fn a_rename_is_applied_once_even_if_the_old_name_is_reused() {
    let load_app = || {
        load_app_with_manifest(VERSION_ONE, |manifest| {
            manifest.replace(
                "[classes.Cart]",
                "[classes.Cart]\nrenamed_from = 'VersionedCounter'",
            )
        })
        .unwrap()
    };
    let host = TestHost::with_app(load_app(), |host| host).await;
    host.call("VersionedCounter/a/add", json!([5])).await;
    host.start_server()
        .await
        .send_request("DELETE /admin/classes/Cart", &[ROOT_AUTHORIZATION])
        .await;
    host.host.deploy(load_app()).await.unwrap();
    assert_eq!(host.call("VersionedCounter/a/add", json!([0])).await, 5);
}
