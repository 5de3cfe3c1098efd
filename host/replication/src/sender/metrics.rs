//! The sender's metrics.

use evenkeel_metrics::{BACKGROUND_TASKS, DAMAGED_ROWS, Metric, Report, Sink};

use super::driver::{DELETER_TASK, STREAM_TASK};
use super::{LaneStatus, Sender, StreamStatus};
use crate::metrics::{LANE_LABELS, STREAM_LABELS, lane_label_values, millis_to_seconds, one_if};

static CONNECTED: Metric =
    Metric::gauge("evenkeel_sender_connected", "1 while the receiver is acking.", STREAM_LABELS);
static READY_THROUGH: Metric = Metric::gauge(
    "evenkeel_sender_ready_through",
    "The id up to which the receiver has every HIGH task.",
    STREAM_LABELS,
);
static LANE_BEHIND: Metric =
    Metric::gauge("evenkeel_sender_lane_behind_ids", "The ids that a lane has yet to read.", LANE_LABELS);
static LANE_LAG: Metric = Metric::gauge(
    "evenkeel_sender_lane_lag_seconds",
    "The age of what a lane that is behind has reached.",
    LANE_LABELS,
);
static LANE_STATE: Metric = Metric::gauge(
    "evenkeel_sender_lane_state",
    "1 for each lane's state.",
    &["stream", "lane", "namespace_id", "state"],
);

impl Report for Sender {
    fn report(&self, sink: &mut dyn Sink) {
        for kind in [DELETER_TASK, STREAM_TASK] {
            sink.sample(&BACKGROUND_TASKS, &[kind], self.tasks.count(kind) as f64);
        }
        sink.sample(&DAMAGED_ROWS, &["task-log"], self.damaged_rows() as f64);
        for status in self.status() {
            report_stream(sink, &status);
        }
    }
}

fn report_stream(sink: &mut dyn Sink, status: &StreamStatus) {
    let stream = &status.id.to_string();
    sink.sample(&CONNECTED, &[stream], one_if(status.connected));
    sink.sample(&READY_THROUGH, &[stream], status.ready_through.unwrap_or(0) as f64);
    for lane in &status.lanes {
        report_lane(sink, stream, lane);
    }
}

fn report_lane(sink: &mut dyn Sink, stream: &str, status: &LaneStatus) {
    let labels = lane_label_values(stream, &status.lane);
    sink.sample(&LANE_BEHIND, &labels, status.behind as f64);
    sink.sample(&LANE_LAG, &labels, millis_to_seconds(status.lag_ms));

    let [stream, lane, namespace_id] = labels;
    sink.sample(&LANE_STATE, &[stream, lane, namespace_id, status.state.as_str()], 1.0);
}
