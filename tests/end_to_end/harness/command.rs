//! Runs the `dormouse` binary in a temporary working directory.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Server, assert_contains_all, build_app};

pub const ROOT_TOKEN: &str = "a-token-for-tests";

pub struct Dormouse {
    binary: PathBuf,
    directory: TempDir,
    environment: Vec<(&'static str, String)>,
    ulimit_commands: Option<&'static str>,
}

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Dormouse {
    pub fn new() -> Self {
        // The space and the accent exercise path handling in every test.
        let directory = TempDir::with_prefix("dormouse é ").unwrap();
        Self {
            binary: env!("CARGO_BIN_EXE_dormouse").into(),
            directory,
            environment: vec![("DORMOUSE_TOKEN", ROOT_TOKEN.into())],
            ulimit_commands: None,
        }
    }

    pub fn env(mut self, name: &'static str, value: &str) -> Self {
        self.environment.push((name, value.into()));
        self
    }

    /// Uses `binary` for all later commands, in the same directory.
    pub fn set_binary(&mut self, binary: impl Into<PathBuf>) {
        self.binary = binary.into();
    }

    /// Runs `ulimit_commands` in a shell before each command.
    pub fn with_resource_limits(self, ulimit_commands: &'static str) -> Self {
        Self {
            ulimit_commands: Some(ulimit_commands),
            ..self
        }
    }

    pub fn without_token(mut self) -> Self {
        self.environment
            .retain(|(name, _)| *name != "DORMOUSE_TOKEN");
        self
    }

    /// The working directory. Its subdirectory `data` is the data directory.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn write_file(&self, file: &str, contents: impl AsRef<[u8]>) {
        let path = self.directory().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    pub fn create_command(&self, arguments: &[&str]) -> Command {
        let binary = self.binary.to_str().unwrap();
        let mut command = match self.ulimit_commands {
            Some(ulimit_commands) => {
                let mut shell = Command::new("bash");
                shell.args([
                    "-c",
                    &format!(r#"{ulimit_commands} && exec "$0" "$@""#),
                    binary,
                ]);
                shell
            }
            None => Command::new(binary),
        };
        command
            .args(arguments)
            .current_dir(self.directory())
            .env_remove("DORMOUSE_TOKEN")
            .env_remove("DORMOUSE_LOG");
        command.envs(self.environment.iter().cloned());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        let output = self.create_command(arguments).output().unwrap();
        let decode = |bytes| String::from_utf8(bytes).unwrap();
        Output {
            code: output.status.code(),
            stdout: decode(output.stdout),
            stderr: decode(output.stderr),
        }
    }

    /// Runs `dormouse call` with `app`, a path relative to the repository root.
    pub fn call(&self, app: &str, arguments: &[&str]) -> Output {
        self.run_with_app(app, &[&["call"], arguments].concat())
    }

    /// Runs the subcommand `arguments[0]` with `app` on the data directory.
    pub fn run_with_app(&self, app: &str, arguments: &[&str]) -> Output {
        let app = build_app(app);
        let prefix = [
            arguments[0],
            "--app",
            app.to_str().unwrap(),
            "--data",
            "data",
        ];
        self.run(&[&prefix, &arguments[1..]].concat())
    }

    /// Runs a command on the data directory, without `--app`.
    pub fn run_admin(&self, arguments: &[&str]) -> Output {
        self.run(&[arguments, &["--data", "data"]].concat())
    }

    #[track_caller]
    pub fn run_admin_json(&self, arguments: &[&str]) -> Value {
        self.run_admin(&[arguments, &["--json"]].concat())
            .expect_success()
            .parse()
            .unwrap()
    }

    /// Runs `dormouse objects` with the probe app on the data directory.
    pub fn run_objects_command(&self, subcommand: &str, arguments: &[&str]) -> Output {
        let app = build_app(super::PROBE);
        let prefix = [
            "objects",
            subcommand,
            "--app",
            app.to_str().unwrap(),
            "--data",
            "data",
        ];
        self.run(&[&prefix, arguments].concat())
    }

    fn open_data_file(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.directory().join("data/dormouse.db")).unwrap()
    }

    /// Runs `query` directly on the data file, and returns the integer in its first row.
    pub fn query_integer(&self, query: &str) -> i64 {
        self.open_data_file()
            .query_row(query, [], |row| row.get(0))
            .unwrap()
    }

    /// Returns whether the data file has no alarms and no sends.
    pub fn is_quiescent(&self) -> bool {
        self.query_integer("SELECT (SELECT count(*) FROM sends) + (SELECT count(*) FROM alarms)")
            == 0
    }

    /// Inserts `count` objects of `class`, named `0000001` and up, each with a key and a far-future
    /// alarm. No host may be running.
    pub fn insert_objects(&self, class: &str, count: i64) {
        let series = super::create_series_sql(count);
        let due_time_ms = super::START_TIME_MS * 2;
        let script = format!(
            "BEGIN;
             CREATE TEMP TABLE new_objects AS {series} SELECT classes.id AS class, next_id.id + i AS storage,
                 CAST(format('%07d', i) AS BLOB) AS name FROM n, classes, next_id WHERE classes.name = '{class}';
             INSERT INTO objects SELECT class, name, storage, 38, NULL, NULL, NULL FROM new_objects;
             INSERT INTO keys SELECT storage, CAST('total' AS BLOB), NULL, x'07' FROM new_objects;
             INSERT INTO alarms SELECT class, name, x'', NULL, {due_time_ms}, {due_time_ms}, 0, NULL FROM new_objects;
             UPDATE next_id SET id = id + {count} + 1;
             COMMIT"
        );
        self.open_data_file().execute_batch(&script).unwrap();
    }

    /// Deploys `app` with `app_settings` at the top level of its manifest.
    pub async fn try_deploy(&self, app: &str, app_settings: &str) -> anyhow::Result<()> {
        let host = dormouse::Host::builder(self.directory().join("data")).max_awake(1);
        host.app(super::load_app_with_settings(app, app_settings, "")?)
            .start()
            .await?
            .shutdown()
            .await
    }

    pub async fn deploy(&self, app: &str, app_settings: &str) {
        self.try_deploy(app, app_settings).await.unwrap();
    }

    pub fn serve(&self, app: &str) -> Server {
        self.serve_with(&["--app", build_app(app).to_str().unwrap()])
    }

    pub fn serve_with(&self, arguments: &[&str]) -> Server {
        let mut server = self.spawn_server(&[&["serve"], arguments].concat());
        server.wait_until_listening();
        server
    }

    /// Serves with `tests/disk` preloaded and its environment variable `variable` set to `file`.
    pub fn serve_with_disk_preload(&self, variable: &str, file: &str) -> Server {
        let mut command = self.create_command(&["serve", "--data", "data"]);
        command
            .env("LD_PRELOAD", super::build_preload("disk"))
            .env(variable, file);
        let mut server = Server::spawn(command);
        server.wait_until_listening();
        server
    }

    pub fn spawn_server(&self, arguments: &[&str]) -> Server {
        self.spawn_server_without_data(&[arguments, &["--data", "data"]].concat())
    }

    /// Spawns a server without passing `--data`.
    pub fn spawn_server_without_data(&self, arguments: &[&str]) -> Server {
        Server::spawn(self.create_command(arguments))
    }
}

impl Output {
    /// Asserts that the exit code is 0, and returns stdout without trailing whitespace.
    #[track_caller]
    pub fn expect_success(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout.trim_end()
    }

    #[track_caller]
    pub fn assert_fails_with(&self, expected_parts: &[&str]) {
        assert_eq!(self.code, Some(1), "{}", self.stderr);
        assert_eq!(self.stdout, "", "{}", self.stderr);
        assert_contains_all(&self.stderr, expected_parts);
    }
}
