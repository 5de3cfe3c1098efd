//! Several policies on one scenario, over the same seeds, beside stock behaviour.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_policy::hook::{AdmissionHook, DispatchHook, PollerHook, ThrottleHook};

use crate::fault_counter::FaultCounter;
use crate::figures::{Baselines, Measure};
use crate::parallel::in_parallel;
use crate::plot::Chart;
use crate::scenario::Model;
use crate::{Figure, Scenario, admission, dispatch, fleet, stream};

/// A policy, ready to be asked.
#[derive(Clone)]
pub enum Policy {
    /// What stock Temporal does.
    Stock,
    /// A policy for a scenario with workers.
    Poller(Arc<dyn PollerHook>),
    /// A policy for a scenario with namespaces.
    Throttle(Arc<dyn ThrottleHook>),
    /// A policy for a scenario with activities.
    Dispatch(Arc<dyn DispatchHook>),
    /// A policy for a scenario with tenants.
    Admission(Arc<dyn AdmissionHook>),
    /// Stock Temporal, with the slots of each worker that has cores set to their number.
    Tuned,
}

/// A policy in a comparison.
pub struct Contender<'a> {
    /// The name on the policy's row.
    pub name: String,
    /// Makes a fresh instance for each run, so that no run depends on another.
    pub start: Box<dyn Fn() -> Result<Policy, String> + Sync + 'a>,
}

/// How to compare.
pub struct Options<'a> {
    /// Each seed gives its own arrivals and delays, which are the same for every policy.
    pub seeds: Range<u64>,
    /// Whether the host bounds a policy's departure from the server's suggestions.
    pub guard: bool,
    /// This is told of simulated time as it passes, from any thread.
    pub progress: &'a (dyn Fn(Duration) + Sync),
}

/// What happened in one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub(crate) measures: BTreeMap<Measure, f64>,
    /// Charts of the run over time.
    pub charts: Vec<Chart>,
    /// Each worker's mean target over the last quarter of the run.
    pub settled_targets: Vec<f64>,
}

/// The result of [`Scenario::compare`].
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    /// The [baselines](Scenario::baseline_count), which are not judged, and then each contender.
    pub rows: Vec<Row>,
}

/// One policy in a [`Comparison`].
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// The policy's name.
    pub policy: String,
    /// The figures that the scenario can measure.
    pub figures: BTreeMap<Figure, f64>,
    /// The expectations that the policy missed.
    pub failures: Vec<String>,
    /// The run of the first seed.
    pub first: Outcome,
}

/// One run that a comparison needs.
struct Job<'a> {
    contender: &'a Contender<'a>,
    seed: u64,
}

impl Scenario {
    /// The simulated time of one run.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// How many rows come before the contenders: stock behaviour, and tuned slots if the workers have cores.
    pub fn baseline_count(&self) -> usize {
        match &self.model {
            Model::Dispatch(model) if model.workers.iter().any(|worker| worker.cores.is_some()) => 2,
            _ => 1,
        }
    }

    /// Runs the scenario once. The same seed gives the same outcome.
    pub fn run(&self, policy: Policy, seed: u64, options: &Options) -> Result<Outcome, String> {
        let is_tuned = matches!(policy, Policy::Tuned);
        let hook = Arc::new(FaultCounter::new(policy));
        let mut outcome = match &self.model {
            Model::Fleet(model) => fleet::run(model, self.duration, hook.clone(), seed, options)?,
            Model::Stream(model) => stream::run(model, self.duration, hook.clone(), seed, options)?,
            Model::Admission(model) => admission::run(model, self.duration, hook.clone(), seed, options),
            Model::Dispatch(model) if is_tuned => {
                dispatch::run(&model.tuned(), self.duration, hook.clone(), seed, options)?
            }
            Model::Dispatch(model) => dispatch::run(model, self.duration, hook.clone(), seed, options)?,
        };

        outcome.measures.insert(Measure::Faults, hook.faults() as f64);
        if self.is_for_pollers() {
            outcome.measures.insert(Measure::GuardOverrides, hook.guard_overrides() as f64);
        }
        Ok(outcome)
    }

