//! Modelled workers on one queue of the real matcher, as a discrete-event simulation.

mod scorer;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_fleet::{FleetConfig, Fleets, Heartbeat, OpenPoll, Poll, PoolHeartbeat};
use evenkeel_matcher::simulated::{Handover, SimulatedQueue, Ticket};
use evenkeel_matcher::{Config, QueueConfig, RateLimit};
use evenkeel_policy::hook::PollerHook;
use evenkeel_policy::poller::PoolKind;
use fastrand::Rng;

use crate::agenda::{Agenda, Due};
use crate::scenario::{Arrival, FleetModel, Queue, Sdk, Worker};
use crate::{Autoscaler, Options, Outcome};
use scorer::Scorer;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const HEARTBEAT_EVERY: Duration = Duration::from_secs(60);
/// Processes that start together are up to this far apart.
const START_SPREAD: Duration = Duration::from_millis(100);
/// A dead connection is found by two pings.
const CRASH_NOTICED_AFTER: Duration = Duration::from_secs(20);

/// Runs the workers against their loads for `duration`.
pub(crate) fn run(
    model: &FleetModel,
    duration: Duration,
    hook: Arc<dyn PollerHook>,
    seed: u64,
    options: &Options,
) -> Result<Outcome, String> {
    let start = Instant::now();
    let mut rng = Rng::with_seed(seed);
    let mut run = Run::new(start, model, duration, hook, options.guard, rng.fork());

    let mut arrivals: Vec<_> = model.loads.iter().map(|load| load.arrivals(duration, rng.fork())).collect();
    let mut schedule_arrival = |run: &mut Run, load: usize| {
        if let Some(Arrival { at, count }) = arrivals[load].next() {
            run.schedule(start + at - run.now, Event::Tasks { load, count });
        }
    };
    for load in 0..model.loads.len() {
        schedule_arrival(&mut run, load);
    }

    while let Some(Due { at, event }) = run.agenda.pop_until(start + duration) {
        run.now = at;
        match event {
            Event::Tasks { load, count } => {
                run.add_tasks(count)?;
                schedule_arrival(&mut run, load);
            }
            Event::Unblock => run.dispatch(None),
            Event::Sample => {
                run.sample(at - start);
                (options.progress)(SAMPLE_EVERY);
            }
            Event::Worker { index, event } => run.handle(index, event),
        }
    }
    Ok(run.scorer.finish())
}

enum Event {
    /// Tasks arrive from the load with this index.
    Tasks {
        load: usize,
        count: u32,
    },
    /// The queue's rate limit lets another task through.
    Unblock,
    Sample,
    Worker {
        index: usize,
        event: WorkerEvent,
    },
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
    /// A poll's response reaches the worker, with a task or empty.
    Response(Option<HandedTask>),
    TaskDone,
}

#[derive(Clone, Copy)]
struct HandedTask {
    added: Instant,
    suggestion: Option<i32>,
}

/// A poll that waits in the matcher.
struct WaitingPoll {
    worker: usize,
    poll: OpenPoll,
}

/// The state of one modelled worker.
struct Member<'a> {
    model: &'a Worker,
    poll: Poll,
    /// The worker has an autoscaler only while it is running.
    autoscaler: Option<Autoscaler>,
    open_polls: u32,
    running_tasks: u32,
    /// When the worker's last poll reaches the server. A connection keeps its messages in order.
    last_poll_arrival: Instant,
    /// When the server's last response reaches the worker.
    last_response_arrival: Instant,
    /// The tickets of the worker's polls that wait in the matcher.
    tickets: BTreeSet<Ticket>,
}

struct Run<'a> {
    model: &'a Queue,
    now: Instant,
    agenda: Agenda<Event>,
    network: Rng,
    queue: SimulatedQueue<WaitingPoll>,
    /// The time of the last [`Event::Unblock`] that was scheduled.
    unblocks_at: Option<Instant>,
    fleets: Fleets,
    members: Vec<Member<'a>>,
    scorer: Scorer<'a>,
}

impl<'a> Member<'a> {
    fn new(now: Instant, queue: &Queue, model: &'a Worker, index: usize) -> Self {
        let worker = evenkeel_fleet::Worker::new(&queue.namespace, &queue.name, &model.name);
        Self {
            model,
            poll: Poll::activity(worker.instance_key(index.to_string())),
            autoscaler: None,
            open_polls: 0,
            running_tasks: 0,
            last_poll_arrival: now,
            last_response_arrival: now,
            tickets: BTreeSet::new(),
        }
    }

