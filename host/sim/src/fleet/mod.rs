//! Modelled workers on one queue of the real matcher, as a discrete-event simulation.

mod scorer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_fleet::{FleetConfig, Fleets, Heartbeat, OpenPoll, Poll, PoolHeartbeat};
use evenkeel_matcher::simulated::{Handover, SimulatedQueue, Ticket};
use evenkeel_matcher::{Config, QueueConfig, RateLimit};
use evenkeel_policy::hook::PollerHook;
use evenkeel_policy::poller::PoolKind;
use fastrand::Rng;

use crate::scenario::{Load, Queue, Sdk, Worker};
use crate::{Autoscaler, Options, Outcome};
use scorer::Scorer;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const HEARTBEAT_EVERY: Duration = Duration::from_secs(60);
/// Processes that start together are up to this far apart.
const START_SPREAD: Duration = Duration::from_millis(100);
/// A dead connection is found by two pings.
const CRASH_NOTICED_AFTER: Duration = Duration::from_secs(20);

enum Event {
    /// This many tasks of this load.
    Tasks(usize, u32),
    Unblock,
    Sample,
    Of(usize, WorkerEvent),
}

enum WorkerEvent {
    Join,
    Leave,
    Crash,
    Disconnect,
    Heartbeat,
    PollArrives {
        target: u32,
        deadline: Duration,
    },
    PollTimesOut(Ticket),
    /// With when the task was added, and its suggestion.
    Response(Option<(Instant, Option<i32>)>),
    TaskDone,
}

struct Member<'a> {
    model: &'a Worker,
    poll: Poll,
    /// `None` unless it is running.
    autoscaler: Option<Autoscaler>,
    open_polls: u32,
    running: u32,
    /// When the last message to it, and from it, arrives. A connection keeps their order.
    last_arrivals: [Instant; 2],
    /// Its polls that wait in the matcher.
    tickets: BTreeSet<Ticket>,
}

struct Run<'a> {
    model: &'a Queue,
    now: Instant,
    /// By time, then in the order scheduled.
    agenda: BTreeMap<(Instant, u64), Event>,
    scheduled: u64,
    network: Rng,
    queue: SimulatedQueue<(usize, OpenPoll)>,
    unblocks_at: Option<Instant>,
    fleets: Fleets,
    members: Vec<Member<'a>>,
}

pub(crate) fn run(
    model: &Queue,
    loads: &[Load],
    workers: &[Worker],
    duration: Duration,
    hook: Arc<dyn PollerHook>,
    seed: u64,
    options: &Options,
) -> Result<Outcome, String> {
    let (start, mut rng) = (Instant::now(), Rng::with_seed(seed));
    let (mut run, mut scorer) =
        (Run::new(start, model, workers, hook, options.guard, rng.fork()), Scorer::new(workers, duration));
    let mut arrivals: Vec<_> = loads.iter().map(|load| load.arrivals(duration, rng.fork())).collect();
    let mut schedule_arrival = |run: &mut Run, load: usize| {
        if let Some((at, count)) = arrivals[load].next() {
            run.schedule(start + at - run.now, Event::Tasks(load, count));
        }
    };
    (0..loads.len()).for_each(|load| schedule_arrival(&mut run, load));
    while let Some(((at, _), event)) = run.agenda.pop_first().filter(|((at, _), _)| *at <= start + duration) {
        run.now = at;
        match event {
            Event::Tasks(load, count) => {
                for _ in 0..count {
                    let matched = run.queue.add(at).map_err(|error| error.to_string())?;
                    run.dispatch(matched);
                }
                schedule_arrival(&mut run, load);
            }
            Event::Unblock => run.dispatch(None),
            Event::Sample => {
                run.fleets.tick(at);
                let targets: Vec<_> = run
                    .members
                    .iter()
                    .map(|member| member.autoscaler.as_ref().map(Autoscaler::target))
                    .collect();
                scorer.sample(at - start, &targets, run.queue.tick(at));
                run.schedule(SAMPLE_EVERY, Event::Sample);
                (options.progress)(SAMPLE_EVERY);
            }
            Event::Of(worker, event) => {
                run.handle(worker, event).into_iter().for_each(|wait| scorer.task(wait))
            }
        }
    }
    Ok(scorer.finish())
}

