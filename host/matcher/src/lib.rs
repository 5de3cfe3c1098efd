//! Hands tasks to polls, first in, first out, with a poller-scaling suggestion on each.
//!
//! [`Queue`] is the logic, as a state machine. [`Matcher`] drives many of them on tokio, and passes
//! each suggestion through the fleet view and its policy. The backlog is in memory.

mod matcher;
mod queue;
mod suggestion;

pub use matcher::{Config, Dispatch, Matcher, QueueId, TaskKind};
pub use queue::{Match, Queue, Ticket, Waiting};

/// Why a task or a poll was refused. Nothing was changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the queue already holds {0} tasks; add workers, or raise `matcher.max_backlog`")]
    BacklogFull(usize),
    #[error("the queue already has {0} open polls; lower the workers' maximum, or raise `matcher.max_polls`")]
    TooManyPolls(usize),
    #[error("{0} queues are in use; use fewer, or raise `matcher.max_queues`")]
    TooManyQueues(usize),
    #[error("a namespace, queue or worker name is over {} bytes; shorten it", evenkeel_fleet::MAX_NAME_BYTES)]
    NameTooLong,
}
