//! Modelled workers with cores, behind the real dispatcher and on one queue of the real matcher.

mod jobs;
mod machine;
mod member;
mod scorer;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_fleet::dispatch::{Caller, GatedPoll, PollEnd, Task, TaskName, longest_hold};
use evenkeel_fleet::{FleetConfig, Fleets, Heartbeat, PoolHeartbeat};
use evenkeel_matcher::simulated::{Handover, SimulatedQueue};
use evenkeel_matcher::{Config, QueueConfig};
use evenkeel_policy::dispatch::Outcome as TaskOutcome;
use evenkeel_policy::poller::PoolKind;
use fastrand::Rng;

use crate::agenda::{Agenda, Due};
use crate::fault_counter::FaultCounter;
use crate::scenario::DispatchModel;
use crate::{Options, Outcome};
use jobs::Job;
use member::{Member, Woken};
use scorer::Scorer;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const HEARTBEAT_EVERY: Duration = Duration::from_secs(60);
/// Processes that start together are up to this far apart.
const START_SPREAD: Duration = Duration::from_millis(100);
/// After the last arrival, a run goes on until every task has its result, but for no longer than this.
const MAX_OVERTIME: Duration = Duration::from_secs(1800);
/// A run whose tasks keep failing is stopped after this many attempts.
const MAX_ATTEMPTS: u64 = 20_000_000;

/// Runs the tasks that arrive within `duration`.
pub(crate) fn run(
    model: &DispatchModel,
    duration: Duration,
    hook: Arc<FaultCounter>,
    seed: u64,
    options: &Options,
) -> Result<Outcome, String> {
    let mut rng = Rng::with_seed(seed);
    let jobs = jobs::jobs(&model.activities, duration, rng.fork());
    let mut run = Run::new(model, duration, hook, rng);
    run.unfinished_jobs = jobs.len();
    for job in jobs {
        run.scorer.note_arrival(job.arrives);
        run.schedule(job.arrives, Event::Schedule(job));
    }

    while (run.unfinished_jobs > 0 || run.elapsed() < duration)
        && run.last_number < MAX_ATTEMPTS
        && let Some(Due { at, event }) = run.agenda.pop_until(run.start + duration + MAX_OVERTIME)
    {
        run.now = at;
        if matches!(event, Event::Sample) && run.elapsed() <= duration {
            (options.progress)(SAMPLE_EVERY);
        }
        run.handle(event)?;
    }
    let is_all_done = run.unfinished_jobs == 0;
    Ok(run.scorer.finish(is_all_done))
}

impl DispatchModel {
    /// The same workers, with a slot for each core.
    pub(crate) fn tuned(&self) -> Self {
        let mut tuned = self.clone();
        for worker in &mut tuned.workers {
            worker.slots = worker.cores.unwrap_or(worker.slots);
        }
        tuned
    }
}

enum Event {
    /// An attempt of this task enters the queue.
    Schedule(Job),
    TimesOut(Attempt),
    Sample,
    Worker {
        index: usize,
        event: WorkerEvent,
    },
}

enum WorkerEvent {
    Join,
    Crash,
    Drain,
    Heartbeat,
    PollArrives,
    /// The poll with this number has been held, or has waited in the matcher, for as long as it may.
    HoldEnds(u64),
    PollTimesOut(u64),
    /// A poll's response reaches the worker, with a task or empty.
    Response(Option<Attempt>),
    /// A task is done, unless others have started since this was scheduled.
    MachineDue,
    ResultArrives(Attempt, TaskOutcome),
}

#[derive(Clone, Copy)]
struct Attempt {
    /// This number is its token.
    number: u64,
    job: Job,
}

/// A poll that waits in the matcher.
struct WaitingPoll {
    worker: usize,
    number: u64,
    gated: GatedPoll,
}

struct Run<'a> {
    model: &'a DispatchModel,
    start: Instant,
    now: Instant,
    agenda: Agenda<Event>,
    network: Rng,
    queue: SimulatedQueue<WaitingPoll>,
    /// The tasks in the queue, which hands them out in this order.
    backlog: VecDeque<Job>,
    fleets: Fleets,
    members: Vec<Member<'a>>,
    woken: Woken,
    /// The last number that was given to a poll or an attempt.
    last_number: u64,
    /// The attempts whose result the server waits for.
    open_attempts: BTreeSet<u64>,
    unfinished_jobs: usize,
    scorer: Scorer<'a>,
}

