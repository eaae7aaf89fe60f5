//! Load that exceeds the capacity of the host, its disk or its machine.

use dormouse::ErrorCode;
use futures::FutureExt;
use serde_json::json;

use crate::harness::{
    Dormouse, PROBE, ROOT_AUTHORIZATION, TestHost, assert_contains_all, build_app, poll_until,
    raise_file_descriptor_limit, wait_until,
};

#[tokio::test]
async fn an_object_with_a_stalled_commit_rejects_calls_while_other_objects_serve_reads() {
    let host = TestHost::start().await;
    let commits = host.backend.hold_commits();
    let first_write = host.start_call("Probe/a/add", json!([1]));
    commits.wait_until_reached().await;
    host.advance_clock(20_000).await;
    let error = host.call_expecting_error("Probe/a/get", json!([])).await;
    assert_eq!(error.code, ErrorCode::Overloaded);
    assert!(error.retryable);
    assert_contains_all(&error.message, &["disk", "20s"]);
    assert_eq!(host.call_without_arguments("Probe/b/get").await, 0);
    drop(commits);
    assert_eq!(
        [
            first_write.await.unwrap(),
            host.call_without_arguments("Probe/a/get").await
        ],
        [1, 1]
    );
}

#[tokio::test]
async fn replies_waiting_for_a_commit_are_bounded() {
    let host = TestHost::with_class_settings("limits.mailbox = 5").await;
    let commits = host.backend.hold_commits();
    let mut calls = vec![host.start_call("Probe/a/add", json!([1]))];
    commits.wait_until_reached().await;
    while calls.last().unwrap().clone().now_or_never().is_none() {
        assert!(calls.len() < 40);
        calls.push(host.start_call("Probe/a/create_text", json!([1 << 20])));
        // Awaiting the same call on `Probe/b` gives `Probe/a` time to run.
        host.call("Probe/b/create_text", json!([1 << 20])).await;
    }
    assert_contains_all(
        &calls.pop().unwrap().await.unwrap_err().message,
        &["`mailbox` limit"],
    );
    drop(commits);
    futures::future::try_join_all(calls).await.unwrap();
}

#[tokio::test]
async fn the_host_rejects_new_calls_when_uncommitted_writes_exceed_the_limit() {
    let host = TestHost::start_with("", |host| host.max_memory(2 << 30)).await;
    let commits = host.backend.hold_commits();
    let writes = ["a", "b", "c", "d", "e"]
        .map(|name| host.start_call(&format!("Store/{name}/fill"), json!([0, 60, 1 << 20])));
    poll_until(async || {
        host.start_call("Probe/a/get", json!([]))
            .await
            .is_err_and(|error| error.message.contains("256.0 MiB"))
    })
    .await;
    drop(commits);
    futures::future::try_join_all(writes).await.unwrap();
    assert_eq!(host.call_without_arguments("Probe/a/get").await, 0);
}

#[tokio::test]
async fn buffered_request_bodies_share_a_memory_limit() {
    let host = TestHost::start_with("", |host| host.max_memory(512 << 20)).await;
    let client = host.start_server().await;
    let reads = host.backend.hold_reads();
    let post = async |name: u32| {
        let mut connection = client
            .start_request(
                &format!("POST /call/Probe/{name}/get"),
                &[ROOT_AUTHORIZATION, "content-length: 25000000"],
            )
            .await;
        connection
            .write(&format!("[]{}", " ".repeat(24_999_998)))
            .await;
        connection.read_until("\r\n").await[9..12].to_owned()
    };
    let (first_status, _, other_requests) =
        futures::future::select_all((0..3).map(|name| Box::pin(post(name)))).await;
    drop(reads);
    assert_eq!(first_status, "503");
    assert_eq!(futures::future::join_all(other_requests).await, ["200"; 2]);
    assert_eq!(post(3).await, "200");
}

#[tokio::test]
async fn unread_replies_and_incomplete_socket_messages_share_a_memory_limit() {
    let host = TestHost::start_with("", |host| host.max_memory(512 << 20)).await;
    let client = host.start_server().await;
    let mut connections = Vec::new();
    for expected_status in ["200", "200", "503"] {
        let mut connection = client
            .start_request(
                "POST /call/Probe/a/create_text",
                &[ROOT_AUTHORIZATION, "content-length: 10"],
            )
            .await;
        connection.write("[30000000]").await;
        assert_contains_all(&connection.read_until("\r\n").await, &[expected_status]);
        connections.push(connection);
    }
    let mut socket = client.open_socket("/fetch/Probe/a/").await;
    socket
        .send_raw(&[&b"\x82\xff\0\0\0\0\x01\0\0\0"[..], &[0; 9 << 20]].concat())
        .await;
    assert_eq!(socket.receive_close_code().await, 1013);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_host_serves_with_8_gib_of_address_space_and_1024_file_descriptors() {
    let dormouse = Dormouse::new().with_resource_limits("ulimit -v 8388608 && ulimit -n 1024");
    let server = dormouse.serve_with(&["--app", build_app(PROBE).to_str().unwrap()]);
    assert_contains_all(
        &server.wait_for_log_line("the capacity is"),
        &["address space"],
    );
    for name in 0..700 {
        assert_eq!(server.call(&format!("Probe/{name}/insert"), r#"["a"]"#), 1);
    }
    assert_eq!(server.call("Probe/a/allocate", "[100]"), 100);
    let allocations = (0..60).map(|name| server.post(&format!("Probe/{name}/allocate"), "[120]"));
    let failures: Vec<_> = allocations.filter(|(status, _)| *status != 200).collect();
    assert!(
        !failures.is_empty()
            && failures
                .iter()
                .all(|(_, error)| error.to_string().contains("ulimit -v")),
        "{failures:?}"
    );
    assert_eq!(server.call("Probe/new/add", "[1]"), 1);

    raise_file_descriptor_limit().unwrap();
    let mut sockets = Vec::new();
    while let Ok(socket) = server
        .create_client()
        .try_open_socket("/fetch/Probe/room/", &[ROOT_AUTHORIZATION])
        .await
    {
        sockets.push(socket);
    }
    assert!(sockets.len() > 800);
    assert_contains_all(
        &server
            .create_client()
            .send_request("GET /healthz", &[])
            .await
            .head,
        &["503", "retry-after"],
    );
    assert_eq!(
        sockets[0].send_and_receive("still here").await,
        "still here"
    );
    drop(sockets);
    wait_until(|| {
        server
            .try_post("Probe/a/add", "[1]")
            .is_some_and(|(status, _)| status == 200)
    });
}
