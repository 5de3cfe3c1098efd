//! The tasks in flight: where each one runs, and when it times out.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use evenkeel_runtime::shrink_if_sparse;
use rustc_hash::FxBuildHasher;

use super::directory::Seat;

/// A longer timeout, or none, counts as this.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// An attempt of an activity, as it is handed to a worker.
#[derive(Clone, Copy, Debug, Default)]
pub struct Task<'a> {
    /// What the worker's result will carry.
    pub token: &'a [u8],
    /// What a result by id will carry.
    pub name: TaskName<'a>,
    /// The name of the activity's type.
    pub activity_type: &'a str,
    /// The time since this attempt was scheduled.
    pub wait: Duration,
    /// The time from now until Temporal gives up on the attempt.
    pub timeout: Option<Duration>,
    /// The longest that the worker may go without a heartbeat for it.
    pub heartbeat_timeout: Option<Duration>,
}

/// The ids of an activity. The run is left out, as a result by id need not name it.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct TaskName<'a> {
    /// The namespace's name.
    pub namespace: &'a [u8],
    /// This is empty for a standalone activity.
    pub workflow_id: &'a [u8],
    /// The activity's id.
    pub activity_id: &'a [u8],
}

/// A hash of a task's token or of its ids. It is keyed, so no caller can make one collide with another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskKey(pub(super) u64);

#[derive(Default)]
pub(super) struct TaskTable {
    by_token: HashMap<TaskKey, Entry, FxBuildHasher>,
    /// The key of each task's token, by the key of its ids.
    tokens_by_name: HashMap<TaskKey, TaskKey, FxBuildHasher>,
    deadlines: BTreeSet<Deadline>,
    /// The tasks that were not followed, for lack of room.
    pub(super) overflows: u64,
}

struct Entry {
    seat: Seat,
    name: TaskKey,
    heartbeat_timeout: Duration,
    /// No heartbeat moves `due` past this.
    ends_by: Instant,
    due: Instant,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Deadline {
    due: Instant,
    key: TaskKey,
}

/// A task that has left the table, and that its fleet must still be told of.
pub(super) struct Removed {
    pub(super) seat: Seat,
    /// The key of its token.
    pub(super) key: TaskKey,
}

impl TaskTable {
    pub(super) fn len(&self) -> usize {
        self.by_token.len()
    }

    /// Returns whether the task has been entered. It is not if the table is full, or has its token already.
    pub(super) fn insert(
        &mut self,
        now: Instant,
        key: TaskKey,
        name: TaskKey,
        seat: &Seat,
        task: &Task,
        max_tasks: usize,
    ) -> bool {
        if self.len() >= max_tasks || self.by_token.contains_key(&key) {
            self.overflows += 1;
            return false;
        }

        let bounded = |timeout: Option<Duration>| timeout.unwrap_or(LONGEST_TIMEOUT).min(LONGEST_TIMEOUT);
        let heartbeat_timeout = bounded(task.heartbeat_timeout);
        let ends_by = now + bounded(task.timeout);
        let due = ends_by.min(now + heartbeat_timeout);

        self.by_token.insert(key, Entry { seat: seat.clone(), name, heartbeat_timeout, ends_by, due });
        self.tokens_by_name.insert(name, key);
        self.deadlines.insert(Deadline { due, key });
        true
    }

    /// Removes a task by either of its keys.
    pub(super) fn remove(&mut self, key: TaskKey) -> Option<Removed> {
        let key = self.token_key(key);
        let Entry { seat, name, due, .. } = self.by_token.remove(&key)?;
        self.tokens_by_name.remove(&name);
        self.deadlines.remove(&Deadline { due, key });
        Some(Removed { seat, key })
    }

    /// Removes one task whose time is up.
    pub(super) fn remove_expired(&mut self, now: Instant) -> Option<Removed> {
        let first = self.deadlines.first().filter(|first| first.due <= now)?;
        self.remove(first.key)
    }

    /// Moves a task's deadline on, and returns where the task runs.
    pub(super) fn handle_heartbeat(&mut self, now: Instant, key: TaskKey) -> Option<Seat> {
        let key = self.token_key(key);
        let entry = self.by_token.get_mut(&key)?;
        self.deadlines.remove(&Deadline { due: entry.due, key });
        entry.due = entry.ends_by.min(now + entry.heartbeat_timeout);
        self.deadlines.insert(Deadline { due: entry.due, key });
        Some(entry.seat.clone())
    }

    pub(super) fn shrink(&mut self) {
        shrink_if_sparse(&mut self.by_token);
        shrink_if_sparse(&mut self.tokens_by_name);
    }

    fn token_key(&self, key: TaskKey) -> TaskKey {
        self.tokens_by_name.get(&key).copied().unwrap_or(key)
    }
}
