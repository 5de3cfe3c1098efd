//! Turns a fleet's samples into measures and charts.

use std::time::Duration;

use evenkeel_policy::poller::Backlog;

use crate::figures::Measure;
use crate::plot::Tracer;
use crate::scenario::Worker;
use crate::{Outcome, quantile};

/// A late joiner has caught up at this share of the mean.
const CAUGHT_UP: f64 = 0.8;

pub(super) struct Scorer<'a> {
    workers: &'a [Worker],
    duration: Duration,
    waits: Vec<Duration>,
    waits_drawn: usize,
    total_targets: Vec<f64>,
    /// For each worker, the sum and the count of its targets over the last quarter.
    settled: Vec<(f64, f64)>,
    /// Those that can grow and run at the last sample.
    judged: Vec<usize>,
    caught_up: Vec<Option<Duration>>,
    oldest_waiting: Duration,
    charts: [Tracer; 3],
}

impl<'a> Scorer<'a> {
    pub(super) fn new(workers: &'a [Worker], duration: Duration) -> Self {
        Self {
            workers,
            duration,
            waits: Vec::new(),
            waits_drawn: 0,
            total_targets: Vec::new(),
            settled: vec![(0.0, 0.0); workers.len()],
            judged: Vec::new(),
            caught_up: vec![None; workers.len()],
            oldest_waiting: Duration::ZERO,
            charts: [
                Tracer::new("target per worker", workers.iter().map(|worker| &worker.name), duration),
                Tracer::new("backlog", ["tasks"], duration),
                Tracer::new("wait for a task", ["p99, ms"], duration),
            ],
        }
    }

    pub(super) fn task(&mut self, wait: Duration) {
        self.waits.push(wait);
    }

    /// A worker that is not running has no target.
    pub(super) fn sample(&mut self, at: Duration, targets: &[Option<u32>], backlog: Backlog) {
        self.total_targets.push(targets.iter().flatten().sum::<u32>().into());
        self.judged = (0..targets.len())
            .filter(|&index| targets[index].is_some() && self.workers[index].can_grow())
            .collect();
        let share = |index: usize| f64::from(targets[index].unwrap_or(0)) / self.workers[index].weight.0;
        let mean = self.judged.iter().map(|&index| share(index)).sum::<f64>() / self.judged.len() as f64;
        for &index in self.judged.iter().filter(|&&index| share(index) >= CAUGHT_UP * mean) {
            self.caught_up[index].get_or_insert(at.saturating_sub(self.workers[index].joins.0));
        }
        for ((sum, count), target) in
            self.settled.iter_mut().zip(targets).filter(|_| 4 * at > 3 * self.duration)
        {
            (*sum, *count) =
                (*sum + f64::from(target.unwrap_or(0)), *count + f64::from(u8::from(target.is_some())));
        }

        let wait = quantile(&mut self.waits[self.waits_drawn..], 0.99);
        (self.waits_drawn, self.oldest_waiting) = (self.waits.len(), backlog.age);
        self.charts[0].add(at, targets.iter().map(|target| target.map(f64::from)));
        self.charts[1].add(at, [Some(backlog.size.into())]);
        self.charts[2].add(at, [wait.map(|wait| wait.as_secs_f64() * 1000.0)]);
    }

    pub(super) fn finish(mut self) -> Outcome {
        let settled_targets: Vec<_> = self.settled.iter().map(|(sum, count)| sum / count.max(1.0)).collect();
        let shares =
            || self.judged.iter().map(|&index| settled_targets[index] / self.workers[index].weight.0);
        let jain = shares().sum::<f64>().powi(2)
            / (self.judged.len() as f64 * shares().map(|share| share * share).sum::<f64>());
        let late = self.workers.iter().zip(&self.caught_up).filter(|(worker, _)| {
            worker.can_grow() && (Duration::from_nanos(1)..self.duration).contains(&worker.joins.0)
        });
        let measures = [
            (Measure::Jain, Some(jain).filter(|jain| jain.is_finite())),
            (
                Measure::Wait,
                Some(quantile(&mut self.waits, 0.99).unwrap_or(self.oldest_waiting).as_secs_f64()),
            ),
            (Measure::Throughput, Some(self.waits.len() as f64 / self.duration.as_secs_f64())),
            (
                Measure::Pollers,
                Some(self.total_targets.iter().sum::<f64>() / self.total_targets.len() as f64),
            ),
            (
                Measure::CatchUp,
                late.map(|(_, took)| took.map_or(f64::INFINITY, |took| took.as_secs_f64())).reduce(f64::max),
            ),
        ];
        Outcome {
            measures: measures.into_iter().filter_map(|(measure, value)| Some((measure, value?))).collect(),
            charts: self.charts.map(Tracer::finish).into(),
            settled_targets,
        }
    }
}
