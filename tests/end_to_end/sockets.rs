//! WebSockets.

use futures::FutureExt;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::harness::{
    Dormouse, PROBE, ROOT_AUTHORIZATION, TestHost, assert_contains_all, poll_until,
    yield_to_other_tasks,
};

const SOCKET_PATH: &str = "/fetch/Web/a/socket";

/// Waits until the close events that `Web/a` has recorded equal `expected`.
async fn wait_for_closes(host: &TestHost, expected: Value) {
    poll_until(async || host.call_without_arguments("Web/a/list_closes").await == expected).await;
}

#[tokio::test]
async fn sockets_keep_their_tags_and_attachments_across_hibernation() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let mut first = client.open_socket("/fetch/Web/a/socket?red&big&red").await;
    let mut second = client
        .try_open_socket(
            SOCKET_PATH,
            &[ROOT_AUTHORIZATION, "sec-websocket-protocol: one, two"],
        )
        .await
        .unwrap();
    assert_eq!(first.protocol, None);
    assert_eq!(second.protocol.as_deref(), Some("two"));
    first.send("attach mine").await;
    assert_contains_all(
        &first
            .send_and_receive(&format!("attach {}", "x".repeat(16 << 10)))
            .await,
        &["16.0 KiB"],
    );

    host.hibernate_all().await;
    assert_contains_all(
        &first.send_and_receive("describe").await,
        &[r#"[["red","big"],"mine","#, "127.0.0.1"],
    );
    second.send("to red").await;
    assert_eq!(first.receive_text().await, "red");
    first.send("others hello").await;
    assert_eq!(second.receive_text().await, "hello");
    first.send("an error is only logged").await;
    assert_eq!(first.send_and_receive("add").await, "1");

    let excess_tags: String = (0..11).map(|tag| format!("{tag}&")).collect();
    assert_eq!(
        client
            .try_open_socket(
                &format!("{SOCKET_PATH}?{excess_tags}"),
                &[ROOT_AUTHORIZATION]
            )
            .await
            .err(),
        Some(422)
    );
}

#[tokio::test]
async fn broadcast_messages_arrive_complete_and_in_order() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let mut sender = client.open_socket("/fetch/Probe/a").await;
    let mut receiver = client.open_socket("/fetch/Probe/a/").await;
    // "é" split across two fragments, with a ping between them. The masking keys are zero.
    sender
        .send_raw(&[
            0x01, 0x81, 0, 0, 0, 0, 0xC3, 0x89, 0x80, 0, 0, 0, 0, 0x80, 0x81, 0, 0, 0, 0, 0xA9,
        ])
        .await;
    assert!(sender.receive().await.is_pong());
    let messages: Vec<Message> = (0..500u32)
        .map(|index| index.to_be_bytes().repeat(index as usize % 50).into())
        .collect();
    for message in &messages {
        sender.send(message.clone()).await;
    }
    for socket in [&mut sender, &mut receiver] {
        assert_eq!(socket.receive_text().await, "é");
        for message in &messages {
            assert_eq!(socket.receive().await, *message);
        }
    }
    let largest_message = Message::from(vec![7; 32 << 20]);
    sender.send(largest_message.clone()).await;
    assert!(receiver.receive().await == largest_message);
}

#[tokio::test]
async fn a_frame_waits_for_the_commit_and_is_discarded_if_the_commit_fails() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let mut socket = client.open_socket(SOCKET_PATH).await;
    let commits = host.backend.hold_commits();
    socket.send("add").await;
    commits.wait_until_reached().await;
    socket.send(Message::Ping("".into())).await;
    assert!(
        socket.receive().await.is_pong(),
        "no frame may precede the pong"
    );
    drop(commits);
    assert_eq!(socket.receive_text().await, "1");

    host.backend.fail_before_commit();
    socket.send("add").await;
    assert_eq!(socket.receive_close_code().await, 1011);
}

#[tokio::test]
async fn pings_and_heartbeats_wake_no_object_and_a_dead_peer_is_disconnected() {
    let host =
        TestHost::with_class_settings("heartbeat = { request = 'ping', reply = 'pong' }").await;
    let client = host.start_server().await;
    let mut live_socket = client.open_socket(SOCKET_PATH).await;
    let dead_socket = client.open_socket(SOCKET_PATH).await;
    host.hibernate_all().await;
    let read_count = host.backend.get_read_count();
    host.advance_clock(45_000).await;
    assert!(live_socket.receive().await.is_ping());
    assert_eq!(live_socket.send_and_receive("ping").await, "pong");
    assert_eq!(host.backend.get_read_count(), read_count);

    host.advance_clock(30_000).await;
    dead_socket.wait_until_disconnected().await;
    wait_for_closes(&host, json!([[1006, null]])).await;
    assert_eq!(host.call_without_arguments("Web/a/count_sockets").await, 1);
}

