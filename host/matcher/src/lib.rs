//! Hands tasks to polls, with a poller-scaling suggestion on each.
//!
//! Polls are served first in, first out. A task that finds no poll goes to a [`Store`](store::Store), and
//! leaves it by priority, then by weighted fairness, then by age. [`Matcher`] passes each suggestion
//! through the fleet view and its policy.

mod config;
mod description;
mod driver;
mod logic;
mod queue_config;
#[doc(hidden)]
pub mod simulated;
pub mod store;
mod task;
pub mod testing;

pub use config::Config;
pub use description::{Description, Poller, QueueStats, RateLimitSource};
pub use driver::{Added, Dispatch, Matcher, MatcherStatus};
pub use queue_config::{QueueConfig, RateLimit};
pub use task::{PRIORITY_LEVELS, QueueId, Task, TaskKind};

/// Why a call was refused. A refused task may still be delivered only after [`Error::Store`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, a task or a queue's configuration is out of range.
    #[error("{0}")]
    Invalid(String),
    /// This many adds, the limit, are waiting.
    #[error("{0} tasks are waiting to be stored or taken; add more slowly")]
    TooManyAdds(usize),
    /// This many polls, the limit, are waiting.
    #[error("{0} polls are open already; lower the workers' maximum, or raise `matcher.max_polls`")]
    TooManyPolls(usize),
    /// This many queues, the limit, are loaded.
    #[error("{0} queues are in use; use fewer, or raise `matcher.max_queues`")]
    TooManyQueues(usize),
    /// No worker polls a sticky queue, or none took a Nexus task, which is never stored. For a sticky queue,
    /// add the task to the normal one.
    #[error("no worker is polling this queue; start one, or for a sticky queue use the normal one")]
    NoPoller,
    /// Another matcher has loaded the queue from the same store.
    #[error("another host has taken over this queue; send its tasks and polls to one host")]
    OwnershipLost,
    /// The store failed. Its message has the cause.
    #[error("{0}")]
    Store(String),
    /// [`Matcher::shutdown`] has been called.
    #[error("the matcher is shutting down; try again once it is back")]
    ShuttingDown,
}

impl From<store::StoreError> for Error {
    fn from(error: store::StoreError) -> Self {
        match error {
            store::StoreError::Conflict => Self::OwnershipLost,
            store::StoreError::Failed(cause) => Self::Store(cause),
        }
    }
}

fn refuse_if(is_bad: bool, message: impl std::fmt::Display) -> Result<(), Error> {
    if is_bad { Err(Error::Invalid(message.to_string())) } else { Ok(()) }
}
