//! One fleet: asks the policy about its workers, and forwards the polls whose turn it is.

mod sharing;

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use evenkeel_policy::dispatch::{self, Decision, Event, Observation, Outcome, StartedTask};
use evenkeel_policy::hook::{DispatchHook, DispatchMemory, DispatchQuestion, MemoryEpoch, whole_millis};
use rustc_hash::FxBuildHasher;

use super::order::{Candidate, Footprint, Order};
use super::time_of_day::TimeOfDay;
use super::worker::{Ticket, WorkerId, WorkerState};
use super::{Caller, FleetLoad, LoadedFleet, LoadedWorker, PollEnd, Task, TaskKey, Turn};
use crate::group::lease::Standing;
use crate::{FleetId, MAX_NAME_BYTES};
use sharing::Sharing;

/// After upstream has refused an unknown caller, the polls of unknown callers take no turns for this long. Otherwise a
/// stranger could take them all.
const DISTRUST_FOR: Duration = Duration::from_secs(10);
/// A worker with one slot or one poller has no poll open just after an answer, and sends its next within this time.
const NEXT_POLL_WITHIN: Duration = Duration::from_millis(500);

/// How a poll gets upstream, unless its worker is drained.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Passage {
    ByPolicy,
    Free,
}

pub(super) struct Fleet {
    id: FleetId,
    created: Instant,
    time_of_day: TimeOfDay,
    /// A fleet with no hook holds only the polls of drained workers.
    hook: Option<Arc<dyn DispatchHook>>,
    /// The keys are our own, so no caller can make them collide.
    workers: HashMap<WorkerId, WorkerState, FxBuildHasher>,
    /// The last number that was given to a worker or a poll.
    last_number: u64,
    order: Order,
    /// The policy's newest answer, for its fleet limit and its floor. With none, as in a pause, nothing is held.
    rule: Option<Decision>,
    /// What the policy has stored for the fleet as a whole.
    memory: Vec<u8>,
    /// The memory epoch of the policy version that wrote the memory.
    epoch: MemoryEpoch,
    distrusts_until: Option<Instant>,
    /// Until the first decision after this, an idle fleet waits for a worker with room, and passes no worker's limit.
    expects_poll_until: Option<Instant>,
    guard_overrides: u64,
    sharing: Sharing,
}

impl Fleet {
    pub(super) fn new(
        now: Instant,
        id: FleetId,
        hook: Option<Arc<dyn DispatchHook>>,
        standing: Standing,
        time_of_day: TimeOfDay,
    ) -> Self {
        Self {
            id,
            created: now,
            time_of_day,
            hook,
            workers: HashMap::default(),
            last_number: 0,
            order: Order::default(),
            rule: None,
            memory: Vec::new(),
            epoch: MemoryEpoch::default(),
            distrusts_until: None,
            expects_poll_until: None,
            guard_overrides: 0,
            sharing: Sharing::new(standing),
        }
    }

    /// Adds a worker that has no poll and no task yet.
    pub(super) fn insert(&mut self, mut worker: WorkerState) -> WorkerId {
        worker.lease = self.sharing.lease_of_new_worker();
        let id = WorkerId(self.next_number());
        self.workers.insert(id, worker);
        id
    }

    /// Takes a worker out. The policy has yet to [hear of that](Self::tell_of_departure).
    pub(super) fn remove(&mut self, id: WorkerId) -> Option<WorkerState> {
        let worker = self.workers.remove(&id)?;
        self.order.replace(worker.footprint(id), Footprint::default());
        self.forward_due_polls();
        Some(worker)
    }

    /// Lets the policy correct the fleet's memory for a worker that has been taken out.
    pub(super) fn tell_of_departure(&mut self, now: Instant, mut worker: WorkerState, left_in: MemoryEpoch) {
        // An empty fleet is forgotten with its memory.
        let Some(hook) = self.hook.clone().filter(|_| !self.is_empty()) else { return };
        let mut ask = |epoch| {
            self.enter_epoch(epoch);
            if left_in != epoch {
                worker.memory = Vec::new();
            }
            self.question(now, &worker, Event::Left, None)
        };
        if let Some(answer) = hook.decide(now, &mut ask).filter(|answer| answer.memory.fits()) {
            self.memory = answer.memory.fleet;
        }
    }

    pub(super) fn epoch(&self) -> MemoryEpoch {
        self.epoch
    }

    pub(super) fn is_empty(&self) -> bool {
        self.own_workers() == 0
    }

    pub(super) fn worker(&self, id: WorkerId) -> Option<&WorkerState> {
        self.workers.get(&id)
    }

    /// Changes a worker, if it still exists. Every change goes through here, which keeps the order true.
    pub(super) fn update<T>(
        &mut self,
        id: WorkerId,
        change: impl FnOnce(&mut WorkerState) -> T,
    ) -> Option<T> {
        let worker = self.workers.get_mut(&id)?;
        let old = worker.footprint(id);
        let result = change(worker);
        self.order.replace(old, worker.footprint(id));
        Some(result)
    }

