use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Owns spawned tasks. Dropping it cancels them, and those of its children; [`Scope::close`] also waits.
#[derive(Default)]
pub struct Scope {
    cancel: CancellationToken,
    tasks: TaskTracker,
    census: Census,
}

impl Scope {
    /// A scope that is cancelled with this one, and counted in the same census. Whoever holds it closes it.
    #[must_use]
    pub fn child(&self) -> Self {
        Self { cancel: self.cancel.child_token(), tasks: TaskTracker::new(), census: self.census.clone() }
    }

    /// Runs a task that may be dropped at any `await`.
    pub fn spawn(&self, kind: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let (cancel, entry) = (self.cancel.clone(), self.census.enter(kind));
        self.tasks.spawn(async move {
            let _entry = entry;
            cancel.run_until_cancelled(task).await;
        });
    }

    /// Waits for the tasks to end by themselves.
    pub async fn join(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Cancels the tasks and waits until they are gone.
    pub async fn close(&self) {
        self.cancel.cancel();
        self.join().await;
    }

    /// The live tasks of the whole tree of scopes.
    pub fn census(&self) -> &Census {
        &self.census
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

/// Counts live tasks by kind. A task counts itself, so one that its owner has forgotten still shows.
#[derive(Clone, Default)]
pub struct Census(Arc<Mutex<BTreeMap<&'static str, usize>>>);

struct Entry(Census, &'static str);

impl Census {
    /// How many tasks of this kind are alive.
    pub fn count(&self, kind: &str) -> usize {
        self.0.lock().get(kind).copied().unwrap_or(0)
    }

    fn enter(&self, kind: &'static str) -> Entry {
        *self.0.lock().entry(kind).or_default() += 1;
        Entry(self.clone(), kind)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.0.lock().entry(self.1).and_modify(|count| *count -= 1);
    }
}
