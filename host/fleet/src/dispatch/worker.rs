//! One worker's polls and tasks in one fleet.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use evenkeel_policy::dispatch::{self, Decision, EndedTask, Names, Outcome};
use evenkeel_policy::hook::whole_millis;
use rustc_hash::FxBuildHasher;

use super::order::{Candidate, Footprint, Rank};
use super::{Load, PollEnd, TaskKey, Turn};
use crate::group::lease::{Lease, Standing};
use crate::input::distinct_name;

/// A worker whose polls were all cut off has crashed, unless it shows life within this time.
const RECONNECT_WITHIN: Duration = Duration::from_secs(10);
/// The mean task time covers about this many tasks.
const TASKS_IN_MEAN: u64 = 16;
/// A task is overdue after this many of its worker's mean task times, and no sooner than the time below.
const TASK_TIMES_TO_BE_OVERDUE: f64 = 4.0;
const LEAST_TIME_TO_BE_OVERDUE: Duration = Duration::from_secs(2);

/// A worker's key within its fleet. It is never reused, so a poll that outlives its worker finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct WorkerId(pub(super) u64);

/// A poll's number within its fleet. A later poll has a higher one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(pub(super) u64);

pub(super) struct WorkerState {
    pub(super) names: Arc<Names>,
    pub(super) instance_key: String,
    pub(super) slots: Option<u32>,
    /// What the policy has stored for this worker.
    pub(super) memory: Vec<u8>,
    /// The policy's last answer about this worker.
    pub(super) decision: Decision,
    pub(super) is_drained: bool,
    /// Whether upstream has accepted one of its calls.
    pub(super) is_confirmed: bool,
    /// Whether it has said that it shuts down.
    pub(super) has_left: bool,
    /// When a poll may last have brought it a task that is not followed.
    pub(super) last_other_task: Option<Instant>,
    /// This host's part of the worker's limit.
    pub(super) lease: Lease,
    /// How many other members of the group it calls.
    pub(super) other_members: u32,
    /// Whether it has ever called another.
    pub(super) was_spread: bool,
    /// Whether it calls only other members.
    pub(super) is_guest: bool,
    /// The tasks that other members have handed to it.
    in_flight_elsewhere: u32,
    /// Its polls that they have forwarded. Each may bring a task, and so adds to its score.
    pub(super) upstream_polls_elsewhere: u32,
    /// The polls that have not gone upstream, oldest first.
    held: VecDeque<HeldPoll>,
    /// The polls that were held at its shutdown, and have yet to learn of that.
    dismissed: Vec<Ticket>,
    upstream_polls: u32,
    tasks: HashMap<TaskKey, RunningTask, FxBuildHasher>,
    /// The integral of its tasks in flight over time, up to `task_seconds_at`.
    task_seconds: f64,
    task_seconds_at: Instant,
    /// The tasks that have ended. The figures of the moment are filled in for a snapshot.
    record: Load,
    recent_failures: u32,
    /// How many completed tasks the mean in the record has seen, here or elsewhere.
    timed_tasks: u64,
    pub(super) first_seen: Instant,
    last_seen: Instant,
    /// Whether its last sign of life was a poll that was cut off.
    is_cut_off: bool,
}

struct HeldPoll {
    ticket: Ticket,
    waker: Option<Waker>,
}

struct RunningTask {
    activity_type: Arc<str>,
    started: Instant,
    task_seconds_at_start: f64,
    concurrency_at_start: u32,
}

/// A task that has just ended.
pub(super) struct Finished {
    pub(super) task: EndedTask,
    pub(super) activity_type: Arc<str>,
}

impl WorkerState {
    pub(super) fn new(now: Instant, names: Names, instance_key: String, is_drained: bool) -> Self {
        Self {
            names: Arc::new(names),
            instance_key,
            slots: None,
            memory: Vec::new(),
            decision: Decision::pass(),
            is_drained,
            is_confirmed: false,
            has_left: false,
            last_other_task: None,
            lease: Lease::new(Standing::NoGroup),
            other_members: 0,
            was_spread: false,
            is_guest: false,
            in_flight_elsewhere: 0,
            upstream_polls_elsewhere: 0,
            held: VecDeque::new(),
            dismissed: Vec::new(),
            upstream_polls: 0,
            tasks: HashMap::default(),
            task_seconds: 0.0,
            task_seconds_at: now,
            record: Load::default(),
            recent_failures: 0,
            timed_tasks: 0,
            first_seen: now,
            last_seen: now,
            is_cut_off: false,
        }
    }

    pub(super) fn note_life(&mut self, now: Instant) {
        self.last_seen = now;
        self.is_cut_off = false;
    }

    pub(super) fn handle_heartbeat(&mut self, now: Instant, slots: Option<u32>) {
        self.note_life(now);
        self.slots = slots.filter(|&slots| slots > 0);
    }

    pub(super) fn hold(&mut self, ticket: Ticket) {
        self.held.push_back(HeldPoll { ticket, waker: None });
    }

