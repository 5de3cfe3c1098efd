//! Turns a fleet's samples into measures and charts.

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel_policy::poller::Backlog;

use crate::figures::{Measure, mean};
use crate::scenario::Worker;
use crate::tracer::Tracer;
use crate::{Outcome, quantile};

/// A late joiner has caught up at this share of the mean.
const CAUGHT_UP: f64 = 0.8;

pub(super) struct Scorer<'a> {
    workers: &'a [Worker],
    duration: Duration,
    waits: Vec<Duration>,
    /// How many of the waits are on the chart already.
    waits_drawn: usize,
    /// The sum of all targets at each sample.
    total_targets: Vec<f64>,
    /// Each worker's targets over the last quarter of the run.
    settled: Vec<RunningMean>,
    /// The indices of the workers that can grow, and that ran at the last sample.
    judged: Vec<usize>,
    /// How long each worker took to catch up after it joined.
    caught_up: Vec<Option<Duration>>,
    oldest_waiting: Duration,
    target_chart: Tracer,
    backlog_chart: Tracer,
    wait_chart: Tracer,
}

#[derive(Clone, Default)]
struct RunningMean {
    sum: f64,
    count: f64,
}

impl<'a> Scorer<'a> {
    pub(super) fn new(workers: &'a [Worker], duration: Duration) -> Self {
        Self {
            workers,
            duration,
            waits: Vec::new(),
            waits_drawn: 0,
            total_targets: Vec::new(),
            settled: vec![RunningMean::default(); workers.len()],
            judged: Vec::new(),
            caught_up: vec![None; workers.len()],
            oldest_waiting: Duration::ZERO,
            target_chart: Tracer::new(
                "target per worker",
                workers.iter().map(|worker| &worker.name),
                duration,
            ),
            backlog_chart: Tracer::new("backlog", ["tasks"], duration),
            wait_chart: Tracer::new("wait for a task", ["p99, ms"], duration),
        }
    }

    pub(super) fn note_wait(&mut self, wait: Duration) {
        self.waits.push(wait);
    }

    /// Takes one second's sample. A worker that is not running has no target.
    pub(super) fn sample(&mut self, at: Duration, targets: &[Option<u32>], backlog: Backlog) {
        self.total_targets.push(targets.iter().flatten().sum::<u32>().into());
        self.oldest_waiting = backlog.age;
        self.judged = (0..targets.len())
            .filter(|&index| targets[index].is_some() && self.workers[index].can_grow())
            .collect();
        self.note_who_caught_up(at, targets);

        let is_last_quarter = 4 * at > 3 * self.duration;
        if is_last_quarter {
            self.note_settled(targets);
        }

        let wait = quantile(&mut self.waits[self.waits_drawn..], 0.99);
        self.waits_drawn = self.waits.len();
        self.target_chart.add(at, targets.iter().map(|target| target.map(f64::from)));
        self.backlog_chart.add(at, [Some(backlog.size.into())]);
        self.wait_chart.add(at, [wait.map(|wait| wait.as_secs_f64() * 1000.0)]);
    }

    fn note_who_caught_up(&mut self, at: Duration, targets: &[Option<u32>]) {
        let share = |index: usize| f64::from(targets[index].unwrap_or(0)) / self.workers[index].weight.0;
        let total_share: f64 = self.judged.iter().map(|&index| share(index)).sum();
        let mean_share = total_share / self.judged.len() as f64;

        for &index in &self.judged {
            if share(index) >= CAUGHT_UP * mean_share {
                self.caught_up[index].get_or_insert(at.saturating_sub(self.workers[index].joins.0));
            }
        }
    }

    fn note_settled(&mut self, targets: &[Option<u32>]) {
        for (settled, target) in self.settled.iter_mut().zip(targets) {
            if let Some(target) = *target {
                settled.sum += f64::from(target);
                settled.count += 1.0;
            }
        }
    }

    pub(super) fn finish(mut self) -> Outcome {
        let settled_targets: Vec<_> =
            self.settled.iter().map(|settled| settled.sum / settled.count.max(1.0)).collect();
        let wait = quantile(&mut self.waits, 0.99).unwrap_or(self.oldest_waiting);

        let mut measures = BTreeMap::from([
            (Measure::Wait, wait.as_secs_f64()),
            (Measure::Throughput, self.waits.len() as f64 / self.duration.as_secs_f64()),
            (Measure::Pollers, mean(&self.total_targets)),
        ]);
        if let Some(jain) = self.jain_index(&settled_targets) {
            measures.insert(Measure::Jain, jain);
        }
        if let Some(seconds) = self.longest_catch_up() {
            measures.insert(Measure::CatchUp, seconds);
        }

        let charts = [self.target_chart, self.backlog_chart, self.wait_chart].map(Tracer::finish).into();
        Outcome { measures, charts, settled_targets }
    }

    fn jain_index(&self, targets: &[f64]) -> Option<f64> {
        let shares: Vec<_> =
            self.judged.iter().map(|&index| targets[index] / self.workers[index].weight.0).collect();
        let sum: f64 = shares.iter().sum();
        let sum_of_squares: f64 = shares.iter().map(|share| share * share).sum();

        let jain = sum.powi(2) / (shares.len() as f64 * sum_of_squares);
        jain.is_finite().then_some(jain)
    }

    /// Returns the seconds that the slowest late joiner took, if any worker joined late.
    fn longest_catch_up(&self) -> Option<f64> {
        let joins_late = |worker: &Worker| !worker.joins.0.is_zero() && worker.joins.0 < self.duration;
        self.workers
            .iter()
            .zip(&self.caught_up)
            .filter(|(worker, _)| worker.can_grow() && joins_late(worker))
            .map(|(_, took)| took.map_or(f64::INFINITY, |took| took.as_secs_f64()))
            .reduce(f64::max)
    }
}
