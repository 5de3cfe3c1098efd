//! Which task may be applied next: one at a time for each run, with retries.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::trackers::LaneKey;
use crate::{ApplyError, Priority, Task};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const RETRY_GROWTH: f64 = 1.2;
const MAX_RETRY: Duration = Duration::from_secs(5);
const MAX_ATTEMPTS: u32 = 80;
const MAX_RETRYING: Duration = Duration::from_secs(600);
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
    /// [`Applier::dead_letter`](crate::Applier::dead_letter), with this reason.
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
    pub(crate) lane: LaneKey,
    run: RunKey,
    failures: u32,
    first_failure: Option<Instant>,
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

impl Runs {
    pub(crate) fn push(&mut self, now: Instant, id: WorkId, lane: LaneKey, pool: Priority, task: Task) {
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
        self.bytes += task.size_bytes();
        let work = Work { id, task: Arc::new(task), pool, step: Step::Apply };
        self.entries
            .insert(id, Entry { work, lane, run, failures: 0, first_failure: None, is_invalid: false });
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
        self.bytes -= entry.work.task.size_bytes();
        if let Some((_, next)) = self.queued.get_mut(&entry.run).and_then(BTreeSet::pop_first) {
            self.due.insert((now, next));
        } else {
            self.queued.remove(&entry.run);
        }
        Some(entry)
    }

    /// Schedules the next step. The run waits behind it.
    pub(crate) fn fail(&mut self, now: Instant, id: WorkId, error: &ApplyError) -> Option<&Entry> {
        let entry = self.entries.get_mut(&id)?;
        let growth = RETRY_GROWTH.powi(entry.failures.min(MAX_ATTEMPTS) as i32);
        let mut delay = FIRST_RETRY.mul_f64(growth).min(MAX_RETRY);
        entry.failures = entry.failures.saturating_add(1);
        let is_exhausted =
            entry.failures >= MAX_ATTEMPTS || now >= *entry.first_failure.get_or_insert(now) + MAX_RETRYING;

        if entry.work.step == Step::Apply {
            entry.is_invalid = matches!(error, ApplyError::Invalid(_));
            if entry.is_invalid || is_exhausted {
                (entry.work.step, delay) = (Step::DeadLetter(error.to_string()), Duration::ZERO);
            }
        } else if !entry.is_invalid {
            // What fails both steps is likely an outage, and the task may apply once that is over.
            entry.work.step = Step::Apply;
        }
        self.due.insert((now + delay, id));
        Some(entry)
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Entry {
    pub(crate) fn is_first_failure(&self) -> bool {
        self.failures == 1
    }
}
