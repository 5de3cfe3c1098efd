//! A receiver's streams as plain data.

use std::sync::Arc;

use evenkeel_policy::throttle::StreamId;
use serde::{Deserialize, Serialize};

/// One stream at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamStatus {
    /// The stream that this status describes.
    #[serde(flatten)]
    pub id: StreamId,
    /// Whether the stream is open and the sender has sent a batch.
    pub connected: bool,
    /// Whether the stream has HIGH and LOW tiers. Only then does the throttle list reach the sender.
    pub tiered: bool,
    /// The overall watermark of the newest ack.
    pub acked: Option<i64>,
    /// How many tasks are received and not yet applied.
    pub pending: usize,
    /// How many tasks have been applied since the receiver started.
    pub applied: u64,
    /// How many tasks have been set aside since the receiver started.
    pub dead_letters: u64,
    /// How many connections have ended or failed to open.
    pub disconnects: u64,
    /// Why the last connection ended or failed to open.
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
    /// The namespace's id, as it is on the wire.
    pub id: String,
    /// The namespace's name, where it is known.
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
    /// Returns `high`, `low` or `isolated`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::High => "high",
            Self::Low => "low",
            Self::Isolated(_) => "isolated",
        }
    }

    /// Returns the id of the namespace whose lane this is, if the lane is isolated.
    pub fn namespace_id(&self) -> Option<&str> {
        if let Self::Isolated(id) = self { Some(id) } else { None }
    }
}

/// A lane, as its receiver sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LaneStatus {
    /// The lane that this status describes.
    pub lane: Lane,
    /// The name of an isolated lane's namespace, where it is known.
    pub namespace: Option<String>,
    /// The lane's tasks below this id are done.
    pub acked: i64,
    /// How many of the lane's tasks are received and not yet applied.
    pub pending: usize,
    /// The time since the source created the lane's oldest unapplied task.
    pub lag_ms: u64,
    /// Why no more tasks are wanted, if none are.
    pub paused: Option<PauseCause>,
    /// Whether the lane's last message has arrived.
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
    /// Returns the cause's name, in lower case.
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
    /// The lane on which the task came.
    pub lane: Lane,
    /// The task's id.
    pub task: i64,
    /// The id of the task's namespace.
    pub namespace_id: String,
    /// The name of the task's namespace, where it is known.
    pub namespace: Option<String>,
    /// How often the task has failed, which is 0 if it only waits for its turn or its result.
    pub failures: u32,
    /// The error of the task's last failure.
    pub last_error: Option<String>,
}
