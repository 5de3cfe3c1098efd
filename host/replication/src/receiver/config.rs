//! A receiver's settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_policy::Pattern;
use evenkeel_policy::throttle::MAX_NAMESPACES;

use crate::{DeadLetters, shards};

/// A receiver's streams, timing and bounds.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// This cluster's initial failover version. Default 2.
    pub cluster_id: u32,
    /// The sending cluster's initial failover version. Default 1.
    pub source_cluster_id: u32,
    /// This side's number of shards. Default 1.
    pub shards: u32,
    /// The sending cluster's number of shards. One count must divide the other. By default they are the same.
    pub source_shards: Option<u32>,
    /// How often the policy is asked, and the longest pause between acks. Default 1 s.
    pub tick: Duration,
    /// A stream that is silent for this long is reopened. Default 3 min, three of a sender's keepalives.
    pub liveness_timeout: Duration,
    /// A stream is reopened at about this age, so that it can move to another frontend. Default never.
    pub max_lifetime: Option<Duration>,
    /// The most isolated lanes of one stream, and so the longest throttle list. Default 100.
    pub max_lanes: u32,
    /// The sender is asked to pause a priority that has more unapplied tasks than this. Default 500.
    pub pause_above: usize,
    /// A stream is not read while it holds this many unapplied tasks. Default 20,000.
    pub max_pending_tasks: usize,
    /// No stream is read while the unapplied tasks of all take this many bytes. Default 256 MiB.
    pub max_pending_bytes: usize,
    /// The most HIGH tasks that are applied at once, over all streams. Default 512.
    pub high_concurrency: usize,
    /// The most LOW tasks that are applied at once, over all streams. Default 128.
    pub low_concurrency: usize,
    /// A task is a dead letter once it has failed this often while others applied. Default 80.
    pub max_attempts: u32,
    /// Where tasks that cannot be applied are set aside. With none, such a task holds back the ack for good.
    pub dead_letters: Option<Arc<dyn DeadLetters>>,
    /// Namespaces, by name or id, that are never throttled, whatever the policy says.
    pub protected: Vec<Pattern>,
    /// Gives policies the names behind the ids on the wire.
    pub names: Arc<dyn NamespaceNames>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            cluster_id: 2,
            source_cluster_id: 1,
            shards: 1,
            source_shards: None,
            tick: Duration::from_secs(1),
            liveness_timeout: Duration::from_secs(180),
            max_lifetime: None,
            max_lanes: 100,
            pause_above: 500,
            max_pending_tasks: 20_000,
            max_pending_bytes: 256 << 20,
            high_concurrency: 512,
            low_concurrency: 128,
            max_attempts: 80,
            dead_letters: None,
            protected: Vec::new(),
            names: Arc::new(BTreeMap::new()),
        }
    }
}

impl Config {
    const MIN_TICK: Duration = Duration::from_millis(10);
    const MAX_TICK: Duration = Duration::from_secs(5);

    pub(crate) fn source_shards(&self) -> u32 {
        self.source_shards.unwrap_or(self.shards)
    }

    /// Says which setting is out of range, if one is.
    pub fn check(&self) -> Result<(), String> {
        shards::check(self.source_shards(), self.shards)?;

        let ids = 1..=i32::MAX as u32;
        let problem = if !ids.contains(&self.cluster_id) || !ids.contains(&self.source_cluster_id) {
            "`replication.cluster_id` and `replication.source_cluster_id` must be positive 32-bit integers"
                .into()
        } else if self.cluster_id == self.source_cluster_id {
            "`replication.cluster_id` and `replication.source_cluster_id` must differ".into()
        } else if self.liveness_timeout < self.tick {
            "`replication.liveness_timeout` must be at least `replication.tick`".into()
        } else if self.max_attempts == 0 || self.high_concurrency == 0 || self.low_concurrency == 0 {
            "`replication.max_attempts`, `high_concurrency` and `low_concurrency` must be at least 1".into()
        } else if !(Self::MIN_TICK..=Self::MAX_TICK).contains(&self.tick) {
            "`replication.tick` must be from 10ms to 5s: a sender drops a stream that is not acked for 10s"
                .into()
        } else if !(1..=MAX_NAMESPACES).contains(&(self.max_lanes as usize)) {
            format!("`replication.max_lanes` must be from 1 to {MAX_NAMESPACES}")
        } else if self.max_pending_tasks == 0 || self.max_pending_bytes == 0 {
            "`replication.max_pending_tasks` and `replication.max_pending_bytes` must be at least 1".into()
        } else {
            return Ok(());
        };
        Err(problem)
    }
}

/// Resolves namespace ids.
pub trait NamespaceNames: Send + Sync + 'static {
    /// Returns the name of the namespace with this id. It must answer from memory, at once.
    fn name(&self, id: &str) -> Option<String>;
}

/// A map holds the names by id.
impl NamespaceNames for BTreeMap<String, String> {
    fn name(&self, id: &str) -> Option<String> {
        self.get(id).cloned()
    }
}
