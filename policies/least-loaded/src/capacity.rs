//! Learns how fast a worker is, and how many tasks it can run before they slow each other down.
//!
//! On a worker with `k` cores, a task that runs beside `c - 1` others takes `max(1, c / k)` times as long as it would
//! alone. Each guess at `k` gathers evidence: the logarithm of how much likelier the task times are by that guess than
//! if tasks only wait. Times are logarithms too, as a few tasks are often far longer than the rest.
//!
//! A task's mean concurrency tells the guesses apart best, but it can fake a slowdown: a long task outlasts the lull in
//! which it was handed out. So whether tasks slow each other at all is judged by the concurrency at their start.

use std::array;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The guesses at a worker's cores. The last stands for work that only waits.
const CORES: ByGuess = [1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 16.0, 32.0, 64.0, f32::INFINITY];
const GUESSES: usize = 11;
const WAITING: usize = GUESSES - 1;
type ByGuess = [f32; GUESSES];

/// This much of a difference in concurrency at a task's start is expected to last.
const LASTING_SHARE: f32 = 0.55;
/// The means and the noise follow this many tasks.
const TASKS_IN_MEAN: f32 = 48.0;
/// Task times are taken to vary by at least about 10 %, so that a small difference proves nothing.
const LEAST_NOISE: f32 = 0.01;
/// No one task gives more evidence than this.
const MAX_EVIDENCE_OF_TASK: f32 = 0.75;
/// Evidence is capped at this, so that a long past cannot outweigh a change.
const MAX_EVIDENCE: f32 = 12.0;
/// A worker's cores are judged by its own tasks, and by at most this much of its fleet's evidence.
const MAX_EVIDENCE_OF_FLEET: f32 = 3.0;
/// With this much evidence that tasks slow each other, a worker is limited to its cores. With less, the limit doubles
/// for each unit that is missing, and with less than [`LEAST_EVIDENCE`] there is none.
const SURE: f32 = 2.5;
const LEAST_EVIDENCE: f32 = 2.25;
/// A run of tasks that are this many deviations off, all in one direction, shows that the work itself has changed.
const DEVIATIONS_OF_CHANGE: f32 = 2.5;
const TASKS_OF_CHANGE: i8 = 3;
/// The noise is not known well enough to call a task an outlier before this many.
const TASKS_TO_KNOW_NOISE: f32 = 8.0;
/// A worker's speed counts if it differs from its fleet's by this many standard errors, and by this factor.
const STANDARD_ERRORS: f32 = 1.5;
const LEAST_DIFFERENCE: f32 = 1.4;
/// An idle worker's difference from its fleet halves in this time for each task that it rests on, up to a limit. So one
/// that is avoided gets another chance, and soon if a few long tasks were all that spoke against it.
const HALF_LIFE_PER_TASK: Duration = Duration::from_secs(2);
const MAX_HALF_LIFE: Duration = Duration::from_secs(60);

/// One completed task.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) log_time: f32,
    pub(crate) concurrency: f32,
    pub(crate) concurrency_at_start: u32,
}

