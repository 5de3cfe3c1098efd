//! The dispatch hook: which worker should get the next activity task?
//!
//! Temporal gives a task to the oldest open poll, so the host steers tasks by holding polls back. A policy ranks
//! and limits one worker at a time, and the host enforces that [`Decision`] until it asks again.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Memory;

/// The room for each of [`Policy::FleetMemory`] and [`Policy::WorkerMemory`].
pub const MEMORY_BYTES: usize = 256;
/// The host clamps a rank and its step to this, and to 0 from below.
pub const MAX_RANK: f32 = 1e9;

/// Ranks and limits a worker whenever its load changes.
pub trait Policy: Sized + Send + Sync + 'static {
    /// The name shown in status, history and logs. It may have 64 bytes.
    const NAME: &str;
    /// Memory passes to the next upload when this is equal. Change it with the memory types.
    const MEMORY_LAYOUT: &str = Self::NAME;

    /// The settings, read from the operator's TOML or JSON. An unknown key is an error.
    type Settings: DeserializeOwned;
    /// What the host keeps for each fleet. It must fit in [`MEMORY_BYTES`].
    type FleetMemory: Memory;
    /// What the host keeps for each worker. It must fit in [`MEMORY_BYTES`].
    type WorkerMemory: Memory;

    /// Checks the settings. The error is shown to the operator, and the upload is refused.
    fn new(settings: Self::Settings) -> Result<Self, String>;

    /// Decides on one worker. The decisions of one fleet are made one at a time.
    fn decide(
        &self,
        seen: &Observation,
        fleet: &mut Self::FleetMemory,
        worker: &mut Self::WorkerMemory,
    ) -> Decision;
}

/// What the host knows of a worker and its fleet, just after an event. Times have a resolution of one millisecond.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observation {
    /// Why the policy is asked.
    pub event: Event,
    /// The worker that is decided on.
    pub worker: Worker,
    /// The worker's fleet.
    pub fleet: Fleet,
    /// The time on a monotonic clock with an arbitrary origin.
    pub now: Duration,
    /// This is `None` in the sandbox, where each part is fetched on demand.
    pub(crate) on_demand: Option<OnDemand>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OnDemand {
    names: Arc<Names>,
    slots: Option<u32>,
    activity_type: Option<Arc<str>>,
    is_drained: bool,
    worker_age_ms: u64,
    unix_seconds: u64,
}

impl Observation {
    /// An observation of a poll with these on-demand parts, and every figure at its default.
    pub fn new(names: impl Into<Arc<Names>>, slots: Option<u32>, activity_type: Option<Arc<str>>) -> Self {
        Self {
            event: Event::Poll,
            worker: Worker::default(),
            fleet: Fleet::default(),
            now: Duration::ZERO,
            on_demand: Some(OnDemand {
                names: names.into(),
                slots,
                activity_type,
                is_drained: false,
                worker_age_ms: 0,
                unix_seconds: 0,
            }),
        }
    }

    /// Returns the observation with this answer to [`is_drained`](Self::is_drained).
    #[must_use]
    pub fn with_drained(self, is_drained: bool) -> Self {
        self.with_part(|parts| parts.is_drained = is_drained)
    }

    /// Returns the observation with this [`worker_age`](Self::worker_age).
    #[must_use]
    pub fn with_worker_age(self, age: Duration) -> Self {
        self.with_part(|parts| parts.worker_age_ms = age.as_millis() as u64)
    }

    /// Returns the observation with this [`time`](Self::time).
    #[must_use]
    pub fn with_time(self, since_1970: Duration) -> Self {
        self.with_part(|parts| parts.unix_seconds = since_1970.as_secs())
    }

    fn with_part(mut self, set: impl FnOnce(&mut OnDemand)) -> Self {
        if let Some(parts) = &mut self.on_demand {
            set(parts);
        }
        self
    }

    /// The fleet's names and the worker's identity. In the sandbox this is a call to the host.
    pub fn names(&self) -> Arc<Names> {
        #[cfg(target_arch = "wasm32")]
        if self.on_demand.is_none() {
            return Arc::new(crate::guest::dispatch::current_names());
        }
        self.on_demand.as_ref().map(|parts| parts.names.clone()).unwrap_or_default()
    }

    /// How many activities the worker would run at once, once a heartbeat has said so.
    pub fn slots(&self) -> Option<u32> {
        #[cfg(target_arch = "wasm32")]
        if self.on_demand.is_none() {
            return crate::guest::dispatch::host::current_slots();
        }
        self.on_demand.as_ref()?.slots
    }

    /// The type of the task that has started or ended. Other events have none.
    pub fn activity_type(&self) -> Option<Arc<str>> {
        #[cfg(target_arch = "wasm32")]
        if self.on_demand.is_none() {
            return crate::guest::dispatch::host::current_activity_type().map(Arc::from);
        }
        self.on_demand.as_ref()?.activity_type.clone()
    }

    /// Whether an operator has drained the worker. It then gets no task, whatever the decision.
    pub fn is_drained(&self) -> bool {
        #[cfg(target_arch = "wasm32")]
        if self.on_demand.is_none() {
            return crate::guest::dispatch::host::current_drained();
        }
        self.on_demand.as_ref().is_some_and(|parts| parts.is_drained)
    }

    /// How long the host has known the worker. After a restart of the host, every worker is new.
    pub fn worker_age(&self) -> Duration {
        #[cfg(target_arch = "wasm32")]
        if self.on_demand.is_none() {
            return Duration::from_millis(crate::guest::dispatch::host::current_worker_age_ms());
        }
        Duration::from_millis(self.on_demand.as_ref().map_or(0, |parts| parts.worker_age_ms))
    }