impl<'a> Run<'a> {
    fn new(
        now: Instant,
        model: &'a Queue,
        workers: &'a [Worker],
        hook: Arc<dyn PollerHook>,
        guard: bool,
        network: Rng,
    ) -> Self {
        let (mut queue_config, mut fleet_config) = (QueueConfig::default(), FleetConfig::default());
        (queue_config.rate_limit, fleet_config.guard) =
            (model.rate_limit.map(|limit| RateLimit::new(limit.0 as f32)), guard);
        let member = |(index, worker): (usize, &'a Worker)| Member {
            model: worker,
            poll: Poll::activity(
                evenkeel_fleet::Worker::new(&model.namespace, &model.name, &worker.name)
                    .instance_key(index.to_string()),
            ),
            autoscaler: None,
            open_polls: 0,
            running: 0,
            last_arrivals: [now; 2],
            tickets: BTreeSet::new(),
        };
        let mut run = Self {
            model,
            now,
            agenda: BTreeMap::new(),
            scheduled: 0,
            network,
            queue: SimulatedQueue::new(now, queue_config),
            unblocks_at: None,
            fleets: Fleets::new(hook, fleet_config),
            members: workers.iter().enumerate().map(member).collect(),
        };
        for (index, worker) in workers.iter().enumerate() {
            let late = START_SPREAD.mul_f64(run.network.f64());
            for (at, event) in [
                (Some(worker.joins), WorkerEvent::Join),
                (worker.leaves, WorkerEvent::Leave),
                (worker.crashes, WorkerEvent::Crash),
            ] {
                if let Some(at) = at {
                    run.schedule(at.0 + late, Event::Of(index, event));
                }
            }
        }
        run.schedule(SAMPLE_EVERY, Event::Sample);
        run
    }

    /// Returns a task's wait, if the worker has just got one.
    fn handle(&mut self, worker: usize, event: WorkerEvent) -> Option<Duration> {
        let (now, member, mut wait) = (self.now, &mut self.members[worker], None);
        match event {
            WorkerEvent::Join => {
                member.autoscaler = Some(Autoscaler::new(now, member.model.behavior(), member.model.gate()));
                self.schedule(HEARTBEAT_EVERY, Event::Of(worker, WorkerEvent::Heartbeat));
            }
            WorkerEvent::Leave => {
                member.autoscaler = None;
                self.fleets.handle_shutdown(now, &member.poll.worker);
                self.schedule(Duration::ZERO, Event::Of(worker, WorkerEvent::Disconnect));
            }
            WorkerEvent::Crash => {
                member.autoscaler = None;
                self.schedule(CRASH_NOTICED_AFTER, Event::Of(worker, WorkerEvent::Disconnect));
            }
            WorkerEvent::Disconnect => std::mem::take(&mut member.tickets)
                .into_iter()
                .for_each(|ticket| drop(self.queue.cancel(now, ticket))),
            WorkerEvent::Heartbeat => {
                let autoscaler = member.autoscaler.as_ref().filter(|_| member.model.sdk != Sdk::Old)?;
                let pool = PoolHeartbeat::new(
                    autoscaler.is_autoscaling(),
                    autoscaler.target(),
                    Some(member.model.slots.0),
                );
                self.fleets.handle_heartbeat(
                    now,
                    &Heartbeat::new(member.poll.worker.clone()).pool(PoolKind::Activity, pool),
                );
                self.schedule(HEARTBEAT_EVERY, Event::Of(worker, WorkerEvent::Heartbeat));
            }
            WorkerEvent::PollArrives { target, deadline } => {
                member.autoscaler.as_ref()?;
                self.open_poll(worker, target, deadline);
            }
            WorkerEvent::PollTimesOut(ticket) => {
                member.tickets.remove(&ticket);
                drop(self.queue.cancel(now, ticket)?);
                self.respond(worker, None);
            }
            WorkerEvent::Response(task) => {
                // A worker that is leaving still runs what it was handed. One that has crashed loses it.
                wait = task
                    .filter(|_| member.autoscaler.is_some() || member.model.leaves.is_some())
                    .map(|(added, _)| now - added);
                let Some(autoscaler) = &mut member.autoscaler else { return wait };
                member.open_polls -= 1;
                match task {
                    Some((_, suggestion)) => autoscaler.handle_task(now, suggestion),
                    None => autoscaler.handle_timeout(),
                }
                if task.is_some() && !self.model.task_time.0.is_zero() {
                    member.running += 1;
                    self.schedule(self.model.task_time.0, Event::Of(worker, WorkerEvent::TaskDone));
                }
            }
            WorkerEvent::TaskDone => member.running -= 1,
        }
        self.send_polls(worker);
        wait
    }

