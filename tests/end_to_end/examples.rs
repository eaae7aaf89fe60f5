//! The example apps that use sends and outbound HTTP.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{
    AGENT, BANK, Dormouse, MockServer, TestHost, assert_contains_all, poll_until,
};

/// Set `TRANSFERS=100000` for a long run.
#[test]
fn transfers_retried_across_kill_9_are_applied_exactly_once() {
    const ACCOUNT_COUNT: usize = 50;
    const INITIAL_BALANCE: i64 = 1000;
    let transfer_count = crate::harness::read_count_from_env("TRANSFERS", 2000) as u64;
    let dormouse = Dormouse::new();
    let server = dormouse.serve(BANK);
    for account in 0..ACCOUNT_COUNT {
        server.call(
            &format!("Account/{account}/deposit"),
            &format!("[{INITIAL_BALANCE}]"),
        );
    }
    drop(server);

    let expected_balances = Mutex::new([INITIAL_BALANCE; ACCOUNT_COUNT]);
    let pending_transfers = Mutex::new(Vec::from_iter(0..transfer_count));
    let mut kill_count = 0;
    while !pending_transfers.lock().unwrap().is_empty() {
        let server = dormouse.serve_with(&[]);
        let reply_count = AtomicU64::new(0);
        let take_next_transfer = || pending_transfers.lock().unwrap().pop();
        let run_client = || {
            while let Some(transfer_id) = take_next_transfer() {
                let mut random = fastrand::Rng::with_seed(transfer_id);
                let from = random.usize(..ACCOUNT_COUNT);
                let to = random.usize(..ACCOUNT_COUNT);
                let amount = random.i64(1..400);
                let path = format!("Account/{from}/transfer");
                let body = format!(r#"["{to}", {amount}]"#);
                match server.try_post_with_key(&path, &body, &transfer_id.to_string()) {
                    Some((200, _)) => {
                        let mut expected_balances = expected_balances.lock().unwrap();
                        expected_balances[from] -= amount;
                        expected_balances[to] += amount;
                    }
                    Some((_, error)) => assert_contains_all(&error.to_string(), &["not_enough"]),
                    None => return pending_transfers.lock().unwrap().push(transfer_id),
                }
                if reply_count.fetch_add(1, Relaxed) == transfer_count.isqrt() * 6 + kill_count {
                    server.send_signal(Signal::KILL);
                }
            }
        };
        thread::scope(|scope| {
            for _ in 0..24 {
                scope.spawn(run_client);
            }
        });
        kill_count += 1;
    }
    println!("{kill_count} kills");

    let server = dormouse.serve_with(&[]);
    let expected_balances = expected_balances.into_inner().unwrap();
    let database =
        rusqlite::Connection::open(dormouse.directory().join("data/dormouse.db")).unwrap();
    crate::harness::wait_until(|| {
        !database
            .prepare("SELECT 1 FROM sends")
            .unwrap()
            .exists([])
            .unwrap()
    });
    let balances =
        (0..ACCOUNT_COUNT).map(|account| server.call(&format!("Account/{account}/balance"), ""));
    assert_eq!(
        json!(balances.collect::<Vec<_>>()),
        json!(expected_balances[..])
    );
}

#[tokio::test]
async fn the_agent_stores_a_streamed_answer_incrementally_and_can_be_stopped() {
    let mock = MockServer::start().await;
    let secrets = Dormouse::new();
    secrets.write_file("agent/API_KEY", "the-key");
    let app = crate::harness::load_app_with_manifest(AGENT, |manifest| {
        manifest.replace("11434", &mock.port.to_string())
    });
    let host = TestHost::with_app(app.unwrap(), |host| {
        host.secrets(secrets.directory().to_owned())
    })
    .await;
    let wait_for_answer = async |answer| {
        poll_until(async || host.call_without_arguments("Agent/a/answer").await == answer).await
    };

    for is_stopped in [true, false] {
        host.call("Agent/a/ask", json!(["why"])).await;
        let mut model_connection = mock.accept().await;
        assert_contains_all(
            &model_connection.read_until("}").await,
            &["Bearer the-key", "application/json", "\"why\""],
        );
        model_connection
            .write("HTTP/1.1 200 OK\r\n\r\n{\"response\": \"Be\"}\r\n{\"respon")
            .await;
        wait_for_answer(json!({"text": "Be", "status": "writing"})).await;
        if is_stopped {
            host.call_without_arguments("Agent/a/stop").await;
            model_connection.read_until_closed().await;
            wait_for_answer(json!({"text": "Be", "status": "stopped"})).await;
        } else {
            model_connection.write("se\": \"cause\"}").await;
            drop(model_connection);
            wait_for_answer(json!({"text": "Because", "status": "done"})).await;
        }
    }
}
