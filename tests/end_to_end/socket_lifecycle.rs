//! Sockets of an object that is deleted, fails to load or has a failing constructor.

use serde_json::json;

use crate::harness::{
    PROXY, ProxyHost, ROOT_AUTHORIZATION, TestHost, poll_until, test_in_both_languages,
};

test_in_both_languages!(
    socket_tags_keep_their_insertion_order,
    a_constructor_that_fails_sends_no_frame,
);

async fn socket_tags_keep_their_insertion_order(host: ProxyHost) {
    let tags_header = "x-parameter: user-42 room-1 user-42 admin";
    let mut socket = host
        .server
        .create_client()
        .try_open_socket("/fetch/Proxy/a/socket", &[tags_header])
        .await
        .unwrap();
    assert_eq!(
        socket.send_and_receive("tags").await,
        "user-42 room-1 admin"
    );
}

async fn a_constructor_that_fails_sends_no_frame(host: ProxyHost) {
    let mut socket = host
        .server
        .create_client()
        .open_socket("/fetch/Proxy/a/socket")
        .await;
    let put = |key, json| {
        host.dormouse
            .run_admin(&["objects", "put", "Proxy", "a", key, json])
            .expect_success();
    };
    put("fail", "true");
    put("greeting", r#""from a failed constructor""#);
    assert_eq!(
        host.server.post("Proxy/a/count_calls", "").1["error"]["code"],
        "constructor_error"
    );
    assert_eq!(
        host.dormouse
            .run_admin_json(&["objects", "show", "Proxy", "a"])["sockets"][0]["backlog"],
        0
    );
    put("greeting", r#""from a good constructor""#);
    put("fail", "false");
    host.server.call("Proxy/a/count_calls", "");
    assert_eq!(socket.receive_text().await, "from a good constructor");
}

#[tokio::test]
async fn deleting_a_hibernated_object_closes_its_sockets() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let mut with_data = client.open_socket("/fetch/Web/with-data/socket").await;
    with_data.send_and_receive("add").await;
    let without_data = client.open_socket("/fetch/Web/without-data/socket").await;
    host.hibernate_all().await;
    for (name, mut socket) in [("with-data", with_data), ("without-data", without_data)] {
        assert_eq!(
            client
                .send_request(
                    &format!("POST /admin/objects/Web/{name}/delete"),
                    &[ROOT_AUTHORIZATION]
                )
                .await
                .status,
            200
        );
        assert_eq!(
            host.call_without_arguments(&format!("Web/{name}/count_sockets"))
                .await,
            0
        );
        assert_eq!(socket.receive_close_code().await, 1011);
    }
}

#[tokio::test]
async fn a_failed_load_closes_the_sockets_of_its_object() {
    let host = TestHost::start().await;
    let client = host.start_server().await;
    let dropped_socket = client.open_socket("/fetch/Web/a/socket").await;
    let mut remaining_socket = client.open_socket("/fetch/Web/a/socket").await;
    host.hibernate_all().await;
    host.backend.fail_reads(true);
    let read_count = host.backend.get_read_count();
    drop(dropped_socket);
    poll_until(async || {
        host.backend.get_read_count() > read_count && host.host.awake_objects() == 0
    })
    .await;
    host.backend.fail_reads(false);
    assert_eq!(host.call_without_arguments("Web/a/count_sockets").await, 0);
    assert_eq!(remaining_socket.receive_close_code().await, 1011);
}

#[tokio::test]
async fn a_guest_can_hold_the_documented_number_of_handles() {
    let host = ProxyHost::start(PROXY);
    let _socket = host
        .server
        .create_client()
        .open_socket("/fetch/Proxy/a/socket")
        .await;
    assert_eq!(
        host.server.post("Proxy/a/hold_handles", "[131072]"),
        (200, json!(131_072))
    );
    let (_, reply) = host.server.post("Proxy/a/hold_handles", "[131073]");
    crate::harness::assert_contains_all(
        &reply.to_string(),
        &["the limit for its handles is 131072"],
    );
}

#[tokio::test]
async fn a_close_handler_does_not_recreate_a_deleted_object() {
    let host = ProxyHost::start(PROXY);
    let client = host.server.create_client();
    for name in ["awake", "asleep"] {
        let mut socket = client
            .open_socket(&format!("/fetch/Proxy/{name}/socket"))
            .await;
        if name == "asleep" {
            host.server.evict("Proxy/asleep");
        }
        host.dormouse
            .run_admin(&["objects", "delete", "Proxy", name, "--yes"])
            .expect_success();
        assert_eq!(socket.receive_close_code().await, 1011);
    }
    // This socket closes last, so its close handler runs after any handler for the deleted objects.
    drop(client.open_socket("/fetch/Proxy/kept/socket").await);
    let list_objects = || host.dormouse.run_admin_json(&["objects", "list", "Proxy"]);
    poll_until(async || list_objects().to_string().contains("kept")).await;
    assert_eq!(
        list_objects().as_array().unwrap().len(),
        1,
        "{}",
        list_objects()
    );
}