    fn open_poll(&mut self, worker: usize, target: u32, deadline: Duration) {
        let Member { poll, model, tickets, .. } = &mut self.members[worker];
        poll.target = if model.sdk == Sdk::Old { 0 } else { target };
        let Ok(ticket) =
            self.queue.poll(self.now, &model.name, (worker, self.fleets.open_poll(self.now, poll)))
        else {
            return self.schedule(SAMPLE_EVERY, Event::Of(worker, WorkerEvent::Response(None)));
        };
        tickets.insert(ticket);
        let patience = Config::default().long_poll_timeout.min(deadline - Duration::from_secs(1));
        self.schedule(patience, Event::Of(worker, WorkerEvent::PollTimesOut(ticket)));
        self.dispatch(None);
    }

    fn dispatch(&mut self, mut fresh: Option<Handover<(usize, OpenPoll)>>) {
        while let Some(Handover { poll: (worker, poll), wait, proposed, backlog }) =
            fresh.take().or_else(|| self.queue.next_handover(self.now))
        {
            self.respond(worker, Some((self.now - wait, poll.answer(self.now, proposed, Some(backlog)))));
        }
        if let Some(at) = self.queue.unblocks_at().filter(|&at| self.unblocks_at.replace(at) != Some(at)) {
            self.schedule(at - self.now, Event::Unblock);
        }
    }

    fn respond(&mut self, worker: usize, task: Option<(Instant, Option<i32>)>) {
        self.transmit(worker, WorkerEvent::Response(task));
    }

    /// A poll holds a slot, as a running task does.
    fn send_polls(&mut self, worker: usize) {
        let Member { autoscaler: Some(autoscaler), model, open_polls, running, .. } =
            &mut self.members[worker]
        else {
            return;
        };
        let (target, deadline) = (autoscaler.target(), autoscaler.poll_deadline(self.now));
        let missing = target.min(model.slots.0 - *running).saturating_sub(*open_polls);
        *open_polls += missing;
        for _ in 0..missing {
            self.transmit(worker, WorkerEvent::PollArrives { target, deadline });
        }
    }

    fn transmit(&mut self, worker: usize, message: WorkerEvent) {
        let arrival =
            &mut self.members[worker].last_arrivals[usize::from(matches!(message, WorkerEvent::Response(_)))];
        *arrival = (self.now + self.model.round_trip.0.mul_f64(0.4 + 0.2 * self.network.f64())).max(*arrival);
        let delay = *arrival - self.now;
        self.schedule(delay, Event::Of(worker, message));
    }

    fn schedule(&mut self, after: Duration, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((self.now + after, self.scheduled), event);
    }
}
