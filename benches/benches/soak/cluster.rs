//! A durable server that also sends replication, a gateway in front of it, and a receiver.

use std::path::Path;
use std::time::Duration;

use evenkeel::engine::DirectoryStore;
use evenkeel::fleet::FleetConfig;
use evenkeel::matcher::store::SqliteStore;
use evenkeel::replication::sender::{self, SqliteLog};
use evenkeel::{ActivityConfig, GatewayConfig, Host, ListenerOptions, matcher, replication};
use evenkeel_test_guests::TRIGGER;

use crate::tenants::Checklist;

const RECONNECT_EVERY: Duration = Duration::from_secs(15);
const ANY_PORT: &str = "127.0.0.1:0";

pub(crate) struct Cluster {
    pub(crate) server: Host,
    pub(crate) gateway: Host,
    pub(crate) receiver: Host,
    pub(crate) log: SqliteLog,
    pub(crate) applier: Checklist,
}

impl Cluster {
    pub(crate) async fn start(directory: &Path) -> Self {
        let mut listener = ListenerOptions::default();
        let mut activities = ActivityConfig::default();
        let mut fleets = FleetConfig::default();
        listener.max_connection_age = Some(RECONNECT_EVERY);
        activities.path = Some(directory.join("activities.db"));
        fleets.forget_after = matcher::testing::config().idle_timeout;

        let builder = |name| {
            let policies = DirectoryStore::open(directory.join(name)).unwrap();
            Host::builder().policy_store(policies).matcher(matcher::testing::config()).fleets(fleets.clone())
        };

        let log = SqliteLog::open(directory.join("task-log.db"), 1).await.unwrap();
        let applier = Checklist::default();
        // The buffer is a cache, which stays full. This one fills during the warm-up.
        let mut sending = sender::Config::default();
        sending.buffer_bytes = 2 << 20;
        let server = builder("server")
            .matcher_store(SqliteStore::open(directory.join("matcher.db")).unwrap())
            .activities(activities)
            .sender(sending, log.clone())
            .listener_options(listener.clone());
        let server = server.listen(ANY_PORT).start().await.unwrap();

        let address = server.listen_address().unwrap().to_string();
        let mut receiving = replication::Config::default();
        // At this cap, the faulty throttle policies misbehave.
        receiving.max_lanes = TRIGGER.into();
        receiving.max_lifetime = Some(RECONNECT_EVERY);
        receiving.high_concurrency = 8;

        let gateway = builder("gateway")
            .gateway(GatewayConfig::new([&address]))
            .listener_options(listener)
            .listen(ANY_PORT);
        let receiver = builder("receiver").replicate_from(address, receiving, applier.clone());
        Self {
            server,
            gateway: gateway.start().await.unwrap(),
            receiver: receiver.start().await.unwrap(),
            log,
            applier,
        }
    }

    pub(crate) fn hosts(&self) -> [&Host; 3] {
        [&self.server, &self.gateway, &self.receiver]
    }

    /// Waits until the stream has reconnected, and is well clear of its next reconnect.
    pub(crate) async fn await_fresh_stream(&self) {
        let status = || self.receiver.receiver().unwrap().status().remove(0);
        let disconnects = status().disconnects;
        while status().disconnects == disconnects || !status().connected {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        tokio::time::sleep(RECONNECT_EVERY / 5).await;
    }

    pub(crate) async fn shutdown(self) {
        tokio::join!(self.gateway.shutdown(), self.receiver.shutdown());
        self.server.shutdown().await;
    }
}