#[tokio::test]
async fn the_close_handler_runs_once_for_every_kind_of_close() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let mut expected_closes = Vec::new();
    for (frame, expected_code) in [
        (&[0x88, 0x82, 0, 0, 0, 0, 0x0F, 0xA1][..], 4001),
        (&[0x81, 0x81, 0, 0, 0, 0, 0xFF], 1007),
        (&[0x81, 0x01, b'x'], 1002),
        (&[0x8F, 0x80, 0, 0, 0, 0], 1002),
        (&[0x82, 0xFF, 0, 0, 0, 0, 2, 0, 0, 1, 0, 0, 0, 0], 1009),
    ] {
        let mut socket = client.open_socket(SOCKET_PATH).await;
        socket.send("attach kept").await;
        socket.send_raw(frame).await;
        assert_eq!(socket.receive_close_code().await, expected_code);
        expected_closes.push(json!([expected_code, "kept"]));
        wait_for_closes(&host, json!(expected_closes)).await;
    }
    let mut socket = client.open_socket(SOCKET_PATH).await;
    assert_eq!(
        socket
            .send_and_receive(&format!("close {}", "é".repeat(100)))
            .await,
        "last"
    );
    assert_eq!(socket.receive_close_code().await, 4000);
    assert_eq!(
        client
            .try_open_socket("/fetch/Web/a/accept-then-fail", &[ROOT_AUTHORIZATION])
            .await
            .err(),
        Some(422)
    );
    expected_closes.extend([json!([4000, null]), json!([1006, null])]);
    wait_for_closes(&host, json!(expected_closes)).await;
    assert_eq!(host.call_without_arguments("Web/a/count_sockets").await, 0);
}

#[tokio::test]
async fn a_reset_closes_only_the_sockets_of_its_object_and_a_shutdown_closes_all() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let mut first = client.open_socket(SOCKET_PATH).await;
    let mut second = client.open_socket(SOCKET_PATH).await;
    let mut other = client.open_socket("/fetch/Web/b/socket").await;
    first.send("panic").await;
    assert_eq!(first.receive_close_code().await, 1011);
    assert_eq!(second.receive_close_code().await, 1011);
    assert_eq!(other.send_and_receive("add").await, "1");

    let mut shutdown = Box::pin(client.shut_down(host));
    assert!((&mut shutdown).now_or_never().is_none());
    yield_to_other_tasks().await;
    assert_eq!(other.receive_close_code().await, 1001);
    drop((first, second, other));
    shutdown.await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_reader_is_closed_and_delays_no_other_socket() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    let client = server.create_client();
    let mut stalled_socket = client.open_socket(SOCKET_PATH).await;
    let mut readers = Vec::new();
    for _ in 0..9 {
        let mut socket = client.open_socket("/fetch/Web/a/socket?fast").await;
        readers.push(tokio::spawn(async move {
            for number in 0..200 {
                let message = socket.receive().await.into_data();
                assert_eq!(message.len(), 1_000_000);
                assert_eq!(message[0], number);
                assert_eq!(message[999_999], number);
            }
        }));
    }
    let initial_peak = server.get_peak_memory();
    tokio::task::block_in_place(|| server.call("Web/a/flood", "[200, 1000000]"));
    futures::future::try_join_all(readers).await.unwrap();
    let peak_growth = server.get_peak_memory() - initial_peak;
    println!("the host's peak grew by {peak_growth} bytes");
    assert!(peak_growth < 80_000_000);

    let mut received_count = 0;
    let close = loop {
        match stalled_socket.receive().await {
            Message::Binary(message) => assert_eq!(message[0], received_count),
            other => break other,
        }
        received_count += 1;
    };
    assert_contains_all(&format!("{close:?}"), &["Again", "backlog is 16.0 MiB"]);

    let mut oversized_sender = client.open_socket(SOCKET_PATH).await;
    oversized_sender.send(vec![0; (32 << 20) + 1]).await;
    assert_eq!(oversized_sender.receive_close_code().await, 1009);
    server.wait_for_log_line("the limit for a socket message is 32.0 MiB");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_socket_keeps_no_buffer_from_a_large_message() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    let mut sockets = Vec::new();
    let mut memory_samples = Vec::new();
    for _ in 0..40 {
        let mut socket = server
            .create_client()
            .open_socket("/fetch/Web/a/socket")
            .await;
        socket.send(format!("to {}", "x".repeat(8 << 20))).await;
        socket.send_and_receive("add").await;
        sockets.push(socket);
        memory_samples.push(server.get_memory_usage("RssAnon:"));
    }
    assert!(
        memory_samples[39] < memory_samples[9] + (80 << 20),
        "resident memory grew from {} to {} bytes",
        memory_samples[9],
        memory_samples[39]
    );
}

#[tokio::test]
async fn messages_before_a_client_close_frame_are_all_handled_for_any_close_code() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let mut socket = client.open_socket("/fetch/Web/a/socket").await;
    let add_frame = b"\x81\x83\0\0\0\0add";
    let close_frame = b"\x88\x82\0\0\0\0\x03\xf5";
    socket
        .send_raw(&[&add_frame[..], add_frame, close_frame].concat())
        .await;
    poll_until(async || {
        host.call_without_arguments("Web/a/list_closes").await == json!([[1013, null]])
    })
    .await;
    assert_eq!(
        client
            .open_socket("/fetch/Web/a/socket")
            .await
            .send_and_receive("add")
            .await,
        "3"
    );
}
