//! Resolves a connection string to the settings of a connection, and opens connections with them.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use deadpool_postgres::{Connect, Manager, ManagerConfig};
use futures::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::parameters::Parameters;
use super::password_file;
use super::tls::{self, Verification};

/// Executed on each new connection, since a pooler drops or rejects the startup parameter `options`.
///
/// A session's setting overrides the server's, so no reload can weaken `synchronous_commit`.
/// Every statement has a supporting index. Scans are disabled, since a plan that was cached while a
/// table was small would otherwise continue to scan that table.
const SESSION_SETTINGS: &str = "
    SELECT set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false);
    SET search_path = dormouse; SET statement_timeout = '30s'; SET idle_in_transaction_session_timeout = '10s';
    SET plan_cache_mode = force_generic_plan; SET jit = off; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET client_min_messages = error;
    SET default_transaction_isolation = 'read committed'";

const DEFAULT_CONNECT_TIMEOUT_SECONDS: &str = "5";
const DEFAULT_PORT: &str = "5432";
const DEFAULT_ROOTS_FILE: &str = ".postgresql/root.crt";
const DEFAULT_SOCKET_DIRECTORY: &str = "/var/run/postgresql";

/// Parameters of libpq that affect neither the stored data nor its confidentiality.
const IGNORED_PARAMETERS: [&str; 5] = [
    "client_encoding",
    "fallback_application_name",
    "sslcompression",
    "sslpassword",
    "sslsni",
];

#[derive(Clone)]
pub struct Connector {
    config: Config,
    tls: MakeRustlsConnect,
    first_mode: SslMode,
    /// Used if the server rejects a connection in `first_mode`.
    fallback_mode: Option<SslMode>,
}

/// The meaning of one value of `sslmode`.
struct TlsPolicy {
    first_mode: SslMode,
    fallback_mode: Option<SslMode>,
    verification: Verification,
}

impl Connector {
    pub fn new(connection_string: &str) -> Result<Self> {
        let mut parameters = Parameters::parse(connection_string)?;
        parameters.add_environment_defaults();
        parameters.set_default("application_name", "dormouse");
        parameters.set_default("connect_timeout", DEFAULT_CONNECT_TIMEOUT_SECONDS);
        if parameters.get("hostaddr").is_none() {
            parameters.set_default("host", DEFAULT_SOCKET_DIRECTORY);
        }
        add_password_from_file(&mut parameters);
        for key in IGNORED_PARAMETERS {
            parameters.remove(key);
        }
        if let Some(count) = parameters.remove("keepalives_count") {
            parameters.set_default("keepalives_retries", &count);
        }
        ensure!(
            parameters.remove("gssencmode").as_deref() != Some("require"),
            "the store cannot use `gssencmode=require`; use TLS"
        );

        if parameters.remove("requiressl").as_deref() == Some("1") {
            parameters.set_default("sslmode", "require");
        }
        // A node can only use a primary.
        if matches!(
            parameters.get("target_session_attrs"),
            Some("primary" | "prefer-standby")
        ) {
            parameters.remove("target_session_attrs");
            parameters.set_default("target_session_attrs", "read-write");
        }

        let policy = choose_tls_policy(&mut parameters)?;
        let tls = MakeRustlsConnect::new(tls::build_config(policy.verification, &mut parameters)?);
        let config = parameters
            .to_pairs()
            .parse()
            .context("the store's URL has a parameter that is invalid or not supported")?;
        Ok(Self {
            config,
            tls,
            first_mode: policy.first_mode,
            fallback_mode: policy.fallback_mode,
        })
    }

    pub fn create_manager(&self) -> Manager {
        Manager::from_connect(self.config.clone(), self.clone(), ManagerConfig::default())
    }

    async fn connect_with_mode(&self, mode: SslMode) -> Result<(Client, JoinHandle<()>), Error> {
        let (client, connection) = self
            .config
            .clone()
            .ssl_mode(mode)
            .connect(self.tls.clone())
            .await?;
        // The result can be ignored, since a connection error also fails the running statement.
        let task = tokio::spawn(async { _ = connection.await });
        client.batch_execute(SESSION_SETTINGS).await?;
        Ok((client, task))
    }
}

