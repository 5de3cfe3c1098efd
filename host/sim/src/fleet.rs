//! A fleet of modelled workers on one queue, as a discrete-event simulation.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_fleet::{Counts, FleetConfig, Fleets, OpenPoll, Poll, Worker};
use evenkeel_matcher::simulated::{Handover, SimulatedQueue, Ticket};
use evenkeel_matcher::{Config, QueueConfig};
use evenkeel_policy::hook::PollerHook;
use fastrand::Rng;

use crate::{Autoscaler, Gate, PollerBehavior};

const SAMPLE_EVERY: Duration = Duration::from_secs(1);

/// Workers and a load.
#[derive(Clone, Debug)]
pub struct FleetScenario {
    /// The workers.
    pub workers: Vec<WorkerModel>,
    /// Tasks per second.
    pub rate: f64,
    /// Whether they come at even intervals, and not at random ones.
    pub steady: bool,
    /// Tasks already waiting at the start.
    pub preload: u32,
    /// From a poll response leaving the server to the next poll arriving, give or take 20 %.
    pub round_trip: Duration,
    /// How long to run.
    pub duration: Duration,
}

/// One worker's activity pool.
#[derive(Clone, Copy, Debug)]
pub struct WorkerModel {
    /// How it is configured.
    pub behavior: PollerBehavior,
    /// Which SDK it is.
    pub gate: Gate,
    /// When it starts.
    pub joins_at: Duration,
}

impl WorkerModel {
    /// A Core worker that is there from the start.
    pub fn new(behavior: PollerBehavior) -> Self {
        Self { behavior, gate: Gate::Core, joins_at: Duration::ZERO }
    }
}

/// What happened in a run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FleetOutcome {
    /// For each second, each worker's target; 0 before it joins.
    pub targets: Vec<Vec<u32>>,
    /// How long each dispatched task waited, shortest first.
    pub waits: Vec<Duration>,
    /// What the fleet was sent.
    pub counts: Counts,
    /// Decisions that the host overrode.
    pub guard_overrides: u64,
}

impl FleetOutcome {
    /// Each worker's mean target over the last `seconds`.
    pub fn final_targets(&self, seconds: usize) -> Vec<f64> {
        let window = &self.targets[self.targets.len().saturating_sub(seconds)..];
        let mean = |worker: usize| {
            window.iter().map(|row| f64::from(row[worker])).sum::<f64>() / window.len() as f64
        };
        (0..window.first().map_or(0, Vec::len)).map(mean).collect()
    }
}

impl FleetScenario {
    /// Runs under a policy. The same seed gives the same outcome, and the same load under any policy.
    pub fn run(&self, hook: Arc<dyn PollerHook>, seed: u64) -> FleetOutcome {
        let (start, mut load) = (Instant::now(), Rng::with_seed(seed));
        let mut run = Run {
            scenario: self,
            now: start,
            agenda: BTreeMap::new(),
            scheduled: 0,
            network: load.fork(),
            load,
            queue: SimulatedQueue::new(start, QueueConfig::default()),
            long_poll_timeout: Config::default().long_poll_timeout,
            fleets: Fleets::new(hook, FleetConfig::default()),
            pools: self.workers.iter().map(|_| None).collect(),
            outcome: FleetOutcome::default(),
        };
        for (worker, model) in self.workers.iter().enumerate() {
            run.schedule(model.joins_at, Event::Join(worker));
        }
        (0..self.preload).for_each(|_| run.add_task());
        run.schedule(Duration::ZERO, Event::Task);
        run.schedule(SAMPLE_EVERY, Event::Sample);
        run.until(start + self.duration)
    }
}

enum Event {
    Join(usize),
    Task,
    PollArrives { worker: usize, target: u32, deadline: Duration },
    PollTimesOut(Ticket),
    ResponseArrives { worker: usize, task: Option<Option<i32>> },
    Sample,
}

struct Pool {
    autoscaler: Autoscaler,
    open_polls: u32,
}

struct Run<'a> {
    scenario: &'a FleetScenario,
    now: Instant,
    /// By time, then in the order scheduled.
    agenda: BTreeMap<(Instant, u64), Event>,
    scheduled: u64,
    load: Rng,
    network: Rng,
    queue: SimulatedQueue<(usize, OpenPoll)>,
    long_poll_timeout: Duration,
    fleets: Fleets,
    pools: Vec<Option<Pool>>,
    outcome: FleetOutcome,
}