    pub(super) fn dismiss(&mut self, ticket: Ticket) {
        self.dismissed.push(ticket);
    }

    /// Counts a poll as upstream that was never held.
    pub(super) fn pass(&mut self) {
        self.upstream_polls += 1;
    }

    pub(super) fn forward_oldest(&mut self) {
        let Some(poll) = self.held.pop_front() else { return };
        self.upstream_polls += 1;
        if let Some(waker) = poll.waker {
            waker.wake();
        }
    }

    pub(super) fn turn(&mut self, ticket: Ticket, waker: &Waker) -> Poll<Turn> {
        if let Some(index) = self.position_of(ticket) {
            self.held[index].waker = Some(waker.clone());
            return Poll::Pending;
        }
        Poll::Ready(if self.dismissed.contains(&ticket) { Turn::Empty } else { Turn::Forward })
    }

    pub(super) fn end_poll(&mut self, now: Instant, ticket: Ticket, how: PollEnd) {
        if let Some(index) = self.position_of(ticket) {
            self.held.remove(index);
        } else if let Some(index) = self.dismissed.iter().position(|&dismissed| dismissed == ticket) {
            self.dismissed.swap_remove(index);
        } else {
            self.upstream_polls -= 1;
        }

        self.last_seen = now;
        self.is_cut_off = how == PollEnd::Cancelled;
        self.is_confirmed |= matches!(how, PollEnd::Empty | PollEnd::Unread);
        if how == PollEnd::Unread {
            self.last_other_task = Some(now);
        }
    }

    /// Ends a poll that is upstream, as it has brought a task.
    pub(super) fn end_poll_with_task(&mut self) {
        self.upstream_polls -= 1;
        self.is_confirmed = true;
    }

    pub(super) fn start_task(&mut self, now: Instant, key: TaskKey, activity_type: Arc<str>) {
        self.advance(now);
        let task = RunningTask {
            activity_type,
            started: now,
            task_seconds_at_start: self.task_seconds,
            concurrency_at_start: self.all_in_flight() + 1,
        };
        self.tasks.insert(key, task);
    }

    pub(super) fn end_task(&mut self, now: Instant, key: TaskKey, outcome: Outcome) -> Option<Finished> {
        self.advance(now);
        let RunningTask { activity_type, started, task_seconds_at_start, concurrency_at_start } =
            self.tasks.remove(&key)?;
        let duration = now.duration_since(started);
        self.count_outcome(outcome, duration);
        if outcome != Outcome::TimedOut {
            self.note_life(now);
        }

        let concurrency = if duration.is_zero() {
            f64::from(self.all_in_flight() + 1)
        } else {
            (self.task_seconds - task_seconds_at_start) / duration.as_secs_f64()
        };
        let task = EndedTask {
            outcome,
            duration: whole_millis(duration),
            concurrency: concurrency.max(1.0) as f32,
            concurrency_at_start,
        };
        Some(Finished { task, activity_type })
    }

    /// Answers its held polls empty, as Temporal does those that it has.
    pub(super) fn handle_shutdown(&mut self, now: Instant) {
        // With no instance key, the next poll may be that of a new process.
        self.has_left = !self.instance_key.is_empty();
        self.last_seen = now;
        self.is_cut_off = true;
        for poll in self.held.drain(..) {
            self.dismissed.push(poll.ticket);
            if let Some(waker) = poll.waker {
                waker.wake();
            }
        }
    }

    /// Stops counting its tasks, and returns their keys.
    pub(super) fn abandon_tasks(&mut self, now: Instant) -> Vec<TaskKey> {
        self.advance(now);
        std::mem::take(&mut self.tasks).into_keys().collect()
    }

    /// Whether it has no poll open, and has been silent for too long.
    pub(super) fn is_gone(&self, now: Instant, forget_after: Duration) -> bool {
        let patience = if !self.is_confirmed {
            Duration::ZERO
        } else if self.is_cut_off {
            RECONNECT_WITHIN.min(forget_after)
        } else {
            forget_after
        };
        let has_open_poll = self.is_polling() || !self.dismissed.is_empty();
        !has_open_poll && now.duration_since(self.last_seen) >= patience
    }

    /// Whether the policy's last answer holds it back in any way.
    pub(super) fn is_restricted(&self) -> bool {
        let is_limited = self.decision.limit.is_some() || self.decision.fleet_limit.is_some();
        !self.is_drained && !self.has_left && !self.is_guest && (is_limited || !self.held.is_empty())
    }

    pub(super) fn footprint(&self, worker: WorkerId) -> Footprint {
        let Decision { rank, rank_step, .. } = self.decision;
        let is_at_limit = self.room() == 0;
        let is_available = self.is_polling() && !self.is_drained;
        let is_contending = is_available && (self.upstream_polls > 0 || !is_at_limit);
        let score = Rank::of(
            rank + rank_step * self.upstream_polls.saturating_add(self.upstream_polls_elsewhere) as f32,
        );

        let oldest = self.held.front().filter(|_| is_available);
        Footprint {
            in_flight: self.in_flight(),
            held_polls: self.held.len() as u32,
            upstream_polls: self.upstream_polls,
            candidate: oldest.map(|poll| Candidate { is_at_limit, score, oldest_poll: poll.ticket, worker }),
            contending_rank: is_contending.then(|| Rank::of(rank)),
            polling_load: is_available.then(|| self.all_in_flight()),
        }
    }

