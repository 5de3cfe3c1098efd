use evenkeel_metrics::{Metric, Report, Sink};

use crate::{LaneStatus, Receiver};

const STREAM: &[&str] = &["stream"];
static CONNECTED: Metric =
    Metric::gauge("evenkeel_replication_connected", "1 while the stream is open.", STREAM);
static PENDING: Metric =
    Metric::gauge("evenkeel_replication_pending_tasks", "Tasks received and not yet applied.", STREAM);
static LANES: Metric = Metric::gauge("evenkeel_replication_lanes", "Isolated lanes.", STREAM);
static APPLIED: Metric = Metric::counter("evenkeel_replication_applied_total", "Tasks applied.", STREAM);
static DEAD_LETTERS: Metric =
    Metric::counter("evenkeel_replication_dead_letters_total", "Tasks set aside.", STREAM);
static DISCONNECTS: Metric = Metric::counter(
    "evenkeel_replication_disconnects_total",
    "Connections that ended or failed to open.",
    STREAM,
);
static THROTTLED: Metric = Metric::gauge(
    "evenkeel_replication_throttled",
    "1 for each namespace on the throttle list.",
    &["stream", "namespace_id", "namespace"],
);

const LANE: &[&str] = &["stream", "lane", "namespace_id"];
static LANE_PENDING: Metric =
    Metric::gauge("evenkeel_replication_lane_pending_tasks", "A lane's unapplied tasks.", LANE);
static LANE_LAG: Metric = Metric::gauge(
    "evenkeel_replication_lane_lag_seconds",
    "The age of a lane's oldest unapplied task.",
    LANE,
);
static PAUSED: Metric = Metric::gauge(
    "evenkeel_replication_paused",
    "1 for each shared lane that is paused.",
    &["stream", "lane", "cause"],
);
static HELD: Metric = Metric::gauge(
    "evenkeel_replication_ack_held_failures",
    "The failures of the task that holds back the ack.",
    LANE,
);
static OUTAGE: Metric = Metric::gauge("evenkeel_replication_outage", "1 while most applies fail.", &[]);
static BYTES: Metric =
    Metric::gauge("evenkeel_replication_pending_bytes", "The memory of all unapplied tasks.", &[]);

impl Report for Receiver {
    fn report(&self, sink: &mut dyn Sink) {
        let (is_outage, bytes) = self.with_intake(|intake| (intake.is_outage(), intake.pending_bytes()));
        sink.sample(&OUTAGE, &[], u8::from(is_outage).into());
        sink.sample(&BYTES, &[], bytes as f64);
        for status in self.status() {
            let stream = &status.id.to_string();
            sink.sample(&CONNECTED, &[stream], u8::from(status.connected).into());
            sink.sample(&PENDING, &[stream], status.pending as f64);
            sink.sample(
                &LANES,
                &[stream],
                status.lanes.iter().filter_map(|lane| lane.lane.namespace_id()).count() as f64,
            );
            for LaneStatus { lane, pending, lag_ms, paused, .. } in &status.lanes {
                let labels = [stream, lane.kind(), lane.namespace_id().unwrap_or("")];
                sink.sample(&LANE_PENDING, &labels, *pending as f64);
                sink.sample(&LANE_LAG, &labels, *lag_ms as f64 / 1000.0);
                if let (Some(cause), None) = (paused, lane.namespace_id()) {
                    sink.sample(&PAUSED, &[stream, lane.kind(), cause.as_str()], 1.0);
                }
            }
            if let Some(held) = &status.held_by {
                sink.sample(&HELD, &[stream, held.lane.kind(), &held.namespace_id], held.failures.into());
            }
            sink.sample(&APPLIED, &[stream], status.applied as f64);
            sink.sample(&DEAD_LETTERS, &[stream], status.dead_letters as f64);
            sink.sample(&DISCONNECTS, &[stream], status.disconnects as f64);
            for namespace in &status.throttled {
                sink.sample(
                    &THROTTLED,
                    &[stream, &namespace.id, namespace.name.as_deref().unwrap_or("")],
                    1.0,
                );
            }
        }
    }
}
