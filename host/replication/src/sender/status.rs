//! A sender's streams as plain data.

use serde::{Deserialize, Serialize};

use super::ReceiverId;
use crate::Lane;

/// One receiver's stream at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamStatus {
    /// The stream that this status describes.
    #[serde(flatten)]
    pub id: ReceiverId,
    /// Whether the stream is open and the receiver has acked.
    pub connected: bool,
    /// Whether this connection may have isolated lanes.
    pub isolation: bool,
    /// By the saved cursors, the receiver has every task below this. Deletion follows it.
    pub saved: Option<i64>,
    /// By the saved cursors, the receiver has every HIGH task up to this, on whichever lane. It is ready
    /// for a failover once this is the last id that was appended.
    pub ready_through: Option<i64>,
    /// Why the last connection ended, or what was wrong with the saved cursors.
    pub last_error: Option<String>,
    /// The shared lanes, then the isolated ones.
    pub lanes: Vec<LaneStatus>,
}

/// A lane, as its sender sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LaneStatus {
    /// The lane that this status describes.
    pub lane: Lane,
    /// The lane's tasks below this id have been sent.
    pub sent: i64,
    /// The lane's tasks below this id are applied.
    pub acked: i64,
    /// The ids from `sent` to the log's end. Other lanes' tasks are among them.
    pub behind: i64,
    /// The age of the last task that the lane sent, while the lane is behind.
    pub lag_ms: u64,
    /// What holds the lane back, if anything does.
    pub state: LaneState,
}

/// What a sender's lane is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LaneState {
    /// The lane sends tasks as they come.
    Flowing,
    /// The receiver has asked for a pause.
    Paused,
    /// The lane has sent as much as it may without an ack.
    AwaitingAck,
    /// Shared traffic goes first.
    GivingWay,
    /// The namespace is back on the shared lane.
    Merged,
}

impl LaneState {
    /// Returns the state's name, as it is in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Flowing => "flowing",
            Self::Paused => "paused",
            Self::AwaitingAck => "awaiting-ack",
            Self::GivingWay => "giving-way",
            Self::Merged => "merged",
        }
    }
}
