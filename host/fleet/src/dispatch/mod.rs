//! Follows activity tasks, and holds polls back as the dispatch policy and an operator's drains say.
//!
//! Whoever serves polls opens each one here, waits for its [turn](GatedPoll::poll_turn), and says how it ended.
//! The directory, the table of tasks and each fleet have a lock of their own. Only the directory's is ever held
//! while another is taken, and a decision holds only its fleet's.

mod directory;
mod fleet;
mod load;
mod metrics;
mod order;
mod poll;
mod sharing;
mod tasks;
mod time_of_day;
mod worker;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use evenkeel_policy::dispatch::Outcome;
use evenkeel_policy::hook::DispatchHook;
use evenkeel_policy::poller::PoolKind;
use parking_lot::Mutex;

use crate::group::Keys;
use crate::group::lease::Standing;
use crate::group::report::TaskNews;
use crate::{FleetConfig, Heartbeat, Poll, Worker};
use directory::{Departure, Directory, Seat};
use fleet::Passage;
pub use load::{DrainStatus, FleetLoad, Load};
pub(crate) use load::{LoadedFleet, LoadedWorker};
pub use poll::{Caller, GatedPoll, PollEnd, Turn, longest_hold};
use tasks::TaskTable;
pub use tasks::{Task, TaskKey, TaskName};

/// The loads of all workers, and the polls that wait for their turn.
pub struct Dispatcher {
    /// With no hook, tasks are followed and drains work, but nothing else is held.
    hook: Option<Arc<dyn DispatchHook>>,
    config: FleetConfig,
    directory: Mutex<Directory>,
    tasks: Mutex<TaskTable>,
    keys: Keys,
    /// The results and heartbeats of tasks that another member may have handed out. A lone host keeps none.
    news: Option<Mutex<VecDeque<TaskNews>>>,
    /// This copy of a fact of the table lets a poll pass without its lock.
    is_table_full: AtomicBool,
    /// This copy of a fact of the directory lets most calls go unread.
    has_drains: AtomicBool,
}

impl Dispatcher {
    pub(crate) fn new(hook: Option<Arc<dyn DispatchHook>>, config: FleetConfig) -> Self {
        Self {
            hook,
            config,
            directory: Mutex::default(),
            tasks: Mutex::default(),
            keys: Keys::random(),
            news: None,
            is_table_full: AtomicBool::new(false),
            has_drains: AtomicBool::new(false),
        }
    }

    /// Notes a poll's arrival, and asks the policy about its worker.
    pub fn open_poll(&self, now: Instant, poll: &Poll, caller: Caller) -> GatedPoll {
        let seat = self.directory.lock().seat_for(now, poll, caller, &self.config, self.hook.as_ref());
        let passage = if self.is_table_full.load(Relaxed) { Passage::Free } else { Passage::ByPolicy };

        if let Some(seat) = seat {
            let opened = seat.fleet.lock().open_poll(now, seat.worker, caller, passage);
            if let Some(ticket) = opened {
                return GatedPoll::seated(seat, ticket, caller);
            }
        }
        GatedPoll::unseated(caller, self.is_drained(&poll.worker.identity))
    }

    /// Ends an activity poll with a task, which is then in flight.
    pub fn start_task(&self, now: Instant, poll: GatedPoll, task: &Task) {
        let Some(forwarded) = poll.into_forwarded(now) else { return };
        let key = self.enter_task(now, &forwarded.seat, task);
        forwarded.seat.fleet.lock().start_task(now, forwarded.seat.worker, key, task, Some(forwarded.wait));
    }

    /// Notes a task that came with the answer to a workflow task, and so with no poll.
    pub fn start_eager_task(&self, now: Instant, worker: &Worker, deployment: Option<&str>, task: &Task) {
        let Some(seat) = self.directory.lock().activity_seat(worker, deployment) else { return };
        let key = self.enter_task(now, &seat, task);
        seat.fleet.lock().start_task(now, seat.worker, key, task, None);
    }

    /// Whether this worker may take eager tasks, which would pass any limit and any drain.
    pub fn allows_eager_tasks(&self, worker: &Worker, deployment: Option<&str>) -> bool {
        if self.is_drained(&worker.identity) {
            return false;
        }
        let seat = self.directory.lock().activity_seat(worker, deployment);
        match seat {
            Some(seat) => !seat.fleet.lock().is_limited(seat.worker),
            // In a group it may poll only other members, under a limit that this one knows nothing of.
            None => self.news.is_none(),
        }
    }

    /// The key under which a task is found by its token.
    pub fn key_of_token(&self, token: &[u8]) -> TaskKey {
        TaskKey(self.keys.of(("token", token)))
    }

    /// The key under which a task is found by its ids.
    pub fn key_of_name(&self, name: TaskName) -> TaskKey {
        TaskKey(self.keys.of(("name", name)))
    }

    /// Ends a task, if it is in flight here or at another member.
    pub fn end_task(&self, now: Instant, key: TaskKey, outcome: Outcome) {
        if !self.end_own_task(now, key, outcome) {
            self.keep_news([TaskNews { task: key.0, outcome: Some(outcome) }]);
        }
    }

