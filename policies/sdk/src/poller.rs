//! The poller hook: forward, withhold or replace a poller-scaling suggestion.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Memory;

/// The room for each of [`Policy::FleetMemory`] and [`Policy::PoolMemory`].
pub const MEMORY_BYTES: usize = 32;
/// The host clamps a replaced delta to this size, either way.
pub const MAX_DELTA: i32 = 16;
/// The host clamps a weight to this.
pub const MAX_WEIGHT: f32 = 1000.0;

/// Decides on the suggestion that rides on each task handed to an autoscaling pool.
pub trait Policy: Sized + Send + Sync + 'static {
    /// The name shown in status, history and logs. It may have 64 bytes.
    const NAME: &str;
    /// Memory and weights pass to the next upload when this is equal. Change it with the memory types.
    const MEMORY_LAYOUT: &str = Self::NAME;

    /// The settings, read from the operator's TOML or JSON. An unknown key is an error.
    type Settings: DeserializeOwned;
    /// What the host keeps for each fleet. It must fit in [`MEMORY_BYTES`].
    type FleetMemory: Memory;
    /// What the host keeps for each pool. It must fit in [`MEMORY_BYTES`].
    type PoolMemory: Memory;

    /// Checks the settings. The error is shown to the operator, and the upload is refused.
    fn new(settings: Self::Settings) -> Result<Self, String>;

    /// Decides on one suggestion. The decisions of one fleet are made one at a time.
    fn decide(
        &self,
        seen: &Observation,
        fleet: &mut Self::FleetMemory,
        pool: &mut Self::PoolMemory,
    ) -> Decision;
}

/// What the host knows as a task goes out. Times have a resolution of one millisecond.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observation {
    /// The server's suggestion; 0 when it has none.
    pub proposed: i32,
    /// The pool that receives the task.
    pub pool: Pool,
    /// The pool's fleet.
    pub fleet: Fleet,
    /// The time on a monotonic clock with an arbitrary origin.
    pub now: Duration,
    /// This is `None` in the sandbox, where both are fetched on demand. It is a pair because recordings and
    /// exported tests store it as one.
    pub(crate) names_and_details: Option<(Arc<Names>, Details)>,
}

impl Observation {
    /// An observation with these names and details, and every other figure at its default.
    pub fn new(names: impl Into<Arc<Names>>, details: Details) -> Self {
        let names_and_details = Some((names.into(), details));
        Self {
            proposed: 0,
            pool: Pool::default(),
            fleet: Fleet::default(),
            now: Duration::ZERO,
            names_and_details,
        }
    }

    /// The fleet's names and the worker's identity.
    ///
    /// In the sandbox this costs more than the rest of a decision. A pool's names never change, so what you derive
    /// from them alone can be kept in its memory. Memory outlives a change of settings, though. If the settings have
    /// a part in a value, keep a fingerprint of them beside it, and derive it again when that differs.
    pub fn names(&self) -> Arc<Names> {
        #[cfg(target_arch = "wasm32")]
        if self.names_and_details.is_none() {
            return Arc::new(crate::guest::poller::current_names());
        }
        self.names_and_details.as_ref().map(|(names, _)| names.clone()).unwrap_or_default()
    }

    /// The figures that few decisions need. In the sandbox this is a call to the host.
    pub fn details(&self) -> Details {
        #[cfg(target_arch = "wasm32")]
        if self.names_and_details.is_none() {
            return crate::guest::poller::current_details();
        }
        self.names_and_details.as_ref().map(|&(_, details)| details).unwrap_or_default()
    }
}

/// The pollers of one kind in one worker.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    /// The target on the pool's newest poll.
    pub reported_target: u32,
    /// The sum of the deltas sent to the pool since that poll.
    pub sent_since_report: i32,
    /// The weight that the policy last set. It is 1 at first.
    pub weight: f32,
}

impl Pool {
    /// The best estimate of the pool's target: its newest report plus the deltas sent since.
    pub fn target(&self) -> u32 {
        self.reported_target.saturating_add_signed(self.sent_since_report).max(1)
    }
}