    /// Runs stock behaviour and each contender on every seed, on all cores.
    pub fn compare(&self, contenders: &[Contender], options: &Options) -> Result<Comparison, String> {
        let stock = Contender { name: "(stock)".into(), start: Box::new(|| Ok(Policy::Stock)) };
        let tuned = Contender { name: "(tuned)".into(), start: Box::new(|| Ok(Policy::Tuned)) };
        let all: Vec<_> =
            [&stock, &tuned].into_iter().take(self.baseline_count()).chain(contenders).collect();
        let mut jobs = Vec::new();
        for &contender in &all {
            jobs.extend(options.seeds.clone().map(|seed| Job { contender, seed }));
        }

        let outcomes = in_parallel(&jobs, |job| self.run_job(job, options));
        let outcomes = outcomes.into_iter().collect::<Result<Vec<_>, String>>()?;
        let runs_per_policy = (jobs.len() / all.len()).max(1);
        let by_policy: Vec<_> = outcomes.chunks(runs_per_policy).collect();

        let baselines =
            Baselines { stock: by_policy[0], tuned: (self.baseline_count() > 1).then(|| by_policy[1]) };
        let mut rows = Vec::new();
        for (contender, runs) in all.iter().zip(&by_policy) {
            let figures = Figure::all_of(runs, baselines);
            let is_baseline = rows.len() < self.baseline_count();
            let failures = if is_baseline { Vec::new() } else { self.failures(&figures) };
            rows.push(Row { policy: contender.name.clone(), figures, failures, first: runs[0].clone() });
        }
        Ok(Comparison { rows })
    }

    /// Only the first seed is plotted, so the others keep nothing but their measures.
    fn run_job(&self, job: &Job, options: &Options) -> Result<Outcome, String> {
        let policy = (job.contender.start)()?;
        let outcome = self.run(policy, job.seed, options)?;
        if job.seed == options.seeds.start {
            return Ok(outcome);
        }
        Ok(Outcome { measures: outcome.measures, ..Outcome::default() })
    }

    fn failures(&self, figures: &BTreeMap<Figure, f64>) -> Vec<String> {
        let mut expect = self.expect.clone();
        expect.entry(Figure::Faults).or_insert(0.0);

        let mut failures = Vec::new();
        for (figure, limit) in expect {
            let key = figure.key();
            let Some(&value) = figures.get(&figure.bounded()) else {
                failures.push(format!("`{key}` has nothing to measure in this scenario; remove it"));
                continue;
            };

            let is_met = if figure.is_floor() { value >= limit } else { value <= limit };
            if !is_met {
                failures.push(format!(
                    "`{key}` is set to {}, and the result was {}",
                    figure.show(limit),
                    figure.show(value)
                ));
            }
        }
        failures
    }
}

impl Row {
    /// Lists the ways in which this row is clearly worse than `other`, which is by more than seeds differ.
    pub fn regressions_from(&self, other: &Self) -> Vec<String> {
        let mut regressions = Vec::new();
        for (&figure, &own) in &self.figures {
            if let Some(&theirs) = other.figures.get(&figure)
                && is_clearly_worse(figure, own, theirs)
            {
                regressions.push(format!(
                    "{} is {} against {}",
                    figure.label(),
                    figure.show(own),
                    figure.show(theirs)
                ));
            }
        }
        regressions
    }
}

fn is_clearly_worse(figure: Figure, own: f64, theirs: f64) -> bool {
    match figure {
        Figure::Jain => own < theirs - 0.05,
        Figure::Wait | Figure::QuietLag | Figure::QuietWait | Figure::Latency => own > 2.0 * theirs + 0.05,
        Figure::Throughput => own < 0.95 * theirs,
        Figure::Pollers => !(theirs / 1.5..=theirs * 1.5).contains(&own),
        Figure::WronglyListed | Figure::QuietRefused | Figure::Faults => own > theirs,
        _ => false,
    }
}
