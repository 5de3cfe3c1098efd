//! Two real dev servers that replicate to each other, each through a relay.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::protobuf::{field, find, number_field};
use crate::{Peer, Server, Temporal, WORKFLOW_SERVICE, frame, renaming};

const PATIENCE: Duration = Duration::from_secs(180);
const NOT_FOUND: u8 = 5;

/// Starts a dev server that has global namespaces, as the cluster with this id.
///
/// No flag does that, but the server obeys its stored record of itself.
pub fn start_global_cluster(database: &Path, cluster_id: u64, settings: &[&str]) -> Temporal {
    Temporal::start_on(Some(database), &[]).stop();

    let stored = Connection::open(database).unwrap();
    let record: Vec<u8> =
        stored.query_one("SELECT data FROM cluster_metadata_info", [], |row| row.get(0)).unwrap();
    let has_global_namespaces = number_field(9, 1);
    let initial_failover_version = number_field(8, cluster_id);
    let edited = [record, has_global_namespaces, initial_failover_version].concat();
    stored.execute("UPDATE cluster_metadata_info SET data = ?", [edited]).unwrap();
    stored.execute("DELETE FROM cluster_membership", []).unwrap();
    drop(stored);

    let quick_refreshes = [
        r#"system.clusterMetadataRefreshInterval="1s""#,
        r#"system.namespaceCacheRefreshInterval="1s""#,
        r#"history.ReplicationStreamSendEmptyTaskDuration="1s""#,
        r#"history.shardUpdateMinInterval="100ms""#,
    ];
    Temporal::start_on(Some(database), &[&quick_refreshes, settings].concat())
}

/// How a [`Pair`] differs from the usual.
#[derive(Clone, Copy, Default)]
pub struct PairOptions<'a> {
    /// Whether the streams have HIGH and LOW tiers.
    pub tiered: bool,
    /// The rate of the link from the source's relay to the target, if it has a limit.
    pub link_bytes_per_second: Option<u32>,
    /// Further dynamic configuration of the target.
    pub target_settings: &'a [&'a str],
    /// Connects the clusters with no relay.
    pub is_direct: bool,
}

/// Two clusters with the global namespaces `quiet` and `noisy`, which are active in the source.
pub struct Pair {
    /// The cluster with the id 1.
    pub source: Cluster,
    /// The cluster with the id 2.
    pub target: Cluster,
    links: JoinSet<()>,
}

/// One cluster of a pair.
pub struct Cluster {
    /// The relay through which the other cluster reads this one.
    pub relay: Option<Server>,
    /// The dev server.
    pub temporal: Temporal,
    /// The dev server's database.
    pub database: PathBuf,
    peer: Peer,
    _directory: TempDir,
}

impl Pair {
    /// Returns once a workflow of each namespace has been replicated.
    pub async fn start(binary: &Path, options: PairOptions<'_>) -> Self {
        let tiered = format!("history.EnableReplicationTaskTieredProcessing={}", options.tiered);
        let binary = (!options.is_direct).then_some(binary);
        let source = Cluster::start(binary, 1, &[&tiered]).await;
        let target = Cluster::start(binary, 2, &[&[tiered.as_str()], options.target_settings].concat()).await;

        let mut links = JoinSet::new();
        target.read_from(source.address_for_readers(), options.link_bytes_per_second, &mut links).await;
        source.read_from(target.address_for_readers(), None, &mut links).await;

        let pair = Self { source, target, links };
        for namespace in ["quiet", "noisy"] {
            let clusters = "--active-cluster active --cluster active --cluster standby";
            pair.source.cli(&format!("operator namespace create -n {namespace} --global {clusters}")).await;
        }
        pair.wait_until_linked().await;
        pair
    }

    /// Points the target at the source itself, and stops the source's relay.
    pub async fn take_relay_out(&mut self) {
        self.target.read_from(&self.source.temporal.address, None, &mut self.links).await;
        self.source.relay = None;
    }

    /// A source sends a new target only what comes after its first ack, so the first workflows may never arrive.
    async fn wait_until_linked(&self) {
        for namespace in ["quiet", "noisy"] {
            for attempt in 0.. {
                assert!(attempt < 200, "the clusters do not replicate");
                let id = format!("first-{attempt}");
                let has_started = self.source.try_start(namespace, &id, 0).await;
                sleep(Duration::from_millis(500)).await;
                if has_started && self.target.history(namespace, &id).await.is_some() {
                    break;
                }
            }
        }
    }
}

