//! Finds the worker that fails where the others succeed, and tries it again until it is well.

use std::time::Duration;

use evenkeel_policy::dispatch::Observation;
use serde::{Deserialize, Serialize};

/// The weight of an outcome halves in this time.
const HALF_LIFE: Duration = Duration::from_secs(20);
/// A worker is benched once its failures in a row would be less likely than this at the others' rate.
const CHANCE_TO_BENCH: f32 = 0.01;
const LEAST_FAILURES_TO_BENCH: u32 = 3;
/// The time on the bench doubles with each trial that fails.
const FIRST_BENCH: Duration = Duration::from_secs(4);
const LONGEST_BENCH: Duration = Duration::from_secs(10);
/// A worker's rank is multiplied by 1 plus this for each failure beyond those that the others' rate explains.
const PENALTY_PER_FAILURE: f32 = 1.0;

/// Recent outcomes. A fleet's and its workers' fade alike, so the difference is that of the other workers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    successes: f32,
    failures: f32,
    at: Duration,
}

/// One worker's outcomes.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    tally: Tally,
    bench: Option<Bench>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Bench {
    length: Duration,
    until: Duration,
}

pub(crate) enum Standing {
    Working {
        /// What its rank is multiplied by.
        penalty: f32,
    },
    /// It gets no task.
    Benched,
    /// It gets one task.
    OnTrial,
}

impl Record {
    pub(crate) fn add(&mut self, seen: &Observation, is_failure: bool, fleet: &mut Tally) {
        let now = seen.now;
        if !is_failure && self.bench.take().is_some() {
            // The worker is well again, and its failures say nothing of the others.
            *fleet = fleet.at(now);
            fleet.failures = (fleet.failures - self.tally.at(now).failures).max(0.0);
            self.tally.failures = 0.0;
        }
        self.tally.add(now, is_failure);
        fleet.add(now, is_failure);

        // The tasks that a worker had before it was benched do not lengthen its time there.
        if is_failure && let Some(bench) = self.bench.filter(|bench| now >= bench.until) {
            let length = (bench.length * 2).min(LONGEST_BENCH);
            self.bench = Some(Bench { length, until: now + length });
        }
    }

    pub(crate) fn standing(&mut self, seen: &Observation, fleet: &Tally) -> Standing {
        let own = self.tally.at(seen.now);
        let fleet = fleet.at(seen.now);
        let other_successes = (fleet.successes - own.successes).max(0.0);
        let other_failures = (fleet.failures - own.failures).max(0.0);
        // The constants are a prior, so that a few outcomes do not give a rate of 0 or 1.
        let usual_rate = (other_failures + 0.5) / (other_successes + other_failures + 1.0);

        let in_a_row = seen.worker.recent_failures;
        let do_others_succeed = other_successes >= 0.5 && usual_rate < 0.75;
        let is_unlikely =
            in_a_row >= LEAST_FAILURES_TO_BENCH && usual_rate.powf(in_a_row as f32) < CHANCE_TO_BENCH;
        if !do_others_succeed || !is_unlikely || seen.fleet.size == 1 {
            self.bench = None;
            return Standing::Working { penalty: own.penalty(usual_rate, in_a_row) };
        }

        let bench = self.bench.get_or_insert(Bench { length: FIRST_BENCH, until: seen.now + FIRST_BENCH });
        if seen.now < bench.until { Standing::Benched } else { Standing::OnTrial }
    }
}

impl Tally {
    fn at(self, now: Duration) -> Self {
        if self.successes + self.failures == 0.0 {
            return Self { at: now, ..self };
        }
        let weight = (-now.saturating_sub(self.at).div_duration_f32(HALF_LIFE)).exp2();
        Self { successes: self.successes * weight, failures: self.failures * weight, at: now }
    }

    fn add(&mut self, now: Duration, is_failure: bool) {
        *self = self.at(now);
        if is_failure {
            self.failures += 1.0;
        } else {
            self.successes += 1.0;
        }
    }

    /// A worker that fails at once looks idle, so its failures count as load while they are more than chance gives.
    fn penalty(self, usual_rate: f32, in_a_row: u32) -> f32 {
        let expected = usual_rate * (self.successes + self.failures);
        let excess = self.failures - expected - 2.0 * expected.sqrt();
        let is_telling = excess > 0.0 && (in_a_row > 0 || excess > 0.1 * self.successes);
        if is_telling { 1.0 + PENALTY_PER_FAILURE * excess } else { 1.0 }
    }
}
