//! The relay's metrics.

use evenkeel_metrics::{Metric, Report, Sink};

use super::driver::Relay;
use super::{Backlog, RelayedStream};
use crate::metrics::{millis_to_seconds, one_if};

const BACKLOG_LABELS: &[&str] = &["priority", "namespace_id", "namespace"];

static BUFFERED: Metric =
    Metric::gauge("evenkeel_relay_buffered_tasks", "Tasks that wait in the relay.", BACKLOG_LABELS);
static IN_FLIGHT: Metric = Metric::gauge(
    "evenkeel_relay_in_flight_tasks",
    "Tasks sent to the target and not acked.",
    BACKLOG_LABELS,
);
static LAG: Metric = Metric::gauge(
    "evenkeel_relay_lag_seconds",
    "The age of the oldest task that is not acked.",
    BACKLOG_LABELS,
);
static THROTTLED: Metric = Metric::gauge(
    "evenkeel_relay_throttled",
    "1 for each namespace on the throttle list.",
    &["namespace_id", "namespace"],
);
static BUFFER_BYTES: Metric =
    Metric::gauge("evenkeel_relay_buffer_bytes", "The memory of all tasks that are not acked.", &[]);
static FULL: Metric =
    Metric::gauge("evenkeel_relay_buffer_full", "1 while a stream is not read for lack of room.", &[]);
static FINISHED: Metric =
    Metric::counter("evenkeel_relay_finished_total", "Tasks that the target has acked.", &[]);
static STREAMS: Metric = Metric::gauge("evenkeel_relay_streams", "Relayed streams.", &["state"]);

const STATES: [&str; 4] = ["flowing", "stuck", "no_source", "no_target"];

impl Report for Relay {
    fn report(&self, sink: &mut dyn Sink) {
        let status = self.status();
        sink.sample(&BUFFER_BYTES, &[], status.buffer_bytes as f64);
        sink.sample(&FULL, &[], one_if(status.is_full));
        sink.sample(&FINISHED, &[], status.finished as f64);
        for state in STATES {
            let count = status.streams.iter().filter(|stream| state_of(stream) == state).count();
            sink.sample(&STREAMS, &[state], count as f64);
        }

        report_backlog(sink, &["low", "", ""], status.low);
        for namespace in &status.namespaces {
            let name = namespace.name.as_deref().unwrap_or("");
            report_backlog(sink, &["high", &namespace.id, name], namespace.backlog);
            if namespace.throttled {
                sink.sample(&THROTTLED, &[&namespace.id, name], 1.0);
            }
        }
    }
}

fn state_of(stream: &RelayedStream) -> &'static str {
    match stream {
        RelayedStream { target_connected: false, .. } => "no_target",
        RelayedStream { source_connected: false, .. } => "no_source",
        RelayedStream { stuck_task: Some(_), .. } => "stuck",
        _ => "flowing",
    }
}

fn report_backlog(sink: &mut dyn Sink, labels: &[&str], backlog: Backlog) {
    sink.sample(&BUFFERED, labels, backlog.buffered as f64);
    sink.sample(&IN_FLIGHT, labels, backlog.in_flight as f64);
    sink.sample(&LAG, labels, millis_to_seconds(backlog.lag_ms));
}