/// How well each guess fits the recent tasks of a worker or a fleet.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Fit {
    /// How many tasks the means rest on.
    tasks: f32,
    /// By each guess, the mean logarithm of the time that a task would take alone.
    time_alone: ByGuess,
    /// How much less evidence each guess has than the best.
    doubt: ByGuess,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct FleetFit {
    fit: Fit,
    /// The variance of task times that the best guess leaves unexplained.
    noise: f32,
    /// The evidence that tasks slow each other. It is negative if they only wait.
    contention: f32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct WorkerFit {
    fit: Fit,
    /// By each guess, the mean slowdown at a task's start.
    slowdown_at_start: ByGuess,
    /// The tasks in a row that were far longer than expected, or if it is negative, far shorter.
    outliers: i8,
}

impl FleetFit {
    fn variance(&self) -> f32 {
        self.noise + LEAST_NOISE
    }
}

impl WorkerFit {
    /// Adds a task to a worker's fit, and to that of its fleet.
    pub(crate) fn add(&mut self, sample: Sample, fleet: &mut FleetFit) {
        let time_alone = slowdowns(sample.concurrency).map(|slowdown| sample.log_time - slowdown);
        let slowdown_at_start = slowdowns(sample.concurrency_at_start as f32);

        // The first task only gives the means that later ones are compared with.
        if self.fit.tasks > 0.0 {
            let errors = array::from_fn(|guess| time_alone[guess] - self.fit.time_alone[guess]);
            self.weigh(errors, slowdown_at_start, fleet);
        }

        self.fit.add_time(time_alone);
        fleet.fit.add_time(time_alone);
        follow(&mut self.slowdown_at_start, slowdown_at_start, self.fit.tasks);
    }

    /// The limit that the evidence calls for.
    pub(crate) fn limit(&self, fleet: &FleetFit) -> Option<f32> {
        let guess = self.best_guess(fleet);
        let slack = (SURE - fleet.contention).max(0.0).exp2();
        (fleet.contention >= LEAST_EVIDENCE && guess != WAITING).then(|| CORES[guess] * slack)
    }

    /// How many times as long the worker takes as its fleet does. It is exactly 1 unless the difference is clear.
    pub(crate) fn slowness(&self, fleet: &FleetFit, idle_for: Duration) -> f32 {
        let guess = if fleet.contention > 0.0 { least(&fleet.fit.doubt) } else { WAITING };
        let difference = self.fit.time_alone[guess] - fleet.fit.time_alone[guess];
        let half_life = HALF_LIFE_PER_TASK.mul_f32(self.fit.tasks.max(1.0)).min(MAX_HALF_LIFE);
        let difference = difference * (-idle_for.div_duration_f32(half_life)).exp2();

        let standard_error = (fleet.variance() / self.fit.tasks).sqrt();
        let is_clear = difference.abs() > LEAST_DIFFERENCE.ln().max(STANDARD_ERRORS * standard_error);
        if is_clear { difference.exp() } else { 1.0 }
    }

    /// Turns the errors with which each guess predicted a task into evidence.
    fn weigh(&mut self, errors: ByGuess, slowdown_at_start: ByGuess, fleet: &mut FleetFit) {
        let best = self.best_guess(fleet);
        let surprise = errors[WAITING];
        let far_off = DEVIATIONS_OF_CHANGE.powi(2) * fleet.variance();
        let knows_noise = fleet.fit.tasks > TASKS_TO_KNOW_NOISE;
        let is_outlier = knows_noise && errors.iter().all(|error| error.powi(2) > far_off);
        self.note_outlier(is_outlier, surprise, fleet);

        let noise = if is_outlier { far_off } else { errors[best].powi(2) };
        fleet.noise += (noise - fleet.noise) / fleet.fit.tasks.max(1.0);
        if is_outlier {
            return;
        }

        let scale = 2.0 * fleet.variance();
        let evidence_of = |error: f32| {
            ((surprise.powi(2) - error.powi(2)) / scale).clamp(-MAX_EVIDENCE_OF_TASK, MAX_EVIDENCE_OF_TASK)
        };
        self.fit.add_evidence(errors.map(evidence_of));
        fleet.fit.add_evidence(errors.map(evidence_of));

        // While waiting is the best guess, the rival that it must beat is one core.
        let rival = if best == WAITING { 0 } else { best };
        let foretold = LASTING_SHARE * (slowdown_at_start[rival] - self.slowdown_at_start[rival]);
        fleet.contention =
            (fleet.contention + evidence_of(surprise - foretold)).clamp(-SURE * 2.0, MAX_EVIDENCE);
    }

    /// Longer work also runs at a higher concurrency, and must not be taken for the effect of that. So the means
    /// begin anew when the work changes.
    fn note_outlier(&mut self, is_outlier: bool, surprise: f32, fleet: &mut FleetFit) {
        let direction = if surprise > 0.0 { 1 } else { -1 };
        let earlier = if self.outliers.signum() == direction { self.outliers } else { 0 };
        self.outliers = if is_outlier { earlier + direction } else { 0 };
        if self.outliers.abs() >= TASKS_OF_CHANGE {
            self.outliers = 0;
            self.fit.tasks = 0.0;
            fleet.contention = fleet.contention.min(SURE);
        }
    }

    fn best_guess(&self, fleet: &FleetFit) -> usize {
        least(&array::from_fn(|guess| {
            self.fit.doubt[guess] + fleet.fit.doubt[guess].min(MAX_EVIDENCE_OF_FLEET)
        }))
    }
}

impl Fit {
    fn add_time(&mut self, time_alone: ByGuess) {
        self.tasks = (self.tasks + 1.0).min(TASKS_IN_MEAN);
        follow(&mut self.time_alone, time_alone, self.tasks);
    }

    fn add_evidence(&mut self, evidence: ByGuess) {
        let doubt: ByGuess = array::from_fn(|guess| self.doubt[guess] - evidence[guess]);
        let lowest = doubt[least(&doubt)];
        self.doubt = doubt.map(|doubt| (doubt - lowest).min(MAX_EVIDENCE));
    }
}

/// The logarithm of how much slower a task runs at this concurrency, by each guess.
fn slowdowns(concurrency: f32) -> ByGuess {
    CORES.map(|cores| if concurrency > cores { (concurrency / cores).ln() } else { 0.0 })
}

/// Moves each mean towards a new value, as one of `count`.
fn follow(means: &mut ByGuess, values: ByGuess, count: f32) {
    for (mean, value) in means.iter_mut().zip(values) {
        *mean += (value - *mean) / count;
    }
}

/// The guess with the least doubt. Of equals it is the one with most cores, as a limit that is too low hurts most.
fn least(doubt: &ByGuess) -> usize {
    (0..GUESSES).rev().min_by(|&one, &other| doubt[one].total_cmp(&doubt[other])).unwrap_or(WAITING)
}
