//! When tasks arrive.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use serde::Deserialize;

use super::values::{Amount, Check, Span, require};

const SHORTEST_PERIOD: Span = Span::millis(100);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Load {
    /// Tasks a second.
    pub(super) rate: Amount,
    /// Whether the tasks come at even intervals, and not at random ones.
    steady: bool,
    /// Tasks that come at once, at the start of each period.
    tasks: u32,
    /// When the first period starts.
    pub(crate) from: Span,
    /// How long tasks keep coming in each period.
    lasts: Option<Span>,
    /// The time from the start of one period to the start of the next.
    every: Option<Span>,
}

/// Some tasks that come at one time, counted from the start of the run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Arrival {
    pub(crate) at: Duration,
    pub(crate) count: u32,
}

impl Check for Load {
    fn check(&self) -> Result<(), String> {
        require(self.rate.0 > 0.0 || self.tasks > 0, "a load needs a `rate`, or `tasks` that come at once")?;
        require(
            self.every.is_none_or(|every| every >= SHORTEST_PERIOD && Some(every) >= self.lasts),
            "`every` must be at least 100ms, and at least `lasts`",
        )
    }
}

impl Load {
    pub(super) fn at_rate(rate: Amount) -> Self {
        Self { rate, ..Self::default() }
    }

    /// Returns the periods in which tasks come, up to `end`.
    fn periods(&self, end: Duration) -> impl Iterator<Item = Range<Duration>> + use<> {
        let every = self.every;
        let lasts = self.lasts.or(self.every);
        let starts = std::iter::successors(Some(self.from.0), move |start| Some(*start + every?.0));
        starts.take_while(move |start| *start < end).map(move |start| {
            let stop = lasts.map_or(end, |lasts| end.min(start + lasts.0));
            start..stop
        })
    }

    /// Estimates how many tasks come before `end`. A period counts as at least one, as it is that much work.
    pub(super) fn tasks_within(&self, end: Duration) -> f64 {
        let span = end.saturating_sub(self.from.0);
        if span.is_zero() {
            return 0.0;
        }

        let every = self.every.map_or(span, |every| every.0);
        let periods = span.div_duration_f64(every).ceil();
        let whole_period = self.lasts.map_or(every, |lasts| lasts.0).as_secs_f64();
        let last_period = whole_period.min(span.as_secs_f64() - (periods - 1.0) * every.as_secs_f64());
        let active_seconds = (periods - 1.0) * whole_period + last_period;

        let tasks = periods * f64::from(self.tasks) + self.rate.0 * active_seconds;
        tasks.max(periods)
    }

    /// Returns the arrivals before `end`, in order.
    pub(crate) fn arrivals(&self, end: Duration, mut rng: Rng) -> impl Iterator<Item = Arrival> + use<> {
        let Self { rate, steady, tasks, .. } = *self;
        self.periods(end).flat_map(move |period| {
            let mut rng = rng.fork();
            let first = Arrival { at: period.start, count: tasks };
            let next = move |previous: &Arrival| {
                let intervals = if steady { 1.0 } else { -(1.0 - rng.f64()).ln() };
                let gap = Duration::try_from_secs_f64(intervals / rate.0).ok()?;
                let at = previous.at.checked_add(gap)?;
                (at < period.end).then_some(Arrival { at, count: 1 })
            };
            std::iter::successors(Some(first), next).filter(|arrival| arrival.count > 0)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_of_tasks_is_that_of_the_periods() {
        for timing in [
            "",
            "from = '3s'",
            "from = '1m'",
            "lasts = '2s'",
            "every = '3s'",
            "from = '1s'\nevery = '4s'\nlasts = '2s'",
        ] {
            let load: Load = toml::from_str(&format!("rate = 10\ntasks = 7\n{timing}")).unwrap();
            let end = Duration::from_secs(10);
            let walked: f64 =
                load.periods(end).map(|period| 7.0 + 10.0 * (period.end - period.start).as_secs_f64()).sum();
            assert_eq!(load.tasks_within(end), walked, "{timing}");
        }
    }
}
