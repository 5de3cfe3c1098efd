//! The `replication` section, which sets up the receiver, the sender or both, and the `relay` section.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use evenkeel::policy::Pattern;
use evenkeel::replication::sender::{self, Remote};
use evenkeel::{RelayConfig, ReplicationOptions, replication};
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
    token_file: Option<PathBuf>,
    receivers: Vec<Remote>,
    isolation: Option<bool>,
}

/// The section in the library's terms.
pub(crate) struct ReplicationPlan {
    pub(crate) receiver: replication::Config,
    /// There is a sender only if the settings list receivers for it.
    pub(crate) sender: Option<sender::Config>,
    pub(crate) options: ReplicationOptions,
    pub(crate) journal_retention: Option<Duration>,
}

impl Replication {
    pub(super) fn is_sender(&self) -> bool {
        !self.receivers.is_empty()
    }

    pub(crate) fn resolve(self) -> anyhow::Result<ReplicationPlan> {
        let mut receiver = replication::Config::default();
        overlay!(self => receiver: cluster_id, source_cluster_id, shards, tick, liveness_timeout, max_lanes);
        overlay!(self => receiver: max_pending_tasks, max_pending_bytes, max_attempts, high_concurrency, low_concurrency);
        receiver.max_lifetime = self.max_lifetime.filter(|lifetime| !lifetime.is_zero());
        receiver.source_shards = self.source_shards;
        receiver.protected = self.protected;
        receiver.names = Arc::new(self.namespace_names);

        let mut sender = sender::Config::default();
        overlay!(self => sender: isolation);
        sender.cluster_id = receiver.cluster_id;
        sender.max_lanes = receiver.max_lanes as usize;
        sender.receivers = self.receivers;

        let mut options = ReplicationOptions::default();
        overlay!(self => options: cluster_name, failover_version_increment);
        options.tls = UpstreamTls::for_client(self.tls, "replication.tls", self.token_file.is_some())?;
        options.token_file = self.token_file;

        Ok(ReplicationPlan {
            receiver,
            sender: (!sender.receivers.is_empty()).then_some(sender),
            options,
            journal_retention: self.journal_retention.filter(|retention| !retention.is_zero()),
        })
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Relay {
    max_buffer_bytes: Option<usize>,
    #[serde(with = "humantime_serde")]
    tick: Option<Duration>,
    protected: Vec<Pattern>,
    namespace_names: BTreeMap<String, String>,
    allow_any_client: bool,
    tls: Option<UpstreamTls>,
    token_file: Option<PathBuf>,
}

impl Relay {
    pub(crate) fn resolve(self, source: String) -> anyhow::Result<RelayConfig> {
        let mut config = RelayConfig::new(source);
        let queue = &mut config.queue;
        overlay!(self => queue: max_buffer_bytes, tick);
        queue.protected = self.protected;
        queue.names = Arc::new(self.namespace_names);

        config.allow_any_client = self.allow_any_client;
        config.tls = UpstreamTls::for_client(self.tls, "relay.tls", self.token_file.is_some())?;
        config.token_file = self.token_file;
        Ok(config)
    }
}
