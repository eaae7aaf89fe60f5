//! `dormouse cluster`.

use anyhow::{Context, Result};

use super::admin_request::AdminRequest;
use super::listing::ListOptions;
use crate::api::NodeSummary;

pub async fn list_nodes(options: &ListOptions) -> Result<()> {
    let client = options
        .host_options
        .find_running_host()?
        .context("select a node of the cluster with --url")?;
    let nodes: Vec<NodeSummary> = client.request_json(AdminRequest::get(["cluster"])).await?;
    let headings = ["node", "address", "partitions", "state"];
    options.format_options.print_list(&nodes, headings, |node| {
        [
            node.id.to_string(),
            node.address.clone(),
            node.partitions.len().to_string(),
            describe_state(node).into(),
        ]
    })
}

fn describe_state(node: &NodeSummary) -> &'static str {
    if !node.reached && node.partitions.is_empty() {
        "not reached"
    } else if !node.reachable {
        "unreachable"
    } else if node.leaving {
        "leaving"
    } else {
        "serving"
    }
}
