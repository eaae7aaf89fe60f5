//! Guests that exhaust host resources or bypass the SDK.

use dormouse::{App, ErrorCode};
use serde_json::json;

use crate::harness::{
    Dormouse, JOURNAL, PROBE, TestHost, assert_contains_all, build_app, read_count_from_env,
};

async fn start_host() -> TestHost {
    TestHost::with_app(App::load(build_app(JOURNAL)).unwrap(), |host| host).await
}

#[tokio::test]
async fn every_host_resource_of_a_guest_has_a_limit_that_the_error_names() {
    let host = start_host().await;
    for (resource, limit) in [
        ("timers", "pending I/O is 100000"),
        ("sections", "pending I/O is 100000"),
        ("bodies", "65536"),
        ("calls", "output of one turn is 256.0 MiB"),
        ("sends", "writes of one turn is 256.0 MiB"),
        ("writes", "writes of one turn is 256.0 MiB"),
        ("lists", "open lists is 256"),
        ("queries", "256"),
        ("transactions", "nested transactions is 64"),
    ] {
        assert_contains_all(
            &host
                .call_expecting_error("MisbehavingGuest/a/exhaust_resource", json!([resource]))
                .await
                .message,
            &["limit", limit],
        );
    }
    assert_eq!(host.backend.get_commit_count(), 0);
}

#[tokio::test]
async fn a_blocking_sleep_blocks_only_its_own_object_until_the_wall_time_limit() {
    let host = start_host().await;
    let blocked_call = host.start_call("MisbehavingGuest/a/exhaust_resource", json!(["time"]));
    for length in 1..=3 {
        assert_eq!(host.call("Journal/a/append", json!([0])).await, length);
    }
    host.advance_clock(15 * 60_000).await;
    let error = blocked_call.await.unwrap_err();
    assert_eq!(error.code, ErrorCode::OutOfTime);
    assert!(error.message.contains("`wall_time` limit"));
}

#[test]
fn log_lines_are_rate_limited() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(JOURNAL);
    let started_at = std::time::Instant::now();
    server.call("MisbehavingGuest/a/flood_log", "[50000]");
    let elapsed_seconds = started_at.elapsed().as_secs() as usize + 2;
    server.call("MisbehavingGuest/b/flood_log", "[1]");
    server.wait_for_log_line("name=\"b\"");
    assert_contains_all(
        &server.wait_for_log_line("are dropped"),
        &["limit for log lines is 1000 a second"],
    );
    assert!(server.get_log().lines().count() < elapsed_seconds * 1001 + 20);
}

/// Set `SEEDS=100000` for a long run.
#[test]
fn imports_called_at_random_do_not_affect_the_host_or_other_objects() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(JOURNAL);
    let mut success_count = 0;
    let seed_count = read_count_from_env("SEEDS", 400);
    for seed in 0..seed_count {
        // A guest can reply with invalid JSON, so the body is read as text.
        let path = format!("MisbehavingGuest/{}/misbehave", seed % 16);
        let (status, body) = server
            .try_post_for_text(&path, &format!("[{seed}]"))
            .unwrap_or_else(|| panic!("seed {seed}"));
        assert!(
            status != 503 && !body.contains("the host has a bug"),
            "seed {seed}: {body}"
        );
        success_count += usize::from(status == 200);
        if seed % 50 == 0 {
            assert_eq!(server.call("StepCounter/0/run_step", "")[1], seed / 50 + 1);
        }
    }
    assert!(
        success_count > seed_count / 10 && success_count < seed_count,
        "{success_count} of {seed_count} turns succeeded"
    );
    assert!(
        !server.get_log().contains("panicked at host"),
        "{}",
        server.wait_for_log_line("panicked at host")
    );
    drop(server);
    dormouse.run_admin(&["check"]).expect_success();
}

#[test]
fn stack_memory_is_released_after_a_stack_overflow() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    for name in 0..100 {
        server.call(&format!("Probe/{name}/get"), "");
    }
    let initial_memory = server.get_memory_usage("RssAnon:");
    for name in 0..100 {
        assert_eq!(
            server
                .post(&format!("Probe/{name}/recurse"), "[100000000]")
                .0,
            500
        );
    }
    // Stack pages are released in batches, so those of the last few objects stay resident.
    assert!(server.get_memory_usage("RssAnon:") < initial_memory + (130 << 20));
}
