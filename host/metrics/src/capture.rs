//! A sink that sums up each series in bounded memory.

use std::collections::BTreeMap;

use crate::{Metric, Report, Sink};

const BUCKETS_PER_DOUBLING: f64 = 4.0;
/// The first bucket ends at 2 to this power: about a microsecond, in seconds.
const LOWEST_POWER: f64 = -20.0;
const BUCKETS: usize = 256;

/// A [`Sink`] for tests and embedders that keeps an [`Aggregate`] of each series, and no sample. Its
/// memory depends on the number of series, which is capped.
///
/// ```
/// use evenkeel_metrics::{Capture, Metric, Sink};
///
/// static WAIT: Metric = Metric::gauge("wait_seconds", "How long a task waited.", &["queue"]);
/// let mut capture = Capture::new(100);
/// (1..=1000).for_each(|wait| capture.sample(&WAIT, &["orders"], wait.into()));
/// let wait = capture.get("wait_seconds", &["orders"]).unwrap();
/// assert_eq!((wait.count, wait.min, wait.max), (1000, 1.0, 1000.0));
/// ```
#[derive(Debug)]
pub struct Capture {
    series: BTreeMap<SeriesKey, Aggregate>,
    max_series: usize,
    dropped: u64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct SeriesKey {
    name: &'static str,
    labels: Vec<String>,
}

/// What a [`Capture`] keeps of one series.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Aggregate {
    /// The number of samples.
    pub count: u64,
    /// The sum of the samples.
    pub sum: f64,
    /// The least sample.
    pub min: f64,
    /// The greatest sample.
    pub max: f64,
    /// The newest sample.
    pub last: f64,
    buckets: Box<[u64; BUCKETS]>,
}

impl Capture {
    /// Keeps the first `max_series` series that it sees, at about 2 KiB each.
    pub fn new(max_series: usize) -> Self {
        Self { series: BTreeMap::new(), max_series, dropped: 0 }
    }

    /// Takes one sample of each of the source's series.
    pub fn scrape(&mut self, source: &dyn Report) {
        source.report(self);
    }

    /// The series with exactly these label values.
    pub fn get(&self, name: &str, labels: &[&str]) -> Option<&Aggregate> {
        let (_, aggregate) = self.series.iter().find(|(key, _)| key.name == name && key.labels == labels)?;
        Some(aggregate)
    }

    /// Each series' name, label values and aggregate, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &[String], &Aggregate)> {
        self.series.iter().map(|(key, aggregate)| (key.name, &key.labels[..], aggregate))
    }

    /// How many samples were dropped, for not being a number or for belonging to a series past the cap.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }
}

impl Sink for Capture {
    fn sample(&mut self, metric: &'static Metric, labels: &[&str], value: f64) {
        let key =
            SeriesKey { name: metric.name, labels: labels.iter().map(|&label| label.to_owned()).collect() };
        if value.is_nan() || (self.series.len() >= self.max_series && !self.series.contains_key(&key)) {
            self.dropped += 1;
            return;
        }

        self.series.entry(key).or_insert_with(Aggregate::empty).record(value);
    }
}

impl Aggregate {
    fn empty() -> Self {
        Self {
            count: 0,
            sum: 0.0,
            min: f64::INFINITY,
            max: f64::NEG_INFINITY,
            last: 0.0,
            buckets: Box::new([0; BUCKETS]),
        }
    }

    fn record(&mut self, value: f64) {
        self.count += 1;
        self.sum += value;
        self.min = self.min.min(value);
        self.max = self.max.max(value);
        self.last = value;

        // The cast takes zero and negative values to the first bucket.
        let bucket = ((value.log2() - LOWEST_POWER) * BUCKETS_PER_DOUBLING).ceil() as usize;
        self.buckets[bucket.min(BUCKETS - 1)] += 1;
    }

    /// Each bucket that has samples, as its upper bound and its count. A bound is 19 % above the one before.
    pub fn histogram(&self) -> impl Iterator<Item = (f64, u64)> {
        let bound = |bucket| match bucket {
            last if last == BUCKETS - 1 => f64::INFINITY,
            _ => (bucket as f64 / BUCKETS_PER_DOUBLING + LOWEST_POWER).exp2(),
        };
        let counts = self.buckets.iter().enumerate().filter(|(_, count)| **count > 0);
        counts.map(move |(bucket, &count)| (bound(bucket), count))
    }

    /// A value that this share of the samples, from 0 to 1, did not exceed. It errs upwards, by a bucket at most.
    pub fn quantile(&self, share: f64) -> f64 {
        let wanted = share * self.count as f64;
        let mut seen = 0;
        for (bound, count) in self.histogram() {
            seen += count;
            if seen as f64 >= wanted {
                return bound.min(self.max);
            }
        }
        self.max
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static DEPTH: Metric = Metric::gauge("depth", "", &["queue"]);

    #[test]
    fn aggregates_are_exact_and_quantiles_are_within_a_bucket() {
        let mut capture = Capture::new(1);
        let odd = [-1.0, 0.0, 1e30];
        (1..=997).map(f64::from).chain(odd).for_each(|value| capture.sample(&DEPTH, &["a"], value));
        let depth = capture.get("depth", &["a"]).unwrap();
        assert_eq!((depth.count, depth.min, depth.max, depth.last), (1000, -1.0, 1e30, 1e30));
        assert!((498.0..498.0 * 1.19).contains(&depth.quantile(0.5)));
        assert_eq!((depth.quantile(1.0), depth.histogram().map(|bucket| bucket.1).sum()), (1e30, 1000));
    }

    #[test]
    fn series_past_the_cap_are_counted_and_not_kept() {
        let mut capture = Capture::new(2);
        ["a", "b", "c", "a", "d"].iter().for_each(|queue| capture.sample(&DEPTH, &[queue], 2.0));
        capture.sample(&DEPTH, &["a"], f64::NAN);
        assert_eq!(capture.iter().map(|series| series.2.sum).collect::<Vec<_>>(), [4.0, 2.0]);
        assert_eq!(capture.dropped(), 3);
    }
}
