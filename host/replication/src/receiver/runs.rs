//! Which task may be applied next: one at a time for each run, with retries.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use evenkeel_runtime::shrink_if_sparse;

use super::failures::Failures;
use super::health::Evidence;
use crate::{ApplyError, Lane, Priority, Task};

/// `SYNC_WORKFLOW_STATE`, which a single-stack receiver treats as LOW.
const FORCED_REPLICATION: i32 = 7;
/// The most failing tasks whose failures outlast a connection. The oldest are kept, as they hold back the ack.
const MAX_INTERRUPTED: usize = 1000;

/// The unapplied tasks of one connection, in the order that their runs allow.
#[derive(Default)]
pub(crate) struct Runs {
    tasks: HashMap<WorkId, PendingTask>,
    /// For each run that has a task due or under way, the tasks behind it.
    queued: HashMap<RunKey, BTreeSet<QueuedWork>>,
    due: BTreeSet<DueWork>,
    bytes: usize,
    /// The tasks that were failing when an earlier connection ended and have yet to come again, by task id.
    interrupted: BTreeMap<i64, Interrupted>,
}

/// Where a failing task had got to.
struct Interrupted {
    run: RunKey,
    step: Step,
    failures: Box<Failures>,
}

/// Identifies one arrival of a task. A stream never uses an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkId(pub(crate) u64);

/// Something for the applier to do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Work {
    /// The id to report the outcome with.
    pub id: WorkId,
    /// The task.
    pub task: Arc<Task>,
    /// The pool whose slot the work uses.
    pub pool: Priority,
    /// What to do with the task.
    pub step: Step,
}

/// What to do with a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// The task goes to [`Applier::apply`](crate::Applier::apply).
    Apply,
    /// The task goes to [`DeadLetters::put`](crate::DeadLetters::put), with this reason.
    DeadLetter(String),
}

/// The tasks that have one key are applied one at a time.
#[derive(Clone, PartialEq, Eq, Hash)]
struct RunKey {
    pool: Priority,
    namespace_id: String,
    workflow_id: String,
    /// The run's id. It is empty for LOW tasks, which are serial across a workflow's runs.
    run_id: String,
}

/// A task that has arrived and is not yet done.
pub(crate) struct PendingTask {
    pub(crate) work: Work,
    pub(crate) lane: Lane,
    run: RunKey,
    pub(crate) failures: Option<Box<Failures>>,
}

/// Work that waits behind another task of its run. It sorts by task id.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueuedWork {
    task_id: i64,
    id: WorkId,
}

/// Work that is first in its run. It sorts by the time from which it may start.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DueWork {
    at: Instant,
    id: WorkId,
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
            queue.insert(QueuedWork { task_id: task.id, id });
        } else {
            self.queued.insert(run.clone(), BTreeSet::new());
            self.due.insert(DueWork { at: now, id });
        }

        self.bytes += memory_of(&task);
        let (step, failures) = match self.interrupted.remove(&task.id) {
            Some(earlier) if earlier.run == run => (earlier.step, Some(earlier.failures)),
            _ => (Step::Apply, None),
        };
        let work = Work { id, task: Arc::new(task), pool, step };
        self.tasks.insert(id, PendingTask { work, lane, run, failures });
    }

    /// Drops every task. The failures are remembered, or short connections would never set a task aside.
    pub(crate) fn cancel_all(&mut self) {
        let Self { tasks, mut interrupted, .. } = std::mem::take(self);
        for PendingTask { work, run, failures, .. } in tasks.into_values() {
            if let Some(failures) = failures {
                interrupted.insert(work.task.id, Interrupted { run, step: work.step, failures });
            }
        }
        self.interrupted = interrupted.into_iter().take(MAX_INTERRUPTED).collect();
    }

    /// Forgets the failures of the tasks below an ack, which will not come again.
    pub(crate) fn handle_acked(&mut self, acked: i64) {
        self.interrupted = self.interrupted.split_off(&acked);
    }

    pub(crate) fn poll_work(&mut self, now: Instant) -> Option<Work> {
        if self.poll_deadline()? > now {
            return None;
        }
        let due = self.due.pop_first()?;
        Some(self.tasks[&due.id].work.clone())
    }

    pub(crate) fn poll_deadline(&self) -> Option<Instant> {
        self.due.first().map(|due| due.at)
    }

    /// Removes a task that is done, and lets the next task of its run go.
    pub(crate) fn finish(&mut self, now: Instant, id: WorkId) -> Option<PendingTask> {
        let finished = self.tasks.remove(&id)?;
        shrink_if_sparse(&mut self.tasks);
        self.bytes -= memory_of(&finished.work.task);

        let next = self.queued.get_mut(&finished.run).and_then(BTreeSet::pop_first);
        if let Some(next) = next {
            self.due.insert(DueWork { at: now, id: next.id });
        } else {
            self.queued.remove(&finished.run);
            shrink_if_sparse(&mut self.queued);
        }
        Some(finished)
    }

    /// Schedules the next step of a task that has failed. Its run waits behind it.
    pub(crate) fn fail(
        &mut self,
        now: Instant,
        id: WorkId,
        error: &ApplyError,
        evidence: Evidence,
        max_strikes: u32,
    ) -> Option<&PendingTask> {
        let failed = self.tasks.get_mut(&id)?;
        let failures = failed.failures.get_or_insert_with(|| Box::new(Failures::new(evidence)));
        let delay = failures.handle_failure(now, &mut failed.work.step, error, evidence, max_strikes);
        self.due.insert(DueWork { at: now + delay, id });
        Some(failed)
    }

    /// Finds a lane's task by a scan of all tasks.
    pub(crate) fn find(&self, lane: &Lane, task_id: i64) -> Option<&PendingTask> {
        self.tasks.values().find(|pending| pending.work.task.id == task_id && pending.lane == *lane)
    }

    pub(crate) fn len(&self) -> usize {
        self.tasks.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

/// Returns the pool that a task uses. On a single-stack stream, the task's type decides.
pub(crate) fn pool_of(batch_priority: Option<Priority>, task: &Task) -> Priority {
    match batch_priority {
        Some(priority) => priority,
        None if task.task_type == FORCED_REPLICATION => Priority::Low,
        None => Priority::High,
    }
}

/// Estimates what a task takes in memory, with the copies of its names and its place in each map.
fn memory_of(task: &Task) -> usize {
    const BOOKKEEPING_BYTES: usize = 512;
    let name_bytes = task.namespace_id.len() + task.workflow_id.len() + task.run_id.len();
    task.size_bytes() + 2 * name_bytes + BOOKKEEPING_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_failures_of_only_the_oldest_unacked_tasks_outlast_a_connection() {
        let now = Instant::now();
        let mut runs = Runs::default();
        let last = MAX_INTERRUPTED as i64 + 1;
        let push = |runs: &mut Runs, id: i64, run: &str| {
            runs.push(now, WorkId(id as u64), Lane::High, Priority::High, Task::new(id, "", "", run));
            runs.find(&Lane::High, id).unwrap().failures.is_some()
        };
        for id in 1..=last {
            push(&mut runs, id, "run");
            runs.fail(now, WorkId(id as u64), &ApplyError::Retry("no".into()), Evidence::default(), 9);
        }

        runs.cancel_all();
        runs.handle_acked(2);
        assert_eq!([1, 2, last - 1, last].map(|id| push(&mut runs, id, "run")), [false, true, true, false]);
        assert!(!push(&mut runs, 3, "another run"));
    }
}