    /// Returns the worker as the policy sees it.
    pub(super) fn observe(&self) -> dispatch::Worker {
        dispatch::Worker {
            in_flight: self.all_in_flight(),
            held_polls: self.held.len() as u32,
            upstream_polls: self.upstream_polls,
            recent_failures: self.recent_failures,
            mean_task_time: Duration::from_millis(self.record.mean_task_ms.unwrap_or(0.0) as u64),
            limit: self.decision.limit,
        }
    }

    pub(super) fn load(&self) -> Load {
        Load {
            in_flight: self.in_flight(),
            held_polls: self.held.len() as u32,
            upstream_polls: self.upstream_polls,
            recent_failures: self.recent_failures,
            limit: self.decision.limit,
            ..self.record
        }
    }

    pub(super) fn distinct_name(&self) -> &str {
        distinct_name(&self.names.identity, &self.instance_key)
    }

    /// The tasks that this host has handed to it.
    pub(super) fn in_flight(&self) -> u32 {
        self.tasks.len() as u32
    }

    fn all_in_flight(&self) -> u32 {
        self.in_flight().saturating_add(self.in_flight_elsewhere)
    }

    /// What counts against this host's part of its limit.
    pub(super) fn used(&self) -> u32 {
        self.in_flight() + self.upstream_polls
    }

    /// How many more of its polls may go upstream.
    pub(super) fn room(&self) -> u32 {
        let limit = self.decision.limit;
        self.lease.part_of(limit).min(limit.unwrap_or(u32::MAX)).saturating_sub(self.used())
    }

    /// Whether the group leaves room for one more poll, whatever the policy says.
    pub(super) fn has_lease_to_spare(&self) -> bool {
        self.used() < self.lease.part_of(self.decision.limit)
    }

    /// The polls that wait for a turn, which those of a drained worker do not.
    pub(super) fn waiting_polls(&self) -> u32 {
        if self.is_drained { 0 } else { self.held.len() as u32 }
    }

    pub(super) fn set_in_flight_elsewhere(&mut self, now: Instant, in_flight: u32) {
        self.advance(now);
        self.in_flight_elsewhere = in_flight;
    }

    pub(super) fn forget_tasks_elsewhere(&mut self) {
        self.in_flight_elsewhere = 0;
        self.upstream_polls_elsewhere = 0;
    }

    pub(super) fn overdue_tasks(&self, now: Instant) -> impl Iterator<Item = TaskKey> {
        let usual = self.record.mean_task_ms.map(|mean| Duration::from_secs_f64(mean / 1000.0));
        let patience =
            usual.map(|usual| usual.mul_f64(TASK_TIMES_TO_BE_OVERDUE).max(LEAST_TIME_TO_BE_OVERDUE));
        let is_overdue =
            move |task: &RunningTask| patience.is_some_and(|patience| now >= task.started + patience);
        self.tasks.iter().filter(move |(_, task)| is_overdue(task)).map(|(&key, _)| key)
    }

    fn is_polling(&self) -> bool {
        self.upstream_polls > 0 || !self.held.is_empty()
    }

    fn position_of(&self, ticket: Ticket) -> Option<usize> {
        self.held.binary_search_by_key(&ticket, |poll| poll.ticket).ok()
    }

    fn advance(&mut self, now: Instant) {
        self.task_seconds +=
            f64::from(self.all_in_flight()) * now.duration_since(self.task_seconds_at).as_secs_f64();
        self.task_seconds_at = self.task_seconds_at.max(now);
    }

    fn count_outcome(&mut self, outcome: Outcome, duration: Duration) {
        self.learn(outcome, duration);
        let record = &mut self.record;
        match outcome {
            Outcome::Failed => record.failed += 1,
            Outcome::TimedOut => record.timed_out += 1,
            Outcome::Cancelled => record.cancelled += 1,
            Outcome::Completed => {
                record.completed += 1;
                record.completed_seconds += duration.as_secs_f64();
            }
        }
    }

    /// Updates what the policy sees of its past tasks, whichever member handed them out.
    pub(super) fn learn(&mut self, outcome: Outcome, duration: Duration) {
        self.recent_failures = self.recent_failures.saturating_add(outcome.is_failure().into());
        if outcome == Outcome::Completed {
            self.recent_failures = 0;
            self.timed_tasks += 1;
            let mean = self.record.mean_task_ms.get_or_insert(0.0);
            *mean += (duration.as_secs_f64() * 1000.0 - *mean) / self.timed_tasks.min(TASKS_IN_MEAN) as f64;
        }
    }
}
