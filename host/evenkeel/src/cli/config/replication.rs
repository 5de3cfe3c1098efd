//! The `replication` section, which sets up the receiver, the sender or both.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel::policy::Pattern;
use evenkeel::replication::sender::{self, Remote};
use evenkeel::{ReplicationOptions, replication};
use serde::Deserialize;

use super::sections::{UpstreamTls, overlay};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Replication {
    cluster_id: Option<u32>,
    cluster_name: Option<String>,
    failover_version_increment: Option<u32>,
    shards: Option<u32>,
    source_cluster_id: Option<u32>,
    source_shards: Option<u32>,
    #[serde(with = "humantime_serde")]
    tick: Option<Duration>,
    #[serde(with = "humantime_serde")]
    liveness_timeout: Option<Duration>,
    #[serde(with = "humantime_serde")]
    max_lifetime: Option<Duration>,
    max_lanes: Option<u32>,
    max_pending_tasks: Option<usize>,
    max_pending_bytes: Option<usize>,
    max_attempts: Option<u32>,
    high_concurrency: Option<usize>,
    low_concurrency: Option<usize>,
    protected: Vec<Pattern>,
    namespace_names: BTreeMap<String, String>,
    #[serde(with = "humantime_serde")]
    journal_retention: Option<Duration>,
    tls: Option<UpstreamTls>,
    receivers: Vec<Remote>,
    isolation: Option<bool>,
}

pub(crate) struct Resolved {
    pub(crate) receiver: replication::Config,
    /// `None` with no receivers.
    pub(crate) sender: Option<sender::Config>,
    pub(crate) options: ReplicationOptions,
    pub(crate) journal_retention: Option<Duration>,
}

impl Replication {
    pub(crate) fn resolve(self) -> anyhow::Result<Resolved> {
        let (mut receiver, mut sender, mut options) =
            (replication::Config::default(), sender::Config::default(), ReplicationOptions::default());
        overlay!(self => receiver: cluster_id, source_cluster_id, shards, tick, liveness_timeout, max_lanes);
        overlay!(self => receiver: max_pending_tasks, max_pending_bytes, max_attempts, high_concurrency, low_concurrency);
        receiver.max_lifetime = self.max_lifetime.filter(|lifetime| !lifetime.is_zero());
        (receiver.source_shards, receiver.protected) = (self.source_shards, self.protected);
        receiver.names = Arc::new(self.namespace_names);

        overlay!(self => sender: isolation);
        (sender.cluster_id, sender.max_lanes, sender.receivers) =
            (receiver.cluster_id, receiver.max_lanes as usize, self.receivers);

        overlay!(self => options: cluster_name, failover_version_increment);
        options.tls = self.tls.map(|tls| tls.resolve("replication.tls")).transpose()?.flatten();
        Ok(Resolved {
            receiver,
            sender: (!sender.receivers.is_empty()).then_some(sender),
            options,
            journal_retention: self.journal_retention.filter(|retention| !retention.is_zero()),
        })
    }
}