impl<'a> Run<'a> {
    fn new(model: &'a DispatchModel, duration: Duration, hook: Arc<FaultCounter>, network: Rng) -> Self {
        let now = Instant::now();
        let woken = Woken::default();
        let members = model.workers.iter().enumerate();
        let mut run = Self {
            model,
            start: now,
            now,
            agenda: Agenda::new(),
            network,
            queue: SimulatedQueue::new(now, QueueConfig::default()),
            backlog: VecDeque::new(),
            fleets: Fleets::new(hook.clone(), FleetConfig::default()).with_dispatch_hook(hook),
            members: members
                .map(|(index, worker)| Member::new(now, &model.queue, worker, index, &woken))
                .collect(),
            woken,
            last_number: 0,
            open_attempts: BTreeSet::new(),
            unfinished_jobs: 0,
            scorer: Scorer::new(&model.workers, duration),
        };

        for (index, worker) in model.workers.iter().enumerate() {
            let late = START_SPREAD.mul_f64(run.network.f64());
            run.schedule_for(index, worker.joins.0 + late, WorkerEvent::Join);
            if let Some(crashes) = worker.crashes {
                run.schedule_for(index, crashes.0 + late, WorkerEvent::Crash);
            }
            if let Some(drains) = worker.drains {
                run.schedule_for(index, drains.0, WorkerEvent::Drain);
            }
        }
        run.fleets.dispatcher().set_time_of_day(model.starts_at);
        run.schedule(SAMPLE_EVERY, Event::Sample);
        run
    }

