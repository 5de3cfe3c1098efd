//! Keeps the retry of a dead letter apart from the tasks of its workflow that streams are applying.
//!
//! A stream orders its own tasks, so those share their workflow's lock. A retry takes it alone.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use evenkeel_runtime::shrink_if_sparse;
use parking_lot::Mutex;
use tokio::sync::RwLock;

use crate::Task;

/// Has a lock for each workflow with a task that holds an apply slot or is being retried.
#[derive(Default)]
pub(super) struct WorkflowLocks {
    /// The key is a hash of the namespace and workflow ids. Two workflows that share one only wait needlessly.
    locks: Mutex<HashMap<u64, Entry>>,
    hasher: RandomState,
}

#[derive(Default)]
struct Entry {
    lock: Arc<RwLock<()>>,
    users: usize,
}

/// One use of a workflow's lock. The lock is forgotten with its last use.
pub(super) struct WorkflowLock<'a> {
    owner: &'a WorkflowLocks,
    key: u64,
    pub(super) lock: Arc<RwLock<()>>,
}

impl WorkflowLocks {
    pub(super) fn of(&self, task: &Task) -> WorkflowLock<'_> {
        let key = self.hasher.hash_one((&task.namespace_id, &task.workflow_id));
        let mut locks = self.locks.lock();
        let entry = locks.entry(key).or_default();
        entry.users += 1;
        WorkflowLock { owner: self, key, lock: entry.lock.clone() }
    }
}

impl Drop for WorkflowLock<'_> {
    fn drop(&mut self) {
        let mut locks = self.owner.locks.lock();
        let Some(entry) = locks.get_mut(&self.key) else { return };
        entry.users -= 1;
        if entry.users == 0 {
            locks.remove(&self.key);
            shrink_if_sparse(&mut locks);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_lasts_just_as_long_as_it_is_used() {
        let locks = WorkflowLocks::default();
        let task = Task::new(1, "shop", "order", "run");
        let first = locks.of(&task);
        drop(locks.of(&task));
        assert!(Arc::ptr_eq(&first.lock, &locks.of(&task).lock));

        drop(first);
        assert!(locks.locks.lock().is_empty());
    }
}
