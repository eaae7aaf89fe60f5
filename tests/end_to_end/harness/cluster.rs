//! Three nodes on a real PostgreSQL server, connected through proxies that a test can block.

use std::sync::{Arc, RwLock};
use std::thread;

use rustix::process::Signal;
use serde_json::Value;

use super::tcp_proxy::TcpProxy;
use super::{Dormouse, Postgres, Server, build_app, wait_until};

pub const NODE_COUNT: usize = 3;
const PARTITION_COUNT: usize = 256;

/// A cluster counts as balanced when every node owns more partitions than this.
const MIN_BALANCED_PARTITIONS: usize = 50;

pub struct Cluster {
    nodes: [RwLock<Option<Arc<Server>>>; NODE_COUNT],
    /// The proxy through which each node connects to PostgreSQL.
    pub store_proxies: [TcpProxy; NODE_COUNT],
    /// The proxy through which the other nodes connect to each node.
    pub node_proxies: [TcpProxy; NODE_COUNT],
    pub dormouse: Dormouse,
    pub postgres: Postgres,
}

impl Cluster {
    /// Starts all nodes concurrently with `app`, and waits until the partitions are balanced.
    pub fn start(app: &str) -> Self {
        let cluster = Self::new(Postgres::start(&[]));
        let app = build_app(app);
        thread::scope(|scope| {
            for node in 0..NODE_COUNT {
                let cluster = &cluster;
                let app = app.to_str().unwrap();
                scope.spawn(move || cluster.start_node(node, &["--app", app]));
            }
        });
        cluster.wait_until_balanced();
        cluster
    }

    pub fn new(postgres: Postgres) -> Self {
        let store = postgres.url.split(['@', '/']).nth(3).unwrap();
        let store_proxies = std::array::from_fn(|_| TcpProxy::start(store));
        // `start_node` sets the target of a node's proxy once the node is listening.
        let node_proxies = std::array::from_fn(|_| TcpProxy::start(""));
        Self {
            nodes: Default::default(),
            store_proxies,
            node_proxies,
            dormouse: Dormouse::new(),
            postgres,
        }
    }

    pub fn start_node(&self, node: usize, extra_arguments: &[&str]) {
        let store = format!(
            "postgres://dormouse@{}/postgres",
            self.store_proxies[node].address
        );
        let arguments = [
            "serve",
            "--store",
            &store,
            "--advertise",
            &self.node_proxies[node].address,
        ];
        let mut server = self
            .dormouse
            .spawn_server_without_data(&[&arguments, extra_arguments].concat());
        server.wait_until_listening();
        self.node_proxies[node].set_target(server.address());
        *self.nodes[node].write().unwrap() = Some(server.into());
    }

    pub fn get_node(&self, node: usize) -> Arc<Server> {
        self.try_get_node(node).unwrap()
    }

    pub fn try_get_node(&self, node: usize) -> Option<Arc<Server>> {
        self.nodes[node].read().unwrap().clone()
    }

    /// Removes `node` from the set that clients use. Dropping the last reference kills the process.
    pub fn remove_node(&self, node: usize) -> Arc<Server> {
        self.nodes[node].write().unwrap().take().unwrap()
    }

    pub fn stop_node(&self, node: usize) {
        let server = self.remove_node(node);
        server.send_signal(Signal::TERM);
        wait_until(|| Arc::strong_count(&server) == 1);
        assert!(Arc::into_inner(server).unwrap().wait().success());
    }

    /// Returns the partition count of each reachable node, as reported by `node`.
    pub fn get_partition_counts(&self, node: usize) -> Vec<usize> {
        // The command fails with empty stdout until the node has joined.
        let stdout = self.run_command(node, &["cluster", "--json"]).stdout;
        let nodes: Vec<Value> = serde_json::from_str(&stdout).unwrap_or_default();
        let reachable_nodes = nodes.iter().filter(|node| node["reachable"] == true);
        reachable_nodes
            .map(|node| node["partitions"].as_array().unwrap().len())
            .collect()
    }

    /// Returns `COUNT` names of `class` objects that all hash to one partition owned by `node`.
    pub fn find_colocated_names<const COUNT: usize>(
        &self,
        node: usize,
        class: &str,
    ) -> [String; COUNT] {
        let address = &self.node_proxies[node].address;
        let query_integer = |sql: String| self.postgres.run_sql(&sql).parse::<i64>().unwrap();
        let class_id = query_integer(format!(
            "SELECT id FROM dormouse.classes WHERE name = '{class}'"
        ));
        let partition = query_integer(format!(
            "SELECT min(p.id) FROM dormouse.partitions p JOIN dormouse.nodes n ON n.id = owner \
             WHERE address = 'http://{address}'"
        ));
        let hash = |name: &str| blake3::hash(&[&class_id.to_le_bytes(), name.as_bytes()].concat());
        let names = (0..).map(|number: u32| number.to_string());
        let mut names = names.filter(|name| i64::from(hash(name).as_bytes()[0]) == partition);
        std::array::from_fn(|_| names.next().unwrap())
    }

    pub fn run_command(&self, node: usize, arguments: &[&str]) -> super::Output {
        self.dormouse
            .run(&[arguments, &["--url", &self.get_node(node).url]].concat())
    }

    pub fn run_command_json(&self, node: usize, arguments: &[&str]) -> Value {
        self.run_command(node, &[arguments, &["--json"]].concat())
            .expect_success()
            .parse()
            .unwrap()
    }

    pub fn wait_until_balanced(&self) {
        let is_balanced = |node| {
            let partition_counts = self.get_partition_counts(node);
            partition_counts.len() == NODE_COUNT
                && partition_counts.iter().sum::<usize>() == PARTITION_COUNT
                && partition_counts
                    .iter()
                    .all(|count| *count > MIN_BALANCED_PARTITIONS)
        };
        wait_until(|| (0..NODE_COUNT).all(is_balanced));
    }

    pub fn wait_until_sends_delivered(&self) {
        wait_until(|| self.postgres.run_sql("SELECT count(*) FROM dormouse.sends") == "0");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        // Print the host logs of a failed test, without the lines that guests wrote.
        for node in (0..NODE_COUNT).filter_map(|node| self.try_get_node(node)) {
            let log = node.get_log();
            let host_lines = log
                .lines()
                .filter(|line| !line.contains("class="))
                .map(|line| format!("{line}\n"));
            println!("{}", host_lines.collect::<String>());
        }
    }
}
