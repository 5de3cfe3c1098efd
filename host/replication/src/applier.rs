use async_trait::async_trait;
use evenkeel_policy::throttle::StreamId;

use crate::Task;

/// Makes replication tasks durable on this side. A task is acked only after one of these returns `Ok`.
///
/// The tasks of one run and priority come one at a time, first attempts in order of id. Any task may
/// come again, also after later ones, so both methods must be idempotent on the stream's source cluster
/// and shard and the task's id. A call is dropped after 20 s, or when its connection ends.
#[async_trait]
pub trait Applier: Send + Sync + 'static {
    /// Applies a task. One that needs nothing done, as for a deleted namespace, is `Ok`.
    async fn apply(&self, stream: StreamId, task: &Task) -> Result<(), ApplyError>;

    /// Sets aside a task that cannot be applied, so that the stream can go on.
    ///
    /// By default there is nowhere to put it, and it holds back the ack for good: no task is dropped.
    async fn dead_letter(&self, _stream: StreamId, _task: &Task, _reason: &str) -> Result<(), ApplyError> {
        Err(ApplyError::Retry("the applier has no dead-letter queue".into()))
    }
}

/// Why a task was not applied.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ApplyError {
    /// It is tried again, and is a dead letter after 80 attempts or 10 minutes.
    #[error("{0}")]
    Retry(String),
    /// It can never be applied, and is a dead letter at once.
    #[error("{0}")]
    Invalid(String),
}