impl Run<'_> {
    fn until(mut self, end: Instant) -> FleetOutcome {
        while let Some(((at, _), event)) = self.agenda.pop_first().filter(|((at, _), _)| *at <= end) {
            self.now = at;
            self.handle(event);
        }
        if let Some(fleet) = self.fleets.snapshot().pop() {
            (self.outcome.counts, self.outcome.guard_overrides) = (fleet.counts, fleet.guard_overrides);
        }
        self.outcome.waits.sort_unstable();
        self.outcome
    }

    fn handle(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Join(worker) => {
                let WorkerModel { behavior, gate, .. } = self.scenario.workers[worker];
                self.pools[worker] =
                    Some(Pool { autoscaler: Autoscaler::new(now, behavior, gate), open_polls: 0 });
                self.send_polls(worker);
            }
            Event::Task => {
                self.add_task();
                let intervals = if self.scenario.steady { 1.0 } else { -(1.0 - self.load.f64()).ln() };
                if let Ok(gap) = Duration::try_from_secs_f64(intervals / self.scenario.rate) {
                    self.schedule(gap, Event::Task);
                }
            }
            Event::PollArrives { worker, target, deadline } => {
                let poll = Poll::activity(Worker::new("default", "queue", format!("worker-{worker}")))
                    .target(target);
                let Ok(ticket) =
                    self.queue.poll(now, &poll.worker.identity, (worker, self.fleets.open_poll(now, &poll)))
                else {
                    return self.respond(worker, None);
                };
                let patience = self.long_poll_timeout.min(deadline - Duration::from_secs(1));
                self.schedule(patience, Event::PollTimesOut(ticket));
                self.dispatch(None);
            }
            Event::PollTimesOut(ticket) => {
                if let Some((worker, _)) = self.queue.cancel(now, ticket) {
                    self.respond(worker, None);
                }
            }
            Event::ResponseArrives { worker, task } => {
                let Some(pool) = &mut self.pools[worker] else { return };
                pool.open_polls -= 1;
                match task {
                    Some(suggestion) => pool.autoscaler.handle_task(now, suggestion),
                    None => pool.autoscaler.handle_timeout(),
                }
                self.send_polls(worker);
            }
            Event::Sample => {
                self.fleets.tick(now);
                self.queue.tick(now);
                let targets =
                    self.pools.iter().map(|pool| pool.as_ref().map_or(0, |pool| pool.autoscaler.target()));
                self.outcome.targets.push(targets.collect());
                self.schedule(SAMPLE_EVERY, Event::Sample);
            }
        }
    }

    fn add_task(&mut self) {
        let matched = self.queue.add(self.now).expect("the backlog has no bound here");
        self.dispatch(matched);
    }

    fn dispatch(&mut self, mut fresh: Option<Handover<(usize, OpenPoll)>>) {
        while let Some(Handover { poll: (worker, poll), wait, proposed, backlog }) =
            fresh.take().or_else(|| self.queue.next_handover(self.now))
        {
            self.outcome.waits.push(wait);
            self.respond(worker, Some(poll.answer(self.now, proposed, Some(backlog))));
        }
    }

    fn respond(&mut self, worker: usize, task: Option<Option<i32>>) {
        let delay = self.one_way();
        self.schedule(delay, Event::ResponseArrives { worker, task });
    }

    fn send_polls(&mut self, worker: usize) {
        let Some(pool) = &mut self.pools[worker] else { return };
        let (target, deadline) = (pool.autoscaler.target(), pool.autoscaler.poll_deadline(self.now));
        let missing = target.saturating_sub(pool.open_polls);
        pool.open_polls += missing;
        for _ in 0..missing {
            let delay = self.one_way();
            self.schedule(delay, Event::PollArrives { worker, target, deadline });
        }
    }

    fn one_way(&mut self) -> Duration {
        self.scenario.round_trip.mul_f64(0.4 + 0.2 * self.network.f64())
    }

    fn schedule(&mut self, after: Duration, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((self.now + after, self.scheduled), event);
    }
}
