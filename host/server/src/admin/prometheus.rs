//! Metrics in Prometheus's text format.

use std::collections::BTreeMap;

use evenkeel_metrics::{Metric, Report};
use prometheus::TextEncoder;
use prometheus::proto::{self, Counter, Gauge, LabelPair, MetricFamily, MetricType};

pub(super) fn encode(source: &dyn Report) -> prometheus::Result<String> {
    let mut families = BTreeMap::<_, MetricFamily>::new();
    source.report(&mut |metric: &'static Metric, labels: &[&str], value| {
        let family = families.entry(metric.name).or_insert_with(|| empty_family(metric));
        family.mut_metric().push(sample(metric, labels, value));
    });

    let families: Vec<_> = families.into_values().collect();
    TextEncoder::new().encode_to_string(&families)
}

fn empty_family(metric: &Metric) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(metric.name.into());
    family.set_help(metric.help.into());
    family.set_field_type(if metric.is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
    family
}

fn sample(metric: &Metric, labels: &[&str], value: f64) -> proto::Metric {
    let pairs = metric.labels.iter().zip(labels).map(|(name, value)| label_pair(name, value));
    let mut sample = proto::Metric::from_label(pairs.collect());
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

fn label_pair(name: &str, value: &str) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value.into());
    pair
}
