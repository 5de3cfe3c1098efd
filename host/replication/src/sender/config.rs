//! A sender's settings, and the names of its receivers.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::shards;

/// A sender's receivers and bounds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// This cluster's initial failover version. Default 1.
    pub cluster_id: u32,
    /// The only clusters that are served. A task is kept until all of them have acked it. By default,
    /// cluster 2 with one shard.
    pub receivers: Vec<Remote>,
    /// Whether a receiver that supports lanes gets them. Default on.
    pub isolation: bool,
    /// The most namespaces that are isolated on one stream. Default 100.
    pub max_lanes: usize,
    /// A stream that is not acked for this long is ended. Default 10 s.
    pub liveness_timeout: Duration,
    /// The newest tasks are kept in memory for all lanes to read, up to this over all shards. Default 64 MiB.
    pub buffer_bytes: usize,
}

/// A receiving cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Remote {
    /// The cluster's initial failover version.
    pub cluster_id: u32,
    /// The cluster's number of shards. Of this count and the log's, one must divide the other.
    pub shards: u32,
}

impl Remote {
    /// The cluster with this initial failover version and number of shards.
    pub fn new(cluster_id: u32, shards: u32) -> Self {
        Self { cluster_id, shards }
    }
}

/// One stream, as its sender names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReceiverId {
    /// The shard of the log, from 1.
    pub source_shard: u32,
    /// The receiving cluster's initial failover version.
    pub cluster: u32,
    /// The receiving shard, from 1.
    pub shard: u32,
}

impl fmt::Display for ReceiverId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}>{}/{}", self.source_shard, self.cluster, self.shard)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            cluster_id: 1,
            receivers: vec![Remote { cluster_id: 2, shards: 1 }],
            isolation: true,
            max_lanes: 100,
            liveness_timeout: Duration::from_secs(10),
            buffer_bytes: 64 << 20,
        }
    }
}

impl Config {
    /// Says which setting is out of range for a log of this many shards, if one is.
    pub fn check(&self, log_shards: u32) -> Result<(), String> {
        for remote in &self.receivers {
            shards::check(log_shards, remote.shards)?;
        }
        if self.receivers.is_empty() {
            return Err("a sender needs a receiver; add one to `replication.receivers`".into());
        }

        let mut ids: BTreeSet<u32> = self.receivers.iter().map(|remote| remote.cluster_id).collect();
        ids.insert(self.cluster_id);
        let are_different = ids.len() == self.receivers.len() + 1;
        let are_in_range = ids.iter().all(|id| (1..=i32::MAX as u32).contains(id));
        if !are_different || !are_in_range {
            let problem = "`replication.cluster_id` and the ids in `replication.receivers` must be different, \
                           positive 32-bit integers";
            return Err(problem.into());
        }

        if self.liveness_timeout.is_zero() {
            return Err("the sender's liveness timeout must be above 0".into());
        }
        Ok(())
    }

    /// Returns a receiving cluster's number of shards, or `None` if the cluster is not served.
    pub(super) fn shards_of(&self, cluster: u32) -> Option<u32> {
        self.receivers.iter().find(|remote| remote.cluster_id == cluster).map(|remote| remote.shards)
    }
}
