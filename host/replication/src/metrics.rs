use evenkeel_metrics::{Metric, Report, Sink};

use crate::Receiver;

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

impl Report for Receiver {
    fn report(&self, sink: &mut dyn Sink) {
        for status in self.status() {
            let stream = &status.id.to_string();
            sink.sample(&CONNECTED, &[stream], u8::from(status.connected).into());
            sink.sample(&PENDING, &[stream], status.pending as f64);
            sink.sample(&LANES, &[stream], status.lanes.len() as f64);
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
