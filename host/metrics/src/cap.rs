//! The cap on how many series one metric may have.

use std::collections::BTreeMap;

use crate::{Metric, Sink};

/// The most series that a host exports for one metric.
pub const MAX_SERIES_PER_METRIC: usize = 10_000;

static LEFT_OUT: Metric =
    Metric::gauge("evenkeel_series_left_out", "Series past the cap of their metric.", &["metric"]);

/// Passes on up to [`MAX_SERIES_PER_METRIC`] series of each metric that `report` writes, and says how many
/// it left out.
pub fn capped(sink: &mut dyn Sink, report: impl FnOnce(&mut dyn Sink)) {
    let mut counts = BTreeMap::<_, usize>::new();
    report(&mut |metric: &'static Metric, labels: &[&str], value| {
        let count = counts.entry(metric.name).or_default();
        *count += 1;
        if *count <= MAX_SERIES_PER_METRIC {
            sink.sample(metric, labels, value);
        }
    });

    for (name, count) in counts {
        if count > MAX_SERIES_PER_METRIC {
            sink.sample(&LEFT_OUT, &[name], (count - MAX_SERIES_PER_METRIC) as f64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_metric_at_its_cap_crowds_out_no_other() {
        static MANY: Metric = Metric::gauge("many", "", &[]);
        static ONE: Metric = Metric::gauge("one", "", &[]);
        let mut sums = BTreeMap::<_, f64>::new();
        capped(
            &mut |metric: &Metric, _: &[&str], value| *sums.entry(metric.name).or_default() += value,
            |sink| {
                (0..MAX_SERIES_PER_METRIC + 5).for_each(|_| sink.sample(&MANY, &[], 1.0));
                sink.sample(&ONE, &[], 1.0);
            },
        );
        assert_eq!(sums, [(LEFT_OUT.name, 5.0), ("many", 10_000.0), ("one", 1.0)].into());
    }
}
