//! Schedules across forward and backward steps of the system clock.

use serde_json::json;

use crate::harness::{
    Backend, Dormouse, PROBE, Server, build_app, build_preload, test_on_both_backends, wait_until,
};

test_on_both_backends!(schedules_continue_after_the_clock_steps_forward_and_back);

const TWO_HOURS_MS: u64 = 2 * 3_600_000;

fn schedules_continue_after_the_clock_steps_forward_and_back(backend: &Backend) {
    let app = build_app(PROBE);
    let dormouse = Dormouse::new()
        .env("LD_PRELOAD", build_preload("clock").to_str().unwrap())
        .env("CLOCK_OFFSET", "offset");
    let set_clock_ahead = |seconds| dormouse.write_file("offset", vec![0; seconds]);
    let get_due_times = || {
        let objects = dormouse.run_admin_json(&["objects", "list", "Peer"]);
        ["cron", "every"].map(|name| {
            let object = objects
                .as_array()
                .unwrap()
                .iter()
                .find(|object| object["name"] == name);
            object.unwrap()["next_alarm"].as_u64().unwrap()
        })
    };
    let get_real_time = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let run_ahead = |server: &Server| {
        server.call("Peer/every/set_schedule", r#"["tick", {"every": 500}]"#);
        server.call(
            "Peer/cron/set_schedule",
            r#"["tick", {"cron": "* * * * * *", "zone": "UTC"}]"#,
        );
        let started_at = get_real_time();
        set_clock_ahead(7200);
        wait_until(|| {
            get_due_times()
                .iter()
                .all(|due| *due > started_at + TWO_HOURS_MS)
        });
    };
    let assert_running = |server: &Server| {
        wait_until(|| {
            get_due_times()
                .iter()
                .all(|due| *due < get_real_time() + 5000)
        });
        for name in ["every", "cron"] {
            let get_runs = || server.call(&format!("Peer/{name}/list_entries"), "");
            let earlier_runs = get_runs();
            wait_until(|| get_runs() != earlier_runs);
        }
    };

    let server = backend.serve(&dormouse, &["--app", app.to_str().unwrap()]);
    run_ahead(&server);
    // `Peer/once` must keep its absolute due time. `Peer/cron` is hibernated when the clock steps
    // back.
    server.call(
        "Peer/once/set_schedule",
        &json!(["later", {"after": 60_000}]).to_string(),
    );
    let one_shot_schedules = server.call("Peer/once/list_schedules", "");
    server.evict("Peer/cron");
    set_clock_ahead(0);
    assert_running(&server);
    assert_eq!(
        server.call("Peer/once/list_schedules", ""),
        one_shot_schedules
    );

    run_ahead(&server);
    server.stop();
    set_clock_ahead(0);
    assert_running(&backend.serve(&dormouse, &[]));
}
