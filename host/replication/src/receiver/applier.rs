//! Where tasks go once they have arrived.

use async_trait::async_trait;
use evenkeel_policy::throttle::StreamId;

use crate::Task;

/// Makes replication tasks durable on this side. A task is acked only once it is applied, or is a dead letter.
///
/// The tasks of one run and priority come one at a time, first attempts in order of id. Any task may
/// come again, also after later ones, so an apply must be idempotent on the stream's source cluster and
/// shard and the task's id. A call is dropped after 20 s, or when its connection ends.
#[async_trait]
pub trait Applier: Send + Sync + 'static {
    /// Applies a task. One that needs nothing done, as for a deleted namespace, is `Ok`.
    async fn apply(&self, stream: StreamId, task: &Task) -> Result<(), ApplyError>;
}

/// Why a task was not applied.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ApplyError {
    /// The task is tried again. It becomes a dead letter only if it keeps failing while other tasks apply.
    #[error("{0}")]
    Retry(String),
    /// The task can never be applied, and is a dead letter at once. Do not use this for an outage.
    #[error("{0}")]
    Invalid(String),
}
