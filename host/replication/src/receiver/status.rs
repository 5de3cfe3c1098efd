use std::sync::Arc;

use evenkeel_policy::throttle::StreamId;
use serde::{Deserialize, Serialize};

/// One stream at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamStatus {
    /// Which stream.
    #[serde(flatten)]
    pub id: StreamId,
    /// Whether it is open and the sender has spoken.
    pub connected: bool,
    /// Whether it has HIGH and LOW tiers. Only then does the throttle list reach the sender.
    pub tiered: bool,
    /// The overall watermark of the newest ack.
    pub acked: Option<i64>,
    /// Tasks received and not yet applied.
    pub pending: usize,
    /// Since the receiver started.
    pub applied: u64,
    /// Since the receiver started.
    pub dead_letters: u64,
    /// Connections that have ended or failed to open.
    pub disconnects: u64,
    /// Why the last one did.
    pub last_error: Option<String>,
    /// The policy's list, worst first.
    pub throttled: Vec<ListedNamespace>,
    /// The shared lanes, then the isolated ones.
    pub lanes: Vec<LaneStatus>,
    /// The oldest unapplied task, which the ack cannot pass.
    pub held_by: Option<HeldBy>,
}

/// A namespace on the throttle list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListedNamespace {
    /// As on the wire.
    pub id: String,
    /// Where it is known.
    pub name: Option<String>,
}

/// One of a stream's lanes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Lane {
    /// The shared HIGH lane, which is also the one lane of a single-stack stream.
    High,
    /// The LOW lane.
    Low,
    /// The lane of the namespace with this id.
    Isolated(Arc<str>),
}

impl Lane {
    /// `high`, `low` or `isolated`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::High => "high",
            Self::Low => "low",
            Self::Isolated(_) => "isolated",
        }
    }

    /// Whose lane it is, if it is isolated.
    pub fn namespace_id(&self) -> Option<&str> {
        if let Self::Isolated(id) = self { Some(id) } else { None }
    }
}

/// A lane, as its receiver sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LaneStatus {
    /// Which lane.
    pub lane: Lane,
    /// The name of an isolated lane's namespace, where it is known.
    pub namespace: Option<String>,
    /// Its tasks below this id are done.
    pub acked: i64,
    /// Tasks received and not yet applied.
    pub pending: usize,
    /// The time since the source created the oldest of them.
    pub lag_ms: u64,
    /// Why no more tasks are wanted, if none are.
    pub paused: Option<PauseCause>,
    /// Whether its last message has arrived.
    pub retiring: bool,
}

/// Why a receiver wants no more tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PauseCause {
    /// Too many tasks of the lane's priority are unapplied.
    Backlog,
    /// Most applies are failing.
    Outage,
    /// The stream is at a bound on tasks or bytes, and is not being read.
    Memory,
}

impl PauseCause {
    /// In lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Backlog => "backlog",
            Self::Outage => "outage",
            Self::Memory => "memory",
        }
    }
}

/// The task that holds back a stream's ack.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeldBy {
    /// Where it came.
    pub lane: Lane,
    /// Its id.
    pub task: i64,
    /// Whose it is.
    pub namespace_id: String,
    /// Where the name is known.
    pub namespace: Option<String>,
    /// 0 if it only waits for its turn or its result.
    pub failures: u32,
    /// The last of them.
    pub last_error: Option<String>,
}
