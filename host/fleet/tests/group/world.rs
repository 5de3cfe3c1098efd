//! Members, their workers, a task queue and the store's channel, in simulated time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{self, Waker};
use std::time::{Duration, Instant};

use evenkeel_fair_tenants::FairTenants;
use evenkeel_fleet::admission::{self, Verdict};
use evenkeel_fleet::dispatch::{Caller, GatedPoll, PollEnd, Task, TaskName, Turn};
use evenkeel_fleet::group::{About, Heard, Member};
use evenkeel_fleet::{FleetConfig, Fleets, OpenPoll, Poll, Worker};
use evenkeel_least_loaded::LeastLoaded;
use evenkeel_policy::admission::{Details, Kind, Observation};
use evenkeel_policy::dispatch::Outcome;
use evenkeel_policy::hook::{MemoryEpoch, Native, PollerAnswer, PollerHook, PollerQuestion};
use evenkeel_policy::poller;
use fastrand::Rng;
use parking_lot::Mutex;

pub(crate) const TASK_TIME: Duration = Duration::from_millis(400);
const STEP: Duration = Duration::from_millis(10);
const POLLERS: usize = 3;

/// Which members a worker's calls go to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Route {
    Spread,
    Pinned,
    AllToFirst,
}

pub(crate) struct World {
    pub(crate) now: Instant,
    /// By default there is always a backlog.
    pub(crate) tasks_per_second: f64,
    pub(crate) failing: Option<usize>,
    /// A report arrives up to this much later than in the next step.
    pub(crate) longest_delay_ms: u64,
    /// With these, each worker has one core of this speed, which its tasks share. Otherwise tasks only wait.
    pub(crate) speeds: Option<Vec<f64>>,
    pub(crate) last_report: Vec<u8>,
    rng: Rng,
    hosts: Vec<Host>,
    workers: Vec<SimulatedWorker>,
    held: Vec<SimulatedPoll>,
    upstream: VecDeque<SimulatedPoll>,
    running: Vec<RunningTask>,
    /// When each waiting task was scheduled.
    backlog: VecDeque<Instant>,
    has_store: bool,
    steps: u64,
    poller_hook: Arc<LastFleet>,
}

struct Host {
    fleets: Arc<Fleets>,
    member: Member,
    inbox: VecDeque<Delivery>,
    /// This is `None` while it waits for its own report.
    reports_at: Option<Instant>,
    is_alive: bool,
}

struct Delivery {
    at: Instant,
    report: Arc<[u8]>,
}

struct SimulatedWorker {
    poll: Poll,
    route: Route,
    in_flight: usize,
}

struct SimulatedPoll {
    worker: usize,
    host: usize,
    gated: GatedPoll,
    _open: OpenPoll,
}

struct RunningTask {
    worker: usize,
    token: [u8; 8],
    work_left: Duration,
}

#[derive(Default)]
pub(crate) struct Run {
    pub(crate) tasks: usize,
    pub(crate) failures: usize,
    pub(crate) most_at_once: usize,
    pub(crate) most_on_one_worker: usize,
    pub(crate) busy_slots: f64,
    /// The time that all tasks together have spent in the queue and on workers.
    pub(crate) task_seconds: f64,
    pub(crate) reports: usize,
    pub(crate) report_bytes: usize,
}

/// Keeps what the poller policy last saw of its fleet.
#[derive(Default)]
struct LastFleet(Mutex<Option<poller::Fleet>>);

impl PollerHook for LastFleet {
    fn decide(&self, _: Instant, ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion) -> Option<PollerAnswer> {
        *self.0.lock() = Some(ask(MemoryEpoch(0)).seen.fleet);
        None
    }
}

