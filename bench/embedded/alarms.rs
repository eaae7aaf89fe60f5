//! Measures how long the host takes to run many alarms that are due at the same time.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::harness::{Harness, Report, time_future};

const OBJECT_COUNT: u32 = 100_000;
const MAX_CONCURRENT_CALLS: usize = 64;
/// The time allowed for setting every alarm and restarting the host.
const SETUP_TIMEOUT: Duration = Duration::from_secs(45);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub async fn measure_simultaneous_alarms(report: &mut Report) -> Result<()> {
    let harness = Harness::start().await?;
    let due_time = SystemTime::now() + SETUP_TIMEOUT;
    let arguments = json!([due_time.duration_since(UNIX_EPOCH)?.as_millis() as u64]);
    let set_alarm =
        |index: u32| harness.call("Probe", &index.to_string(), "add_at", arguments.clone());
    stream::iter(0..OBJECT_COUNT)
        .map(set_alarm)
        .buffer_unordered(MAX_CONCURRENT_CALLS)
        .try_for_each(async |_| Ok(()))
        .await?;
    let harness = harness.restart().await?;
    let remaining_delay = due_time
        .duration_since(SystemTime::now())
        .with_context(|| format!("setting the alarms took longer than {SETUP_TIMEOUT:?}"))?;
    tokio::time::sleep(remaining_delay).await;

    let connection = harness.open_data_file()?;
    let wait_until_alarms_have_run = async {
        while connection.prepare("SELECT 1 FROM alarms")?.exists([])? {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    };
    let (((), duration), p99) = harness
        .measure_bystander_p99(time_future(wait_until_alarms_have_run))
        .await?;
    let count_query = "SELECT count(*) FROM keys WHERE value = x'01'";
    ensure!(connection.query_one(count_query, [], |row| row.get::<_, u32>(0))? == OBJECT_COUNT);
    report.print_row_with_target(
        "Run 100,000 alarms of sleeping objects",
        duration,
        Duration::from_secs(20),
    );
    report.print_row("A quiet object's p99 meanwhile", p99);
    harness.host.shutdown().await
}
