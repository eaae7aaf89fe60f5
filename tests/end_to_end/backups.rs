//! `dormouse backup` and `restore`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use serde_json::json;

use crate::harness::{BANK, Dormouse, PROBE, wait_until};

#[test]
fn backups_taken_during_transfers_restore_the_exact_total() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(BANK);
    let is_done = AtomicBool::new(false);
    let transfer_count = AtomicU64::new(0);
    for account in 0..50 {
        server.call(&format!("Account/{account}/deposit"), "[1000]");
    }
    let run_client = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        while !is_done.load(Relaxed) {
            let body = format!(r#"["{}", {}]"#, random.u8(..50), random.u8(..));
            server.post(&format!("Account/{}/transfer", random.u8(..50)), &body);
            transfer_count.fetch_add(1, Relaxed);
        }
    };
    let backups = thread::scope(|scope| {
        for seed in 0..16 {
            scope.spawn(move || run_client(seed));
        }
        let backups = ["a", "b", "c"].map(|file| {
            let initial_count = transfer_count.load(Relaxed);
            wait_until(|| transfer_count.load(Relaxed) > initial_count + 100);
            (file, dormouse.run_admin(&["backup", file]))
        });
        is_done.store(true, Relaxed);
        backups
    });
    dormouse
        .run_admin(&["restore", "a", "--overwrite"])
        .assert_fails_with(&["in use"]);
    drop(server);
    dormouse
        .run_admin(&["restore", "a"])
        .assert_fails_with(&["has data", "--overwrite"]);

    for (file, backup) in backups {
        backup.expect_success();
        dormouse
            .run_admin(&["restore", file, "--overwrite"])
            .expect_success();
        let server = dormouse.serve_with(&[]);
        wait_until(|| dormouse.query_integer("SELECT count(*) FROM sends") == 0);
        let balances = (0..50).map(|account| {
            server
                .call(&format!("Account/{account}/balance"), "")
                .as_u64()
                .unwrap()
        });
        let balances: Vec<_> = balances.collect();
        assert_eq!(balances.iter().sum::<u64>(), 50_000);
        assert_ne!(balances, [1000; 50]);
    }
}

#[test]
fn a_corrupt_or_invalid_backup_is_rejected_and_replaces_nothing() {
    let dormouse = Dormouse::new();
    dormouse
        .run_admin(&["backup", "whole"])
        .assert_fails_with(&["nothing to back up"]);
    dormouse.serve(PROBE).call("Probe/a/add", "[7]");
    dormouse.run_admin(&["backup", "whole"]).expect_success();
    dormouse
        .run_admin(&["backup", "whole"])
        .assert_fails_with(&["--overwrite"]);
    dormouse
        .run_admin(&["backup", "data/dormouse.db", "--overwrite"])
        .assert_fails_with(&["data file itself"]);
    let mut bytes = std::fs::read(dormouse.directory().join("whole")).unwrap();
    dormouse.write_file("short", &bytes[..bytes.len() - 1]);
    dormouse.write_file("empty", "");
    bytes[100_000] ^= 1;
    dormouse.write_file("changed", bytes);
    for (file, expected_message) in [
        ("short", "truncated"),
        ("empty", "not a Dormouse backup"),
        ("changed", "checksum"),
        ("missing", "missing"),
    ] {
        dormouse
            .run_admin(&["restore", file, "--overwrite"])
            .assert_fails_with(&[expected_message]);
    }
    assert_eq!(
        dormouse
            .run_admin(&["call", "Probe", "a", "get"])
            .expect_success(),
        "7"
    );
    dormouse
        .run(&["restore", "whole", "--data", "new"])
        .expect_success();
    assert_eq!(
        dormouse
            .run(&["call", "--data", "new", "Probe", "a", "get"])
            .expect_success(),
        "7"
    );
}

#[test]
fn a_single_object_is_restored_into_a_running_host_under_any_name() {
    let dormouse = Dormouse::new();
    let server = dormouse.serve(PROBE);
    server.call("Tables/a/increment", "");
    let backed_up_counts = server.call("Tables/a/get_counts", "");
    dormouse.run_admin(&["backup", "file"]).expect_success();
    server.call("Tables/a/increment", "");
    let restore = |arguments: &[&str]| {
        dormouse.run_admin(&[&["restore", "file", "--object", "Tables"], arguments].concat())
    };
    restore(&["b"]).assert_fails_with(&["backup", "no data"]);
    restore(&["a"]).assert_fails_with(&["--overwrite"]);
    restore(&["a", "--as", "copy"]).expect_success();
    assert_eq!(server.call("Tables/copy/get_counts", ""), backed_up_counts);
    assert_ne!(server.call("Tables/a/get_counts", ""), backed_up_counts);
    restore(&["a", "--overwrite"]).expect_success();
    assert_eq!(
        json!([server.call("Tables/a/get_counts", "")]),
        json!([backed_up_counts])
    );
}