impl Cluster {
    /// Starts a cluster with this id, and a relay that reads from it if there is a binary for one.
    pub async fn start(relay_binary: Option<&Path>, id: u64, settings: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let database = directory.path().join("temporal.db");
        let temporal = start_global_cluster(&database, id, settings);
        let relay = relay_binary.map(|binary| Server::start(binary, &["--relay-from", &temporal.address]));
        let peer = Peer::connect(&temporal.address).await;
        Self { relay, temporal, database, peer, _directory: directory }
    }

    fn address_for_readers(&self) -> &str {
        self.relay.as_ref().map_or(&self.temporal.address, |relay| &relay.listen)
    }

    /// Makes this cluster replicate from `address`, over a link that runs in `links`.
    async fn read_from(&self, address: &str, bytes_per_second: Option<u32>, links: &mut JoinSet<()>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let link = listener.local_addr().unwrap();
        links.spawn(renaming::serve(listener, address.into(), bytes_per_second));
        self.cli(&format!(
            "operator cluster upsert --frontend-address {link} --enable-connection --enable-replication"
        ))
        .await;
    }

    /// Runs the `temporal` command until it succeeds, as a cluster learns of changes only by and by.
    pub async fn cli(&self, line: &str) -> String {
        let started = Instant::now();
        loop {
            let mut command = Temporal::cli(&self.temporal.address, &Vec::from_iter(line.split(' ')));
            let output = tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap();
            if output.status.success() {
                return String::from_utf8(output.stdout).unwrap();
            }
            assert!(started.elapsed() < PATIENCE / 4, "{line}: {}", String::from_utf8_lossy(&output.stderr));
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Sends the relay SIGKILL, and starts another on its port.
    pub fn kill_relay(&mut self) {
        let relay = self.relay.take().unwrap();
        let listen = relay.listen.clone();
        self.relay =
            Some(relay.kill_and_restart(&["--relay-from", &self.temporal.address, "--listen", &listen]));
    }

    /// Makes a call, and returns its response or its status.
    pub async fn call(&self, path: &str, request: &[u8]) -> Result<Vec<u8>, u8> {
        let reply = self.peer.call(path, &[], frame(false, request)).reply().await;
        if reply.status() == 0 { Ok(reply.body[5..].to_vec()) } else { Err(reply.status()) }
    }

    /// Starts a workflow that no worker runs, with an input of this size. Returns whether that succeeded.
    pub async fn try_start(&self, namespace: &str, id: &str, input_bytes: usize) -> bool {
        let request = [
            field(1, namespace),
            field(2, id),
            field(3, field(1, "any")),
            field(4, field(1, "any")),
            field(5, field(1, field(2, vec![b'x'; input_bytes]))),
            field(10, id),
        ];
        self.call(&format!("{WORKFLOW_SERVICE}StartWorkflowExecution"), &request.concat()).await.is_ok()
    }

    /// Signals a workflow. Returns whether that succeeded.
    pub async fn try_signal(&self, namespace: &str, id: &str) -> bool {
        let request = [field(1, namespace), field(2, field(1, id)), field(3, "go")];
        self.call(&format!("{WORKFLOW_SERVICE}SignalWorkflowExecution"), &request.concat()).await.is_ok()
    }

    /// Returns a workflow's events, if this cluster has the workflow.
    pub async fn history(&self, namespace: &str, id: &str) -> Option<Vec<Vec<u8>>> {
        let request = [field(1, namespace), field(2, field(1, id))].concat();
        for _ in 0..100 {
            match self.call(&format!("{WORKFLOW_SERVICE}GetWorkflowExecutionHistory"), &request).await {
                Ok(response) => return Some(find(&response, &[1, 1]).into_iter().map(Vec::from).collect()),
                Err(NOT_FOUND) => return None,
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
        None
    }

    /// Runs a query on the database, which costs the server none of its rate limits. It takes no lock, as the server
    /// never recovers from finding one, and so fails if it catches a write halfway.
    pub fn query<T: rusqlite::types::FromSql>(&self, query: &str) -> rusqlite::Result<Vec<T>> {
        let connection = Connection::open(format!("file:{}?immutable=1", self.database.display()))?;
        connection.prepare(query)?.query_map([], |row| row.get(0))?.collect()
    }

    /// Returns how many replication tasks the cluster has set aside, in either form of its dead-letter queue.
    pub fn dead_letters(&self) -> i64 {
        let count =
            "SELECT (SELECT COUNT(*) FROM replication_tasks_dlq) + (SELECT COUNT(*) FROM queue_messages)";
        (0..100).find_map(|_| self.query(count).ok()).unwrap()[0]
    }
}
