//! A durable server that also sends replication, a group of gateways in front of it, a relay, and two receivers.

use std::path::Path;
use std::time::Duration;

use evenkeel::engine::DirectoryStore;
use evenkeel::fleet::FleetConfig;
use evenkeel::matcher::store::SqliteStore;
use evenkeel::replication::sender::{self, Remote, SqliteLog};
use evenkeel::{ActivityConfig, Builder, Host, ListenerOptions, RelayConfig, matcher, replication};

use crate::group::Group;
use crate::tenants::Checklist;

pub(crate) const ANY_PORT: &str = "127.0.0.1:0";
const RECONNECT_EVERY: Duration = Duration::from_secs(15);
const DIRECT_CLUSTER_ID: u32 = 2;
const RELAYED_CLUSTER_ID: u32 = 3;

pub(crate) struct Cluster {
    pub(crate) server: Host,
    pub(crate) log: SqliteLog,
    pub(crate) group: Group,
    pub(crate) relay: Host,
    /// This receiver reads the log through the relay.
    pub(crate) relayed: Target,
    /// This one reads it from the server, as a sender opens no isolated lane to a relay.
    pub(crate) direct: Target,
}

/// A receiver, and the tasks that it has yet to apply.
pub(crate) struct Target {
    pub(crate) host: Host,
    pub(crate) checklist: Checklist,
}

impl Cluster {
    pub(crate) async fn start(directory: &Path) -> Self {
        let log = SqliteLog::open(directory.join("task-log.db"), 1).await.unwrap();
        let server = start_server(directory, log.clone()).await;
        let server_address = server.listen_address().unwrap().to_string();
        let group = Group::start(directory, &server_address).await;

        let relay = host_in(&directory.join("relay")).relay(RelayConfig::new(&server_address));
        let relay = relay.listen(ANY_PORT).start().await.unwrap();
        let relayed = Target::start(&directory.join("relayed"), RELAYED_CLUSTER_ID, &relay).await;
        let direct = Target::start(&directory.join("direct"), DIRECT_CLUSTER_ID, &server).await;
        Self { server, log, group, relay, relayed, direct }
    }

    pub(crate) fn targets(&self) -> [&Target; 2] {
        [&self.relayed, &self.direct]
    }

    /// The hosts that are no members of the group.
    pub(crate) fn lone_hosts(&self) -> [&Host; 4] {
        [&self.server, &self.relay, &self.relayed.host, &self.direct.host]
    }

    /// The hosts that live through the whole run.
    pub(crate) fn lasting_hosts(&self) -> impl Iterator<Item = &Host> {
        self.lone_hosts().into_iter().chain([self.group.survivor()])
    }

    /// Calls `visit` with each host that is running.
    pub(crate) fn for_each_host(&self, mut visit: impl FnMut(&Host)) {
        for host in self.lone_hosts() {
            visit(host);
        }
        for member in self.group.running() {
            visit(&member);
        }
    }

    pub(crate) async fn shutdown(self) {
        tokio::join!(self.group.shutdown(), self.relayed.host.shutdown(), self.direct.host.shutdown());
        self.relay.shutdown().await;
        self.server.shutdown().await;
    }
}

impl Target {
    async fn start(directory: &Path, cluster_id: u32, source: &Host) -> Self {
        let mut receiving = replication::Config::default();
        receiving.cluster_id = cluster_id;
        receiving.max_lifetime = Some(RECONNECT_EVERY);
        receiving.high_concurrency = 8;

        let address = source.listen_address().unwrap().to_string();
        let checklist = Checklist::default();
        let host = host_in(directory).replicate_from(address, receiving, checklist.clone());
        Self { host: host.start().await.unwrap(), checklist }
    }
}

async fn start_server(directory: &Path, log: SqliteLog) -> Host {
    let mut activities = ActivityConfig::default();
    activities.path = Some(directory.join("activities.db"));

    let mut sending = sender::Config::default();
    sending.receivers = vec![Remote::new(DIRECT_CLUSTER_ID, 1), Remote::new(RELAYED_CLUSTER_ID, 1)];
    // The buffer is a cache, which stays full. This one fills during the warm-up.
    sending.buffer_bytes = 1 << 20;

    let server = host_in(&directory.join("server"))
        .matcher_store(SqliteStore::open(directory.join("matcher.db")).unwrap())
        .activities(activities)
        .sender(sending, log)
        .listener_options(short_connections());
    server.listen(ANY_PORT).start().await.unwrap()
}

/// Begins a host that has this data directory, and soon forgets idle queues and workers.
pub(crate) fn host_in(directory: &Path) -> Builder {
    let policies = DirectoryStore::open(directory.join("policies")).unwrap();
    let mut fleets = FleetConfig::default();
    fleets.forget_after = matcher::testing::config().idle_timeout;
    Host::builder().policy_store(policies).matcher(matcher::testing::config()).fleets(fleets)
}

pub(crate) fn short_connections() -> ListenerOptions {
    let mut listener = ListenerOptions::default();
    listener.max_connection_age = Some(RECONNECT_EVERY);
    listener
}
