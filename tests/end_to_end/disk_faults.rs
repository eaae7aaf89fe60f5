//! Full disks, I/O errors and corrupt data files.

use std::fs;
use std::os::unix::fs::FileExt;

use crate::harness::{Dormouse, JOURNAL, MixedWorkload, assert_contains_all, wait_until};

#[test]
fn during_a_disk_fault_writes_return_503_reads_continue_and_the_host_recovers() {
    for (fault, expected_message) in [
        ("full", "disk is full"),
        ("write", "I/O error"),
        ("sync", "I/O error"),
        ("read", ""),
    ] {
        let dormouse = Dormouse::new();
        let workload = MixedWorkload::default();
        dormouse.run_with_app(JOURNAL, &["deploy"]).expect_success();
        let server = dormouse.serve_with_disk_preload("DISK_FAULT", "fault");
        let run_step = |name: usize| {
            let (status, reply) = server.post(&format!("StepCounter/{name}/run_step"), "");
            if status != 200 {
                return Err((status, reply));
            }
            workload.record_acknowledgement(&reply);
            Ok(())
        };
        for name in 0..6 {
            run_step(name).unwrap();
        }
        server.call("Journal/quiet/append", "[1]");
        wait_until(|| dormouse.is_quiescent());

        dormouse.write_file("fault", fault);
        for name in (0..6).cycle().take(18) {
            server.evict("Journal/quiet");
            server.evict(&format!("StepCounter/{name}"));
            if let Err((status, reply)) = run_step(name) {
                assert_eq!(status, 503, "{fault}: {reply}");
                assert_contains_all(
                    &reply.to_string(),
                    &["storage_unavailable", expected_message],
                );
            } else {
                assert_eq!(fault, "read", "a write was acknowledged");
            }
            let (status, length) = server.post("Journal/quiet/length", "");
            assert!(
                length == 1 || (fault, status) == ("read", 503),
                "{fault}: {length}"
            );
        }

        dormouse.write_file("fault", "");
        for name in 0..6 {
            wait_until(|| run_step(name).is_ok());
        }
        workload
            .verify(&server, || dormouse.is_quiescent())
            .unwrap();
        drop(server);
        dormouse.run_admin(&["check"]).expect_success();
        workload.verify(&dormouse.serve_with(&[]), || true).unwrap();
    }
}

fn create_populated_data_directory() -> Dormouse {
    let dormouse = Dormouse::new();
    for _ in 0..3 {
        dormouse
            .call(JOURNAL, &["StepCounter", "a", "run_step"])
            .expect_success();
    }
    dormouse
        .call(JOURNAL, &["Journal", "a", "pad"])
        .expect_success();
    dormouse.run_with_app(JOURNAL, &["deploy"]).expect_success();
    let create_table_sql =
        "CREATE TABLE roots (a, b AS (sqrt(a)) UNIQUE); INSERT INTO roots VALUES (4)";
    dormouse
        .run_admin(&[
            "objects",
            "sql",
            "StepCounter",
            "a",
            "--write",
            create_table_sql,
        ])
        .expect_success();
    assert_contains_all(
        dormouse.run_admin(&["check"]).expect_success(),
        &["2 objects"],
    );
    dormouse
}

