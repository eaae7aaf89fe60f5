use std::time::Duration;

use dormouse_test::http::Request;
use dormouse_test::{Host, Result, json};

#[test]
fn messages_and_presence_are_delivered_across_hibernation() {
    let host = Host::start();
    assert_eq!(
        host.fetch(Request::get("/").body("").unwrap()).status(),
        200
    );
    let mut alice = host.socket("/rooms/tea/Alice");
    let mut hatter = host.socket("/rooms/Tea/Hatter");
    assert_eq!(
        alice.receive_json().last(),
        Some(&json!({"present": ["Alice", "Hatter"]}))
    );

    host.advance(Duration::from_hours(1));
    hatter.send(json!("No room!").to_string());
    assert_eq!(alice.receive_json()[0]["line"]["text"], "No room!");
    host.hibernate();
    hatter.close();
    assert_eq!(alice.receive_json(), [json!({"present": ["Alice"]})]);
}

#[test]
fn room_expires_after_thirty_days() -> Result<()> {
    let host = Host::start();
    let room = host.object("ChatRoom", "lobby");
    let join_time = host.now();
    room.call("join", ["alice"])?;
    assert!(host.run_next_alarm());
    assert_eq!(host.now(), join_time + Duration::from_hours(30 * 24));
    assert!(!host.run_next_alarm());
    assert_eq!(room.call("join", ["bob"])?, json!(["bob"]));
    Ok(())
}
