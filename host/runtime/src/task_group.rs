//! The one owner of background tasks.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Owns spawned tasks, counts them by kind, and reports the first that panics.
///
/// Dropping a group aborts its tasks and those of its children. [`TaskGroup::close`] asks its tasks to stop, and
/// waits for them.
pub struct TaskGroup {
    spawner: Spawner,
}

/// Adds tasks to a [`TaskGroup`] without owning it, so dropping a spawner ends nothing.
#[derive(Clone)]
pub struct Spawner {
    /// Asks the tasks to stop.
    stop: CancellationToken,
    /// Ends the tasks at their next `await`. It is the parent of `stop`.
    abort: CancellationToken,
    tasks: TaskTracker,
    family: Arc<Family>,
}

/// A task that panicked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskFailure {
    /// The kind that the task was spawned with.
    pub kind: &'static str,
    /// What the panic said.
    pub message: String,
}

/// What a group shares with its parent and its children.
#[derive(Default)]
struct Family {
    alive_by_kind: Mutex<BTreeMap<&'static str, usize>>,
    first_failure: OnceLock<TaskFailure>,
    failed: CancellationToken,
}

impl Default for TaskGroup {
    fn default() -> Self {
        Self::new(CancellationToken::new(), Arc::default())
    }
}

impl TaskGroup {
    fn new(abort: CancellationToken, family: Arc<Family>) -> Self {
        let stop = abort.child_token();
        Self { spawner: Spawner { stop, abort, tasks: TaskTracker::new(), family } }
    }

    /// Makes a group that is aborted when this one stops. The two share their counts and their first failure.
    /// Whoever holds the child closes it.
    #[must_use]
    pub fn child(&self) -> Self {
        Self::new(self.spawner.stop.child_token(), self.spawner.family.clone())
    }

    /// A handle for code that adds tasks to this group.
    pub fn spawner(&self) -> &Spawner {
        &self.spawner
    }

    /// Runs a task that may be dropped at any `await` once the group stops.
    pub fn spawn(&self, kind: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.spawner.spawn(kind, task);
    }

    /// Runs a task that winds down by itself when its token is cancelled.
    pub fn spawn_graceful<F>(&self, kind: &'static str, make_task: impl FnOnce(CancellationToken) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let task = make_task(self.stop_token());
        self.spawner.spawn_until(&self.spawner.abort, kind, task);
    }

    /// A token that is cancelled when the group is asked to stop.
    pub fn stop_token(&self) -> CancellationToken {
        self.spawner.stop.child_token()
    }

    /// Waits for the tasks to end by themselves.
    pub async fn join(&self) {
        self.spawner.tasks.close();
        self.spawner.tasks.wait().await;
    }

    /// Waits for the tasks to end by themselves, and aborts those that outlast `grace`.
    pub async fn join_within(&self, grace: Duration) {
        if timeout(grace, self.join()).await.is_err() {
            self.spawner.abort.cancel();
            self.join().await;
        }
    }

    /// Asks the tasks to stop, and waits until they are gone.
    pub async fn close(&self) {
        self.spawner.stop.cancel();
        self.join().await;
    }

    /// How many tasks of this kind are alive in this group and all its relatives. A task counts itself, so one
    /// that its owner has forgotten still shows.
    pub fn count(&self, kind: &str) -> usize {
        self.spawner.family.alive_by_kind.lock().get(kind).copied().unwrap_or(0)
    }

    /// How many tasks of any kind are alive in this group and all its relatives.
    pub fn count_all(&self) -> usize {
        self.spawner.family.alive_by_kind.lock().values().sum()
    }

    /// The first task that panicked in this group or a relative, if one has.
    pub fn first_failure(&self) -> Option<&TaskFailure> {
        self.spawner.family.first_failure.get()
    }