    /// A worker that has stopped, or has an old SDK, sends no heartbeat.
    fn heartbeat(&self) -> Option<Heartbeat> {
        let autoscaler = self.autoscaler.as_ref()?;
        if self.model.sdk == Sdk::Old {
            return None;
        }

        let target = if self.model.sdk.reports_target() { autoscaler.target() } else { 0 };
        let pool = PoolHeartbeat::new(autoscaler.is_autoscaling(), target, Some(self.model.slots.0));
        Some(Heartbeat::new(self.poll.worker.clone()).pool(PoolKind::Activity, pool))
    }

    fn target(&self) -> Option<u32> {
        self.autoscaler.as_ref().map(Autoscaler::target)
    }
}

impl<'a> Run<'a> {
    fn new(
        now: Instant,
        model: &'a FleetModel,
        duration: Duration,
        hook: Arc<dyn PollerHook>,
        guard: bool,
        network: Rng,
    ) -> Self {
        let FleetModel { queue, workers, .. } = model;
        let mut queue_config = QueueConfig::default();
        queue_config.rate_limit = queue.rate_limit.map(|limit| RateLimit::new(limit.0 as f32));
        let mut fleet_config = FleetConfig::default();
        fleet_config.guard = guard;
        fleet_config.guard_limits = model.guard;

        let members =
            workers.iter().enumerate().map(|(index, worker)| Member::new(now, queue, worker, index));
        let mut run = Self {
            model: queue,
            now,
            agenda: Agenda::new(),
            network,
            queue: SimulatedQueue::new(now, queue_config),
            unblocks_at: None,
            fleets: Fleets::new(hook, fleet_config),
            members: members.collect(),
            scorer: Scorer::new(workers, duration),
        };

        for (index, worker) in workers.iter().enumerate() {
            run.schedule_lifetime(index, worker);
        }
        run.schedule(SAMPLE_EVERY, Event::Sample);
        run
    }

    fn schedule_lifetime(&mut self, worker: usize, model: &Worker) {
        let late = START_SPREAD.mul_f64(self.network.f64());
        self.schedule_for(worker, model.joins.0 + late, WorkerEvent::Join);
        if let Some(leaves) = model.leaves {
            self.schedule_for(worker, leaves.0 + late, WorkerEvent::Leave);
        }
        if let Some(crashes) = model.crashes {
            self.schedule_for(worker, crashes.0 + late, WorkerEvent::Crash);
        }
    }

    fn add_tasks(&mut self, count: u32) -> Result<(), String> {
        for _ in 0..count {
            let matched = self.queue.add(self.now).map_err(|error| error.to_string())?;
            self.dispatch(matched);
        }
        Ok(())
    }

    fn sample(&mut self, elapsed: Duration) {
        self.fleets.tick(self.now);
        let backlog = self.queue.tick(self.now);
        let targets: Vec<_> = self.members.iter().map(Member::target).collect();
        self.scorer.sample(elapsed, &targets, backlog);
        self.schedule(SAMPLE_EVERY, Event::Sample);
    }

    /// Applies an event to a worker, which then sends the polls that it lacks.
    fn handle(&mut self, worker: usize, event: WorkerEvent) {
        let now = self.now;
        let member = &mut self.members[worker];
        match event {
            WorkerEvent::Join => {
                member.autoscaler = Some(Autoscaler::new(now, member.model.behavior(), member.model.gate()));
                self.schedule_for(worker, HEARTBEAT_EVERY, WorkerEvent::Heartbeat);
            }
            WorkerEvent::Leave => {
                member.autoscaler = None;
                self.fleets.handle_shutdown(now, &member.poll.worker);
                self.schedule_for(worker, Duration::ZERO, WorkerEvent::Disconnect);
            }
            WorkerEvent::Crash => {
                member.autoscaler = None;
                self.schedule_for(worker, CRASH_NOTICED_AFTER, WorkerEvent::Disconnect);
            }
            WorkerEvent::Disconnect => {
                for ticket in std::mem::take(&mut member.tickets) {
                    drop(self.queue.cancel(now, ticket));
                }
            }
            WorkerEvent::Heartbeat => {
                let Some(heartbeat) = member.heartbeat() else { return };
                self.fleets.handle_heartbeat(now, &heartbeat);
                self.schedule_for(worker, HEARTBEAT_EVERY, WorkerEvent::Heartbeat);
            }
            WorkerEvent::PollArrives { .. } if member.autoscaler.is_none() => return,
            WorkerEvent::PollArrives { target, deadline } => self.open_poll(worker, target, deadline),
            WorkerEvent::PollTimesOut(ticket) => {
                member.tickets.remove(&ticket);
                let was_waiting = self.queue.cancel(now, ticket).is_some();
                if !was_waiting {
                    return;
                }
                self.transmit(worker, WorkerEvent::Response(None));
            }
            WorkerEvent::Response(task) => self.handle_response(worker, task),
            WorkerEvent::TaskDone => member.running_tasks -= 1,
        }
        self.send_polls(worker);
    }

