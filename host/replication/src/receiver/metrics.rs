//! The receiver's metrics.

use evenkeel_metrics::{BACKGROUND_TASKS, DAMAGED_ROWS, Metric, Report, Sink};

use super::driver::STREAM_TASK;
use crate::metrics::{LANE_LABELS, STREAM_LABELS, lane_label_values, millis_to_seconds, one_if};
use crate::{LaneStatus, Receiver, StreamStatus};

static CONNECTED: Metric =
    Metric::gauge("evenkeel_replication_connected", "1 while the stream is open.", STREAM_LABELS);
static PENDING_TASKS: Metric =
    Metric::gauge("evenkeel_replication_pending_tasks", "Tasks received and not yet applied.", STREAM_LABELS);
static LANES: Metric = Metric::gauge("evenkeel_replication_lanes", "Isolated lanes.", STREAM_LABELS);
static APPLIED: Metric =
    Metric::counter("evenkeel_replication_applied_total", "Tasks applied.", STREAM_LABELS);
static DEAD_LETTERS: Metric =
    Metric::counter("evenkeel_replication_dead_letters_total", "Tasks set aside.", STREAM_LABELS);
static DISCONNECTS: Metric = Metric::counter(
    "evenkeel_replication_disconnects_total",
    "Connections that ended or failed to open.",
    STREAM_LABELS,
);
static THROTTLED: Metric = Metric::gauge(
    "evenkeel_replication_throttled",
    "1 for each namespace on the throttle list.",
    &["stream", "namespace_id", "namespace"],
);

static LANE_PENDING: Metric =
    Metric::gauge("evenkeel_replication_lane_pending_tasks", "A lane's unapplied tasks.", LANE_LABELS);
static LANE_LAG: Metric = Metric::gauge(
    "evenkeel_replication_lane_lag_seconds",
    "The age of a lane's oldest unapplied task.",
    LANE_LABELS,
);
static PAUSED: Metric = Metric::gauge(
    "evenkeel_replication_paused",
    "1 for each shared lane that is paused.",
    &["stream", "lane", "cause"],
);
static ACK_HELD_FAILURES: Metric = Metric::gauge(
    "evenkeel_replication_ack_held_failures",
    "The failures of the task that holds back the ack.",
    LANE_LABELS,
);
static OUTAGE: Metric = Metric::gauge("evenkeel_replication_outage", "1 while most applies fail.", &[]);
static PENDING_BYTES: Metric =
    Metric::gauge("evenkeel_replication_pending_bytes", "The memory of all unapplied tasks.", &[]);
static LETTERS_KEPT: Metric = Metric::gauge("evenkeel_dead_letters", "Tasks in the dead-letter queue.", &[]);

impl Report for Receiver {
    fn report(&self, sink: &mut dyn Sink) {
        let is_outage = self.shared.read(|intake| intake.is_outage());
        sink.sample(&OUTAGE, &[], one_if(is_outage));
        let pending_bytes = self.shared.read(|intake| intake.pending_bytes());
        sink.sample(&PENDING_BYTES, &[], pending_bytes as f64);
        let stream_tasks = self.tasks.lock().count(STREAM_TASK);
        sink.sample(&BACKGROUND_TASKS, &[STREAM_TASK], stream_tasks as f64);

        if let Ok(store) = self.shared.dead_letters() {
            sink.sample(&DAMAGED_ROWS, &["dead-letters"], store.damaged_letters() as f64);
        }
        let letter_count = *self.letter_count.lock();
        if let Some(count) = letter_count {
            sink.sample(&LETTERS_KEPT, &[], count as f64);
        }

        for status in self.status() {
            report_stream(sink, &status);
        }
    }
}

fn report_stream(sink: &mut dyn Sink, status: &StreamStatus) {
    let stream = &status.id.to_string();
    sink.sample(&CONNECTED, &[stream], one_if(status.connected));
    sink.sample(&PENDING_TASKS, &[stream], status.pending as f64);

    let isolated_lanes = status.lanes.iter().filter_map(|lane| lane.lane.namespace_id()).count();
    sink.sample(&LANES, &[stream], isolated_lanes as f64);
    for lane in &status.lanes {
        report_lane(sink, stream, lane);
    }
    if let Some(held) = &status.held_by {
        sink.sample(
            &ACK_HELD_FAILURES,
            &[stream, held.lane.kind(), &held.namespace_id],
            held.failures.into(),
        );
    }

    sink.sample(&APPLIED, &[stream], status.applied as f64);
    sink.sample(&DEAD_LETTERS, &[stream], status.dead_letters as f64);
    sink.sample(&DISCONNECTS, &[stream], status.disconnects as f64);
    for namespace in &status.throttled {
        let name = namespace.name.as_deref().unwrap_or("");
        sink.sample(&THROTTLED, &[stream, &namespace.id, name], 1.0);
    }
}

fn report_lane(sink: &mut dyn Sink, stream: &str, status: &LaneStatus) {
    let labels = lane_label_values(stream, &status.lane);
    sink.sample(&LANE_PENDING, &labels, status.pending as f64);
    sink.sample(&LANE_LAG, &labels, millis_to_seconds(status.lag_ms));

    let is_shared = status.lane.namespace_id().is_none();
    if is_shared && let Some(cause) = status.paused {
        sink.sample(&PAUSED, &[stream, status.lane.kind(), cause.as_str()], 1.0);
    }
}