    /// Waits until a task panics in this group or a relative. The other tasks go on.
    pub async fn failed(&self) -> &TaskFailure {
        let family = &self.spawner.family;
        family.failed.cancelled().await;
        // The failure is stored before the token is cancelled, so this does not block.
        family.first_failure.wait()
    }
}

impl Drop for TaskGroup {
    fn drop(&mut self) {
        self.spawner.abort.cancel();
    }
}

impl Spawner {
    /// Runs a task that may be dropped at any `await` once the group stops.
    pub fn spawn(&self, kind: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_until(&self.stop, kind, task);
    }

    fn spawn_until(
        &self,
        end: &CancellationToken,
        kind: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let alive = AliveTask::enter(self.family.clone(), kind);
        // Each task gets a token of its own, as tasks that share one contend for its lock at every poll.
        let task = end.child_token().run_until_cancelled_owned(task);
        self.tasks.spawn(AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
            if let Err(panic) = outcome {
                alive.report(panic.as_ref());
            }
        }));
    }
}

/// Counts one task for as long as it exists.
struct AliveTask {
    family: Arc<Family>,
    kind: &'static str,
}

impl AliveTask {
    fn enter(family: Arc<Family>, kind: &'static str) -> Self {
        *family.alive_by_kind.lock().entry(kind).or_default() += 1;
        Self { family, kind }
    }

    fn report(&self, panic: &(dyn Any + Send)) {
        let literal = panic.downcast_ref::<&str>().copied();
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = literal.or(formatted).unwrap_or("no message").to_owned();

        self.family.first_failure.get_or_init(|| TaskFailure { kind: self.kind, message });
        self.family.failed.cancel();
    }
}

impl Drop for AliveTask {
    fn drop(&mut self) {
        self.family.alive_by_kind.lock().entry(self.kind).and_modify(|count| *count -= 1);
    }
}

impl fmt::Display for TaskFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the background task `{}` panicked: {}", self.kind, self.message)
    }
}

impl std::error::Error for TaskFailure {}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::{Instant, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn closing_drops_plain_tasks_and_waits_for_graceful_ones() {
        let group = TaskGroup::default();
        group.spawn("plain", pending());
        group.spawn_graceful("graceful", |stop| async move {
            stop.cancelled().await;
            sleep(3 * SECOND).await;
        });
        assert_eq!(group.count("plain"), 1);
        assert_eq!(group.count_all(), 2);

        let began = Instant::now();
        group.close().await;
        assert_eq!(began.elapsed(), 3 * SECOND);
        assert_eq!(group.count_all(), 0);
        assert_eq!(group.first_failure(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn tasks_that_outlast_the_grace_are_aborted() {
        let group = TaskGroup::default();
        group.spawn_graceful("deaf", |_| pending());

        let began = Instant::now();
        group.join_within(2 * SECOND).await;
        assert_eq!(began.elapsed(), 2 * SECOND);
        assert_eq!(group.count("deaf"), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn dropping_a_group_aborts_its_children_but_dropping_a_spawner_ends_nothing() {
        let parent = TaskGroup::default();
        let child = parent.child();
        child.spawn_graceful("deaf", |_| pending());

        drop(child.spawner().clone());
        sleep(SECOND).await;
        assert_eq!(parent.count("deaf"), 1);

        drop(parent);
        child.join().await;
        assert_eq!(child.count("deaf"), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_parent_hears_of_the_first_panic_and_the_other_tasks_go_on() {
        let parent = TaskGroup::default();
        let child = parent.child();
        child.spawn("well", pending());
        child.spawn("first", async { panic!("broken") });
        child.spawn("second", async {
            sleep(SECOND).await;
            panic!("broken too");
        });

        let expected = TaskFailure { kind: "first", message: "broken".into() };
        assert_eq!(parent.failed().await, &expected);
        sleep(2 * SECOND).await;
        assert_eq!(parent.first_failure(), Some(&expected));
        assert_eq!(parent.count_all(), 1);
    }
}