    /// Returns the poll's ticket, or `None` if the poll is not to be counted.
    pub(super) fn open_poll(
        &mut self,
        now: Instant,
        id: WorkerId,
        caller: Caller,
        passage: Passage,
    ) -> Option<Ticket> {
        if caller == Caller::Unknown && self.distrusts_until.is_some_and(|until| now < until) {
            return None;
        }

        let ticket = Ticket(self.next_number());
        let is_free = passage == Passage::Free || self.hook.is_none();
        let needs_decision = self.update(id, |worker| {
            worker.is_confirmed |= caller == Caller::Known;
            if !worker.has_left {
                worker.note_life(now);
            }

            if worker.has_left && worker.is_drained {
                worker.dismiss(ticket);
            } else if worker.is_drained {
                worker.hold(ticket);
            } else if is_free || worker.has_left {
                // Temporal answers at once the poll of a worker that has shut down.
                worker.pass();
            } else {
                worker.hold(ticket);
                return true;
            }
            false
        })?;

        if needs_decision {
            self.decide(now, id, Event::Poll, None);
        }
        Some(ticket)
    }

    pub(super) fn turn(&mut self, id: WorkerId, ticket: Ticket, waker: &Waker) -> Poll<Turn> {
        self.workers.get_mut(&id).map_or(Poll::Ready(Turn::Forward), |worker| worker.turn(ticket, waker))
    }

    pub(super) fn end_poll(
        &mut self,
        now: Instant,
        id: WorkerId,
        ticket: Ticket,
        caller: Caller,
        how: PollEnd,
    ) {
        if caller == Caller::Unknown && how == PollEnd::Refused {
            self.distrusts_until = Some(now + DISTRUST_FOR);
        }
        self.update(id, |worker| worker.end_poll(now, ticket, how));
        if how == PollEnd::Empty {
            self.expect_poll_of(now, id);
        }
        self.forward_due_polls();
    }

    /// Starts a task. It is not counted if it has no key, and it ends one of the worker's polls if it has a poll's wait.
    pub(super) fn start_task(
        &mut self,
        now: Instant,
        id: WorkerId,
        key: Option<TaskKey>,
        task: &Task,
        poll_wait: Option<Duration>,
    ) {
        let kept_length = task.activity_type.floor_char_boundary(MAX_NAME_BYTES);
        let activity_type = Arc::<str>::from(&task.activity_type[..kept_length]);
        self.update(id, |worker| {
            worker.note_life(now);
            if poll_wait.is_some() {
                worker.end_poll_with_task();
            }
            if let Some(key) = key {
                worker.start_task(now, key, activity_type.clone());
            }
        });

        self.sharing.tasks_in_round = self.sharing.tasks_in_round.saturating_add(1);
        let started = poll_wait.map_or(StartedTask::default(), |poll_wait| StartedTask {
            task_wait: whole_millis(task.wait),
            poll_wait: whole_millis(poll_wait),
        });
        self.keep_sample(id, Event::Started(started), &activity_type);
        self.decide(now, id, Event::Started(started), Some(activity_type));
    }

    pub(super) fn end_task(&mut self, now: Instant, id: WorkerId, key: TaskKey, outcome: Outcome) {
        if let Some(finished) = self.update(id, |worker| worker.end_task(now, key, outcome)).flatten() {
            if outcome != Outcome::TimedOut {
                self.expect_poll_of(now, id);
            }
            self.keep_sample(id, Event::Ended(finished.task), &finished.activity_type);
            self.decide(now, id, Event::Ended(finished.task), Some(finished.activity_type));
        }
    }

    /// Notes that a worker has just had an answer. If it has room for a task, its next poll is worth a short wait.
    fn expect_poll_of(&mut self, now: Instant, id: WorkerId) {
        if self.worker(id).is_some_and(|worker| worker.room() > 0 && !worker.is_drained && !worker.has_left) {
            self.expects_poll_until = Some(now + NEXT_POLL_WITHIN);
        }
    }

    /// Returns the keys of the tasks that the worker leaves unanswered.
    pub(super) fn handle_shutdown(&mut self, now: Instant, id: WorkerId) -> Vec<TaskKey> {
        let abandoned = self.update(id, |worker| {
            worker.handle_shutdown(now);
            worker.abandon_tasks(now)
        });
        self.forward_due_polls();
        abandoned.unwrap_or_default()
    }

    pub(super) fn set_drained(&mut self, now: Instant, id: WorkerId, is_drained: bool) {
        self.update(id, |worker| worker.is_drained = is_drained);
        self.reconsider(now, id);
    }

    /// The workers that the policy holds back or limits, in the order in which they came.
    pub(super) fn restricted_workers(&self) -> Vec<WorkerId> {
        let mut ids = Vec::from_iter(
            self.workers.iter().filter(|(_, worker)| worker.is_restricted()).map(|(&id, _)| id),
        );
        ids.sort_unstable();
        ids
    }

    pub(super) fn reconsider(&mut self, now: Instant, id: WorkerId) {
        self.decide(now, id, Event::Tick, None);
    }

