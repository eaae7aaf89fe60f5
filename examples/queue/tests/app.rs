use std::time::Duration;

use dormouse_test::{Host, Result, json};

#[test]
fn job_is_retained_as_failed_after_the_maximum_attempts() -> Result<()> {
    let host = Host::start();
    let queue = host.object("Queue", "q");
    queue.call("push", ["bad"])?;
    host.advance(Duration::from_secs(29));
    assert_eq!(queue.call("get", [1])?["attempts"], 4);
    host.advance(Duration::from_hours(24));
    assert_eq!(queue.call("get", [1])?["state"], "failed");
    Ok(())
}

#[test]
fn stale_result_is_discarded_and_completed_jobs_are_deleted_daily() -> Result<()> {
    let host = Host::start();
    let queue = host.object("Queue", "q");
    queue.call("push", ["500"])?;
    queue.call("replace", (1, "0"))?;
    host.advance(Duration::from_secs(1));
    assert_eq!(queue.call("get", [1])?["output"], "waited 0 ms");
    host.advance(Duration::from_hours(24));
    assert_eq!(queue.call("get", [1])?, json!(null));
    Ok(())
}

#[test]
fn worker_sleeps_for_the_input_duration() -> Result<()> {
    let host = Host::start();
    let first_call = host.object("Worker", "w").start("run", ["500"]);
    host.advance(Duration::from_millis(499));
    assert!(!first_call.is_done());
    host.advance(Duration::from_millis(1));
    let interrupted_call = host.object("Worker", "w").start("run", ["500"]);
    host.restart();
    assert_eq!(first_call.result()?, "waited 500 ms");
    assert_eq!(interrupted_call.result().unwrap_err().code, "disconnected");
    Ok(())
}
