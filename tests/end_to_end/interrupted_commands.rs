//! `kill -9` at each step of `restore`, `import` and `backup`.
//!
//! A step is a system call that changes or syncs the file system. strace delivers the signal as the
//! command enters the call.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::harness::{COUNTER, Dormouse};

const SYSTEM_CALLS: [&str; 12] = [
    "fsync",
    "fdatasync",
    "ftruncate",
    "?rename",
    "?renameat",
    "renameat2",
    "linkat",
    "?unlink",
    "unlinkat",
    "?mkdir",
    "mkdirat",
    "?rmdir",
];

const OLD_COUNT: i64 = 51;
const NEW_COUNT: i64 = 1;

/// Creates a directory whose `backup` and `export` files contain [`NEW_COUNT`]. Its `template` is a
/// data directory with [`OLD_COUNT`], whose latest writes are only in the WAL.
fn create_fixture() -> Dormouse {
    let dormouse = Dormouse::new().env("TMPDIR", "temporary");
    std::fs::create_dir(dormouse.directory().join("temporary")).unwrap();
    let server = dormouse.serve(COUNTER);
    server.call("Counter/a/add", "[1]");
    dormouse.run_admin(&["backup", "backup"]).expect_success();
    dormouse
        .run_admin(&["objects", "export", "Counter", "a", "export"])
        .expect_success();
    server.stop();
    let server = dormouse.serve_with(&[]);
    for _ in NEW_COUNT..OLD_COUNT {
        server.call("Counter/a/add", "[1]");
    }
    drop(server);
    run_shell(
        &dormouse,
        "test -s data/dormouse.db-wal && mv data template",
    );
    dormouse
}

fn run_shell(dormouse: &Dormouse, script: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(dormouse.directory())
            .status()
            .unwrap()
            .success()
    );
}

/// Kills the command given by `arguments` at each step, on a fresh copy of `template`. Returns the
/// distinct results of `inspect`.
fn kill_at_each_step<T: Ord>(
    dormouse: &Dormouse,
    arguments: &[&str],
    inspect: impl Fn(&str) -> T,
) -> BTreeSet<T> {
    let mut states = BTreeSet::new();
    // strace counts system calls per thread, so a second pass is needed for threads other than the
    // main one.
    for thread_option in ["--quiet=all", "--follow-forks"] {
        for system_call in SYSTEM_CALLS {
            for occurrence in 1.. {
                run_shell(
                    dormouse,
                    "rm -rf data output; cp -a template data; mkdir output; cp backup output/existing",
                );
                let command = dormouse.create_command(&[arguments, &["--data", "data"]].concat());
                let mut strace = Command::new("strace");
                strace.args([
                    thread_option,
                    "--output=/dev/null",
                    &format!("--trace={system_call}"),
                ]);
                strace.arg(format!(
                    "--inject={system_call}:signal=KILL:when={occurrence}"
                ));
                strace
                    .arg(command.get_program())
                    .args(command.get_args())
                    .current_dir(dormouse.directory());
                let output = strace.env("TMPDIR", "temporary").output().unwrap();
                if output.status.success() {
                    break;
                }
                assert_eq!(
                    output.status.signal(),
                    Some(9),
                    "{}",
                    String::from_utf8_lossy(&output.stderr)
                );
                states.insert(inspect(&format!("{system_call} number {occurrence}")));
            }
        }
    }
    states
}

/// Starts a host, and returns the count that it serves.
fn restart_and_read(dormouse: &Dormouse, step: &str) -> i64 {
    let check = dormouse.run_admin(&["check"]);
    assert_eq!(check.code, Some(0), "{step}: {}", check.stderr);
    let server = dormouse.serve_with(&["--max-awake", "4"]);
    server.call("Counter/a/get", "").as_i64().unwrap()
}

#[track_caller]
fn assert_no_temporary_file(dormouse: &Dormouse, step: &str) {
    let expected_paths = "data data/dormouse.db data/dormouse.db-shm data/dormouse.db-wal data/.gitignore data/host.json \
        data/lock data/scratch backup export output output/existing output/new temporary";
    for entry in walkdir::WalkDir::new(dormouse.directory()).min_depth(1) {
        let path = entry.unwrap().into_path();
        let path = path
            .strip_prefix(dormouse.directory())
            .unwrap()
            .to_str()
            .unwrap();
        assert!(
            path.starts_with("template")
                || expected_paths
                    .split(' ')
                    .any(|expected_path| expected_path == path),
            "{step} left {path}"
        );
    }
}

fn assert_old_or_new_state(arguments: &[&str]) {
    let dormouse = create_fixture();
    let counts = kill_at_each_step(&dormouse, arguments, |step| {
        let count = restart_and_read(&dormouse, step);
        assert_no_temporary_file(&dormouse, step);
        count
    });
    assert_eq!(counts, [OLD_COUNT, NEW_COUNT].into());
}

#[test]
#[ignore = "needs strace"]
fn a_killed_restore_leaves_the_old_data_or_the_new() {
    assert_old_or_new_state(&["restore", "backup", "--overwrite"]);
}

#[test]
#[ignore = "needs strace"]
fn a_killed_restore_of_one_object_leaves_the_old_data_or_the_new() {
    assert_old_or_new_state(&[
        "restore",
        "backup",
        "--object",
        "Counter",
        "a",
        "--overwrite",
    ]);
}

#[test]
#[ignore = "needs strace"]
fn a_killed_import_leaves_the_old_data_or_the_new() {
    assert_old_or_new_state(&["objects", "import", "Counter", "a", "export", "--overwrite"]);
}

#[test]
#[ignore = "needs strace"]
fn a_killed_backup_leaves_the_old_file_or_the_new() {
    let dormouse = create_fixture();
    let read_backup = |file: &str| {
        let path = dormouse.directory().join(file);
        let reader = Dormouse::new();
        path.exists().then(|| {
            reader
                .run_admin(&["restore", path.to_str().unwrap()])
                .expect_success();
            reader.query_integer("SELECT length(value) FROM keys")
        })
    };
    // In CBOR, 1 takes one byte and 51 takes two.
    for (file, old_state) in [("output/new", None), ("output/existing", Some(1))] {
        let states = kill_at_each_step(&dormouse, &["backup", file, "--overwrite"], |step| {
            let state = read_backup(file);
            assert_eq!(restart_and_read(&dormouse, step), OLD_COUNT);
            // `linkat` cannot replace a file, so a temporary link may remain. The next command that
            // writes to this directory removes it.
            if step.starts_with("?renameat") && file == "output/existing" {
                dormouse
                    .run_admin(&["backup", "output/new"])
                    .expect_success();
            }
            assert_no_temporary_file(&dormouse, step);
            state
        });
        assert_eq!(states, [old_state, Some(2)].into());
    }
}
