use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_policy::Pattern;
use evenkeel_policy::throttle::MAX_NAMESPACES;

/// A receiver's streams, timing and bounds.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// This cluster's initial failover version. Default 2.
    pub cluster_id: u32,
    /// The sending cluster's initial failover version. Default 1.
    pub source_cluster_id: u32,
    /// The number of shards, the same on both sides. There is a stream for each. Default 1.
    pub shards: u32,
    /// How often an ack goes out and the policy is asked. Default 1 s.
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
    /// Nor while they take this many bytes. Default 128 MiB.
    pub max_pending_bytes: usize,
    /// HIGH tasks being applied at once, over all streams. Default 512.
    pub high_concurrency: usize,
    /// LOW tasks being applied at once, over all streams. Default 128.
    pub low_concurrency: usize,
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
            tick: Duration::from_secs(1),
            liveness_timeout: Duration::from_secs(180),
            max_lifetime: None,
            max_lanes: 100,
            pause_above: 500,
            max_pending_tasks: 20_000,
            max_pending_bytes: 128 << 20,
            high_concurrency: 512,
            low_concurrency: 128,
            protected: Vec::new(),
            names: Arc::new(BTreeMap::new()),
        }
    }
}

impl Config {
    const MAX_SHARDS: u32 = 16_384;
    const MAX_TICK: Duration = Duration::from_secs(5);

    pub(crate) fn check(&self) -> Result<(), String> {
        let ids = 1..=i32::MAX as u32;
        let problem = if !ids.contains(&self.cluster_id) || !ids.contains(&self.source_cluster_id) {
            "`replication.cluster_id` and `replication.source_cluster_id` must be positive 32-bit integers"
                .into()
        } else if self.cluster_id == self.source_cluster_id {
            "`replication.cluster_id` and `replication.source_cluster_id` must differ".into()
        } else if !(1..=Self::MAX_SHARDS).contains(&self.shards) {
            format!("`replication.shards` must be from 1 to {}", Self::MAX_SHARDS)
        } else if !(Duration::from_millis(10)..=Self::MAX_TICK).contains(&self.tick) {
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
    /// Must answer from memory, at once.
    fn name(&self, id: &str) -> Option<String>;
}

/// Names by id.
impl NamespaceNames for BTreeMap<String, String> {
    fn name(&self, id: &str) -> Option<String> {
        self.get(id).cloned()
    }
}
