//! A temporary PostgreSQL server, and PgBouncer in front of it.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::thread;

use tempfile::TempDir;

use super::{get_repository_root, wait_until};

pub struct Postgres {
    directory: TempDir,
    pub url: String,
}

impl Postgres {
    pub fn start(settings: &[&str]) -> Self {
        let mut postgres = Self {
            directory: TempDir::new().unwrap(),
            url: String::new(),
        };
        postgres.url = postgres.run_control_script("start", settings);
        postgres
    }

    pub fn run_control_script(&self, action: &str, settings: &[&str]) -> String {
        let mut script = Command::new(get_repository_root().join("examples/cluster/postgres"));
        let output = script
            .arg(action)
            .arg(self.directory.path())
            .args(settings)
            .output()
            .unwrap();
        assert!(
            output.status.success() || thread::panicking(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    pub fn run_sql(&self, statement: &str) -> String {
        let output = Command::new("psql")
            .args([&self.url, "-Atc", statement])
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// Blocks writes to `table` until the returned lock is dropped.
    pub fn lock_table(&self, table: &str) -> TableLock {
        let mut psql = Command::new("psql");
        let psql = psql
            .args([&self.url, "-Atq"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut lock = TableLock(psql.spawn().unwrap());
        let lock_sql = format!("BEGIN; LOCK dormouse.{table} IN SHARE MODE; SELECT 1;\n");
        lock.0
            .stdin
            .as_ref()
            .unwrap()
            .write_all(lock_sql.as_bytes())
            .unwrap();
        lock.0
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .unwrap();
        lock
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.run_control_script("stop", &[]);
    }
}

/// A `psql` session that holds a table lock until this value is dropped.
pub struct TableLock(Child);

impl Drop for TableLock {
    fn drop(&mut self) {
        // `wait` closes stdin first, which ends the session and releases the lock.
        _ = self.0.wait();
    }
}

/// PgBouncer in session mode, for a role that is not named after the schema.
pub struct Pooler {
    process: Child,
    pub url: String,
    _directory: TempDir,
}

impl Pooler {
    pub fn start(postgres: &Postgres, extra_settings: &str) -> Self {
        postgres.run_sql("CREATE ROLE app LOGIN SUPERUSER");
        let directory = tempfile::tempdir().unwrap();
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let server_port = postgres.run_sql("SHOW port");
        // PgBouncer refuses to run as root.
        let user = if rustix::process::geteuid().is_root() {
            "user = postgres"
        } else {
            ""
        };
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={server_port} user=app\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = session\n{user}\n{extra_settings}"
        );
        let settings_path = directory.path().join("pgbouncer.ini");
        std::fs::write(&settings_path, settings).unwrap();
        let process = Command::new("/usr/sbin/pgbouncer")
            .arg("--quiet")
            .arg(settings_path)
            .spawn()
            .unwrap();
        wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self {
            process,
            url: format!("postgres://app@127.0.0.1:{port}/postgres"),
            _directory: directory,
        }
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