    fn handle_response(&mut self, worker: usize, task: Option<HandedTask>) {
        let member = &mut self.members[worker];
        // A worker that is leaving still runs what it was handed. One that has crashed loses it.
        let runs_tasks = member.autoscaler.is_some() || member.model.leaves.is_some();
        if runs_tasks && let Some(task) = task {
            self.scorer.note_wait(self.now - task.added);
        }

        let Some(autoscaler) = &mut member.autoscaler else { return };
        member.open_polls -= 1;
        match task {
            Some(task) => autoscaler.handle_task(self.now, task.suggestion),
            None => autoscaler.handle_timeout(),
        }

        let task_time = self.model.task_time.0;
        if task.is_some() && !task_time.is_zero() {
            member.running_tasks += 1;
            self.schedule_for(worker, task_time, WorkerEvent::TaskDone);
        }
    }

    fn open_poll(&mut self, worker: usize, target: u32, deadline: Duration) {
        let Member { poll, model, tickets, .. } = &mut self.members[worker];
        poll.target = if model.sdk.reports_target() { target } else { 0 };
        let waiting = WaitingPoll { worker, poll: self.fleets.open_poll(self.now, poll) };
        let Ok(ticket) = self.queue.poll(self.now, &model.name, waiting) else {
            self.schedule_for(worker, SAMPLE_EVERY, WorkerEvent::Response(None));
            return;
        };
        tickets.insert(ticket);

        let timeout = Config::default().long_poll_timeout.min(deadline - Duration::from_secs(1));
        self.schedule_for(worker, timeout, WorkerEvent::PollTimesOut(ticket));
        self.dispatch(None);
    }

    /// Answers the poll that has just been matched, if there is one, and then every poll that the backlog can serve.
    fn dispatch(&mut self, matched: Option<Handover<WaitingPoll>>) {
        if let Some(handover) = matched {
            self.hand_over(handover);
        }
        while let Some(handover) = self.queue.next_handover(self.now) {
            self.hand_over(handover);
        }

        if let Some(at) = self.queue.unblocks_at()
            && self.unblocks_at != Some(at)
        {
            self.unblocks_at = Some(at);
            self.schedule(at - self.now, Event::Unblock);
        }
    }

    fn hand_over(&mut self, handover: Handover<WaitingPoll>) {
        let Handover { poll: WaitingPoll { worker, poll }, wait, proposed, backlog } = handover;
        let suggestion = poll.answer(self.now, proposed, Some(backlog));
        let task = HandedTask { added: self.now - wait, suggestion };
        self.transmit(worker, WorkerEvent::Response(Some(task)));
    }

    fn send_polls(&mut self, worker: usize) {
        let member = &mut self.members[worker];
        let Some(autoscaler) = &mut member.autoscaler else { return };
        let target = autoscaler.target();
        let deadline = autoscaler.poll_deadline(self.now);

        // A poll holds a slot, as a running task does.
        let slots_for_polls = member.model.slots.0 - member.running_tasks;
        let missing = target.min(slots_for_polls).saturating_sub(member.open_polls);
        member.open_polls += missing;
        for _ in 0..missing {
            self.transmit(worker, WorkerEvent::PollArrives { target, deadline });
        }
    }

    /// Delivers a message after about half a round trip, and never before an earlier one in the same direction.
    fn transmit(&mut self, worker: usize, message: WorkerEvent) {
        let member = &mut self.members[worker];
        let last_arrival = match message {
            WorkerEvent::Response(_) => &mut member.last_response_arrival,
            _ => &mut member.last_poll_arrival,
        };

        let one_way = self.model.round_trip.0.mul_f64(0.4 + 0.2 * self.network.f64());
        let arrival = (self.now + one_way).max(*last_arrival);
        *last_arrival = arrival;
        self.schedule_for(worker, arrival - self.now, message);
    }

    fn schedule_for(&mut self, worker: usize, after: Duration, event: WorkerEvent) {
        self.schedule(after, Event::Worker { index: worker, event });
    }

    fn schedule(&mut self, after: Duration, event: Event) {
        self.agenda.schedule(self.now + after, event);
    }
}