impl Connect for Connector {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        Box::pin(async {
            let first_error = match self.connect_with_mode(self.first_mode).await {
                Err(error) if error.as_db_error().is_some() => error,
                result => return result,
            };
            let Some(fallback_mode) = self.fallback_mode else {
                return Err(first_error);
            };
            match self.connect_with_mode(fallback_mode).await {
                // If the server has no TLS, only `first_error` explains why it rejects the connection.
                Err(error) if error.to_string().contains("TLS handshake") => Err(first_error),
                result => result,
            }
        })
    }
}

/// Removes `sslmode` from `parameters`. Its values have the same meaning as in libpq, but the default
/// for a remote server is `verify-full`.
fn choose_tls_policy(parameters: &mut Parameters) -> Result<TlsPolicy> {
    let explicit_mode = parameters.remove("sslmode");
    let hosts: Vec<_> = parameters
        .get("hostaddr")
        .or(parameters.get("host"))
        .unwrap_or_default()
        .split(',')
        .collect();
    let is_socket = |host: &&str| host.starts_with('/');
    let is_local = |host: &&str| {
        is_socket(host)
            || *host == "localhost"
            || host
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback())
    };
    let has_roots = parameters.get("sslrootcert").is_some();
    let has_system_roots = parameters.get("sslrootcert") == Some("system");
    let is_direct = parameters.get("sslnegotiation") == Some("direct");
    let mode = match explicit_mode.as_deref() {
        _ if hosts.iter().all(is_socket) => "disable",
        Some(mode) => mode,
        None if hosts.iter().all(is_local) && !is_direct && !has_system_roots => "allow",
        None => "verify-full",
    };
    if explicit_mode
        .as_deref()
        .is_some_and(|mode| mode.starts_with("verify-"))
        && let Some(path) = std::env::home_dir()
            .map(|home| home.join(DEFAULT_ROOTS_FILE))
            .filter(|path| path.exists())
    {
        parameters.set_default("sslrootcert", &path.to_string_lossy());
    }
    // As in libpq, an explicit `sslrootcert` enables verification in every mode that uses TLS.
    let default_verification = if has_roots {
        Verification::Chain
    } else {
        Verification::None
    };
    let (first_mode, fallback_mode, verification) = match mode {
        "disable" => (SslMode::Disable, None, Verification::None),
        "allow" => (
            SslMode::Disable,
            Some(SslMode::Require),
            default_verification,
        ),
        "prefer" => (
            SslMode::Prefer,
            Some(SslMode::Disable),
            default_verification,
        ),
        "require" => (SslMode::Require, None, default_verification),
        "verify-ca" => (SslMode::Require, None, Verification::Chain),
        "verify-full" => (SslMode::Require, None, Verification::Full),
        _ => bail!(
            "the store's `sslmode` has to be disable, allow, prefer, require, \
             verify-ca or verify-full"
        ),
    };
    Ok(TlsPolicy {
        first_mode,
        fallback_mode,
        verification,
    })
}

fn add_password_from_file(parameters: &mut Parameters) {
    let path = parameters.remove("passfile").map(PathBuf::from);
    let path = path.or_else(|| Some(std::env::home_dir()?.join(".pgpass")));
    let get_first_item = |key| {
        parameters
            .get(key)
            .and_then(|list| list.split(',').next())
            .filter(|value| !value.is_empty())
    };
    let host = get_first_item("host")
        .or(get_first_item("hostaddr"))
        .filter(|host| *host != DEFAULT_SOCKET_DIRECTORY);
    let login_name = std::env::var("USER").unwrap_or_default();
    let user = parameters.get("user").unwrap_or(&login_name);
    let lookup_key = [
        host.unwrap_or("localhost"),
        get_first_item("port").unwrap_or(DEFAULT_PORT),
        parameters.get("dbname").unwrap_or(user),
        user,
    ];
    if parameters.get("password").is_none()
        && let Some(password) =
            path.and_then(|path| password_file::find_password(&path, lookup_key))
    {
        parameters.set_default("password", &password);
    }
}
