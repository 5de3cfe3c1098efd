//! How one fleet or stream has fared lately.

use std::time::{Duration, Instant};

use crate::{Exchange, Vitals};

const PERIOD: Duration = Duration::from_secs(10);

/// The sum and the count of each of imbalance, wait and lag, and the faults.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally([(f64, f64); 3], u64);

impl Tally {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self(
            std::array::from_fn(|index| {
                (self.0[index].0 + other.0[index].0, self.0[index].1 + other.0[index].1)
            }),
            self.1 + other.1,
        )
    }

    pub(crate) fn vitals(self) -> Vitals {
        let [imbalance, wait_ms, lag_ms] = self.0.map(|(sum, count)| (count > 0.0).then(|| sum / count));
        Vitals { faults: self.1, imbalance, wait_ms, lag_ms }
    }

    fn of(exchange: &Exchange) -> Self {
        let millis = |duration: Duration| duration.as_secs_f64() * 1000.0;
        let values = match exchange {
            Exchange::Poller(question, _) => {
                let details = question.seen.details();
                let imbalance = (details.lowest_target > 0)
                    .then(|| f64::from(details.highest_target) / f64::from(details.lowest_target));
                [imbalance, details.backlog.map(|backlog| millis(backlog.age)), None]
            }
            Exchange::Throttle(question, _) => {
                let busy = question
                    .seen
                    .namespaces
                    .iter()
                    .filter(|namespace| namespace.arrivals > 0 || namespace.pending > 0);
                let mut lags: Vec<_> = busy.map(|namespace| namespace.lag).collect();
                lags.sort_unstable();
                [None, None, lags.get(lags.len().saturating_sub(1) / 2).copied().map(millis)]
            }
        };
        Self(values.map(|value| value.map_or((0.0, 0.0), |value| (value, 1.0))), 0)
    }
}

/// This period and the last.
#[derive(Default)]
pub(super) struct Window {
    since: Option<Instant>,
    current: Tally,
    previous: Tally,
}

impl Window {
    /// Returns the period that this sample ends, if it ends one.
    pub(super) fn add(&mut self, now: Instant, exchange: &Exchange) -> Option<Tally> {
        let has_ended = now >= *self.since.get_or_insert(now) + PERIOD;
        if has_ended {
            *self = Self { since: Some(now), current: Tally::default(), previous: self.current };
        }
        self.current = self.current.plus(Tally::of(exchange));
        has_ended.then_some(self.previous)
    }

    pub(super) fn add_fault(&mut self) {
        self.current.1 += 1;
    }

    pub(super) fn total(&self) -> Tally {
        self.previous.plus(self.current)
    }
}
