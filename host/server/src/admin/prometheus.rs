//! Metrics in Prometheus's text format.

use std::collections::BTreeMap;

use evenkeel_metrics::{Metric, Report, Sink};
use prometheus::TextEncoder;
use prometheus::proto::{self, Bucket, Counter, Gauge, Histogram, LabelPair, MetricFamily, MetricType};

pub(super) fn encode(source: &dyn Report) -> prometheus::Result<String> {
    let mut scrape = Scrape::default();
    source.report(&mut scrape);
    TextEncoder::new().encode_to_string(&scrape.into_families())
}

/// Gathers samples by metric. The counters `NAME_bucket`, `NAME_sum` and `NAME_count`, in that order, become the
/// histogram `NAME`.
#[derive(Default)]
struct Scrape {
    families: BTreeMap<&'static str, MetricFamily>,
    histograms: BTreeMap<&'static str, Histograms>,
}

/// The series of one histogram, by the values of their labels.
struct Histograms {
    bucket_metric: &'static Metric,
    series: BTreeMap<Vec<String>, HistogramSeries>,
}

#[derive(Default)]
struct HistogramSeries {
    buckets: Vec<Bucket>,
    histogram: Histogram,
}

impl Sink for Scrape {
    fn sample(&mut self, metric: &'static Metric, labels: &[&str], value: f64) {
        if let Some(name) = metric.name.strip_suffix("_bucket")
            && metric.labels.last() == Some(&"le")
            && let Some((bound, labels)) = labels.split_last()
        {
            let empty = Histograms { bucket_metric: metric, series: BTreeMap::new() };
            self.histograms.entry(name).or_insert(empty).series_of(labels).add_bucket(bound, value);
        } else if let Some(histograms) = self.histograms_of(metric, "_sum") {
            histograms.series_of(labels).histogram.set_sample_sum(value);
        } else if let Some(histograms) = self.histograms_of(metric, "_count") {
            histograms.series_of(labels).histogram.set_sample_count(value as u64);
        } else {
            let kind = if metric.is_counter { MetricType::COUNTER } else { MetricType::GAUGE };
            let family = self
                .families
                .entry(metric.name)
                .or_insert_with(|| empty_family(metric.name, metric.help, kind));
            family.mut_metric().push(sample(metric, labels, value));
        }
    }
}

impl Scrape {
    fn histograms_of(&mut self, metric: &Metric, suffix: &str) -> Option<&mut Histograms> {
        self.histograms.get_mut(metric.name.strip_suffix(suffix)?)
    }

    fn into_families(mut self) -> Vec<MetricFamily> {
        for (name, histograms) in self.histograms {
            self.families.insert(name, histograms.into_family(name));
        }
        self.families.into_values().collect()
    }
}

impl Histograms {
    fn series_of(&mut self, labels: &[&str]) -> &mut HistogramSeries {
        self.series.entry(labels.iter().map(|&label| label.to_owned()).collect()).or_default()
    }

    fn into_family(self, name: &str) -> MetricFamily {
        let mut family = empty_family(name, self.bucket_metric.help, MetricType::HISTOGRAM);
        for (labels, HistogramSeries { buckets, mut histogram }) in self.series {
            histogram.set_bucket(buckets);
            let mut sample = labelled(self.bucket_metric, &labels);
            sample.set_histogram(histogram);
            family.mut_metric().push(sample);
        }
        family
    }
}

impl HistogramSeries {
    fn add_bucket(&mut self, bound: &str, count: f64) {
        // The encoder writes the bucket `+Inf` itself, from the count.
        if let Ok(bound) = bound.parse::<f64>()
            && bound.is_finite()
        {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(count as u64);
            self.buckets.push(bucket);
        }
    }
}

fn empty_family(name: &str, help: &str, kind: MetricType) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(name.into());
    family.set_help(help.into());
    family.set_field_type(kind);
    family
}

fn sample(metric: &Metric, labels: &[&str], value: f64) -> proto::Metric {
    let mut sample = labelled(metric, labels);
    if metric.is_counter {
        let mut counter = Counter::default();
        counter.set_value(value);
        sample.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        sample.set_gauge(gauge);
    }
    sample
}

fn labelled(metric: &Metric, labels: &[impl AsRef<str>]) -> proto::Metric {
    let pairs = metric.labels.iter().zip(labels).map(|(name, value)| label_pair(name, value.as_ref()));
    proto::Metric::from_label(pairs.collect())
}

fn label_pair(name: &str, value: &str) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value.into());
    pair
}
