//! A cluster of three nodes behaves as a single host.

use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    Cluster, Dormouse, HANDOFF, NODE_COUNT, OTHER_APP, PROBE, Postgres, ROOT_AUTHORIZATION,
    VERSION_ONE, VERSION_TWO, assert_contains_all, build_app, generate_certificate, wait_until,
};

/// Enough object names that every node owns some.
const OBJECT_NAMES: std::ops::Range<usize> = 0..24;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn any_node_serves_calls_sends_streams_and_sockets_for_any_object() {
    let cluster = Cluster::start(PROBE);
    let mut sockets = Vec::new();
    for name in OBJECT_NAMES {
        let [first, second, third] =
            [0, 1, 2].map(|offset| cluster.get_node((name + offset) % NODE_COUNT));
        assert_eq!(
            [
                first.call(&format!("Probe/{name}/calls"), ""),
                second.call(&format!("Probe/{name}/calls"), "")
            ],
            [1, 2]
        );
        assert_eq!(third.call(&format!("Tables/{name}/increment"), ""), 1);
        first.call(&format!("Probe/{name}/send_add"), r#"["sum"]"#);
        assert_eq!(second.call("Probe/hub/relay", &format!(r#"["{name}"]"#)), 1);
        assert_eq!(
            third.call("Peer/a/append_many", &format!(r#"["{name}", 100]"#)),
            json!(Vec::from_iter(1..=100))
        );
        assert_eq!(
            first.post(&format!("Types/{name}/sell"), "[4]").1["error"]["data"],
            json!({"left": 3})
        );

        let response = first
            .create_client()
            .send_request(
                &format!("PUT /fetch/Web/{name}/x?y"),
                &[ROOT_AUTHORIZATION, "cookie: a=1"],
            )
            .await;
        assert_eq!(
            response.parse_json(),
            json!(["http://here.test/x?y", null, "a=1", {"root": true, "sub": null, "address": "127.0.0.1"}])
        );
        let mut upload = second
            .create_client()
            .start_request(
                &format!("POST /fetch/Web/{name}/uppercase"),
                &[ROOT_AUTHORIZATION, "transfer-encoding: chunked"],
            )
            .await;
        upload.write("3\r\nhi\n\r\n").await;
        upload.read_until("HI").await;
        let path = format!("/fetch/Probe/{name}/");
        let mut sender = first.create_client().open_socket(&path).await;
        let mut receiver = second.create_client().open_socket(&path).await;
        assert_eq!(
            [
                sender.send_and_receive("hello").await,
                receiver.receive_text().await
            ],
            ["hello", "hello"]
        );
        sockets.push((name, receiver));
    }
    cluster.wait_until_sends_delivered();
    assert_eq!(
        cluster.get_node(0).call("Probe/sum/get", ""),
        OBJECT_NAMES.len()
    );

    // A node that loses its database connection closes the sockets of its objects, including those
    // connected through other nodes.
    cluster.store_proxies[0].set_blocked(true);
    cluster.get_node(0).wait_for_log_line("lost its lease");
    assert_eq!(
        [
            cluster
                .get_node(0)
                .create_client()
                .send_request("GET /healthz", &[])
                .await
                .status,
            cluster.get_node(0).post("Probe/0/get", "").0
        ],
        [503, 503]
    );
    let mut closed_count = 0;
    for (name, mut socket) in sockets {
        if cluster
            .get_node(1)
            .call(&format!("Probe/{name}/sockets"), "")
            == 0
        {
            assert_eq!(socket.receive_close_code().await, 1012);
            closed_count += 1;
        }
    }
    assert!(closed_count > 0);
    cluster.store_proxies[0].set_blocked(false);
    cluster.wait_until_balanced();
    for name in OBJECT_NAMES {
        assert_eq!(
            cluster
                .get_node(0)
                .call(&format!("Tables/{name}/get_counts"), ""),
            json!([1, 1, 1])
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_stateless_handler_runs_on_the_receiving_node_and_responds_identically_on_each() {
    let cluster = Cluster::start(HANDOFF);
    for node in (0..NODE_COUNT).map(|node| cluster.get_node(node)) {
        let response = node
            .create_client()
            .send_request("GET /gateway/a/headers", &[])
            .await;
        assert_eq!(response.head.matches("x-n:").count(), 150);
        assert!(
            node.get_metrics()
                .contains("dormouse_awake_objects{class=\"Gateway\"} 1")
        );
        for path in ["reject", "reject-after-line"].repeat(10) {
            let request_line = format!("POST /gateway/a/{path}");
            let mut upload = node
                .create_client()
                .start_request(&request_line, &["content-length: 100000000"])
                .await;
            upload.write(&"line\n".repeat(10_000)).await;
            assert_eq!(
                upload.read_until("\r\n").await.trim(),
                "HTTP/1.1 403 Forbidden"
            );
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn alarms_of_a_dead_node_fire_on_the_other_nodes_without_a_request() {
    let cluster = Cluster::start(VERSION_ONE);
    for name in OBJECT_NAMES {
        cluster
            .get_node(0)
            .call(&format!("VersionedCounter/{name}/add_in"), "[1500]");
    }
    cluster.remove_node(1).send_signal(Signal::KILL);
    wait_until(|| {
        cluster
            .postgres
            .run_sql("SELECT count(*) FROM dormouse.alarms")
            == "0"
    });
    for name in OBJECT_NAMES {
        assert_eq!(
            cluster
                .get_node(2)
                .call(&format!("VersionedCounter/{name}/add"), "[0]"),
            1000
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn deploys_repairs_logs_and_class_lifecycle_work_from_any_node() {
    let cluster = Cluster::start(VERSION_ONE);
    assert_eq!(
        cluster
            .run_command_json(0, &["deployments"])
            .as_array()
            .unwrap()
            .len(),
        1
    );
    for name in OBJECT_NAMES.map(|name| name.to_string()) {
        cluster
            .get_node(0)
            .call(&format!("Cart/{name}/put"), r#"["tea"]"#);
        cluster
            .run_command(
                1,
                &["objects", "put", "VersionedCounter", &name, "total", "7"],
            )
            .expect_success();
        cluster.get_node(2).call(
            &format!("VersionedCounter/{name}/sleep_then_get_version"),
            "[0]",
        );
    }
    let objects = cluster.run_command_json(0, &["objects", "list", "VersionedCounter"]);
    assert_eq!(
        objects
            .as_array()
            .unwrap()
            .iter()
            .filter(|object| object["awake"] == true)
            .count(),
        OBJECT_NAMES.len()
    );
    assert_eq!(
        cluster
            .run_command(1, &["logs", "VersionedCounter", "--no-follow"])
            .expect_success()
            .matches("asking")
            .count(),
        OBJECT_NAMES.len()
    );

    cluster
        .run_command(
            1,
            &["deploy", "--app", build_app(VERSION_TWO).to_str().unwrap()],
        )
        .expect_success();
    for name in OBJECT_NAMES {
        assert_eq!(
            cluster
                .get_node(name % NODE_COUNT)
                .call(&format!("VersionedCounter/{name}/get_version"), ""),
            2
        );
    }
    assert_contains_all(
        cluster
            .run_command(2, &["objects", "migrate", "Cart"])
            .expect_success(),
        &["migrated 24 of 24"],
    );
    cluster
        .run_command(0, &["rollback"])
        .assert_fails_with(&["--force"]);
    cluster
        .run_command(
            2,
            &["deploy", "--app", build_app(OTHER_APP).to_str().unwrap()],
        )
        .expect_success();
    for name in OBJECT_NAMES {
        assert_eq!(
            cluster
                .get_node(name % NODE_COUNT)
                .call(&format!("RenamedCounter/{name}/add"), "[0]"),
            7
        );
    }
    cluster
        .run_command(0, &["classes", "delete", "RenamedCounter", "--yes"])
        .expect_success();
    for node in 0..NODE_COUNT {
        assert_eq!(
            cluster
                .get_node(node)
                .post("RenamedCounter/0/get_version", "")
                .0,
            404
        );
    }
    wait_until(|| {
        cluster
            .postgres
            .run_sql("SELECT count(*) FROM dormouse.keys")
            == "0"
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_backup_is_restored_from_a_single_host_into_a_cluster_and_back() {
    let cluster = Cluster::new(Postgres::start(&[]));
    let dormouse = &cluster.dormouse;
    let fill_arguments = "[0, 3, 100000]";
    let single_host = dormouse.serve(PROBE);
    single_host.call("Tables/a/increment", "");
    single_host.call("Store/a/fill", fill_arguments);
    dormouse.run_admin(&["backup", "single"]).expect_success();
    drop(single_host);
    let restore = || dormouse.run(&["restore", "single", "--store", &cluster.postgres.url]);
    restore().expect_success();
    restore().assert_fails_with(&["--overwrite"]);
    for node in 0..NODE_COUNT {
        cluster.start_node(node, &[]);
    }
    cluster.wait_until_balanced();
    restore().assert_fails_with(&["stop its nodes"]);
    assert_eq!(
        [
            cluster.get_node(1).call("Tables/a/increment", ""),
            cluster.get_node(2).call("Tables/b/increment", "")
        ],
        [2, 1]
    );
    cluster
        .run_command(
            0,
            &[
                "restore", "single", "--object", "Tables", "a", "--as", "old",
            ],
        )
        .expect_success();

    cluster
        .run_command(0, &["backup", "cluster"])
        .expect_success();
    dormouse
        .run_admin(&["restore", "cluster", "--overwrite"])
        .expect_success();
    dormouse.run_admin(&["check"]).expect_success();
    let single_host = dormouse.serve_with(&[]);
    assert_eq!(
        Value::from_iter(
            ["a", "b", "old", "new"]
                .map(|name| single_host.call(&format!("Tables/{name}/increment"), ""))
        ),
        json!([3, 2, 2, 1])
    );
    assert_eq!(
        single_host.call("Store/a/get_length", r#"["0000000002"]"#),
        100_000
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_non_durable_store_a_missing_token_and_unavailable_tls_are_rejected_at_startup() {
    let postgres = Postgres::start(&["fsync=off"]);
    let serve = |dormouse: Dormouse, store: &str| {
        dormouse.run(&["serve", "--store", store, "--listen", "127.0.0.1:0"])
    };
    serve(Dormouse::new(), &postgres.url).assert_fails_with(&["`fsync` off"]);
    serve(Dormouse::new().without_token(), &postgres.url).assert_fails_with(&["DORMOUSE_TOKEN"]);
    let output = serve(
        Dormouse::new(),
        &format!(
            "{}?sslmode=require",
            postgres.url.replace('@', ":a-password@")
        ),
    );
    output.assert_fails_with(&["TLS"]);
    assert!(!output.stderr.contains("a-password"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_with_a_different_token_or_a_duplicate_address_cannot_join() {
    let cluster = Cluster::start(VERSION_ONE);
    let duplicate_address = cluster.run_command_json(0, &["cluster"])[0]["address"]
        .as_str()
        .unwrap()
        .to_owned();
    for (dormouse, arguments, expected_message) in [
        (
            Dormouse::new().env("DORMOUSE_TOKEN", "another-token-for-tests"),
            &[][..],
            "another DORMOUSE_TOKEN",
        ),
        (
            Dormouse::new(),
            &["--advertise", &duplicate_address],
            "another node has the address",
        ),
    ] {
        dormouse
            .spawn_server_without_data(
                &[&["serve", "--store", &cluster.postgres.url], arguments].concat(),
            )
            .wait_for_log_line(expected_message);
        assert_eq!(
            cluster
                .postgres
                .run_sql("SELECT count(*) FROM dormouse.nodes"),
            "3"
        );
    }
    let standalone = Dormouse::new().env("DORMOUSE_STORE", &cluster.postgres.url);
    standalone
        .run(&["call", "VersionedCounter", "a", "add", "1"])
        .assert_fails_with(&["DORMOUSE_STORE is set"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn large_calls_succeed_over_a_slow_link_and_maximum_length_names_commit() {
    let cluster = Cluster::start(PROBE);
    let generate_name =
        |length| String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(length));
    let send = |class_name_length| {
        cluster.get_node(0).post(
            &format!("Peer/{}/send", generate_name(1024)),
            &json!([[[
                [generate_name(class_name_length), generate_name(1024), "m"],
                []
            ]]])
            .to_string(),
        )
    };
    assert_eq!([send(128).0, send(129).0], [200, 422]);

    // With this delay, each direction of the call takes longer than the heartbeat timeout.
    for proxy in &cluster.node_proxies {
        proxy.set_delay(std::time::Duration::from_millis(100));
    }
    let body = json!(["x".repeat(2 << 20)]).to_string();
    thread::scope(|scope| {
        for node in [0, 1].map(|node| cluster.get_node(node)) {
            let body = &body;
            scope.spawn(move || {
                assert_eq!(
                    node.call("Types/a/any", body).as_str().unwrap().len(),
                    2 << 20
                )
            });
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_use_tls_to_the_store_and_to_each_other() {
    let postgres = Postgres::start(&[]);
    let certified_key = generate_certificate();
    let data_directory = std::path::PathBuf::from(postgres.run_sql("SHOW data_directory"));
    let [certificate, key] = ["server.crt", "server.key"]
        .map(|file| data_directory.join(file).to_str().unwrap().to_owned());
    // PostgreSQL checks the owner and mode of these files, so they are copied from `PG_VERSION`.
    for (file, pem) in [
        (&certificate, certified_key.cert.pem()),
        (&key, certified_key.signing_key.serialize_pem()),
    ] {
        assert!(
            std::process::Command::new("cp")
                .arg("-p")
                .arg(data_directory.join("PG_VERSION"))
                .arg(file)
                .status()
                .unwrap()
                .success()
        );
        std::fs::write(file, pem).unwrap();
    }
    postgres.run_control_script("stop", &[]);
    let store = postgres
        .run_control_script("start", &["ssl=on"])
        .replace("127.0.0.1", "localhost")
        + "?sslmode=verify-full";
    let dormouse = Dormouse::new().env("SSL_CERT_FILE", &certificate);
    let app = build_app(VERSION_ONE);
    let start_node = || {
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let listen_address = format!("127.0.0.1:{port}");
        let url = format!("https://localhost:{port}");
        let options = [
            "--store",
            &store,
            "--listen",
            &listen_address,
            "--advertise",
            &url,
            "--tls-cert",
            &certificate,
            "--tls-key",
            &key,
        ];
        let server = dormouse.spawn_server_without_data(
            &[&["serve", "--app", app.to_str().unwrap()][..], &options].concat(),
        );
        server.wait_for_log_line("listening on");
        (server, url)
    };
    let nodes = thread::scope(|scope| {
        [scope.spawn(start_node), scope.spawn(start_node)].map(|node| node.join().unwrap())
    });
    wait_until(|| postgres.run_sql("SELECT count(DISTINCT owner) FROM dormouse.partitions") == "2");
    for (total, (_, url)) in (1..).zip(&nodes) {
        assert_eq!(
            dormouse
                .run(&["call", "--url", url, "VersionedCounter", "a", "add", "1"])
                .expect_success(),
            total.to_string()
        );
    }
    let are_all_encrypted = postgres.run_sql(
        "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) \
         WHERE application_name = 'dormouse'",
    );
    assert_eq!(are_all_encrypted, "t");
}