    /// Renews a task's heartbeat timeout, and notes that its worker lives.
    pub fn handle_task_heartbeat(&self, now: Instant, key: TaskKey) {
        if !self.renew_own_task(now, key) {
            self.keep_news([TaskNews { task: key.0, outcome: None }]);
        }
    }

    /// Returns whether this host had the task.
    fn end_own_task(&self, now: Instant, key: TaskKey, outcome: Outcome) -> bool {
        let Some(ended) = self.change_table(|table| table.remove(key)) else { return false };
        ended.seat.fleet.lock().end_task(now, ended.seat.worker, ended.key, outcome);
        true
    }

    /// Returns whether this host has the task.
    fn renew_own_task(&self, now: Instant, key: TaskKey) -> bool {
        let Some(seat) = self.tasks.lock().handle_heartbeat(now, key) else { return false };
        seat.fleet.lock().update(seat.worker, |worker| worker.note_life(now));
        true
    }

    pub(crate) fn handle_heartbeat(&self, now: Instant, heartbeat: &Heartbeat) {
        let slots = heartbeat.pools[PoolKind::Activity as usize].and_then(|pool| pool.slots);
        let seats = self.directory.lock().seats_of(&heartbeat.worker);
        for seat in seats {
            seat.fleet.lock().update(seat.worker, |worker| worker.handle_heartbeat(now, slots));
        }
    }

    pub(crate) fn handle_shutdown(&self, now: Instant, worker: &Worker) {
        let seats = self.directory.lock().seats_of(worker);
        for seat in seats {
            let abandoned = seat.fleet.lock().handle_shutdown(now, seat.worker);
            self.forget_tasks(abandoned);
        }
    }

    /// Ends the tasks that have timed out or lost their worker, and [asks again](Self::reconsider).
    pub(crate) fn tick(&self, now: Instant) {
        while let Some(ended) = self.change_table(|table| table.remove_expired(now)) {
            ended.seat.fleet.lock().end_task(now, ended.seat.worker, ended.key, Outcome::TimedOut);
        }
        let departures = self.directory.lock().forget_departed(now, self.config.forget_after);
        for Departure { fleet, mut worker, epoch } in departures {
            self.forget_tasks(worker.abandon_tasks(now));
            fleet.lock().tell_of_departure(now, worker, epoch);
        }
        if matches!(self.directory.lock().standing, Standing::Away { .. }) {
            self.write_off_crossed_tasks(now);
        }
        self.tasks.lock().shrink();
        self.reconsider(now);
    }

    /// Sets the time of day that policies see. Call it at the start, and about once a second.
    pub fn set_time_of_day(&self, since_1970: Duration) {
        self.directory.lock().time_of_day.set(since_1970);
    }

    /// Asks the policy again about each worker that is held back or limited. Call it after a swap or a pause.
    pub fn reconsider(&self, now: Instant) {
        let fleets = self.directory.lock().fleets();
        for fleet in fleets {
            let workers = fleet.lock().restricted_workers();
            // The lock is let go between workers, so that no poll waits for all of a large fleet.
            for worker in workers {
                fleet.lock().reconsider(now, worker);
            }
        }
    }

    /// Holds every later poll of the workers with this identity, or with `false` lets them through again.
    pub fn set_drained(&self, now: Instant, identity: &str, is_drained: bool) {
        let mut directory = self.directory.lock();
        directory.set_drained(now, identity, is_drained);
        self.has_drains.store(directory.has_drains(), Relaxed);
    }

    /// Whether any worker is drained.
    pub fn has_drains(&self) -> bool {
        self.has_drains.load(Relaxed)
    }

    /// Whether the workers with this identity are drained.
    pub fn is_drained(&self, identity: &str) -> bool {
        self.has_drains() && self.directory.lock().is_drained(identity)
    }

    /// How far each drain has got, in order of identity.
    pub fn drains(&self, now: Instant) -> Vec<DrainStatus> {
        self.directory.lock().drains(now)
    }

    /// Returns the fleets whose workers upstream has accepted.
    pub(crate) fn snapshot(&self) -> Vec<LoadedFleet> {
        let fleets = self.directory.lock().fleets();
        let snapshots = fleets.iter().map(|fleet| fleet.lock().snapshot());
        snapshots.filter(|fleet| !fleet.workers.is_empty()).collect()
    }

    /// Returns the task's key, unless the table has no room for it.
    fn enter_task(&self, now: Instant, seat: &Seat, task: &Task) -> Option<TaskKey> {
        // Temporal has given up on an earlier attempt that is still counted.
        let name = self.key_of_name(task.name);
        self.end_own_task(now, name, Outcome::TimedOut);

        let key = self.key_of_token(task.token);
        let has_room =
            self.change_table(|table| table.insert(now, key, name, seat, task, self.config.max_tasks));
        has_room.then_some(key)
    }

    fn forget_tasks(&self, keys: Vec<TaskKey>) {
        for key in keys {
            self.change_table(|table| table.remove(key));
        }
    }

    fn change_table<T>(&self, change: impl FnOnce(&mut TaskTable) -> T) -> T {
        let mut table = self.tasks.lock();
        let result = change(&mut table);
        self.is_table_full.store(table.len() >= self.config.max_tasks, Relaxed);
        result
    }
}
