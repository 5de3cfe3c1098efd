//! Turns the attempts of a dispatch scenario into measures and charts.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::figures::Measure;
use crate::scenario::ActivityWorker;
use crate::tracer::Tracer;
use crate::{Outcome, quantile};

/// A worker has healed once it has this much of an even share of the attempts of the last [`HEALED_OVER`].
const HEALED_SHARE: f64 = 0.6;
const HEALED_OVER: Duration = Duration::from_secs(5);

pub(super) struct Scorer<'a> {
    workers: &'a [ActivityWorker],
    duration: Duration,
    latencies: Vec<Duration>,
    /// How many of the latencies are on the chart already.
    latencies_drawn: usize,
    completed_in_time: u64,
    last_arrival: Duration,
    last_result: Duration,
    /// The attempts that started while some worker was failing, and those of them that went to one.
    attempts_beside_failing: u64,
    attempts_at_failing: u64,
    recent_starts: VecDeque<Start>,
    healed_in: Vec<Option<Duration>>,
    last_task_end: Vec<Duration>,
    in_flight: u32,
    most_in_flight: u32,
    timed_out: u64,
    load_chart: Tracer,
    backlog_chart: Tracer,
    latency_chart: Tracer,
}

struct Start {
    at: Duration,
    worker: usize,
}

impl<'a> Scorer<'a> {
    pub(super) fn new(workers: &'a [ActivityWorker], duration: Duration) -> Self {
        Self {
            workers,
            duration,
            latencies: Vec::new(),
            latencies_drawn: 0,
            completed_in_time: 0,
            last_arrival: Duration::ZERO,
            last_result: Duration::ZERO,
            attempts_beside_failing: 0,
            attempts_at_failing: 0,
            recent_starts: VecDeque::new(),
            healed_in: vec![None; workers.len()],
            last_task_end: vec![Duration::ZERO; workers.len()],
            in_flight: 0,
            most_in_flight: 0,
            timed_out: 0,
            load_chart: Tracer::new("tasks per worker", workers.iter().map(|worker| &worker.name), duration),
            backlog_chart: Tracer::new("backlog", ["tasks"], duration),
            latency_chart: Tracer::new("latency", ["longest, s"], duration),
        }
    }

    pub(super) fn note_arrival(&mut self, at: Duration) {
        self.last_arrival = at;
    }

    pub(super) fn note_start(&mut self, at: Duration, worker: usize) {
        self.in_flight += 1;
        self.most_in_flight = self.most_in_flight.max(self.in_flight);
        self.recent_starts.push_back(Start { at, worker });
        if at <= self.duration && self.workers.iter().any(|worker| worker.is_failing(at)) {
            self.attempts_beside_failing += 1;
            self.attempts_at_failing += u64::from(self.workers[worker].is_failing(at));
        }
    }

    /// Notes that some attempts have stopped running.
    pub(super) fn note_ends(&mut self, at: Duration, worker: usize, count: u32) {
        self.in_flight -= count;
        self.last_task_end[worker] = at;
    }

    pub(super) fn note_result(&mut self, at: Duration, latency: Duration) {
        self.latencies.push(latency);
        self.last_result = at;
        self.completed_in_time += u64::from(at <= self.duration);
    }

    pub(super) fn note_timeout(&mut self) {
        self.timed_out += 1;
    }

    /// Takes one second's sample. A worker that is not running has no load.
    pub(super) fn sample(&mut self, at: Duration, loads: impl Iterator<Item = Option<u32>>, backlog: u32) {
        self.recent_starts.retain(|start| at < start.at + HEALED_OVER);
        for (index, worker) in self.workers.iter().enumerate() {
            let Some(heals) = worker.heals.filter(|heals| at >= heals.0 + HEALED_OVER) else { continue };
            let own = self.recent_starts.iter().filter(|start| start.worker == index).count();
            if own > 0 && (own * self.workers.len()) as f64 >= HEALED_SHARE * self.recent_starts.len() as f64
            {
                self.healed_in[index].get_or_insert(at - heals.0);
            }
        }

        let longest = self.latencies[self.latencies_drawn..].iter().max().map(Duration::as_secs_f64);
        self.latencies_drawn = self.latencies.len();
        if at <= 2 * self.duration {
            self.load_chart.add(at, loads.map(|load| load.map(f64::from)));
            self.backlog_chart.add(at, [Some(backlog.into())]);
            self.latency_chart.add(at, [longest]);
        }
    }

    /// If some tasks never got a result, every time is infinite.
    pub(super) fn finish(mut self, is_all_done: bool) -> Outcome {
        let seconds = |time: Duration| if is_all_done { time.as_secs_f64() } else { f64::INFINITY };
        let mean = self.latencies.iter().sum::<Duration>() / self.latencies.len().max(1) as u32;
        let mut measures = BTreeMap::from([
            (Measure::Latency, seconds(mean)),
            (Measure::TailLatency, seconds(quantile(&mut self.latencies, 0.99).unwrap_or_default())),
            (Measure::Finish, seconds(self.last_result.saturating_sub(self.last_arrival))),
            (Measure::Throughput, self.completed_in_time as f64 / self.duration.as_secs_f64()),
            (Measure::MostInFlight, self.most_in_flight.into()),
            (Measure::TimedOut, self.timed_out as f64),
        ]);
        if self.attempts_beside_failing > 0 {
            measures.insert(
                Measure::FailingShare,
                self.attempts_at_failing as f64 / self.attempts_beside_failing as f64,
            );
        }

        let healing = self.workers.iter().zip(&self.healed_in).filter(|(worker, _)| worker.heals.is_some());
        let times_to_heal = healing.map(|(_, took)| took.map_or(f64::INFINITY, |took| took.as_secs_f64()));
        measures.extend(times_to_heal.reduce(f64::max).map(|longest| (Measure::TimeToHeal, longest)));

        let ends = self.workers.iter().zip(&self.last_task_end);
        let times_to_drain = ends.filter_map(|(worker, end)| Some(end.saturating_sub(worker.drains?.0)));
        measures.extend(times_to_drain.max().map(|longest| (Measure::TimeToDrain, longest.as_secs_f64())));

        let charts = [self.load_chart, self.backlog_chart, self.latency_chart].map(Tracer::finish).into();
        Outcome { measures, charts, settled_targets: Vec::new() }
    }
}
