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
    /// The isolated lanes.
    pub lanes: Vec<LaneStatus>,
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

/// An isolated lane.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LaneStatus {
    /// Whose lane it is.
    pub namespace_id: String,
    /// Tasks received and not yet applied.
    pub pending: usize,
    /// Whether its last message has arrived.
    pub retiring: bool,
}