    /// Whether this worker or the fleet has a limit.
    pub(super) fn is_limited(&self, id: WorkerId) -> bool {
        let has_own_limit = self.worker(id).is_some_and(|worker| worker.decision.limit.is_some());
        self.rule.is_some_and(|rule| rule.fleet_limit.is_some() || has_own_limit)
    }

    /// Asks the policy about a worker, and enforces its answer.
    fn decide(&mut self, now: Instant, id: WorkerId, event: Event, mut activity_type: Option<Arc<str>>) {
        if !self.workers.contains_key(&id) {
            return;
        }

        self.expects_poll_until.take_if(|until| now >= *until);
        let hook = self.hook.clone();
        let mut ask = |epoch| {
            self.enter_epoch(epoch);
            self.question(now, &self.workers[&id], event, activity_type.take())
        };
        let answer = hook.and_then(|hook| hook.decide(now, &mut ask));

        self.rule = answer.as_ref().map(|answer| answer.decision.clamped());
        let decision = self.rule.unwrap_or(Decision::pass());
        self.update(id, |worker| worker.decision = decision);
        if let Some(DispatchMemory { fleet, worker }) =
            answer.map(|answer| answer.memory).filter(DispatchMemory::fits)
            && let Some(state) = self.workers.get_mut(&id)
        {
            self.memory = fleet;
            state.memory = worker;
        }
        self.forward_due_polls();
    }

    /// Builds what the policy sees.
    fn question(
        &self,
        now: Instant,
        worker: &WorkerState,
        event: Event,
        activity_type: Option<Arc<str>>,
    ) -> DispatchQuestion {
        let rule = self.rule.unwrap_or_default();
        let elsewhere = self.sharing.elsewhere;
        let mut seen = Observation::new(worker.names.clone(), worker.slots, activity_type)
            .with_drained(worker.is_drained)
            .with_worker_age(now.saturating_duration_since(worker.first_seen))
            .with_time(self.time_of_day.get());
        seen.event = event;
        seen.worker = worker.observe();
        seen.fleet = dispatch::Fleet {
            size: self.own_workers().saturating_add(elsewhere.workers),
            in_flight: self.order.in_flight.saturating_add(elsewhere.in_flight),
            held_polls: self.order.held_polls.saturating_add(elsewhere.held_polls),
            upstream_polls: self.all_upstream_polls(),
            least_in_flight: least(self.order.least_in_flight(), elsewhere.least_in_flight).unwrap_or(0),
            limit: rule.fleet_limit,
            floor: rule.floor,
        };
        seen.now = whole_millis(now.duration_since(self.created));
        DispatchQuestion {
            seen,
            memory: DispatchMemory { fleet: self.memory.clone(), worker: worker.memory.clone() },
        }
    }

    /// Clears the memory if another version wrote it. This scans the fleet, but only once for each swap.
    fn enter_epoch(&mut self, epoch: MemoryEpoch) {
        if epoch == self.epoch {
            return;
        }
        self.epoch = epoch;
        self.memory = Vec::new();
        for worker in self.workers.values_mut() {
            worker.memory = Vec::new();
        }
    }

    fn forward_due_polls(&mut self) {
        while let Some(candidate) = self.order.best_candidate() {
            if !self.is_due(candidate) {
                // Whatever the policy says, an idle fleet must be able to get a task.
                if !self.needs_poll_of(candidate) || !self.has_lease_to_spare() {
                    return;
                }
                self.guard_overrides += 1;
                if let Some(hook) = &self.hook {
                    hook.note_override();
                }
            }
            self.update(candidate.worker, WorkerState::forward_oldest);
        }
    }

    fn is_due(&self, candidate: Candidate) -> bool {
        let Some(rule) = self.rule else { return true };
        let is_within_limit = rule.fleet_limit.is_none_or(|limit| self.used() < limit);
        let has_room = !candidate.is_at_limit && is_within_limit && self.has_lease_to_spare();

        let lowest_rank = least(self.order.lowest_rank(), self.sharing.elsewhere.lowest_rank);
        let is_best = lowest_rank.is_none_or(|lowest| candidate.score <= lowest);
        has_room && (is_best || self.all_upstream_polls() < rule.floor)
    }

    /// What counts against this host's part of the fleet's limit.
    fn used(&self) -> u32 {
        self.order.in_flight + self.order.upstream_polls
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(super) fn snapshot(&self) -> LoadedFleet {
        let shown = self.workers.values().filter(|worker| worker.is_confirmed && !worker.has_left);
        let workers = Vec::from_iter(shown.map(|worker| LoadedWorker {
            identity: worker.names.identity.clone(),
            instance_key: worker.instance_key.clone(),
            load: worker.load(),
        }));
        let load = FleetLoad {
            in_flight: self.order.in_flight,
            held_polls: workers.iter().map(|worker| worker.load.held_polls).sum(),
            limit: self.limit(),
            guard_overrides: self.guard_overrides,
        };
        LoadedFleet { id: self.id.clone(), load, workers }
    }
}

fn least<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}