impl World {
    /// Returns a group whose members have met.
    pub(crate) fn new(seed: u64, members: u64, dispatch_settings: &str, admission_settings: &str) -> Self {
        let now = Instant::now();
        let poller_hook = Arc::new(LastFleet::default());
        let host = |id| {
            let fleets = Fleets::new(poller_hook.clone(), FleetConfig::default())
                .with_dispatch_hook(Arc::new(Native::<LeastLoaded>::dispatch(dispatch_settings).unwrap()))
                .with_admission_hook(Arc::new(Native::<FairTenants>::admission(admission_settings).unwrap()));
            let fleets = Arc::new(fleets.in_group(&[7; 16]));
            Host {
                member: Member::new(id, fleets.clone()),
                fleets,
                inbox: VecDeque::new(),
                reports_at: None,
                is_alive: true,
            }
        };
        let mut world = Self {
            now,
            tasks_per_second: 1000.0,
            failing: None,
            longest_delay_ms: 20,
            speeds: None,
            last_report: Vec::new(),
            rng: Rng::with_seed(seed),
            hosts: (1..=members).map(host).collect(),
            workers: Vec::new(),
            held: Vec::new(),
            upstream: VecDeque::new(),
            running: Vec::new(),
            backlog: VecDeque::new(),
            has_store: false,
            steps: 0,
            poller_hook,
        };
        world.set_store(true);
        world.run(Duration::from_secs(2));
        world.backlog.clear();
        world
    }

    pub(crate) fn fleets(&self) -> impl Iterator<Item = &Arc<Fleets>> {
        self.hosts.iter().map(|host| &host.fleets)
    }

    pub(crate) fn last_poller_fleet(&self) -> poller::Fleet {
        self.poller_hook.0.lock().unwrap()
    }

    pub(crate) fn add_workers(&mut self, count: usize, route: Route) {
        for worker in 0..count {
            let poll = Poll::activity(Worker::new("default", "orders", format!("worker-{worker}")))
                .target(POLLERS as u32);
            self.workers.push(SimulatedWorker { poll, route, in_flight: 0 });
            for _ in 0..POLLERS {
                self.open_poll(worker);
            }
        }
    }

    pub(crate) fn set_store(&mut self, has_store: bool) {
        if std::mem::replace(&mut self.has_store, has_store) == has_store {
            return;
        }
        for host in &mut self.hosts {
            host.inbox.clear();
            host.reports_at = has_store.then(|| self.now + Duration::from_millis(self.rng.u64(..50)));
            if has_store { host.member.handle_connected(self.now) } else { host.member.handle_store_lost() }
        }
    }

    /// Ends a member, whose polls go to the others.
    pub(crate) fn kill(&mut self, host: usize) {
        self.hosts[host].is_alive = false;
        let polls = Vec::from_iter(self.held.drain(..).chain(self.upstream.drain(..)));
        for poll in polls {
            if poll.host == host {
                poll.gated.end(self.now, PollEnd::Cancelled);
                self.open_poll(poll.worker);
            } else {
                self.held.push(poll);
            }
        }
    }

    pub(crate) fn publish(&mut self, report: Vec<u8>) {
        let report = Arc::<[u8]>::from(report);
        for host in self.hosts.iter_mut().filter(|host| host.is_alive) {
            let at = self.now + Duration::from_millis(self.rng.u64(..=self.longest_delay_ms));
            host.inbox.push_back(Delivery { at, report: report.clone() });
        }
    }

    /// Offers 20 starts a second to the first members in turn, and returns how many are admitted.
    pub(crate) fn flood(&mut self, tenant: &str, members: usize, length: Duration) -> usize {
        let every = Duration::from_millis(50);
        let seen = Arc::new(Observation::new(Kind::Start, "Start", tenant, Details::default()));
        let mut is_admitted = |call: usize| {
            self.run(every);
            let admitter = self.hosts[call % members].fleets.admitter();
            matches!(admitter.ask(self.now, &seen, b"", admission::Caller::Known), Verdict::Admit(_))
        };
        (0..length.div_duration_f64(every).round() as usize).filter(|&call| is_admitted(call)).count()
    }

    pub(crate) fn run(&mut self, length: Duration) -> Run {
        let mut run = Run::default();
        let end = self.now + length;
        while self.now < end {
            self.now += STEP;
            self.steps += 1;
            if self.steps.is_multiple_of(100) {
                self.fleets().for_each(|fleets| fleets.tick(self.now));
            }
            self.end_tasks(&mut run);
            self.exchange_reports(&mut run);
            self.start_tasks(&mut run);
            run.most_at_once = run.most_at_once.max(self.running.len());
            run.busy_slots += self.running.len() as f64 * STEP.div_duration_f64(length);
            run.task_seconds += (self.backlog.len() + self.running.len()) as f64 * STEP.as_secs_f64();
        }
        run
    }

