//! The traffic as metrics.
//!
//! A sink takes single values, so the histogram is reported as the three counters that Prometheus stores it as.

use std::collections::BTreeMap;

use evenkeel_metrics::{MAX_SERIES_PER_METRIC, Metric, Report, Sink};

use super::latency::{BOUNDS, BUCKETS, Latency};
use super::table::{MAX_HISTOGRAMS, OTHER, Operation, Row};
use super::{CODE_NAMES, Traffic};
use crate::temporal::catalog::Rpc;

const DURATION_LABELS: &[&str] = &["method", "namespace", "long_poll"];

static CONNECTIONS: Metric =
    Metric::gauge("evenkeel_client_connections", "Open connections to the worker port.", &[]);
static CALLS: Metric =
    Metric::counter("evenkeel_rpc_calls_total", "Calls that have ended.", &["method", "namespace", "code"]);
static DURATION_BUCKET: Metric = Metric::counter(
    "evenkeel_rpc_duration_seconds_bucket",
    "How long calls took, from their headers to their status.",
    &["method", "namespace", "long_poll", "le"],
);
static DURATION_SUM: Metric =
    Metric::counter("evenkeel_rpc_duration_seconds_sum", "The time that all calls took.", DURATION_LABELS);
static DURATION_COUNT: Metric =
    Metric::counter("evenkeel_rpc_duration_seconds_count", "Calls that were timed.", DURATION_LABELS);

// The cap on series must never cut a histogram short. The shared ones are one for each method, and a few more for
// the unknown method and for those that are long polls only at times.
const _: () = assert!((MAX_HISTOGRAMS + Rpc::COUNT + 20) * BUCKETS <= MAX_SERIES_PER_METRIC);

impl Report for Traffic {
    fn report(&self, sink: &mut dyn Sink) {
        sink.sample(&CONNECTIONS, &[], self.connections.get() as f64);

        let rows = self.table.lock().rows();
        report_calls(&rows, sink);
        report_durations(&rows, sink);
    }
}

fn report_calls(rows: &[Row], sink: &mut dyn Sink) {
    // A method's long polls and its other calls are two rows, and one series.
    let mut totals = BTreeMap::<[&str; 3], u64>::new();
    for row in rows {
        for (code, calls) in CODE_NAMES.into_iter().zip(row.calls_by_code) {
            if calls > 0 {
                *totals.entry([row.operation.method, &row.namespace, code]).or_default() += calls;
            }
        }
    }
    for (labels, calls) in totals {
        sink.sample(&CALLS, &labels, calls as f64);
    }
}

fn report_durations(rows: &[Row], sink: &mut dyn Sink) {
    let mut histograms = BTreeMap::<(&str, Operation), Latency>::new();
    for row in rows {
        let namespace = if row.has_own_histogram { &*row.namespace } else { OTHER };
        histograms.entry((namespace, row.operation)).or_default().merge(&row.latency);
    }

    let bounds: Vec<String> = BOUNDS.iter().map(f64::to_string).chain(["+Inf".into()]).collect();
    for ((namespace, Operation { method, is_long_poll }), latency) in histograms {
        let long_poll = if is_long_poll { "true" } else { "false" };
        let mut calls = 0;
        for (bound, count) in bounds.iter().zip(latency.buckets) {
            calls += count;
            sink.sample(&DURATION_BUCKET, &[method, namespace, long_poll, bound], calls as f64);
        }
        sink.sample(&DURATION_SUM, &[method, namespace, long_poll], latency.sum_seconds);
        sink.sample(&DURATION_COUNT, &[method, namespace, long_poll], calls as f64);
    }
}
