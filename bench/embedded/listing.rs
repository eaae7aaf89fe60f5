//! Measures the admin API's object listing with 1,000,000 objects.

use std::time::Duration;

use anyhow::{Result, ensure};
use dormouse::{Server, ServerOptions};
use serde_json::Value;
use tokio::net::TcpListener;

use crate::harness::{Harness, Report, time_future};

const TOKEN: &str = "a-token-for-the-benchmark";
const DEFAULT_PAGE_SIZE: usize = 100;

pub async fn measure_page_latency(report: &mut Report) -> Result<()> {
    let harness = Harness::start().await?;
    harness
        .open_data_file()?
        .execute_batch(include_str!("../million.sql"))?;
    let harness = harness.restart().await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let server = Server::start(&harness.host, listener, ServerOptions::new(TOKEN)?).await?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    let mut max_latency = Duration::ZERO;
    for query in ["", "after=500000", "prefix=999", "after=9998"] {
        let request = client
            .get(format!("{}/admin/objects/Probe?{query}", server.url()))
            .bearer_auth(TOKEN);
        let (page, latency) =
            time_future(async { Ok(request.send().await?.bytes().await?) }).await?;
        ensure!(serde_json::from_slice::<Vec<Value>>(&page)?.len() == DEFAULT_PAGE_SIZE);
        max_latency = max_latency.max(latency);
    }
    report.print_row_with_target(
        "A page of a listing of 1,000,000 objects",
        max_latency,
        Duration::from_millis(100),
    );
    server.shutdown(harness.host).await
}