    fn handle(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Schedule(job) => {
                self.backlog.push_back(job);
                if let Some(handover) = self.queue.add(self.now).map_err(|error| error.to_string())? {
                    self.hand_over(handover);
                }
            }
            Event::TimesOut(attempt) => {
                if self.open_attempts.remove(&attempt.number) {
                    self.scorer.note_timeout();
                    self.schedule(self.model.queue.retry_after.0, Event::Schedule(attempt.job));
                }
            }
            Event::Sample => self.sample(),
            Event::Worker { index, event } => {
                self.handle_worker_event(index, event);
                self.send_polls(index);
            }
        }
        self.settle();
        Ok(())
    }

    fn sample(&mut self) {
        self.fleets.dispatcher().set_time_of_day(self.model.starts_at + self.elapsed());
        self.fleets.tick(self.now);
        let backlog = self.queue.tick(self.now);
        let loads = self.members.iter().map(|member| member.is_running.then(|| member.machine.running()));
        self.scorer.sample(self.now - self.start, loads, backlog.size);
        self.schedule(SAMPLE_EVERY, Event::Sample);
    }

    fn handle_worker_event(&mut self, worker: usize, event: WorkerEvent) {
        let now = self.now;
        let member = &mut self.members[worker];
        match event {
            WorkerEvent::Join => {
                member.is_running = true;
                self.schedule_for(worker, HEARTBEAT_EVERY, WorkerEvent::Heartbeat);
            }
            WorkerEvent::Drain => self.fleets.dispatcher().set_drained(now, &member.model.name, true),
            WorkerEvent::ResultArrives(attempt, outcome) => self.handle_result(attempt, outcome),
            _ if !member.is_running => {}
            WorkerEvent::Crash => self.crash(worker),
            WorkerEvent::Heartbeat => {
                let pool = PoolHeartbeat::new(false, member.model.pollers.0, Some(member.model.slots.0));
                self.fleets.handle_heartbeat(
                    now,
                    &Heartbeat::new(member.poll.worker.clone()).pool(PoolKind::Activity, pool),
                );
                self.schedule_for(worker, HEARTBEAT_EVERY, WorkerEvent::Heartbeat);
            }
            WorkerEvent::PollArrives => {
                self.last_number += 1;
                member.held.insert(
                    self.last_number,
                    self.fleets.dispatcher().open_poll(now, &member.poll, Caller::Known),
                );
                self.woken.lock().push(worker);
                self.schedule_for(worker, longest_hold(None), WorkerEvent::HoldEnds(self.last_number));
            }
            WorkerEvent::HoldEnds(number) => {
                let Some(gated) = member.held.remove(&number) else { return };
                gated.end(now, PollEnd::Unanswered);
                self.transmit(worker, WorkerEvent::Response(None));
            }
            WorkerEvent::PollTimesOut(number) => {
                let waiting =
                    member.tickets.remove(&number).and_then(|ticket| self.queue.cancel(now, ticket));
                let Some(waiting) = waiting else { return };
                waiting.gated.end(now, PollEnd::Empty);
                self.transmit(worker, WorkerEvent::Response(None));
            }
            WorkerEvent::Response(attempt) => {
                member.open_polls -= 1;
                if let Some(attempt) = attempt {
                    self.start_attempt(worker, attempt);
                }
            }
            WorkerEvent::MachineDue => self.finish_attempts(worker),
        }
    }

    fn crash(&mut self, worker: usize) {
        let member = &mut self.members[worker];
        member.is_running = false;
        self.scorer.note_ends(self.now - self.start, worker, member.machine.running());
        member.machine.crash();

        let tickets = std::mem::take(&mut member.tickets).into_values();
        let upstream =
            tickets.filter_map(|ticket| self.queue.cancel(self.now, ticket)).map(|waiting| waiting.gated);
        for gated in std::mem::take(&mut member.held).into_values().chain(upstream) {
            gated.end(self.now, PollEnd::Cancelled);
        }
    }

    fn start_attempt(&mut self, worker: usize, attempt: Attempt) {
        let elapsed = self.elapsed();
        self.scorer.note_start(elapsed, worker);
        if self.members[worker].model.is_failing(elapsed) {
            self.scorer.note_ends(elapsed, worker, 1);
            self.transmit(worker, WorkerEvent::ResultArrives(attempt, TaskOutcome::Failed));
        } else {
            self.members[worker].machine.start(self.now, attempt);
            self.schedule_machine(worker);
        }
    }

    fn finish_attempts(&mut self, worker: usize) {
        // Every start and every end schedules the machine anew, so an outdated event need not.
        if self.members[worker].machine.next_finish() != Some(self.now) {
            return;
        }
        while let Some(attempt) = self.members[worker].machine.take_finished(self.now) {
            self.scorer.note_ends(self.elapsed(), worker, 1);
            self.transmit(worker, WorkerEvent::ResultArrives(attempt, TaskOutcome::Completed));
        }
        self.schedule_machine(worker);
    }

    fn schedule_machine(&mut self, worker: usize) {
        if let Some(due) = self.members[worker].machine.next_finish() {
            self.schedule_for(worker, due - self.now, WorkerEvent::MachineDue);
        }
    }

    fn handle_result(&mut self, attempt: Attempt, outcome: TaskOutcome) {
        if !self.open_attempts.remove(&attempt.number) {
            return;
        }
        let dispatcher = self.fleets.dispatcher();
        dispatcher.end_task(self.now, dispatcher.key_of_token(&attempt.number.to_le_bytes()), outcome);

        if outcome == TaskOutcome::Completed {
            self.unfinished_jobs -= 1;
            self.scorer.note_result(self.elapsed(), self.elapsed() - attempt.job.arrives);
        } else {
            self.schedule(self.model.queue.retry_after.0, Event::Schedule(attempt.job));
        }
    }

    /// Forwards the polls whose turn has come, and serves them from the backlog, until neither changes anything.
    fn settle(&mut self) {
        loop {
            while let Some(handover) = self.queue.next_handover(self.now) {
                self.hand_over(handover);
            }
            let woken = std::mem::take(&mut *self.woken.lock());
            if woken.is_empty() {
                return;
            }
            for worker in woken {
                self.forward_due_polls(worker);
            }
        }
    }

    fn forward_due_polls(&mut self, worker: usize) {
        let now = self.now;
        let Member { held, waker, .. } = &mut self.members[worker];
        let due = Vec::from_iter(held.extract_if(.., |_, gated| gated.poll_turn(now, waker).is_ready()));

        for (number, gated) in due {
            let member = &mut self.members[worker];
            let Ok(ticket) = self.queue.poll(now, &member.model.name, WaitingPoll { worker, number, gated })
            else {
                self.schedule_for(worker, SAMPLE_EVERY, WorkerEvent::Response(None));
                continue;
            };
            member.tickets.insert(number, ticket);
            self.schedule_for(worker, Config::default().long_poll_timeout, WorkerEvent::PollTimesOut(number));
        }
    }

    fn hand_over(&mut self, Handover { poll, wait, .. }: Handover<WaitingPoll>) {
        let job = self.backlog.pop_front().expect("the queue hands out only what was added");
        self.members[poll.worker].tickets.remove(&poll.number);
        self.last_number += 1;
        let attempt = Attempt { number: self.last_number, job };
        self.open_attempts.insert(attempt.number);

        let token = attempt.number.to_le_bytes();
        let timeout = self.model.queue.timeout.0;
        let task = Task {
            token: &token,
            name: TaskName { activity_id: &token, ..TaskName::default() },
            activity_type: &self.model.activities[job.activity].name,
            wait,
            timeout: Some(timeout),
            heartbeat_timeout: None,
        };
        self.fleets.dispatcher().start_task(self.now, poll.gated, &task);
        self.schedule(timeout, Event::TimesOut(attempt));
        self.transmit(poll.worker, WorkerEvent::Response(Some(attempt)));
    }

    fn send_polls(&mut self, worker: usize) {
        let missing = self.members[worker].missing_polls();
        self.members[worker].open_polls += missing;
        for _ in 0..missing {
            self.transmit(worker, WorkerEvent::PollArrives);
        }
    }

    /// Delivers a message after about half a round trip, and never before an earlier one in the same direction.
    fn transmit(&mut self, worker: usize, message: WorkerEvent) {
        let member = &mut self.members[worker];
        let last_arrival = match message {
            WorkerEvent::Response(_) => &mut member.last_response_arrival,
            _ => &mut member.last_call_arrival,
        };

        let one_way = self.model.queue.round_trip.0.mul_f64(0.4 + 0.2 * self.network.f64());
        let arrival = (self.now + one_way).max(*last_arrival);
        *last_arrival = arrival;
        self.schedule_for(worker, arrival - self.now, message);
    }

    fn elapsed(&self) -> Duration {
        self.now - self.start
    }

    fn schedule_for(&mut self, worker: usize, after: Duration, event: WorkerEvent) {
        self.schedule(after, Event::Worker { index: worker, event });
    }

    fn schedule(&mut self, after: Duration, event: Event) {
        self.agenda.schedule(self.now + after, event);
    }
}
