//! Several policies on one scenario, over the same seeds, beside stock behaviour.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use evenkeel_policy::hook::{
    MemoryEpoch, PollerAnswer, PollerHook, PollerQuestion, ThrottleAnswer, ThrottleHook, ThrottleQuestion,
};

use crate::figures::Measure;
use crate::plot::Chart;
use crate::scenario::Cast;
use crate::{Figure, Scenario, fleet, stream};

/// A policy, ready to be asked.
#[derive(Clone)]
pub enum Policy {
    /// What stock Temporal does.
    Stock,
    /// For a scenario with workers.
    Poller(Arc<dyn PollerHook>),
    /// For one with namespaces.
    Throttle(Arc<dyn ThrottleHook>),
}

/// A policy in a comparison.
pub struct Contender<'a> {
    /// For its row.
    pub name: String,
    /// Makes a fresh instance for each run, so that no run depends on another.
    pub start: Box<dyn Fn() -> Result<Policy, String> + Sync + 'a>,
}

/// How to compare.
pub struct Options<'a> {
    /// Each gives its own arrivals and delays, the same for every policy.
    pub seeds: Range<u64>,
    /// Whether the host bounds a policy's departure from the server's suggestions.
    pub guard: bool,
    /// Told of simulated time as it passes, from any thread.
    pub progress: &'a (dyn Fn(Duration) + Sync),
}

/// What happened in one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub(crate) measures: BTreeMap<Measure, f64>,
    /// The run over time.
    pub charts: Vec<Chart>,
    /// Each worker's mean target over the last quarter of the run.
    pub settled_targets: Vec<f64>,
}

/// The result of [`Scenario::compare`].
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    /// Stock behaviour, which is not judged, and then each contender.
    pub rows: Vec<Row>,
}

/// One policy in a [`Comparison`].
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// Its name.
    pub policy: String,
    /// Those that the scenario can measure.
    pub figures: BTreeMap<Figure, f64>,
    /// The expectations that it missed.
    pub failures: Vec<String>,
    /// The run of the first seed.
    pub first: Outcome,
}

/// Counts the calls that a policy did not answer.
struct Watched(Policy, AtomicU64);

impl Watched {
    fn count<A>(&self, answer: Option<A>) -> Option<A> {
        self.1.fetch_add(answer.is_none().into(), Relaxed);
        answer
    }
}

impl PollerHook for Watched {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion,
    ) -> Option<PollerAnswer> {
        if let Policy::Poller(hook) = &self.0 { self.count(hook.decide(now, ask)) } else { None }
    }
}

impl ThrottleHook for Watched {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        if let Policy::Throttle(hook) = &self.0 { self.count(hook.decide(now, ask)) } else { None }
    }
}

impl Scenario {
    /// The simulated time of one run.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// One run. The same seed gives the same outcome.
    pub fn run(&self, policy: Policy, seed: u64, options: &Options) -> Result<Outcome, String> {
        let hook = Arc::new(Watched(policy, AtomicU64::new(0)));
        let mut outcome = match &self.cast {
            Cast::Fleet(queue, loads, workers) => {
                fleet::run(queue, loads, workers, self.duration, hook.clone(), seed, options)
            }
            Cast::Stream(applier, tenants) => {
                stream::run(applier, tenants, self.duration, hook.clone(), seed, options)
            }
        }?;
        outcome.measures.insert(Measure::Faults, hook.1.load(Relaxed) as f64);
        Ok(outcome)
    }

    /// Runs stock behaviour and each contender on every seed, on all cores.
    pub fn compare(&self, contenders: &[Contender], options: &Options) -> Result<Comparison, String> {
        let stock = Contender { name: "(stock)".into(), start: Box::new(|| Ok(Policy::Stock)) };
        let all: Vec<_> = [&stock].into_iter().chain(contenders).collect();
        let jobs: Vec<_> = all
            .iter()
            .flat_map(|contender| options.seeds.clone().map(move |seed| (contender, seed)))
            .collect();
        let outcomes = in_parallel(&jobs, |&(contender, seed)| {
            let outcome = self.run((contender.start)()?, seed, options)?;
            Ok(if seed == options.seeds.start {
                outcome
            } else {
                Outcome { measures: outcome.measures, ..Outcome::default() }
            })
        });
        let outcomes = outcomes.into_iter().collect::<Result<Vec<_>, String>>()?;
        let by_policy: Vec<_> = outcomes.chunks((jobs.len() / all.len()).max(1)).collect();
        let row = |(index, (contender, runs)): (usize, (&&Contender, &&[Outcome]))| {
            let figures = Figure::ALL
                .iter()
                .filter_map(|&figure| Some((figure, figure.of(runs, by_policy[0])?)))
                .collect();
            let failures = if index == 0 { Vec::new() } else { self.failures(&figures) };
            Row { policy: contender.name.clone(), figures, failures, first: runs[0].clone() }
        };
        Ok(Comparison { rows: all.iter().zip(&by_policy).enumerate().map(row).collect() })
    }

    fn failures(&self, figures: &BTreeMap<Figure, f64>) -> Vec<String> {
        let mut expect = self.expect.clone();
        expect.entry(Figure::Faults).or_insert(0.0);
        let failure = |(figure, limit): (Figure, f64)| match figures.get(&figure) {
            Some(&value) if value == limit || (value > limit) == figure.is_floor() => None,
            Some(&value) => Some(format!(
                "`{}` is set to {}, and the result was {}",
                figure.key(),
                figure.show(limit),
                figure.show(value)
            )),
            None => Some(format!("`{}` has nothing to measure in this scenario; remove it", figure.key())),
        };
        expect.into_iter().filter_map(failure).collect()
    }
}

impl Row {
    /// The ways in which it is clearly worse than `other`: by more than seeds differ.
    pub fn regressions_from(&self, other: &Self) -> Vec<String> {
        let regression = |(&figure, &own): (&Figure, &f64)| {
            let theirs = *other.figures.get(&figure)?;
            let is_worse = match figure {
                Figure::Jain => own < theirs - 0.05,
                Figure::Wait | Figure::QuietLag => own > 2.0 * theirs + 0.05,
                Figure::Throughput => own < 0.95 * theirs,
                Figure::Pollers => !(theirs / 1.5..=theirs * 1.5).contains(&own),
                Figure::WronglyListed | Figure::Faults => own > theirs,
                _ => false,
            };
            is_worse.then(|| {
                format!("{} is {} against {}", figure.label(), figure.show(own), figure.show(theirs))
            })
        };
        self.figures.iter().filter_map(regression).collect()
    }
}

fn in_parallel<J: Sync, R: Send>(jobs: &[J], run: impl Fn(&J) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work = || {
        let taken =
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&index| index < jobs.len());
        Vec::from_iter(taken.map(|index| (index, run(&jobs[index]))))
    };
    let results: BTreeMap<_, _> = std::thread::scope(|scope| {
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(jobs.len());
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    results.into_values().collect()
}
