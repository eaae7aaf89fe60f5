use dormouse_test::{Host, Result};

#[test]
fn counts_are_per_object_and_persist_across_a_crash() -> Result<()> {
    let host = Host::start();
    let visits = host.object("Counter", "visits");
    assert_eq!(visits.call("add", [5])?, 5);
    host.restart();
    assert_eq!(visits.call("add", [1])?, 6);
    assert_eq!(host.object("Counter", "other").call("get", ())?, 0);
    Ok(())
}
