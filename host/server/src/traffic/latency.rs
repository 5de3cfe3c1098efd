//! A histogram of the durations of calls.

use std::time::Duration;

/// The upper bound of each bucket but the last, in seconds.
pub(super) const BOUNDS: [f64; 13] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];
pub(super) const BUCKETS: usize = BOUNDS.len() + 1;

#[derive(Clone, Default)]
pub(super) struct Latency {
    /// Each call is in one bucket only.
    pub(super) buckets: [u64; BUCKETS],
    pub(super) sum_seconds: f64,
}

impl Latency {
    pub(super) fn record(&mut self, duration: Duration) {
        let seconds = duration.as_secs_f64();
        self.buckets[BOUNDS.partition_point(|&bound| bound < seconds)] += 1;
        self.sum_seconds += seconds;
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (own, count) in self.buckets.iter_mut().zip(other.buckets) {
            *own += count;
        }
        self.sum_seconds += other.sum_seconds;
    }

    pub(super) fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// Estimates the seconds that this share of the calls did not exceed, as Prometheus would from the buckets.
    pub(super) fn quantile(&self, share: f64) -> f64 {
        let mut rank = share * self.count() as f64;
        let mut lower = 0.0;
        for (upper, count) in BOUNDS.into_iter().zip(self.buckets) {
            let count = count as f64;
            if count > 0.0 && rank <= count {
                return lower + (upper - lower) * rank / count;
            }
            rank -= count;
            lower = upper;
        }
        lower
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_bucket_and_quantiles_are_interpolated() {
        let mut latency = Latency::default();
        for millis in [1000, 2000, 2500, 70_000] {
            latency.record(Duration::from_millis(millis));
        }
        assert_eq!(latency.buckets, [0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 0, 1]);
        assert_eq!([latency.quantile(0.5), latency.quantile(0.99), latency.sum_seconds], [1.75, 60.0, 75.5]);
    }
}
