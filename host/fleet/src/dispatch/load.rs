//! Loads and drains as plain data.

use serde::{Deserialize, Serialize};

use crate::FleetId;

/// One activity worker's tasks. The counts run from when it was first seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Load {
    /// The tasks that it has been handed and has not answered.
    pub in_flight: u32,
    /// Its polls that are held back.
    pub held_polls: u32,
    /// Its polls that wait at Temporal or in the matcher.
    pub upstream_polls: u32,
    /// The dispatch policy's limit on its tasks in flight and polls upstream together.
    pub limit: Option<u32>,
    /// The tasks for which it sent a result.
    pub completed: u64,
    /// The tasks for which it sent a failure.
    pub failed: u64,
    /// The tasks that it did not answer in time.
    pub timed_out: u64,
    /// The tasks that were cancelled.
    pub cancelled: u64,
    /// Its failures and timeouts since it last completed a task.
    pub recent_failures: u32,
    /// A moving mean of the time of the tasks that it completed.
    pub mean_task_ms: Option<f64>,
    /// The sum of the times of all those tasks.
    pub completed_seconds: f64,
}

/// The tasks of a fleet of activity workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FleetLoad {
    /// The tasks that its workers have been handed and have not answered.
    pub in_flight: u32,
    /// Their polls that are held back.
    pub held_polls: u32,
    /// The dispatch policy's limit on its tasks in flight and polls upstream together.
    pub limit: Option<u32>,
    /// The polls that were forwarded past the policy's limits, as the fleet was idle.
    pub guard_overrides: u64,
}

/// How far the drain of one identity has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DrainStatus {
    /// The identity that is drained.
    pub identity: String,
    /// How many workers with that identity are known.
    pub workers: u32,
    /// Their polls of any kind that were forwarded before the drain. Each may yet bring a task.
    pub upstream_polls: u32,
    /// Their activity tasks in flight.
    pub in_flight: u32,
    /// Whether they can be stopped with no task lost.
    pub done: bool,
}

impl DrainStatus {
    pub(super) fn idle(identity: &str) -> Self {
        Self { identity: identity.into(), workers: 0, upstream_polls: 0, in_flight: 0, done: true }
    }
}

pub(crate) struct LoadedFleet {
    pub(crate) id: FleetId,
    pub(crate) load: FleetLoad,
    pub(crate) workers: Vec<LoadedWorker>,
}

pub(crate) struct LoadedWorker {
    pub(crate) identity: String,
    pub(crate) instance_key: String,
    pub(crate) load: Load,
}

impl LoadedWorker {
    /// What tells the worker from the others on its queue.
    pub(crate) fn distinct_name(&self) -> &str {
        crate::input::distinct_name(&self.identity, &self.instance_key)
    }
}