impl Default for Pool {
    fn default() -> Self {
        Self { reported_target: 1, sent_since_report: 0, weight: 1.0 }
    }
}

/// The pools of one kind on one queue, as far as they autoscale, report a target and have a weight
/// above 0. Targets are estimates, as in [`Pool::target`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fleet {
    /// The number of pools.
    pub size: u32,
    /// The sum of their weights.
    pub total_weight: f32,
    /// The sum of their targets.
    pub total_target: u32,
}

/// The figures that few decisions need, from [`Observation::details`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Details {
    /// The time since the pool's newest poll.
    pub report_age: Duration,
    /// The pool's open polls, not counting the one being answered.
    pub open_polls: u32,
    /// How many tasks the worker can run at once, once a heartbeat has said so.
    pub slots: Option<u32>,
    /// The lowest target in the [`Fleet`]; 0 in an empty one.
    pub lowest_target: u32,
    /// The highest target in the [`Fleet`]; 0 in an empty one.
    pub highest_target: u32,
    /// How long the poll waited for this task.
    pub poll_wait: Duration,
    /// The tasks still waiting. A gateway does not know them.
    pub backlog: Option<Backlog>,
}

/// The tasks waiting in a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    /// The number of tasks.
    pub size: u32,
    /// The age of the oldest task.
    pub age: Duration,
}

/// The names behind a decision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Names {
    /// The Temporal namespace.
    pub namespace: String,
    /// The normal queue, also for a sticky pool.
    pub queue: String,
    /// Which of the worker's pools this is.
    pub kind: PoolKind,
    /// `deployment.build-id`, if the worker is versioned.
    pub deployment: Option<String>,
    /// The worker's own name for itself, often `pid@host`.
    pub identity: String,
}

/// The kinds of poller pool that one worker can have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PoolKind {
    /// Workflow tasks from the normal queue.
    Workflow,
    /// Workflow tasks from the worker's own sticky queue.
    Sticky,
    /// Activity tasks.
    #[default]
    Activity,
    /// Nexus tasks.
    Nexus,
}

impl PoolKind {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Workflow, Self::Sticky, Self::Activity, Self::Nexus];

    /// The name used in metrics and JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Workflow => "workflow",
            Self::Sticky => "sticky",
            Self::Activity => "activity",
            Self::Nexus => "nexus",
        }
    }
}

impl fmt::Display for PoolKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What becomes of the server's suggestion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// Send it as it is.
    Forward,
    /// Send none.
    Withhold,
    /// Send this delta, also when the server proposed none. It is clamped to [`MAX_DELTA`], and 0 withholds.
    Replace(i32),
}

impl Verdict {
    /// The delta that goes out when the server proposed `proposed`; 0 is none.
    pub fn delta(self, proposed: i32) -> i32 {
        match self {
            Self::Forward => proposed,
            Self::Withhold => 0,
            Self::Replace(delta) => delta.clamp(-MAX_DELTA, MAX_DELTA),
        }
    }
}

/// A verdict, and optionally the pool's weight from now on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    /// What becomes of the suggestion.
    pub verdict: Verdict,
    /// The pool's new weight, where 2 is a double share. 0 leaves the pool out of the fleet's figures; the
    /// policy is still asked about it. `None` keeps the current weight.
    pub weight: Option<f32>,
}

impl Decision {
    /// Sends the suggestion as it is.
    pub fn forward() -> Self {
        Self { verdict: Verdict::Forward, weight: None }
    }

    /// Sends no suggestion.
    pub fn withhold() -> Self {
        Self { verdict: Verdict::Withhold, weight: None }
    }

    /// Sends `delta` in place of the suggestion.
    pub fn replace(delta: i32) -> Self {
        Self { verdict: Verdict::Replace(delta), weight: None }
    }

    /// Also sets the pool's weight.
    #[must_use]
    pub fn with_weight(self, weight: f32) -> Self {
        Self { weight: Some(weight), ..self }
    }
}