    /// The host's time of day, in whole seconds since 1970 in UTC. It may be a second behind.
    pub fn time(&self) -> Duration {
        #[cfg(target_arch = "wasm32")]
        if self.on_demand.is_none() {
            return Duration::from_secs(crate::guest::dispatch::host::current_unix_seconds());
        }
        Duration::from_secs(self.on_demand.as_ref().map_or(0, |parts| parts.unix_seconds))
    }
}

/// Why a policy is asked.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// A poll has arrived, and is held until this decision.
    Poll,
    /// The worker has been handed a task.
    Started(StartedTask),
    /// One of the worker's tasks is over.
    Ended(EndedTask),
    /// This comes as a drain begins or ends, and whenever else the host chooses. A worker that is held back or limited,
    /// and not drained, has one about once a second and after any change of policy.
    Tick,
    /// The host forgets the worker, some seconds after it has stopped or minutes after it fell silent, and its fleet
    /// has others. Only the fleet's memory is kept of the answer.
    Left,
}

/// A task as it is handed over. Both waits are 0 for an eager one, which came with no poll.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartedTask {
    /// The time since this attempt was scheduled.
    pub task_wait: Duration,
    /// How long the poll had been upstream.
    pub poll_wait: Duration,
}

/// A task that is over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndedTask {
    /// How it ended.
    pub outcome: Outcome,
    /// The time from the poll's response to the task's result.
    pub duration: Duration,
    /// The worker's mean number of tasks in flight during that time, this one included.
    pub concurrency: f32,
    /// The same as it started. Unlike the mean, this does not depend on the task's own length.
    pub concurrency_at_start: u32,
}

/// How a task ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The worker sent a result.
    Completed,
    /// The worker sent a failure.
    Failed,
    /// The task was cancelled, or Temporal no longer knew it.
    Cancelled,
    /// No result came before one of the task's timeouts.
    TimedOut,
}

impl Outcome {
    /// Whether the outcome counts against the worker, as a failure and a timeout do.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut)
    }
}

/// One worker's load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worker {
    /// The tasks that it has been handed and has not answered.
    pub in_flight: u32,
    /// Its polls that the host holds back.
    pub held_polls: u32,
    /// Its polls that wait at Temporal. Each may yet bring a task, so it counts against the limits.
    pub upstream_polls: u32,
    /// Its failures and timeouts since it last completed a task.
    pub recent_failures: u32,
    /// A moving mean of the tasks that it completed. It is 0 before the first.
    pub mean_task_time: Duration,
    /// The limit that was last decided.
    pub limit: Option<u32>,
}

/// The activity workers of one queue and deployment version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fleet {
    /// The number of workers.
    pub size: u32,
    /// The sum of their tasks in flight.
    pub in_flight: u32,
    /// The sum of their held polls.
    pub held_polls: u32,
    /// The sum of their polls upstream.
    pub upstream_polls: u32,
    /// The fewest tasks in flight of any worker that is polling and not drained.
    pub least_in_flight: u32,
    /// The limit that was last decided.
    pub limit: Option<u32>,
    /// The floor that was last decided.
    pub floor: u32,
}

/// The names behind a decision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Names {
    /// The Temporal namespace.
    pub namespace: String,
    /// The task queue.
    pub queue: String,
    /// `deployment.build-id`, if the worker is versioned.
    pub deployment: Option<String>,
    /// The worker's own name for itself, often `pid@host`.
    pub identity: String,
}

/// The numbers that the host enforces.
///
/// A worker's *score* is its rank plus one step for each of its polls upstream. Within the limits, the host forwards
/// a poll of the worker with the lowest score if no polling worker has a lower rank than that score, or if the fleet
/// has fewer polls upstream than its floor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// What it costs to give this worker the next task. Lower is better.
    pub rank: f32,
    /// What each task after that one would add.
    pub rank_step: f32,
    /// The most tasks in flight plus polls upstream, for this worker. Even 0 gives way to an idle fleet.
    pub limit: Option<u32>,
    /// The same for the whole fleet. A fleet with no task and no poll upstream gets one poll forwarded whatever the
    /// limits. Before it passes a worker's limit, the host may wait briefly for another worker's poll.
    pub fleet_limit: Option<u32>,
    /// The fleet keeps this many polls upstream whatever the ranks, as far as the limits allow.
    pub floor: u32,
}

impl Decision {
    /// Holds nothing back, which is what stock Temporal does.
    pub fn pass() -> Self {
        Self::default()
    }

    /// Gives the worker a rank and a step, with no limit and no floor.
    pub fn ranked(rank: f32, rank_step: f32) -> Self {
        Self { rank, rank_step, ..Self::pass() }
    }

    /// Also limits the worker.
    #[must_use]
    pub fn with_limit(self, limit: impl Into<Option<u32>>) -> Self {
        Self { limit: limit.into(), ..self }
    }

    /// Also limits the fleet.
    #[must_use]
    pub fn with_fleet_limit(self, limit: impl Into<Option<u32>>) -> Self {
        Self { fleet_limit: limit.into(), ..self }
    }

    /// Also sets the fleet's floor.
    #[must_use]
    pub fn with_floor(self, floor: u32) -> Self {
        Self { floor, ..self }
    }

    /// The decision as the host takes it, with its rank and its step in range.
    #[must_use]
    pub fn clamped(self) -> Self {
        // NaN fails the comparison, and so does a negative zero.
        let clamp = |value: f32| if value > 0.0 { value.min(MAX_RANK) } else { 0.0 };
        Self { rank: clamp(self.rank), rank_step: clamp(self.rank_step), ..self }
    }
}
