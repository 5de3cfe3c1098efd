//! How one subject has fared lately.

use std::time::{Duration, Instant};

use crate::Vitals;

const PERIOD: Duration = Duration::from_secs(10);

/// A figure that a canary's guard can watch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Figure {
    Imbalance,
    Wait,
    Lag,
    /// This is counted by tenant, and so is in no subject's vitals.
    Refusals,
}

impl Figure {
    pub(crate) const ALL: [Self; 4] = [Self::Imbalance, Self::Wait, Self::Lag, Self::Refusals];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Imbalance => "imbalance",
            Self::Wait => "wait in ms",
            Self::Lag => "lag in ms",
            Self::Refusals => "share of refusals",
        }
    }

    pub(crate) fn value_in(self, vitals: &Vitals) -> Option<f64> {
        match self {
            Self::Imbalance => vitals.imbalance,
            Self::Wait => vitals.wait_ms,
            Self::Lag => vitals.lag_ms,
            Self::Refusals => None,
        }
    }
}

/// The figures that one question shows.
#[derive(Default)]
pub(crate) struct VitalsSample {
    pub(crate) imbalance: Option<f64>,
    pub(crate) wait: Option<Duration>,
    pub(crate) lag: Option<Duration>,
}

/// The samples of this period and of the last.
#[derive(Default)]
pub(super) struct Window {
    period_start: Option<Instant>,
    current: Tally,
    previous: Tally,
}

impl Window {
    /// Adds a sample, and returns the period that it ends, if it ends one.
    pub(super) fn add(&mut self, now: Instant, sample: VitalsSample) -> Option<Tally> {
        let period_start = *self.period_start.get_or_insert(now);
        let has_ended = now >= period_start + PERIOD;
        if has_ended {
            *self = Self { period_start: Some(now), current: Tally::default(), previous: self.current };
        }

        self.current = self.current.plus(Tally::of(sample));
        has_ended.then_some(self.previous)
    }

    /// Adds a wait that no question showed. The next sample ends the period.
    pub(super) fn add_wait(&mut self, wait: Duration) {
        self.current =
            self.current.plus(Tally::of(VitalsSample { wait: Some(wait), ..VitalsSample::default() }));
    }

    pub(super) fn add_fault(&mut self) {
        self.current.faults += 1;
    }

    pub(super) fn total(&self) -> Tally {
        self.previous.plus(self.current)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    imbalance: Mean,
    wait_ms: Mean,
    lag_ms: Mean,
    faults: u64,
}

impl Tally {
    fn of(sample: VitalsSample) -> Self {
        let millis = |duration: Duration| duration.as_secs_f64() * 1000.0;
        Self {
            imbalance: Mean::of(sample.imbalance),
            wait_ms: Mean::of(sample.wait.map(millis)),
            lag_ms: Mean::of(sample.lag.map(millis)),
            faults: 0,
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            imbalance: self.imbalance.plus(other.imbalance),
            wait_ms: self.wait_ms.plus(other.wait_ms),
            lag_ms: self.lag_ms.plus(other.lag_ms),
            faults: self.faults + other.faults,
        }
    }

    pub(super) fn vitals(self) -> Vitals {
        Vitals {
            faults: self.faults,
            imbalance: self.imbalance.value(),
            wait_ms: self.wait_ms.value(),
            lag_ms: self.lag_ms.value(),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    count: u64,
}

impl Mean {
    fn of(value: Option<f64>) -> Self {
        value.map_or(Self::default(), |sum| Self { sum, count: 1 })
    }

    fn plus(self, other: Self) -> Self {
        Self { sum: self.sum + other.sum, count: self.count + other.count }
    }

    fn value(self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
}
