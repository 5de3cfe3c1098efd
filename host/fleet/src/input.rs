//! What workers tell the fleet view.

use std::hash::{Hash, Hasher};

use evenkeel_policy::poller::PoolKind;

/// The longest name, which is Temporal's limit. A worker with a longer name stays outside the view.
pub const MAX_NAME_BYTES: usize = 1000;

/// One worker on one queue. Two are the same if their instance keys are, or else their identities.
#[derive(Clone, Debug, Eq)]
#[non_exhaustive]
pub struct Worker {
    /// The Temporal namespace.
    pub namespace: String,
    /// The normal queue, never a sticky one.
    pub queue: String,
    /// The worker's name for itself. It is often `pid@host`, and shared by the workers of one process.
    pub identity: String,
    /// A key that is unique to the worker. Older SDKs leave it empty.
    pub instance_key: String,
}

impl Worker {
    /// Creates a worker with no instance key.
    pub fn new(namespace: impl Into<String>, queue: impl Into<String>, identity: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            queue: queue.into(),
            identity: identity.into(),
            instance_key: String::new(),
        }
    }

    /// Sets the `worker_instance_key` of its requests.
    #[must_use]
    pub fn instance_key(self, key: impl Into<String>) -> Self {
        Self { instance_key: key.into(), ..self }
    }

    /// What tells the worker from the others on its queue.
    pub(crate) fn distinct_name(&self) -> &str {
        distinct_name(&self.identity, &self.instance_key)
    }

    /// Whether every name is within [`MAX_NAME_BYTES`].
    #[doc(hidden)]
    pub fn has_valid_names(&self) -> bool {
        [&self.namespace, &self.queue, &self.identity, &self.instance_key]
            .iter()
            .all(|name| name.len() <= MAX_NAME_BYTES)
    }

    fn key(&self) -> [&str; 3] {
        [&self.namespace, &self.queue, self.distinct_name()]
    }
}

/// What tells a worker from the others on its queue.
pub(crate) fn distinct_name<'a>(identity: &'a str, instance_key: &'a str) -> &'a str {
    if instance_key.is_empty() { identity } else { instance_key }
}

impl PartialEq for Worker {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Hash for Worker {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// A request for a task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Poll {
    /// The worker that asks.
    pub worker: Worker,
    /// The kind of the pool that asks.
    pub kind: PoolKind,
    /// The worker's private queue, in a sticky poll.
    pub sticky_queue: Option<String>,
    /// The deployment version as `deployment.build-id`, if the poll is versioned.
    pub deployment: Option<String>,
    /// The pool's target when it sent the poll; 0 is unknown.
    pub target: u32,
    /// The limit that the worker asks for on the whole queue's dispatches.
    pub max_tasks_per_second: Option<f64>,
}

impl Poll {
    fn new(worker: Worker, kind: PoolKind) -> Self {
        Self { worker, kind, sticky_queue: None, deployment: None, target: 0, max_tasks_per_second: None }
    }

    /// Creates a poll for a workflow task from the normal queue.
    pub fn workflow(worker: Worker) -> Self {
        Self::new(worker, PoolKind::Workflow)
    }

    /// Creates a poll for a workflow task from the worker's private queue.
    pub fn sticky(worker: Worker, sticky_queue: impl Into<String>) -> Self {
        Self { sticky_queue: Some(sticky_queue.into()), ..Self::new(worker, PoolKind::Sticky) }
    }

    /// Creates a poll for an activity task.
    pub fn activity(worker: Worker) -> Self {
        Self::new(worker, PoolKind::Activity)
    }

    /// Creates a poll for a Nexus task.
    pub fn nexus(worker: Worker) -> Self {
        Self::new(worker, PoolKind::Nexus)
    }

    /// Sets the pool's target.
    #[must_use]
    pub fn target(self, target: u32) -> Self {
        Self { target, ..self }
    }

    /// Sets the rate limit that the worker asks for.
    #[must_use]
    pub fn max_tasks_per_second(self, limit: impl Into<Option<f64>>) -> Self {
        Self { max_tasks_per_second: limit.into(), ..self }
    }

    /// Sets the deployment version.
    #[must_use]
    pub fn deployment(self, deployment: impl Into<Option<String>>) -> Self {
        Self { deployment: deployment.into(), ..self }
    }
}

/// A worker's periodic report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Heartbeat {
    /// The worker that reports.
    pub worker: Worker,
    /// The report of each pool, in the order of [`PoolKind::ALL`].
    pub(crate) pools: [Option<PoolHeartbeat>; 4],
}

impl Heartbeat {
    /// Creates a heartbeat that reports no pool yet.
    pub fn new(worker: Worker) -> Self {
        Self { worker, pools: [None; 4] }
    }

    /// Adds the report of one pool.
    #[must_use]
    pub fn pool(mut self, kind: PoolKind, pool: PoolHeartbeat) -> Self {
        self.pools[kind as usize] = Some(pool);
        self
    }
}

/// One pool in a [`Heartbeat`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolHeartbeat {
    /// Whether the pool autoscales. A fixed pool ignores suggestions, and only a heartbeat tells the two
    /// apart.
    pub autoscaling: bool,
    /// The pool's target, or 0 if it is unknown. It is shown where no poll has told one; decisions use
    /// only the fresher copy on each poll.
    pub target: u32,
    /// How many tasks the worker can run at once, where that is fixed.
    pub slots: Option<u32>,
}

impl PoolHeartbeat {
    /// Creates the report of one pool.
    pub fn new(autoscaling: bool, target: u32, slots: Option<u32>) -> Self {
        Self { autoscaling, target, slots }
    }
}
