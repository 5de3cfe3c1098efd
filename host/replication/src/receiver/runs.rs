//! Which task may be applied next: one at a time for each run, with retries.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_runtime::shrink_if_sparse;

use super::health::Evidence;
use crate::{ApplyError, Lane, Priority, Task};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const RETRY_GROWTH: f64 = 1.2;
const MAX_RETRY: Duration = Duration::from_secs(5);
/// With little other traffic, strikes are rare. This many over this long also end the retries.
const FEW_STRIKES: u32 = 3;
const MAX_RETRYING: Duration = Duration::from_secs(600);
const MAX_ERROR_CHARS: usize = 500;
/// `SYNC_WORKFLOW_STATE`, which a single-stack receiver treats as LOW.
const FORCED_REPLICATION: i32 = 7;

/// Identifies one arrival of a task. Never reused by a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkId(pub(crate) u64);

/// Something for the applier to do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Work {
    /// To report the outcome with.
    pub id: WorkId,
    /// The task.
    pub task: Arc<Task>,
    /// Whose capacity it uses.
    pub pool: Priority,
    /// What to do with it.
    pub step: Step,
}

/// What to do with a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// [`Applier::apply`](crate::Applier::apply).
    Apply,
    /// [`DeadLetters::put`](crate::DeadLetters::put), with this reason.
    DeadLetter(String),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct RunKey {
    pool: Priority,
    namespace_id: String,
    workflow_id: String,
    /// Empty for LOW tasks, which are serial across a workflow's runs.
    run_id: String,
}

pub(crate) struct Entry {
    pub(crate) work: Work,
    pub(crate) lane: Lane,
    run: RunKey,
    pub(crate) trouble: Option<Box<Trouble>>,
}

/// How a task has failed.
pub(crate) struct Trouble {
    pub(crate) failures: u32,
    pub(crate) last_error: String,
    /// The failures that are the task's own, as others applied in between, and when the first was.
    strikes: Option<(u32, Instant)>,
    successes_seen: u64,
    is_invalid: bool,
}

#[derive(Default)]
pub(crate) struct Runs {
    entries: HashMap<WorkId, Entry>,
    /// For each run that has a task due or under way, the tasks behind it, by task id.
    queued: HashMap<RunKey, BTreeSet<(i64, WorkId)>>,
    due: BTreeSet<(Instant, WorkId)>,
    bytes: usize,
}

pub(crate) fn pool_of(batch_priority: Option<Priority>, task: &Task) -> Priority {
    batch_priority.unwrap_or(if task.task_type == FORCED_REPLICATION {
        Priority::Low
    } else {
        Priority::High
    })
}

/// About what a task takes in memory, with the copies of its names and its place in each map.
fn cost(task: &Task) -> usize {
    const BOOKKEEPING_BYTES: usize = 512;
    task.size_bytes()
        + 2 * (task.namespace_id.len() + task.workflow_id.len() + task.run_id.len())
        + BOOKKEEPING_BYTES
}

impl Runs {
    pub(crate) fn push(&mut self, now: Instant, id: WorkId, lane: Lane, pool: Priority, task: Task) {
        let run = RunKey {
            pool,
            namespace_id: task.namespace_id.clone(),
            workflow_id: task.workflow_id.clone(),
            run_id: if pool == Priority::High { task.run_id.clone() } else { String::new() },
        };
        if let Some(queue) = self.queued.get_mut(&run) {
            queue.insert((task.id, id));
        } else {
            self.queued.insert(run.clone(), BTreeSet::new());
            self.due.insert((now, id));
        }
        self.bytes += cost(&task);
        let work = Work { id, task: Arc::new(task), pool, step: Step::Apply };
        self.entries.insert(id, Entry { work, lane, run, trouble: None });
    }

    pub(crate) fn poll_work(&mut self, now: Instant) -> Option<Work> {
        self.poll_deadline().filter(|&due| due <= now)?;
        self.due.pop_first().map(|(_, id)| self.entries[&id].work.clone())
    }

    pub(crate) fn poll_deadline(&self) -> Option<Instant> {
        self.due.first().map(|&(due, _)| due)
    }

    /// Lets the run's next task go.
    pub(crate) fn finish(&mut self, now: Instant, id: WorkId) -> Option<Entry> {
        let entry = self.entries.remove(&id)?;
        shrink_if_sparse(&mut self.entries);
        self.bytes -= cost(&entry.work.task);
        if let Some((_, next)) = self.queued.get_mut(&entry.run).and_then(BTreeSet::pop_first) {
            self.due.insert((now, next));
        } else {
            self.queued.remove(&entry.run);
            shrink_if_sparse(&mut self.queued);
        }
        Some(entry)
    }

    /// Schedules the next step. The run waits behind it.
    pub(crate) fn fail(
        &mut self,
        now: Instant,
        id: WorkId,
        error: &ApplyError,
        evidence: Evidence,
        max_strikes: u32,
    ) -> Option<&Entry> {
        let entry = self.entries.get_mut(&id)?;
        let first = || Trouble {
            failures: 0,
            last_error: String::new(),
            strikes: None,
            successes_seen: evidence.successes,
            is_invalid: false,
        };
        let trouble = entry.trouble.get_or_insert_with(|| Box::new(first()));
        let growth = RETRY_GROWTH.powf(trouble.failures.into()).min(MAX_RETRY.div_duration_f64(FIRST_RETRY));
        let mut delay = FIRST_RETRY.mul_f64(growth);
        trouble.failures = trouble.failures.saturating_add(1);
        trouble.last_error = error.to_string().chars().take(MAX_ERROR_CHARS).collect();

        if entry.work.step == Step::Apply {
            trouble.is_invalid = matches!(error, ApplyError::Invalid(_));
            if trouble.is_invalid || trouble.strikes_out(now, evidence, max_strikes) {
                (entry.work.step, delay) = (Step::DeadLetter(trouble.last_error.clone()), Duration::ZERO);
            }
        } else if !trouble.is_invalid {
            // With nowhere to set it aside, it may yet apply.
            entry.work.step = Step::Apply;
        }
        self.due.insert((now + delay, id));
        Some(entry)
    }

    /// A scan.
    pub(crate) fn find(&self, lane: &Lane, task: i64) -> Option<&Entry> {
        self.entries.values().find(|entry| entry.work.task.id == task && entry.lane == *lane)
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Trouble {
    /// Counts a failed apply. Returns whether the task has had its chances.
    fn strikes_out(&mut self, now: Instant, evidence: Evidence, max_strikes: u32) -> bool {
        let have_others_applied =
            std::mem::replace(&mut self.successes_seen, evidence.successes) < evidence.successes;
        self.strikes = self.strikes.filter(|_| !evidence.is_outage);
        if evidence.is_outage || !have_others_applied {
            return false;
        }
        let (strikes, since) = self.strikes.get_or_insert((0, now));
        *strikes = strikes.saturating_add(1);
        *strikes >= max_strikes || (*strikes >= FEW_STRIKES && now >= *since + MAX_RETRYING)
    }
}
