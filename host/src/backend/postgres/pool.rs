//! Connections to PostgreSQL. They run on a dedicated thread, which no guest can block.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use deadpool_postgres::{Object, PoolError};
use postgres_types::ToSql;
use tokio::runtime::Runtime;
use tokio_postgres::Row;

use super::connect::Connector;

pub const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);

/// The runtime on which every future of a [`Pool`] or a [`Connection`] has to run.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("postgres")
        .enable_all()
        .build()
        .expect("cannot start the PostgreSQL runtime's thread")
});

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

#[derive(Clone)]
pub struct Pool(deadpool_postgres::Pool);

impl Pool {
    pub fn new(connector: &Connector, max_size: usize) -> Result<Self> {
        let pool = deadpool_postgres::Pool::builder(connector.create_manager())
            .max_size(max_size)
            .build()?;
        Ok(Self(pool))
    }

    pub async fn acquire_connection(&self) -> Result<Connection> {
        let acquisition = async { self.0.get().await.map_err(explain_connection_error) };
        let client = run_with_timeout(STATEMENT_TIMEOUT, acquisition)
            .await
            .context("cannot reach PostgreSQL")?;
        Ok(Connection(Some(client)))
    }

    /// Runs `statement` in autocommit mode, and returns its rows.
    pub async fn query(&self, statement: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        let connection = self.acquire_connection().await?;
        let rows = connection.query(statement, parameters).await?;
        connection.release();
        Ok(rows)
    }

    /// After a network failure, each idle connection would otherwise be detected as broken only by a timeout.
    pub fn close_idle_connections(&self) {
        self.0.retain(|_, _| false);
    }
}

/// A pooled connection. Only [`release`](Self::release) returns it to its pool. Dropping it closes it,
/// since a failed or cancelled operation leaves the session in an unknown state.
pub struct Connection(Option<Object>);

impl Connection {
    pub fn client(&self) -> &Object {
        self.0
            .as_ref()
            .expect("only `release` and `drop` take the client")
    }

    pub async fn query(&self, statement: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        let client = self.client();
        run_with_timeout(STATEMENT_TIMEOUT, async {
            let statement = client.prepare_cached(statement).await?;
            Ok(client.query(&statement, parameters).await?)
        })
        .await
    }

    pub fn release(mut self) {
        self.0 = None;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(client) = self.0.take() {
            // `Object::take` detaches the client from its pool.
            drop(Object::take(client));
        }
    }
}

pub async fn run_with_timeout<T>(
    timeout: Duration,
    operation: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(timeout, operation)
        .await
        .map_err(|_| anyhow!("PostgreSQL did not respond within {timeout:?}"))?
}

fn explain_connection_error(error: PoolError) -> anyhow::Error {
    let cause = anyhow::Error::from(error).root_cause().to_string();
    if !cause.starts_with("invalid peer certificate") {
        return anyhow!(cause);
    }
    anyhow!(
        "{cause}; specify the server's root certificate with `sslrootcert=FILE`, or skip the \
         verification with `sslmode=require`"
    )
}
