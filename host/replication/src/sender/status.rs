//! A sender's streams as plain data, and as metrics.

use evenkeel_metrics::{BACKGROUND_TASKS, Metric, Report, Sink};
use serde::{Deserialize, Serialize};

use super::driver::{DELETER, STREAM};
use super::{ReceiverId, Sender};
use crate::Lane;

/// One receiver's stream at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamStatus {
    /// Which stream.
    #[serde(flatten)]
    pub id: ReceiverId,
    /// Whether it is open and the receiver has acked.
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
    /// Which lane.
    pub lane: Lane,
    /// Its tasks below this id have been sent.
    pub sent: i64,
    /// Those below this are applied.
    pub acked: i64,
    /// The ids from `sent` to the log's end. Other lanes' tasks are among them.
    pub behind: i64,
    /// While it is behind, the age of the last task that it sent.
    pub lag_ms: u64,
    /// What holds it back, if anything does.
    pub state: LaneState,
}

/// What a sender's lane is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LaneState {
    /// It sends what comes.
    Flowing,
    /// The receiver has asked for a pause.
    Paused,
    /// It has sent as much as it may without an ack.
    AwaitingAck,
    /// Shared traffic goes first.
    GivingWay,
    /// The namespace is back on the shared lane.
    Merged,
}

impl LaneState {
    /// As in JSON.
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

const LANE: &[&str] = &["stream", "lane", "namespace_id"];
static CONNECTED: Metric =
    Metric::gauge("evenkeel_sender_connected", "1 while the receiver is acking.", &["stream"]);
static READY: Metric = Metric::gauge(
    "evenkeel_sender_ready_through",
    "The id up to which the receiver has every HIGH task.",
    &["stream"],
);
static BEHIND: Metric =
    Metric::gauge("evenkeel_sender_lane_behind_ids", "The ids that a lane has yet to read.", LANE);
static LAG: Metric = Metric::gauge(
    "evenkeel_sender_lane_lag_seconds",
    "The age of what a lane that is behind has reached.",
    LANE,
);
static STATE: Metric = Metric::gauge(
    "evenkeel_sender_lane_state",
    "1 for each lane's state.",
    &["stream", "lane", "namespace_id", "state"],
);

impl Report for Sender {
    fn report(&self, sink: &mut dyn Sink) {
        for kind in [DELETER, STREAM] {
            sink.sample(&BACKGROUND_TASKS, &[kind], self.tasks.count(kind) as f64);
        }
        for status in self.status() {
            let stream = &status.id.to_string();
            sink.sample(&CONNECTED, &[stream], u8::from(status.connected).into());
            sink.sample(&READY, &[stream], status.ready_through.unwrap_or(0) as f64);
            for LaneStatus { lane, behind, lag_ms, state, .. } in &status.lanes {
                let labels = [stream, lane.kind(), lane.namespace_id().unwrap_or(""), state.as_str()];
                sink.sample(&BEHIND, &labels[..3], *behind as f64);
                sink.sample(&LAG, &labels[..3], *lag_ms as f64 / 1000.0);
                sink.sample(&STATE, &labels, 1.0);
            }
        }
    }
}