#[test]
fn check_detects_each_kind_of_corruption() {
    let dormouse = create_populated_data_directory();
    let data_file = dormouse.directory().join("data/dormouse.db");
    let original_bytes = fs::read(&data_file).unwrap();
    for (corrupting_sql, expected_message) in [
        (
            "DELETE FROM keys WHERE key = CAST('steps' AS BLOB)",
            "StepCounter \"a\": its keys",
        ),
        ("DELETE FROM large_values", "Journal \"a\": its keys"),
        (
            "UPDATE pages SET head = x'0D0000FFFF' WHERE number = 3",
            "StepCounter \"a\": its database",
        ),
        (
            "UPDATE objects SET pages = 0 WHERE pages",
            "past their ends",
        ),
        ("UPDATE deployments SET manifest = 'nam['", "manifest"),
        ("UPDATE sends SET state = 'odd'", "state"),
        ("DELETE FROM next_id", "next id"),
        ("DROP TABLE replies", "`replies` is missing"),
        ("DELETE FROM objects", "no object"),
        ("DELETE FROM classes WHERE name = 'StepCounter'", "no class"),
        ("UPDATE next_id SET id = 1", "next id"),
        ("UPDATE contents SET bytes = x'00'", "hash"),
    ] {
        rusqlite::Connection::open(&data_file)
            .unwrap()
            .execute_batch(corrupting_sql)
            .unwrap();
        dormouse
            .run_admin(&["check"])
            .assert_fails_with(&[expected_message, "backup"]);
        fs::write(&data_file, &original_bytes).unwrap();
    }
    Dormouse::new()
        .run_admin(&["check"])
        .assert_fails_with(&["dormouse.db"]);
}

#[test]
fn a_corrupt_or_truncated_data_file_is_reported_and_never_modified() {
    let dormouse = create_populated_data_directory();
    let path = dormouse.directory().join("data/dormouse.db");
    let root_page =
        dormouse.query_integer("SELECT rootpage FROM sqlite_schema WHERE name = 'large_values'");
    fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .write_all_at(&[7; 4096], (root_page as u64 - 1) * 4096)
        .unwrap();
    let server = dormouse.serve_with(&[]);
    let original_bytes = fs::read(&path).unwrap();
    for call_path in ["Journal/b/pad", "StepCounter/c/run_step"] {
        assert_contains_all(
            &server.post(call_path, "").1.to_string(),
            &["storage_unavailable", "corrupt", "dormouse check"],
        );
    }
    assert_eq!(server.call("Journal/c/length", ""), 0);
    server.send_signal(rustix::process::Signal::TERM);
    server.wait();
    dormouse
        .run_admin(&["check"])
        .assert_fails_with(&["backup"]);
    assert!(fs::read(&path).unwrap() == original_bytes);

    dormouse.write_file("data/dormouse.db-wal", "the last commits");
    fs::write(&path, "").unwrap();
    dormouse
        .call(JOURNAL, &["StepCounter", "a", "run_step"])
        .assert_fails_with(&["dormouse.db", "empty"]);
    fs::remove_file(&path).unwrap();
    dormouse
        .call(JOURNAL, &["StepCounter", "a", "run_step"])
        .assert_fails_with(&["dormouse.db", "its log"]);
    assert_eq!(
        fs::read(dormouse.directory().join("data/dormouse.db-wal")).unwrap(),
        b"the last commits"
    );
}

#[test]
fn a_corrupt_frame_inside_the_wal_is_not_treated_as_its_end() {
    let dormouse = Dormouse::new();
    dormouse.run_with_app(JOURNAL, &["deploy"]).expect_success();
    let server = dormouse.serve_with(&[]);
    for entry in 0..20 {
        server.call("Journal/a/append", &format!("[{entry}]"));
    }
    drop(server);
    let wal_path = dormouse.directory().join("data/dormouse.db-wal");
    let original_bytes = fs::read(&wal_path).unwrap();
    for offset in [17, 32 + 9, 32 + 17, original_bytes.len() / 3] {
        let mut corrupt_bytes = original_bytes.clone();
        corrupt_bytes[offset] ^= 1;
        fs::write(&wal_path, &corrupt_bytes).unwrap();
        for command in [&["check"][..], &["call", "Journal", "a", "length"]] {
            dormouse
                .run_admin(command)
                .assert_fails_with(&["log is corrupt"]);
        }
        assert!(fs::read(&wal_path).unwrap() == corrupt_bytes);
    }
    fs::write(&wal_path, &original_bytes).unwrap();
    dormouse.run_admin(&["check"]).expect_success();
    assert!(fs::read(&wal_path).unwrap() == original_bytes);
}
