//! The fleet view as plain data.

use evenkeel_policy::poller::PoolKind;
use serde::{Deserialize, Serialize};

use crate::traffic::Tally;
use crate::{FleetLoad, Load};

/// The pools of one kind on one queue and deployment version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FleetId {
    /// The Temporal namespace.
    pub namespace: String,
    /// The normal queue, also for sticky pools.
    pub queue: String,
    /// The kind of the pools.
    pub kind: PoolKind,
    /// The deployment version as `deployment.build-id`, if the workers are versioned.
    pub deployment: Option<String>,
}

/// One fleet at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FleetSnapshot {
    /// The fleet that this describes.
    #[serde(flatten)]
    pub id: FleetId,
    /// Whether the policy is asked about it. If not, it is only observed.
    pub steered: bool,
    /// What was sent since the fleet was first seen, workers that have left included.
    pub counts: Counts,
    /// Decisions that the host overrode, as they took the fleet too far from the server's suggestions.
    pub guard_overrides: u64,
    /// The overrides of about the last minute.
    #[serde(default)]
    pub recent_guard_overrides: u64,
    /// How many of the pools are not silent.
    #[serde(default)]
    pub workers: u32,
    /// The polls of all pools that are waiting for a task.
    #[serde(default)]
    pub open_polls: u32,
    /// The rate of tasks over about the last minute.
    #[serde(default)]
    pub tasks_per_second: f64,
    /// How long those tasks had waited, if that is known of any.
    pub wait: Option<Wait>,
    /// Its tasks in flight. Only the activity fleets of a gateway or the embedded server have this.
    pub load: Option<FleetLoad>,
    /// The fleet's pools, in order of identity.
    pub pools: Vec<PoolSnapshot>,
    /// The metrics need these running totals.
    #[serde(skip)]
    pub(crate) total: Tally,
}

/// The time from a task's attempt being scheduled to its being started.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wait {
    /// The mean, in milliseconds.
    pub mean_ms: f64,
    /// The longest, in milliseconds.
    pub max_ms: f64,
}

/// One pool at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PoolSnapshot {
    /// The worker's own name for itself.
    pub identity: String,
    /// A key that is unique to the worker. Older SDKs leave it empty.
    pub instance_key: String,
    /// The newest poll's report plus the deltas sent since, or else the newest heartbeat's; 0 is unknown.
    pub target: u32,
    /// Polls that are waiting for a task.
    pub open_polls: u32,
    /// The pool's weight, as the policy last set it.
    pub weight: f32,
    /// Why the pool is outside the fleet's figures, if it is.
    pub left_out: Option<LeftOut>,
    /// Whether it has stopped polling. A pool that is left out for another reason can be silent too.
    #[serde(default)]
    pub silent: bool,
    /// What was sent since the pool was first seen.
    pub counts: Counts,
    /// Whether `target` is estimated from the pool's open polls, as its SDK reports none.
    #[serde(default)]
    pub estimated: bool,
    /// Whether an operator has drained its worker.
    #[serde(default)]
    pub drained: bool,
    /// Its tasks. Only the activity pools of a gateway or the embedded server have this.
    pub load: Option<Load>,
}

impl PoolSnapshot {
    /// What tells the pool from the others of its fleet.
    pub(crate) fn distinct_name(&self) -> &str {
        crate::input::distinct_name(&self.identity, &self.instance_key)
    }
}

/// Why a pool is outside its fleet's figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LeftOut {
    /// Its heartbeat says that it does not autoscale.
    Fixed,
    /// Its polls carry no target.
    NoTarget,
    /// It has stopped polling.
    Silent,
    /// The policy gave it weight 0, because it cannot grow or by a rule in the policy's settings.
    Capped,
}

/// How many tasks and suggestions were sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// All tasks, with or without a suggestion.
    pub tasks: u64,
    /// The server's suggestions that went out unchanged.
    pub forwarded: u64,
    /// The server's suggestions that were removed.
    pub withheld: u64,
    /// Suggestions that the policy changed or added.
    pub replaced: u64,
}

impl Counts {
    pub(crate) fn record(&mut self, proposed: i32, sent: i32) {
        self.tasks += 1;
        match (proposed, sent) {
            (0, 0) => {}
            (_, 0) => self.withheld += 1,
            _ if sent == proposed => self.forwarded += 1,
            _ => self.replaced += 1,
        }
    }
}
