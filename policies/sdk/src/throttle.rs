//! The throttle hook: name the namespaces that overwhelm a replication stream's HIGH lane.

use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Memory, Pattern};

/// The room for [`Policy::StreamMemory`].
pub const STREAM_MEMORY_BYTES: usize = 4096;
/// The room for each [`Policy::NamespaceMemory`].
pub const NAMESPACE_MEMORY_BYTES: usize = 256;
/// The most namespaces in one observation.
pub const MAX_NAMESPACES: usize = 2000;
/// The longest id or name in an observation.
pub const MAX_NAME_BYTES: usize = 255;

/// Picks, once a tick for each stream, the namespaces to move into lanes of their own.
pub trait Policy: Sized + Send + Sync + 'static {
    /// The name shown in status, history and logs. It may have 64 bytes.
    const NAME: &str;
    /// Memory passes to the next upload when this is equal. Change it with the memory types.
    const MEMORY_LAYOUT: &str = Self::NAME;

    /// The settings, read from the operator's TOML or JSON. An unknown key is an error.
    type Settings: DeserializeOwned;
    /// What the host keeps for each stream. It must fit in [`STREAM_MEMORY_BYTES`].
    type StreamMemory: Memory;
    /// What the host keeps for each namespace of a stream. It must fit in [`NAMESPACE_MEMORY_BYTES`].
    type NamespaceMemory: Memory;

    /// Checks the settings. The error is shown to the operator, and the upload is refused.
    fn new(settings: Self::Settings) -> Result<Self, String>;

    /// Returns the ids to list, worst first. `namespaces` is in the order of `seen.namespaces`.
    fn decide(
        &self,
        seen: &Observation,
        stream: &mut Self::StreamMemory,
        namespaces: &mut [Self::NamespaceMemory],
    ) -> Vec<String>;
}

/// What the receiver knows about one stream. Times have a resolution of one millisecond.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Observation {
    /// The stream that was observed.
    pub stream: StreamId,
    /// The host cuts the policy's list to this length.
    pub max_lanes: u32,
    /// The time on a monotonic clock with an arbitrary origin.
    pub now: Duration,
    /// The time since the previous observation of this stream.
    pub interval: Duration,
    /// The namespaces seen in the last ten minutes, at most [`MAX_NAMESPACES`].
    pub namespaces: Vec<Namespace>,
}

/// One replication stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StreamId {
    /// The sending cluster's initial failover version.
    pub source_cluster: u32,
    /// The sending shard, from 1.
    pub source_shard: u32,
    /// The receiving shard, from 1.
    pub local_shard: u32,
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}>{}", self.source_cluster, self.source_shard, self.local_shard)
    }
}

/// One namespace's HIGH traffic. Counts cover [`Observation::interval`].
///
/// Arrivals alone mislead: a throttled namespace looks calm, and a burst that fills the sender's
/// queue looks like the only tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Namespace {
    /// The namespace's id, as the sender gives it.
    pub id: String,
    /// The namespace's name, if the host can resolve the id.
    pub name: Option<String>,
    /// Tasks received, repeats included.
    pub arrivals: u32,
    /// Tasks applied.
    pub applied: u32,
    /// Failed attempts.
    pub failed: u32,
    /// Tasks received and not yet applied.
    pub pending: u32,
    /// The time since the oldest pending task arrived.
    pub oldest_pending_age: Duration,
    /// The time since the source created the oldest pending task. With none pending, the lag of the
    /// last one applied, until the sender shows that it has nothing more.
    pub lag: Duration,
    /// Time spent applying its tasks, summed over parallel attempts.
    pub apply_time: Duration,
    /// The time since its last arrival.
    pub idle: Duration,
    /// Whether it is on the current list.
    pub listed: bool,
    /// Whether the sender has given it a lane.
    pub isolated: bool,
}

impl Namespace {
    /// A namespace with no traffic.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), ..Self::default() }
    }

    /// Whether its id or its name fits one of the patterns.
    pub fn matches_any(&self, patterns: &[Pattern]) -> bool {
        let matches_name = |pattern: &Pattern| self.name.as_ref().is_some_and(|name| pattern.matches(name));
        patterns.iter().any(|pattern| pattern.matches(&self.id) || matches_name(pattern))
    }
}
