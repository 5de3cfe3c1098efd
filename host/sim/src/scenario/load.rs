//! When tasks arrive.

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
    /// Whether they come at even intervals, and not at random ones.
    steady: bool,
    /// Tasks that come at once, at the start of each period.
    tasks: u32,
    pub(crate) from: Span,
    lasts: Option<Span>,
    every: Option<Span>,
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

    /// The start and the end of each period.
    fn periods(&self, end: Duration) -> impl Iterator<Item = (Duration, Duration)> + use<> {
        let (every, lasts) = (self.every, self.lasts.or(self.every));
        let starts = std::iter::successors(Some(self.from.0), move |start| Some(*start + every?.0));
        starts
            .take_while(move |start| *start < end)
            .map(move |start| (start, lasts.map_or(end, |lasts| end.min(start + lasts.0))))
    }

    /// A period counts as at least one task, as it is that much work.
    pub(super) fn tasks_within(&self, end: Duration) -> f64 {
        let Some(span) = end.checked_sub(self.from.0).filter(|span| !span.is_zero()) else { return 0.0 };
        let every = self.every.map_or(span, |every| every.0);
        let (periods, lasts) =
            (span.div_duration_f64(every).ceil(), self.lasts.map_or(every, |lasts| lasts.0).as_secs_f64());
        let last = lasts.min(span.as_secs_f64() - (periods - 1.0) * every.as_secs_f64());
        (periods * f64::from(self.tasks) + self.rate.0 * ((periods - 1.0) * lasts + last)).max(periods)
    }

    /// Each arrival's time and its number of tasks, in order.
    pub(crate) fn arrivals(
        &self,
        end: Duration,
        mut rng: Rng,
    ) -> impl Iterator<Item = (Duration, u32)> + use<> {
        let Self { rate, steady, tasks, .. } = *self;
        self.periods(end).flat_map(move |(start, stop)| {
            let mut rng = rng.fork();
            let next = move |at: &Duration| {
                let intervals = if steady { 1.0 } else { -(1.0 - rng.f64()).ln() };
                at.checked_add(Duration::try_from_secs_f64(intervals / rate.0).ok()?).filter(|at| *at < stop)
            };
            std::iter::successors(Some(start), next)
                .zip([tasks].into_iter().chain(std::iter::repeat(1)))
                .filter(|(_, count)| *count > 0)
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
            let (load, end) = (
                toml::from_str::<Load>(&format!("rate = 10\ntasks = 7\n{timing}")).unwrap(),
                Duration::from_secs(10),
            );
            let walked: f64 =
                load.periods(end).map(|(start, stop)| 7.0 + 10.0 * (stop - start).as_secs_f64()).sum();
            assert_eq!(load.tasks_within(end), walked, "{timing}");
        }
    }
}