    fn exchange_reports(&mut self, run: &mut Run) {
        let now = self.now;
        for index in 0..self.hosts.len() {
            let host = &mut self.hosts[index];
            while let Some(Delivery { report, .. }) = host.inbox.pop_front_if(|next| next.at <= now) {
                if host.member.hear(now, &report) == Ok(Heard::Own) {
                    host.reports_at = Some(now + host.member.interval());
                }
            }
            if host.is_alive && host.reports_at.take_if(|at| *at <= now).is_some() {
                self.last_report = host.member.report(now, About::default());
                run.reports += 1;
                run.report_bytes += self.last_report.len();
                self.publish(self.last_report.clone());
            }
        }
    }

    fn start_tasks(&mut self, run: &mut Run) {
        let now = self.now;
        let is_forwarded = |poll: &mut SimulatedPoll| {
            poll.gated.poll_turn(now, Waker::noop()) == task::Poll::Ready(Turn::Forward)
        };
        self.upstream.extend(self.held.extract_if(.., is_forwarded));

        let expected = self.tasks_per_second * STEP.as_secs_f64();
        let arrivals = expected as usize + usize::from(self.rng.f64() < expected.fract());
        self.backlog.extend(std::iter::repeat_n(now, arrivals));
        while let Some(&scheduled) = self.backlog.front()
            && let Some(SimulatedPoll { worker, host, gated, .. }) = self.upstream.pop_front()
        {
            self.backlog.pop_front();
            let token = self.rng.u64(..).to_le_bytes();
            let name = TaskName { activity_id: &token, ..TaskName::default() };
            let task =
                Task { token: &token, name, activity_type: "ship", wait: now - scheduled, ..Task::default() };
            self.hosts[host].fleets.dispatcher().start_task(now, gated, &task);

            let length =
                if self.failing == Some(worker) { STEP } else { TASK_TIME.mul_f64(0.5 + self.rng.f64()) };
            self.running.push(RunningTask { worker, token, work_left: length });
            self.workers[worker].in_flight += 1;
            run.most_on_one_worker = run.most_on_one_worker.max(self.workers[worker].in_flight);
            run.tasks += 1;
            self.open_poll(worker);
        }
    }

    fn end_tasks(&mut self, run: &mut Run) {
        let now = self.now;
        for task in &mut self.running {
            let share_of =
                |speeds: &Vec<f64>| speeds[task.worker] / self.workers[task.worker].in_flight as f64;
            task.work_left =
                task.work_left.saturating_sub(STEP.mul_f64(self.speeds.as_ref().map_or(1.0, share_of)));
        }
        for RunningTask { worker, token, .. } in
            Vec::from_iter(self.running.extract_if(.., |task| task.work_left.is_zero()))
        {
            let has_failed = self.failing == Some(worker);
            run.failures += usize::from(has_failed);
            self.workers[worker].in_flight -= 1;

            let host = self.host_for(worker);
            let dispatcher = self.hosts[host].fleets.dispatcher();
            let outcome = if has_failed { Outcome::Failed } else { Outcome::Completed };
            dispatcher.end_task(now, dispatcher.key_of_token(&token), outcome);
        }
    }

    fn open_poll(&mut self, worker: usize) {
        let host = self.host_for(worker);
        let fleets = &self.hosts[host].fleets;
        let poll = &self.workers[worker].poll;
        let gated = fleets.dispatcher().open_poll(self.now, poll, Caller::Known);
        self.held.push(SimulatedPoll { worker, host, gated, _open: fleets.open_poll(self.now, poll) });
    }

    fn host_for(&mut self, worker: usize) -> usize {
        let first_choice = match self.workers[worker].route {
            Route::Spread => self.rng.usize(..),
            Route::Pinned => worker,
            Route::AllToFirst => 0,
        } % self.hosts.len();
        (first_choice..).map(|host| host % self.hosts.len()).find(|&host| self.hosts[host].is_alive).unwrap()
    }
}
