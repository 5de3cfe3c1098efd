//! How Evenkeel's parts report their metrics.
//!
//! Nothing is recorded globally or ahead of time. When asked, each part writes its present figures to a
//! [`Sink`]. A series therefore exists exactly as long as the worker, queue or lane that it describes.

mod cap;
mod capture;

pub use cap::{MAX_SERIES_PER_METRIC, capped};
pub use capture::{Aggregate, Capture};

/// Several parts report this metric, each under its own kinds.
#[doc(hidden)]
pub static BACKGROUND_TASKS: Metric =
    Metric::gauge("evenkeel_background_tasks", "Long-lived tasks that are alive.", &["kind"]);

/// Several parts report this metric, each under the name of its own store.
#[doc(hidden)]
pub static DAMAGED_ROWS: Metric = Metric::counter(
    "evenkeel_damaged_rows_total",
    "Stored rows that did not decode, and were set aside.",
    &["store"],
);

/// Receives samples, to pass them to any metrics system.
pub trait Sink {
    /// Takes one sample. `labels` has a value for each of `metric.labels`. They are users' text: escape them.
    fn sample(&mut self, metric: &'static Metric, labels: &[&str], value: f64);
}

impl<F: FnMut(&'static Metric, &[&str], f64)> Sink for F {
    fn sample(&mut self, metric: &'static Metric, labels: &[&str], value: f64) {
        self(metric, labels, value);
    }
}

/// Something that has metrics.
pub trait Report {
    /// Writes every series' present value.
    fn report(&self, sink: &mut dyn Sink);

    /// The sum of the series of the metric `name` that have all these label values, if there are any.
    fn metric(&self, name: &str, having: &[&str]) -> Option<f64> {
        let mut sum = None;
        self.report(&mut |metric: &Metric, labels: &[&str], value| {
            if metric.name == name && having.iter().all(|wanted| labels.contains(wanted)) {
                *sum.get_or_insert(0.0) += value;
            }
        });
        sum
    }
}

/// A family of series.
#[derive(Debug)]
#[non_exhaustive]
pub struct Metric {
    /// The name, in Prometheus style.
    pub name: &'static str,
    /// One sentence that says what it measures.
    pub help: &'static str,
    /// The names of its labels.
    pub labels: &'static [&'static str],
    /// Whether it is a counter, which only rises. Anything else is a gauge.
    pub is_counter: bool,
}

impl Metric {
    /// Describes a value that only rises.
    pub const fn counter(name: &'static str, help: &'static str, labels: &'static [&'static str]) -> Self {
        Self { name, help, labels, is_counter: true }
    }

    /// Describes a value that rises and falls.
    pub const fn gauge(name: &'static str, help: &'static str, labels: &'static [&'static str]) -> Self {
        Self { name, help, labels, is_counter: false }
    }
}
