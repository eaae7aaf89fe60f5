use std::time::{Duration, UNIX_EPOCH};

use dormouse_sdk::{Handle, Result, alarm, call, class, object, schedule, sql, timeout};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_ATTEMPTS: u32 = 5;
const JOB_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Job {
    id: i64,
    input: String,
    /// `waiting`, `done` or `failed`.
    state: String,
    attempts: u32,
    /// The job's result, or its most recent error.
    output: Option<String>,
    version: u64,
}

#[derive(Default)]
pub struct Queue;

/// Runs jobs sequentially, retries failed jobs, and deletes completed jobs daily.
#[class]
impl Queue {
    #[migrations]
    const SCHEMA: &[&str] = &["
        CREATE TABLE jobs (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            input TEXT NOT NULL,
            state TEXT NOT NULL DEFAULT 'waiting',
            attempts INTEGER NOT NULL DEFAULT 0,
            output TEXT,
            due INTEGER NOT NULL DEFAULT (unixepoch()),
            version INTEGER NOT NULL DEFAULT 1
        );
        CREATE INDEX waiting ON jobs (due) WHERE state = 'waiting';"];

    /// Adds a job and returns its id.
    pub fn push(&mut self, input: &str) -> Result<i64> {
        schedule::cron("clear out", "0 3 * * *", "UTC")?;
        let id = sql::one("INSERT INTO jobs (input) VALUES (?) RETURNING id", [input])?;
        set_alarm_for_next_job()?;
        Ok(id)
    }

    /// Replaces the input of the job `id` and restarts the job, even if it is running.
    pub fn replace(&mut self, id: i64, input: &str) -> Result<()> {
        sql::one::<i64>(
            "UPDATE jobs SET input = ?, state = 'waiting', attempts = 0, output = NULL,
                 due = unixepoch(), version = version + 1
             WHERE id = ? RETURNING id",
            (input, id),
        )?;
        set_alarm_for_next_job()
    }

    pub fn get(&self, id: i64) -> Result<Option<Job>> {
        sql::optional("SELECT * FROM jobs WHERE id = ?", [id])
    }

    #[alarm]
    async fn run_next_job(_: Handle<Self>) -> Result<()> {
        let query = "SELECT * FROM jobs WHERE state = 'waiting' AND due <= unixepoch()
                     ORDER BY due LIMIT 1";
        if let Some(job) = sql::optional::<Job>(query, ())? {
            let (state, output) = match run_job(&job).await {
                Ok(result) => ("done", result),
                Err(error) if job.attempts + 1 < MAX_ATTEMPTS => ("waiting", error.to_string()),
                Err(error) => ("failed", error.to_string()),
            };
            // Optimistic locking: if `replace` ran during the await, `version` differs and no row
            // is updated.
            sql::execute(
                "UPDATE jobs SET state = ?, output = ?, attempts = attempts + 1,
                     due = unixepoch() + (2 << attempts)
                 WHERE id = ? AND version = ?",
                (state, output, job.id, job.version),
            )?;
        }
        set_alarm_for_next_job()
    }

    #[schedule]
    fn delete_completed_jobs(&mut self) -> Result<u64> {
        sql::execute("DELETE FROM jobs WHERE state = 'done'", ())
    }
}

async fn run_job(job: &Job) -> Result<String> {
    let worker = call::<Worker>(object::name());
    let output = timeout(JOB_TIMEOUT, worker.run(&job.input)).await??;
    Ok(output)
}

fn set_alarm_for_next_job() -> Result<()> {
    match sql::one("SELECT min(due) FROM jobs WHERE state = 'waiting'", ())? {
        Some(due) => alarm::set_at(UNIX_EPOCH + Duration::from_secs(due)),
        None => Ok(()),
    }
}

#[derive(Default)]
pub struct Worker;

/// Executes a queue's jobs in a separate object, which isolates the queue from panics and infinite
/// loops.
#[class]
impl Worker {
    /// Simulates work by sleeping for `input` milliseconds.
    pub async fn run(_: Handle<Self>, input: &str) -> Result<String> {
        let milliseconds = input
            .parse()
            .map_err(|_| format!("{input:?} is not a number"))?;
        dormouse_sdk::sleep(Duration::from_millis(milliseconds)).await;
        Ok(format!("waited {milliseconds} ms"))
    }
}
